"""Real models give the same results with and without Sluice, in f32."""

import copy

import pytest
import torch
import transformers
from models import work_of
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


def text(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    return tokenizer([PROMPT, "A short one."], padding=True, return_tensors="pt")


def image(name):
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def speech(name):
    tokens = torch.tensor([[50258, 50259, 50359, 50363]])
    return {"input_features": torch.randn(1, 80, 3000) / 2, "decoder_input_ids": tokens}


def larger(*case):
    return pytest.param(*case, marks=pytest.mark.all_models)


@pytest.mark.parametrize(
    ("name", "kind", "inputs_for", "ffns"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "", text, 6),
        # Its file leaves the weights misaligned.
        ("cross-encoder/ms-marco-MiniLM-L6-v2", "ForSequenceClassification", text, 6),
        larger("sentence-transformers/all-mpnet-base-v2", "", text, 12),
        larger("distilbert/distilbert-base-uncased", "ForMaskedLM", text, 6),
        larger("openai/whisper-tiny", "ForSpeechSeq2Seq", speech, 8),
        larger("google/vit-base-patch16-224", "ForImageClassification", image, 12),
        larger("facebook/dinov2-small", "", image, 12),
        larger("HuggingFaceTB/SmolLM2-135M-Instruct", "ForCausalLM", text, 30),
    ],
)
@torch.no_grad()
def test_a_model_agrees_with_stock_and_leaves_it_little(name, kind, inputs_for, ffns):
    model = getattr(transformers, "AutoModel" + kind).from_pretrained(name, dtype=torch.float32)
    torch.manual_seed(0)
    inputs = inputs_for(name)
    expected, stock = model(**inputs)[0], work_of(model, **inputs)
    differences = []
    for layers in "ffn", "all":
        assert sluice.torch.accelerate(model, layers=layers) == (ffns if layers == "ffn" else 0)
        differences.append(float((model(**inputs)[0] - expected).abs().max()))
    work = work_of(model, **inputs)
    print(f"{name}: differences {differences}, {work.products / stock.products:.2%} left")
    assert max(differences) < 1e-4
    assert work.products < 0.05 * stock.products
    assert work.sluice["ffn"] == ffns


@torch.no_grad()
def test_quantised_embeddings_point_the_same_way():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    stock, inputs = AutoModel.from_pretrained(name, dtype=torch.float32), text(name)
    model = copy.deepcopy(stock)
    sluice.torch.accelerate(model, layers="all", quantize="q8_0", precision="fast")
    pooled = [(m(**inputs)[0] * inputs["attention_mask"][..., None]).sum(1) for m in (model, stock)]
    assert torch.cosine_similarity(*pooled).min() > 0.999
