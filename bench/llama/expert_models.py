"""GGUF files with random weights, in the shapes of two mixtures of experts that people run."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from models import Type, kept, random_blocks

# Embeddings this much larger than other weights outweigh what the layers add to them. Otherwise
# random layers make all tokens alike, and the router sends them all to the same few experts.
EMBEDDING_GAIN = 256


@dataclass(frozen=True)
class Shapes:
    name: str
    architecture: str
    layers: int
    words: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    experts: int
    experts_used: int
    hidden: int
    expert_type: Type
    other_type: Type


QWEN3 = Shapes(
    "Qwen3-30B-A3B",
    "qwen3moe",
    layers=48,
    words=151936,
    width=2048,
    heads=32,
    kv_heads=4,
    head_size=128,
    experts=128,
    experts_used=8,
    hidden=768,
    expert_type=Type.Q4_K,
    other_type=Type.Q4_K,
)
GPT_OSS = Shapes(
    "gpt-oss-20b",
    "gpt-oss",
    layers=24,
    words=201088,
    width=2880,
    heads=64,
    kv_heads=8,
    head_size=64,
    experts=32,
    experts_used=4,
    hidden=2880,
    expert_type=Type.MXFP4,
    other_type=Type.Q8_0,
)


def _write_layer(writer: gguf.GGUFWriter, shapes: Shapes, layer: int) -> None:
    random = np.random.default_rng(layer)
    width, experts = shapes.width, shapes.experts
    is_gpt_oss = shapes.architecture == "gpt-oss"

    def floats(name: str, *shape: int) -> None:
        writer.add_tensor(f"blk.{layer}.{name}", random.normal(0, 0.02, shape).astype(np.float32))

    def norm(name: str, size: int) -> None:
        writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(size, np.float32))

    def linear(name: str, kind: Type, outputs: tuple[int, ...], inputs: int) -> None:
        seed = int(random.integers(1 << 32))
        blocks = random_blocks(kind, int(np.prod(outputs)), inputs, seed=seed)
        writer.add_tensor(
            f"blk.{layer}.{name}.weight", blocks.reshape(*outputs, -1), raw_dtype=kind
        )
        if is_gpt_oss:
            floats(f"{name}.bias", *outputs)

    norm("attn_norm", width)
    for name, heads in ("q", shapes.heads), ("k", shapes.kv_heads), ("v", shapes.kv_heads):
        linear(f"attn_{name}", shapes.other_type, (heads * shapes.head_size,), width)
    linear("attn_output", shapes.other_type, (width,), shapes.heads * shapes.head_size)
    floats("ffn_gate_inp.weight", experts, width)
    linear("ffn_gate_exps", shapes.expert_type, (experts, shapes.hidden), width)
    linear("ffn_up_exps", shapes.expert_type, (experts, shapes.hidden), width)
    linear("ffn_down_exps", shapes.expert_type, (experts, width), shapes.hidden)
    if is_gpt_oss:
        norm("post_attention_norm", width)
        floats("attn_sinks.weight", shapes.heads)
        floats("ffn_gate_inp.bias", experts)
    else:
        norm("ffn_norm", width)
        norm("attn_q_norm", shapes.head_size)
        norm("attn_k_norm", shapes.head_size)


def generated(folder: Path, shapes: Shapes, layers: int) -> Path:
    """The vocabulary shrinks with the layers, so that the output keeps its share of the time."""
    words = shapes.words * layers // shapes.layers // 32 * 32

    def write(path: Path) -> None:
        writer = gguf.GGUFWriter(path, shapes.architecture, use_temp_file=True)
        writer.add_context_length(32768)
        writer.add_embedding_length(shapes.width)
        writer.add_feed_forward_length(shapes.hidden)
        writer.add_expert_feed_forward_length(shapes.hidden)
        writer.add_expert_count(shapes.experts)
        writer.add_expert_used_count(shapes.experts_used)
        writer.add_block_count(layers)
        writer.add_head_count(shapes.heads)
        writer.add_head_count_kv(shapes.kv_heads)
        writer.add_key_length(shapes.head_size)
        writer.add_value_length(shapes.head_size)
        if shapes.architecture == "gpt-oss":
            writer.add_sliding_window(128)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_vocab_size(words)
        writer.add_tokenizer_model("no_vocab")

        for name, gain in ("token_embd", EMBEDDING_GAIN), ("output", 1):
            blocks = random_blocks(shapes.other_type, words, shapes.width, gain)
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=shapes.other_type)
        writer.add_tensor("output_norm.weight", np.ones(shapes.width, np.float32))
        for layer in range(layers):
            _write_layer(writer, shapes, layer)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()

    name = f"{shapes.name}-shapes-{layers}-layers-{shapes.expert_type.name}.gguf"
    return kept(folder / name, write)


def bytes_per_token(model: Path) -> float:
    """The weights that generating one token reads: its experts, and all that is no expert."""
    reader = gguf.GGUFReader(model)
    architecture = reader.fields["general.architecture"].contents()
    counts = [reader.get_field(f"{architecture}.expert_{key}") for key in ("used_count", "count")]
    used, experts = (field.contents() if field else 1 for field in counts)
    sizes = {tensor.name: tensor.n_bytes for tensor in reader.tensors}
    if "output.weight" in sizes:  # or else the embeddings are the output layer too
        del sizes["token_embd.weight"]
    return float(sum(n * used / experts if "exps" in name else n for name, n in sizes.items()))
