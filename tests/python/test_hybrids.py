"""accelerate(layers="all") runs the recurrent layers of transformers' hybrid models."""

import copy
import pickle
import sys

import pytest
import torch
import transformers

import sluice.torch
from sluice.torch import _mixers

COMMON = {
    "vocab_size": 100,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
}
DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 16,
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 12, "mamba_chunk_size": 16}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
FAMILIES = {
    "qwen3_5_text": DELTA,
    "qwen3_next": DELTA | EXPERTS,
    "kimi_linear": EXPERTS
    | {
        "layer_types": ["linear_attention", "full_attention"],
        "num_key_value_heads": 4,
        "linear_head_dim": 16,
        "linear_num_heads": 4,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 16,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    },
    "granitemoehybrid": MAMBA | {"layer_types": ["mamba", "attention"], "num_local_experts": 2},
    "bamba": MAMBA | {"attn_layer_indices": [1], "mamba_n_groups": 2},
    "nemotron_h": {
        "layers_block_type": ["mamba", "attention"],
        "mamba_num_heads": 8,
        "mamba_head_dim": 16,
        "ssm_state_size": 12,
        "n_groups": 2,
        "time_step_min": 0.05,
    },
}
TOKENS = torch.arange(60).reshape(2, 30) * 7 % 100


def build(family):
    pytest.importorskip("transformers", "5.27", "its recurrences may be in methods")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family])
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.fixture
def calls(monkeypatch):
    seen = []

    def counted(real):
        return lambda *args, **kwargs: seen.append(real.__name__) or real(*args, **kwargs)

    for name in "delta_rule", "selective_scan", "causal_conv":
        monkeypatch.setattr(_mixers, name, counted(getattr(_mixers, name)))
    return seen


@torch.no_grad()
def logits(model):
    """A padded prompt, a token, a second prompt, and another token."""
    mask, cache, found, end = torch.ones_like(TOKENS), None, [], 0
    mask[0, :3] = 0
    for part in TOKENS.split([15, 1, 13, 1], dim=1):
        end += part.shape[1]
        result = model(part, attention_mask=mask[:, :end], cache=cache, use_cache=True)
        cache = result.past_key_values
        found.append(result.logits[:, -1])
    return torch.stack(found)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_stocks_through_a_cache(family, calls):
    stock = build(family)
    model = copy.deepcopy(stock)
    sluice.torch.accelerate(model, layers="all")
    assert "recurrence" in sluice.torch.report(model).split("Left to PyTorch")[0]
    calls.clear()
    expected = logits(stock)
    assert calls == []
    torch.testing.assert_close(logits(model), expected, atol=1e-4, rtol=0)
    assert len(calls) == 8 and calls.count("causal_conv") == 4
    torch.testing.assert_close(
        logits(pickle.loads(pickle.dumps(model))), expected, atol=1e-4, rtol=0
    )
    sluice.torch.restore(model)
    assert torch.equal(logits(model), expected) and len(calls) == 16


@pytest.mark.parametrize("family", ["qwen3_5_text", "bamba"])
def test_bfloat16_is_as_near_to_float32_as_stocks(family):
    model = build(family).bfloat16()
    exact, stock = logits(copy.deepcopy(model).float()), logits(model)
    sluice.torch.accelerate(model, layers="all")
    assert (logits(model) - exact).norm() < 1.5 * (stock - exact).norm()


def test_gradients_are_stocks():
    stock = build("qwen3_5_text")
    model = copy.deepcopy(stock)
    sluice.torch.accelerate(model, layers="all")
    for each in stock, model:
        each(TOKENS, labels=TOKENS).loss.backward()
    for ours, theirs in zip(model.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-3)


def causal_conv1d_fn(x, weight, bias=None, activation=None):
    return 2 * x


class Impostor(torch.nn.Linear):
    def forward(self, x):
        return causal_conv1d_fn(x, self.weight)


def test_a_function_that_means_something_else_is_left():
    model = torch.nn.Sequential(Impostor(4, 3), torch.nn.Linear(2, 2))
    before = causal_conv1d_fn
    sluice.torch.accelerate(model, layers="all")
    with torch.no_grad():
        assert torch.equal(model[0](torch.ones(1, 3, 2)), torch.full((1, 3, 2), 2.0))
    assert sys.modules[__name__].causal_conv1d_fn is before
    assert "differs from causal_conv1d_fn" in sluice.torch.report(model)
