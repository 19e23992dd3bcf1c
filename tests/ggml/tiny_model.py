"""A generated Llama, with experts or without, for tests that need no download."""

from pathlib import Path

import gguf
import numpy as np

WIDTH, HIDDEN, EXPERTS, LAYERS, WORDS = 64, 96, 5, 2, 100


def write_model(path: Path, experts: bool = True, context: int = 512) -> None:
    """In f32, where rounding is too slight to send a token to another expert."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")

    layer = {f"attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    if experts:
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(2)
        layer |= {f"ffn_{name}_exps": (EXPERTS, HIDDEN, WIDTH) for name in ("gate", "up")}
        layer |= {"ffn_down_exps": (EXPERTS, WIDTH, HIDDEN), "ffn_gate_inp": (EXPERTS, WIDTH)}
    else:
        layer |= {f"ffn_{name}": (HIDDEN, WIDTH) for name in ("gate", "up")}
        layer |= {"ffn_down": (WIDTH, HIDDEN)}
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    shapes = {"token_embd": (WORDS, WIDTH), "output": (WORDS, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = np.ones(shape) if "norm" in name else random.normal(0, shape[-1] ** -0.5, shape)
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
