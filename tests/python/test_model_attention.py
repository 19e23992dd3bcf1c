"""Attention in models: under layers="all", and as attn_implementation="sluice"."""

import copy

import pytest
import torch
import torch.nn.functional as F
import transformers
from architectures import tiny
from models import SIZES, TOKENS, assert_close, build, run, work_of
from torch import nn
from torch.nn.attention.bias import causal_upper_left
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    GenerationConfig,
)

import sluice.torch

PADDED = {"input_ids": TOKENS, "attention_mask": (torch.arange(11) >= torch.tensor([[0], [4]])) * 1}


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("inputs", [{"input_ids": TOKENS[:1]}, PADDED], ids=["one", "padded"])
def test_attention_generates_as_eager_does(family, cache, inputs):
    changes = {"sliding_window": 4, "attn_logit_softcapping": 1.0} if family == "gemma2" else {}
    model = build(family, AutoModelForCausalLM, **changes)

    def logits(implementation):
        model.set_attn_implementation(implementation)
        settings = {"cache_implementation": cache, "min_new_tokens": 3, "max_new_tokens": 3}
        return model.generate(
            **inputs, **settings, output_logits=True, return_dict_in_generate=True
        ).logits

    assert_close(logits("sluice"), logits("eager"))


def test_attention_is_chosen_when_loading(tmp_path):
    stock = build("bert")
    stock.save_pretrained(tmp_path)
    model = AutoModel.from_pretrained(tmp_path, attn_implementation="sluice")
    additive = torch.randn(2, 1, 11, 11).masked_fill(torch.eye(11) == 1, torch.finfo().min)
    for inputs in PADDED, {"input_ids": TOKENS, "attention_mask": additive}:
        assert_close(model(**inputs)[0], stock(**inputs)[0])
        assert work_of(model, **inputs).sluice == {"attention": 2}


@pytest.mark.parametrize("family", ["llama", "gpt_oss"])
def test_attention_weights_come_from_pytorch_and_the_log_says_so(family, caplog):
    sluice.torch._attention._log_once.cache_clear()
    model = build(family)
    model.set_attn_implementation("eager")
    expected = model(TOKENS, output_attentions=True).attentions
    model.set_attn_implementation("sluice")
    assert_close(model(TOKENS, output_attentions=True).attentions, expected)
    assert "attention runs in PyTorch, as output_attentions is set" in caplog.text


def test_t5_keeps_its_attention_or_runs_it_in_pytorch():
    model = build("t5")
    expected = run(model)
    sluice.torch.accelerate(model, layers="all")
    assert "attention: " in sluice.torch.report(model).split("Left to PyTorch:")[1]
    assert_close(run(model), expected)
    model.set_attn_implementation("sluice")
    assert_close(run(model), expected)


def test_a_model_with_attention_of_its_own_is_never_given_our_masks():
    config = AutoConfig.for_model("mpnet", **SIZES, intermediate_size=70)
    model = AutoModel.from_config(config).eval()
    expected = model(**PADDED)[0]
    sluice.torch.accelerate(model, layers="all")
    assert_close(model(**PADDED)[0], expected)
    assert "does not call scaled_dot_product_attention" in sluice.torch.report(model)
    with pytest.raises(ValueError, match="does not use transformers' AttentionInterface"):
        AutoModel.from_config(config, attn_implementation="sluice")


@pytest.mark.parametrize("name", ["bloom", "nllb-moe", "pegasus_x"])
def test_a_model_without_sdpa_refuses_the_name_at_load(name, tmp_path):
    model, _ = tiny(name)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match='attn_implementation="sluice" does not work for'):
        type(model).from_pretrained(tmp_path, attn_implementation="sluice")


def test_another_model_on_the_same_config_is_untouched():
    model = build("llama")
    other, before = type(model)(model.config), copy.deepcopy(vars(model.config))
    sluice.torch.accelerate(model, layers="all")
    assert other.config is model.config and vars(model.config) == before
    assert work_of(run, model).sluice["attention"] == 2 and not work_of(run, other).sluice
    run(other).sum().backward()
    assert all(parameter.grad is not None for parameter in other.parameters())


@pytest.mark.skipif(not hasattr(transformers, "ContinuousBatchingConfig"), reason="it is too old")
def test_continuous_batching_gives_stocks_tokens():
    model = build("llama", AutoModelForCausalLM)
    prompts = [[3, 4, 5, 6, 7], [8, 9]]

    def tokens():
        results = model.generate_batch(
            prompts,
            GenerationConfig(max_new_tokens=4, do_sample=False, eos_token_id=-1),
            transformers.ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=16),
            progress_bar=False,
        )
        return [result.generated_tokens for result in results.values()]

    expected = tokens()
    sluice.torch.accelerate(model, layers="all")
    assert tokens() == expected and [len(each) for each in expected] == [4, 4]


def test_keys_and_values_are_not_repeated_for_a_mask():
    model = build("llama")
    sluice.torch.accelerate(model, layers="all")
    assert work_of(model, **PADDED).key_heads == {2}


class Attention(nn.Module):
    """Plain PyTorch, whose forward can change between calls."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.q, self.k, self.v = (nn.Linear(32, 32) for _ in range(3))
        self.eval()

    def forward(self, x, between=lambda x: x, **options):
        q = self.q(x)
        x = between(x)
        heads = (y.unflatten(-1, (4, 8)).transpose(1, 2) for y in (q, self.k(x), self.v(x)))
        return F.scaled_dot_product_attention(*(y.contiguous() for y in heads), **options).view(-1)


SDPA = {
    "plain": ({}, 1),
    "causal": ({"is_causal": True, "scale": 0.7}, 1),
    "padded": ({"attn_mask": torch.arange(5)[None] < 3}, 1),
    "all hidden": ({"attn_mask": torch.zeros(5, 5, dtype=torch.bool)}, 1),
    "all at the least float": ({"attn_mask": torch.full((5, 5), torch.finfo().min)}, 1),
    "a CausalBias": ({"attn_mask": causal_upper_left(5, 5)}, None),
    "fewer keys": ({"is_causal": True, "between": lambda x: x[:, :3]}, 0),
    "more keys": ({"is_causal": True, "between": lambda x: x.repeat(1, 2, 1)}, 1),
    "a mask for each head": ({"attn_mask": torch.arange(100.0).sin().view(4, 5, 5)}, 0),
}


@pytest.mark.parametrize(("options", "calls"), SDPA.values(), ids=SDPA)
def test_a_models_own_call_says_what_to_compute(options, calls):
    model, x = Attention(), torch.randn(2, 5, 32)
    expected = model(x, **options)
    sluice.torch.accelerate(model, layers="all")
    assert_close(model(x, **options), expected)
    assert calls is None or work_of(model, x, **options).sluice["attention"] == calls


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("between", [torch.sin, torch.sin_])
def test_q_k_and_v_are_one_call_while_they_have_one_input(mode, between, monkeypatch):
    model, stock = Attention(), Attention()
    sluice.torch.accelerate(model, layers="all")
    calls = []
    for name in "linear", "linear_group":
        real = getattr(sluice.torch._calls, name)
        monkeypatch.setattr(
            sluice.torch._calls, name, lambda *a, f=real: calls.append(f.__name__) or f(*a)
        )
    with mode():
        x = torch.randn(2, 5, 32)
        assert torch.equal(model(x), model(x))
        assert calls == [*["linear"] * 3, "linear_group"]
        assert_close(model(x.clone(), between), stock(x.clone(), between))
