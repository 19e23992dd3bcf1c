"""Times a model with Qwen3.5-0.8B's layers and random weights, beside stock PyTorch in f32."""

import copy
import time
from typing import Any

import torch
import transformers

import sluice.torch

PROMPT, ROUNDS = 512, 2
SHAPES = {
    "vocab_size": 8192,  # the real 248,320 would make the last layer most of a token
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
}


@torch.inference_mode()
def run(model: Any) -> tuple[float, float, torch.Tensor]:
    """The seconds for the prompt and for a token after it, and the prompt's last logits."""
    tokens, start = torch.arange(PROMPT)[None] * 7, time.perf_counter()
    result = model(tokens, use_cache=True, logits_to_keep=4)
    middle = time.perf_counter()
    for i in range(4):
        model(tokens[:, i : i + 1], cache=result.past_key_values)
    return middle - start, (time.perf_counter() - middle) / 4, result.logits


def main() -> None:
    torch.manual_seed(0)
    library: Any = transformers
    config = library.AutoConfig.for_model("qwen3_5_text", **SHAPES)
    models = {"stock": library.AutoModelForCausalLM.from_config(config).eval()}
    for quantize in (None, "q8_0", "q4_0"):
        models[quantize or "f32"] = model = copy.deepcopy(models["stock"])
        sluice.torch.accelerate(model, layers="all", quantize=quantize)
    rounds = [{name: run(model) for name, model in models.items()} for _ in range(ROUNDS)]
    best = {name: [min(each[name][i] for each in rounds) for i in (0, 1)] for name in models}
    for name, (prompt, token) in best.items():
        error = (rounds[0][name][2] - rounds[0]["stock"][2]).abs().max()
        print(
            f"{name:6} prompt {prompt:6.2f} s ({best['stock'][0] / prompt:.2f}x), "
            f"token {1e3 * token:5.0f} ms ({best['stock'][1] / token:.2f}x), "
            f"logits within {error:.0e}"
        )


if __name__ == "__main__":
    main()
