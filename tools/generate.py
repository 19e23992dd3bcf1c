"""Generates text with a Hugging Face model, without and with Sluice. tools/demo runs it."""

import argparse
import sys
import time
from typing import Any

import torch
import transformers

import sluice


def load(name: str) -> tuple[Any, Any]:
    config = transformers.AutoConfig.from_pretrained(name)
    kind: Any = transformers.AutoModelForCausalLM
    if config.is_encoder_decoder:
        kind = transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def encode(tokenizer: Any, prompt: str) -> Any:
    if tokenizer.chat_template is None:
        return tokenizer(prompt, return_tensors="pt")
    chat = [{"role": "user", "content": prompt}]
    return tokenizer.apply_chat_template(
        chat, add_generation_prompt=True, return_dict=True, return_tensors="pt"
    )


def generate(model: Any, inputs: Any, tokens: int) -> tuple[list[int], float]:
    """The greedy tokens, and the best of three runs in tokens a second."""
    start = 1 if model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        output = model.generate(**inputs, max_new_tokens=tokens, do_sample=False, num_beams=1)
        seconds.append(time.perf_counter() - began)
    new = output[0, start:].tolist()
    return new, len(new) / min(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("--model", required=True, help="a Hugging Face name, or a folder")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    parser.add_argument("prompt")
    args = parser.parse_args()
    if args.tokens < 1 or not args.prompt:
        parser.error("expected a prompt that is not empty, and at least one token")

    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    try:
        context = sluice.Context()
        model, tokenizer = load(args.model)
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"demo: cannot run {args.model}: {error}")
    inputs = encode(tokenizer, args.prompt)
    length = inputs["input_ids"].shape[1] + args.tokens
    if length > (limit := getattr(model.config, "max_position_embeddings", length)):
        sys.exit(f"demo: the prompt and --tokens make {length} tokens, but the model takes {limit}")

    stock_tokens, stock_rate = generate(model, inputs, args.tokens)
    replaced = sluice.torch.accelerate(model)
    if replaced == 0:
        sys.exit(f"demo: {args.model} has no FFN that Sluice recognises")
    tokens, rate = generate(model, inputs, args.tokens)

    print(args.prompt)
    print(tokenizer.decode(tokens, skip_special_tokens=True), end="\n\n")
    print(f"{replaced} FFNs on {context.backend}, {torch.get_num_threads()} threads, f32")
    print(f"without Sluice: {stock_rate:6.1f} tokens a second")
    print(f"with Sluice:    {rate:6.1f} tokens a second ({rate / stock_rate:.2f}x)")
    print("the same tokens" if tokens == stock_tokens else "the tokens differ")
    return 0


if __name__ == "__main__":
    sys.exit(main())
