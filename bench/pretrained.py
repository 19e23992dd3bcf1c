"""Pretrained models after sluice.torch.accelerate, beside stock PyTorch, torchao and ONNX Runtime.

It prints the tables of docs/python.md, and needs `pip install onnxruntime torchao`.
"""

import argparse
import copy
import logging
import math
import re
import time
from collections.abc import Callable, Mapping
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import huggingface_hub
import onnxruntime
import torch
import torchao
import transformers
from torchao import quantization

import sluice

Call = Callable[[], Any]
# Given a model and its name, prepares one call.
Task = Callable[[Any, str], Call]

# Python's language reference: English prose that every machine has.
TEXT = " ".join(" ".join(topics[name].split()) for name in sorted(topics))
SENTENCES = re.findall(r"(?<=\. )[A-Z][A-Za-z ,]{60,200}\.", TEXT)[:32]
# A short call is repeated for this long in each round.
SECONDS = 0.04


def tokens(count: int) -> torch.Tensor:
    return torch.arange(1000, 1000 + count)[None]


def encode(count: int, model: Any, name: str) -> Call:
    return partial(model, tokens(count))


def read_prompt(model: Any, name: str) -> Call:
    return partial(model, tokens(256), logits_to_keep=1)  # as generate() does


def generate(model: Any, name: str) -> Call:
    return partial(model.generate, tokens(1), min_new_tokens=16, max_new_tokens=16, do_sample=False)


def embed(model: Any, name: str) -> Call:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return lambda: (model(**inputs)[0] * inputs["attention_mask"][..., None]).sum(1)


def see(model: Any, name: str) -> Call:
    return partial(model, torch.randn(1, 3, 224, 224))


def listen(model: Any, name: str) -> Call:
    return partial(model, torch.randn(1, 80, 3000), decoder_input_ids=tokens(4))


def transcribe(model: Any, name: str) -> Call:
    heard = {"encoder_outputs": (torch.randn(1, 1500, model.config.d_model),)}
    step = partial(model, decoder_input_ids=tokens(1), **heard)
    cache = step().past_key_values

    def call() -> None:
        step(past_key_values=cache)
        cache.crop(-1)

    return call


ENCODER: dict[str, Task] = {"1 token": partial(encode, 1), "128 tokens": partial(encode, 128)}
# Each model's class after "AutoModel", and its tasks.
MODELS: dict[str, tuple[str, dict[str, Task]]] = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": (
        "ForCausalLM",
        {"generates 16 tokens": generate, "reads 256 tokens": read_prompt},
    ),
    "sentence-transformers/all-MiniLM-L6-v2": (
        "",
        {"1 token": partial(encode, 1), "32 sentences": embed},
    ),
    "sentence-transformers/all-mpnet-base-v2": ("", ENCODER),
    "cross-encoder/ms-marco-MiniLM-L6-v2": ("ForSequenceClassification", ENCODER),
    "distilbert/distilbert-base-uncased": ("", ENCODER),
    "openai/whisper-tiny": ("ForSpeechSeq2Seq", {"1 token": transcribe, "30 s of audio": listen}),
    "google/vit-base-patch16-224": ("ForImageClassification", {"1 image": see}),
    "facebook/dinov2-small": ("", {"1 image": see}),
}

FORMATS: dict[str, dict[str, Any]] = {
    "f32": {},
    "q8_0": {"quantize": "q8_0"},
    "q4_0": {"quantize": "q4_0"},
}
CHANGES: dict[str, Callable[[Any], object]] = {
    "stock": lambda model: None,
    **{
        f"{layers} {format}": partial(sluice.torch.accelerate, layers=layers, **settings)
        for layers in ("ffn", "all")
        for format, settings in FORMATS.items()
    },
    "torchao dynamic": lambda model: quantization.quantize_(
        model, quantization.Int8DynamicActivationInt8WeightConfig()
    ),
    "torchao weight-only": lambda model: quantization.quantize_(
        model, quantization.Int8WeightOnlyConfig()
    ),
}


