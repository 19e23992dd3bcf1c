"""Real models give the same results with and without Sluice, in f32."""

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import sluice

PROMPT = "Write a story about a miller who opens the sluice, and what the water does next:"


@pytest.mark.parametrize(
    ("name", "kind", "ffns"),
    [
        ("google/flan-t5-small", AutoModelForSeq2SeqLM, 16),
        ("openai-community/gpt2", AutoModelForCausalLM, 12),
        pytest.param(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            AutoModelForCausalLM,
            30,
            marks=pytest.mark.all_models,
        ),
    ],
)
def test_the_same_32_greedy_tokens(name, kind, ffns):
    model = kind.from_pretrained(name, dtype=torch.float32)
    inputs = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    settings = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False}
    expected = model.generate(**inputs, **settings)
    assert sluice.torch.accelerate(model) == ffns
    assert model.generate(**inputs, **settings).tolist() == expected.tolist()


def test_berts_hidden_states_agree():
    name = "google-bert/bert-base-uncased"
    model = AutoModel.from_pretrained(name, dtype=torch.float32)
    inputs = AutoTokenizer.from_pretrained(name)(
        [PROMPT, "A short one."], padding=True, return_tensors="pt"
    )
    with torch.inference_mode():
        expected = torch.stack(model(**inputs, output_hidden_states=True).hidden_states)
        assert sluice.torch.accelerate(model) == 12
        actual = torch.stack(model(**inputs, output_hidden_states=True).hidden_states)
    difference = (actual - expected).abs().max()
    print(f"largest difference: {difference:.2g}")
    assert difference < 1e-4
