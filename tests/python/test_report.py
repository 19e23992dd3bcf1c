"""What accelerate tells its user."""

import logging

import pytest
import torch
from models import build
from torch import nn

import sluice


def test_the_report_and_the_log_say_what_was_taken_and_why_not(caplog):
    model = build("llama")
    model.layers[1].mlp.act_fn = nn.Mish()
    with caplog.at_level(logging.INFO, "sluice.torch"):
        sluice.torch.accelerate(model)
    text = sluice.torch.report(model)
    assert caplog.messages == [text]
    taken, left = text.split("Left to PyTorch:")
    assert "fused FFN (silu), float32\n      1 x layers.*.mlp.gate_proj" in taken
    assert "not one of Sluice's activations\n      1 x layers.*.mlp.gate_proj" in left
    assert 'layers="all" takes it\n      2 x layers.*.self_attn.q_proj' in left


def test_a_report_changes_nothing():
    model = build("llama")
    state = torch.get_rng_state()
    assert "accelerate() would take it" in sluice.torch.report(model)
    assert torch.equal(torch.get_rng_state(), state)
    assert all(type(parameter) is nn.Parameter for parameter in model.parameters())


def test_a_report_on_sluices_attention_logs_nothing(caplog):
    sluice.torch._attention._log_once.cache_clear()
    model = build("bert")
    sluice.torch.accelerate(model, layers="all")
    assert "Left to PyTorch" not in sluice.torch.report(model)
    assert not [record for record in caplog.records if record.name == "sluice.torch"]


def test_other_matrices_are_listed_as_left():
    model = build("mixtral")
    sluice.torch.accelerate(model, layers="all")
    assert "layers.*.mlp.gate\n" in sluice.torch.report(model).split("Left to PyTorch:")[1] + "\n"


@pytest.mark.parametrize(
    ("model", "why"),
    [(nn.Linear(4, 4), 'layers="all" takes it'), (nn.Conv1d(4, 4, 1), "no linear layers")],
)
def test_taking_nothing_is_a_warning(model, why):
    with pytest.warns(RuntimeWarning, match=why):
        assert sluice.torch.accelerate(model) == 0


@pytest.mark.parametrize("precision", ["full", "fast"])
def test_quantising_says_if_it_is_slow_or_incomplete(precision, caplog):
    sluice.torch.accelerate(build("llama"), quantize="q8_0", precision=precision)
    assert ('pass precision="fast"' in caplog.text) == (precision == "full")
    assert "no multiple of 32" in caplog.text


def test_only_a_large_model_has_a_progress_bar(capsys, monkeypatch):
    sluice.torch.accelerate(build("gpt2"), quantize="q8_0", precision="fast")
    assert "quantising" not in capsys.readouterr().err
    monkeypatch.setattr("sluice.torch._quantise._LARGE", 1000)
    sluice.torch.accelerate(build("gpt2"), quantize="q8_0", precision="fast")
    bar = capsys.readouterr().err
    assert "50%" in bar and bar.endswith("100%\n")


def test_training_mode_is_not_slower_in_silence(caplog):
    sluice.torch.accelerate(build("llama"))
    assert not caplog.text
    sluice.torch.accelerate(build("llama").train())
    assert "call eval(), or use no_grad()" in caplog.text


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="layers is 'some'; expected one of 'ffn', 'all'"):
        sluice.torch.accelerate(nn.Linear(4, 4), layers="some")
    for function in sluice.torch.accelerate, sluice.torch.report, sluice.torch.restore:
        with pytest.raises(TypeError, match="model is str"):
            function("gpt2")
