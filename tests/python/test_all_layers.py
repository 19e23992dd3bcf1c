"""accelerate(layers="all"), and attn_implementation="sluice"."""

import gc
import weakref

import pytest
import torch
from models import SIZES, TOKENS, assert_close, build, run, work_of
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM

import sluice.torch

DENSE = ["phi3", "olmo2", "granite", "gpt_neox", "gpt2", "gemma2"]
MIXTURES = ["qwen3_moe", "mixtral", "gpt_oss"]
PADDED = {"input_ids": TOKENS, "attention_mask": (torch.arange(11) >= torch.tensor([[0], [4]])) * 1}


@pytest.mark.parametrize("family", [*DENSE, *MIXTURES, "modernbert"])
def test_under_5_percent_is_left_to_pytorch(family):
    model = build(family, AutoModelForMaskedLM if family == "modernbert" else AutoModelForCausalLM)
    expected, stock = run(model), work_of(run, model)
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    assert sluice.torch.accelerate(model, layers="all") == 2
    assert_close(run(model), expected)
    work = work_of(run, model)
    assert work.products < 0.05 * stock.products
    assert work.sluice["experts" if family in MIXTURES else "ffn"] == 2
    assert work.sluice["attention"] == 2 and work.sluice["unpack"] == 0
    assert list(model.state_dict()) == list(state)
    torch.testing.assert_close(dict(model.state_dict()), state, atol=0, rtol=0)


@pytest.mark.parametrize("quantize", [None, "q8_0"])
def test_tied_embeddings_stay_tied_in_one_copy(quantize, tmp_path):
    model = build("llama", AutoModelForCausalLM, tie_word_embeddings=True)
    old = weakref.ref(model.lm_head.weight.untyped_storage())
    count = model.num_parameters()
    sluice.torch.accelerate(model, layers="all", quantize=quantize)
    gc.collect()
    assert old() is None and model.num_parameters() == count
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert work_of(run, model).sluice["unpack"] == 0

    model.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert_close(run(model), run(loaded))
    for each in model, loaded:
        each.resize_token_embeddings(50)
        each.model.embed_tokens.weight.data[5] = 0
    assert_close(run(model), run(loaded))
    sluice.torch.restore(model)
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_a_head_is_left_to_layers_all():
    from transformers import AutoModelForSequenceClassification

    model = build("roberta", AutoModelForSequenceClassification)
    expected = run(model)
    assert sluice.torch.accelerate(model) == 2
    assert sluice.torch.accelerate(model, layers="all") == 1
    assert_close(run(model), expected)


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
    sluice.torch._attention._say_left.cache_clear()
    model = build(family)
    model.set_attn_implementation("eager")
    expected = model(TOKENS, output_attentions=True).attentions
    sluice.torch.accelerate(model, layers="all")
    assert_close(model(TOKENS, output_attentions=True).attentions, expected)
    assert "attention runs in PyTorch, as output_attentions is set" in caplog.text


def test_t5_keeps_its_attention_or_runs_it_in_pytorch():
    model = build("t5")
    expected = run(model)
    sluice.torch.accelerate(model, layers="all")
    assert "position bias" in sluice.torch.report(model)
    assert_close(run(model), expected)
    model.set_attn_implementation("sluice")
    assert_close(run(model), expected)


def test_a_model_with_attention_of_its_own_is_never_given_our_masks():
    config = AutoConfig.for_model("mpnet", **SIZES, intermediate_size=70)
    model = AutoModel.from_config(config).eval()
    expected = model(**PADDED)[0]
    sluice.torch.accelerate(model, layers="all")
    assert_close(model(**PADDED)[0], expected)
    assert "does not use transformers' AttentionInterface" in sluice.torch.report(model)
    with pytest.raises(ValueError, match="does not use transformers' AttentionInterface"):
        AutoModel.from_config(config, attn_implementation="sluice")(**PADDED)


@pytest.mark.parametrize("family", ["gpt2", "gpt_oss"])
def test_it_compiles_to_one_graph_of_sluices_operators(family):
    model = build(family, AutoModelForCausalLM, num_hidden_layers=1, use_cache=False)
    expected = run(model)
    sluice.torch.accelerate(model, layers="all")
    operators = set()

    def backend(graph, inputs):
        operators.update(str(node.target) for node in graph.graph.nodes)
        return graph

    with torch.no_grad():
        assert_close(run(torch.compile(model, backend=backend, fullgraph=True)), expected)
    wanted = "linear", "attention", "experts" if family in MIXTURES else "ffn"
    assert {f"sluice.{name}.default" for name in wanted} <= operators
