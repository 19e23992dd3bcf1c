"""accelerate(layers="all")."""

import pytest
import torch
from models import assert_close, build, run, work_of
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
)

import sluice.torch

DENSE = ["phi3", "olmo2", "granite", "gpt_neox", "gpt2", "gemma2"]
MIXTURES = ["qwen3_moe", "mixtral", "gpt_oss"]


@pytest.mark.parametrize("family", [*DENSE, *MIXTURES, "modernbert"])
def test_under_5_percent_is_left_to_pytorch(family):
    model = build(family, AutoModelForMaskedLM if family == "modernbert" else AutoModelForCausalLM)
    if beyond_sdpa := family in ("gemma2", "gpt_oss"):  # a soft-cap, and sinks
        model.set_attn_implementation("eager")
    expected, stock = run(model), work_of(run, model)
    if beyond_sdpa:
        assert 'load it with attn_implementation="sluice"' in sluice.torch.report(model)
        model.set_attn_implementation("sluice")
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
    count = model.num_parameters()
    sluice.torch.accelerate(model, layers="all", quantize=quantize, precision="full")
    assert model.num_parameters() == count
    assert model.lm_head.weight is model.model.embed_tokens.weight

    model.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert_close(run(model), run(loaded))
    if quantize:
        sluice.torch.restore(model)
    for each in model, loaded:
        each.resize_token_embeddings(50)
        each.model.embed_tokens.weight.data[5] = 0
    assert_close(run(model), run(loaded))
    assert model.lm_head.weight is model.model.embed_tokens.weight


def test_a_head_is_left_to_layers_all():
    from transformers import AutoModelForSequenceClassification

    model = build("roberta", AutoModelForSequenceClassification)
    expected = run(model)
    assert sluice.torch.accelerate(model) == 2
    assert sluice.torch.accelerate(model, layers="all") == 1
    assert_close(run(model), expected)


@pytest.mark.parametrize("family", ["gpt2", "gpt_oss"])
def test_it_compiles_to_one_graph_of_sluices_operators(family):
    model = build(family, AutoModelForCausalLM, num_hidden_layers=1, use_cache=False)
    expected = run(model)
    sluice.torch.accelerate(model, layers="all")
    if family == "gpt_oss":
        model.set_attn_implementation("sluice")
    operators = set()

    def backend(graph, inputs):
        operators.update(str(node.target) for node in graph.graph.nodes)
        return graph

    with torch.no_grad():
        assert_close(run(torch.compile(model, backend=backend, fullgraph=True)), expected)
    wanted = "linear", "attention", "experts" if family in MIXTURES else "ffn"
    assert {f"sluice.{name}.default" for name in wanted} <= operators