def race(calls: Mapping[str, Call], rounds: int, turn: float = SECONDS) -> dict[str, float]:
    """The seconds of each one's best call, over rounds in which they take turns."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            end = time.perf_counter() + turn
            while (start := time.perf_counter()) < end:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def time_model(name: str, rounds: int) -> list[str]:
    """Prints its rows, and returns notes on its accuracy."""
    kind, tasks = MODELS[name]
    stock = getattr(transformers, "AutoModel" + kind).from_pretrained(name, dtype=torch.float32)
    # Every variant is a copy, so that stock's weights are aligned and in memory too.
    models = {label: copy.deepcopy(stock) for label in CHANGES}
    for label, change in CHANGES.items():
        change(models[label])
    notes = []
    for title, task in tasks.items():
        calls = {label: task(model, name) for label, model in models.items()}
        seconds = race(calls, rounds)
        base = seconds.pop("stock")
        speeds = (f"{base / each:.2f}" for each in seconds.values())
        row(f"{name.split('/')[1]}, {title}", f"{base * 1e3:.1f}", *speeds)
        if task is embed:
            expected = calls["stock"]()
            for label in "all q8_0", "all q4_0", "torchao dynamic", "torchao weight-only":
                least = torch.cosine_similarity(calls[label](), expected).min()
                notes.append(f"{name}, {label}: least cosine similarity {least:.5f}")
    return notes


def time_onnx(rounds: int) -> None:
    """MiniLM beside ONNX Runtime, on its published f32 and int8 exports."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    stock = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
    models: dict[str, Callable[..., Any]] = {"stock": copy.deepcopy(stock)}
    for label in "all f32", "all q8_0", "all q4_0":
        models[label] = copy.deepcopy(stock)
        CHANGES[label](models[label])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its threads spin within a call, but not on into PyTorch's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")

    def run_session(session: Any, **inputs: torch.Tensor) -> list[torch.Tensor]:
        return [torch.from_numpy(session.run(None, {k: v.numpy() for k, v in inputs.items()})[0])]

    for label, file in ("ONNX f32", "model"), ("ONNX int8", "model_quantized"):
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
        models[label] = partial(run_session, onnxruntime.InferenceSession(path, options))
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    row("all-MiniLM-L6-v2, ms", *models)
    row(*["---"] * (len(models) + 1))
    for title, text in (
        ("9 tokens", ["The miller opens the old gate."]),
        ("32 sentences", SENTENCES),
    ):
        inputs = tokenizer(text, padding=True, return_tensors="pt")
        calls = {label: partial(model, **inputs) for label, model in models.items()}
        # PyTorch's threads spin after a call, so a turn must outlast that.
        row(title, *(f"{each * 1e3:.1f}" for each in race(calls, rounds, 0.5).values()))
    pooled = [(call()[0] * inputs["attention_mask"][..., None]).sum(1) for call in calls.values()]
    cosines = (torch.cosine_similarity(each, pooled[0]).min() for each in pooled)
    row("Least cosine similarity", *(f"{each:.4f}" for each in cosines))


def time_calls(rounds: int) -> None:
    """Layers so small that a call costs only its overhead."""
    x = torch.ones(1, 1, 32)
    for bias in False, True:
        stock = torch.nn.Linear(32, 32, bias).eval()
        ours, weights = copy.deepcopy(stock), sluice.Weights(stock.weight, stock.bias)
        sluice.torch.accelerate(ours, layers="all")
        calls = {
            "nn.Linear": partial(stock, x),
            "accelerated": partial(ours, x),
            "sluice.linear": partial(sluice.linear, x, weights),
        }
        cells = (f"{name} {each * 1e6:.2f} us" for name, each in race(calls, rounds).items())
        print(f"32 x 32, {'with' if bias else 'no'} bias: {', '.join(cells)}")


def time_batch(rounds: int) -> None:
    """One f32 layer on many rows, as in a batch of embeddings."""
    for inputs, outputs in (384, 1536), (1536, 384):
        stock, x = torch.nn.Linear(inputs, outputs).eval(), torch.randn(1024, inputs)
        ours = copy.deepcopy(stock)
        sluice.torch.accelerate(ours, layers="all")
        seconds = race({"stock": partial(stock, x), "ours": partial(ours, x)}, rounds)
        print(
            f"{outputs} x {inputs}, 1,024 rows: {seconds['stock'] / seconds['ours']:.2f} of stock"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="?", default="", help="a regular expression")
    parser.add_argument("--rounds", type=int, default=4)
    args = parser.parse_args()
    names = [name for name in MODELS if re.search(args.models, name)]
    if not names or args.rounds < 1:
        parser.error(f"expected at least one round, and a match for one of {', '.join(MODELS)}")

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    logging.getLogger("sluice.torch").setLevel(logging.ERROR)
    versions = (f"{each.__name__} {each.__version__}" for each in (torch, transformers, torchao))
    print(f"{sluice.Context().backend}, {torch.get_num_threads()} threads; {', '.join(versions)}\n")
    row("Speed over stock", "Stock, ms", *list(CHANGES)[1:])
    row(*["---"] * (len(CHANGES) + 1))
    with torch.no_grad():
        notes = [note for name in names for note in time_model(name, args.rounds)]
        print("", *notes, sep="\n")
        if any("all-MiniLM" in name for name in names):
            time_onnx(args.rounds)
        time_calls(args.rounds)
        time_batch(args.rounds)


if __name__ == "__main__":
    main()
