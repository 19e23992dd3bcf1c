"""A model's perplexity in each of accelerate()'s settings."""

import argparse
import itertools
import math
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers

import sluice

WINDOW = 512


def perplexity(model: Any, windows: torch.Tensor) -> float:
    with torch.inference_mode():
        losses = [model(window[None], labels=window[None]).loss.item() for window in windows]
    return math.exp(sum(losses) / len(losses))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--windows", type=int, default=8, help=f"of {WINDOW} tokens each")
    args = parser.parse_args()

    # Python's language reference: English prose that every machine has.
    text = "\n".join(topics[name] for name in sorted(topics))
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(args.model)
    tokens = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    if not 0 < args.windows <= len(tokens) // WINDOW:
        parser.error(f"--windows must be from 1 to {len(tokens) // WINDOW}")
    windows = tokens[: args.windows * WINDOW].reshape(-1, WINDOW)

    def measure(**settings: Any) -> str:
        model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
        if settings and sluice.torch.accelerate(model, **settings) == 0:
            parser.error(f"{args.model} has no FFN that Sluice recognises")
        return f"{perplexity(model, windows):.3f}"

    print(f"PyTorch: {measure()}\n")
    settings = list(itertools.product(("ffn", "all"), ("fast", "full")))
    print(f"| Weights | {' | '.join(map(', '.join, settings))} |\n|{'---|' * 5}")
    for quantize in None, "q8_0", "q4_0":
        cells = (measure(quantize=quantize, layers=a, precision=b) for a, b in settings)
        print(f"| {quantize or 'f32'} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
