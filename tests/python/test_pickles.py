"""Pickles of accelerated models. Each released format has files here, which must always load."""

import io
import pickle
from pathlib import Path

import pytest
import torch
from models import assert_close, build, run, work_of
from transformers import AutoModelForCausalLM

import sluice


def stored(name):
    return pickle.loads(Path(__file__).with_name(f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("family", ["bert", "gpt2", "phi3", "gpt_oss"])
@pytest.mark.parametrize("quantize", [None, "q4_0"])
def test_a_pickled_model_is_the_same_model(family, quantize):
    model = build(family, AutoModelForCausalLM)
    sluice.torch.accelerate(model, layers="all", quantize=quantize)
    copies = [pickle.loads(pickle.dumps(model))]
    for zipped in True, False:
        torch.save(model, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
        copies.append(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    for loaded in copies:
        assert torch.equal(run(loaded), run(model))
        assert work_of(run, loaded).sluice == work_of(run, model).sluice


def test_a_saved_state_dict_needs_no_sluice():
    model = build("llama")
    sluice.torch.accelerate(model, quantize="q4_0")
    torch.save(model.state_dict(), file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert all(
        type(v) is torch.Tensor and v.equal(model.state_dict()[k]) for k, v in loaded.items()
    )


@pytest.mark.parametrize("name", ["format_1", "format_2"])
def test_a_stored_model_runs_on_sluice_and_restores(name):
    """If this fails, undo the change to what a pickle holds, or raise _pickles.VERSION."""
    model, x, expected = stored(name)
    assert_close(model(x), expected)
    assert work_of(model, x).sluice == {"ffn": 1, "linear": 1}
    assert_close(pickle.loads(pickle.dumps(model))(x), expected)
    sluice.torch.restore(model)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert b"sluice" not in pickle.dumps(model)
    assert_close(model(x), expected)


def test_format_1_keeps_ties_precision_and_each_arrangement_of_gate_and_up():
    model, x, expected, experts = stored("format_1_layouts")
    assert_close(model(x), expected)
    assert model[0].weight is model[4].weight and "sluice=q4_0 fast" in repr(model[4])
    assert model[1].weight.requires_grad and not model[3].weight.requires_grad
    for weight, values in experts:  # gpt-oss's, in bf16 and in Q8_0
        assert torch.equal(weight, values)


def test_a_later_format_is_refused(monkeypatch):
    sluice.torch.accelerate(model := build("llama"))
    with monkeypatch.context() as later:
        later.setattr("sluice.torch._pickles.VERSION", 3)
        pickled = pickle.dumps(model)
    with pytest.raises(RuntimeError, match="format 3, but this release reads formats 1 to 2"):
        pickle.loads(pickled)
