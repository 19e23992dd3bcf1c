"""Generated models of several architectures, for tests that need no download."""

import itertools
import re
from pathlib import Path

import gguf
import numpy as np

WIDTH, HIDDEN, EXPERTS, LAYERS, WORDS = 64, 96, 5, 2, 100
HEADS, HEAD_SIZE, RANK = 2, 32, 32

Shapes = dict[str, tuple[int, ...]]


def weights(**shapes: tuple[int, ...]) -> Shapes:
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def biased(shapes: Shapes) -> Shapes:
    """A bias has a matrix's shape less its inputs, and a norm's own shape."""
    return shapes | {name.replace("weight", "bias"): s[:-1] or s for name, s in shapes.items()}


def ffn(suffix: str = "", *experts: int) -> Shapes:
    up, down = (*experts, HIDDEN, WIDTH), (*experts, WIDTH, HIDDEN)
    return weights(**{f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": down})


def without(shapes: Shapes, *names: str) -> Shapes:
    return {name: shape for name, shape in shapes.items() if name.split(".")[0] not in names}


NORMS = weights(attn_norm=(WIDTH,), ffn_norm=(WIDTH,))
ATTENTION = weights(**{f"attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")})
ROUTED = ffn("_exps", EXPERTS) | weights(ffn_gate_inp=(EXPERTS, WIDTH))
MERGED_EXPERTS = without(ROUTED, "ffn_gate_exps", "ffn_up_exps") | weights(
    ffn_gate_up_exps=(EXPERTS, 2 * HIDDEN, WIDTH)
)
HEAD_NORMS = weights(attn_q_norm=(HEAD_SIZE,), attn_k_norm=(HEAD_SIZE,))
GEMMA_NORMS = (
    "post_attention_norm",
    "post_ffw_norm",
    "pre_ffw_norm_2",
    "post_ffw_norm_1",
    "post_ffw_norm_2",
)
LATENT_ATTENTION = weights(
    attn_q_a=(RANK, WIDTH),
    attn_q_a_norm=(RANK,),
    attn_q_b=(WIDTH, RANK),
    attn_kv_a_mqa=(RANK + HEAD_SIZE // 2, WIDTH),
    attn_kv_a_norm=(RANK,),
    attn_kv_b=(HEADS * (HEAD_SIZE // 2 + HEAD_SIZE), RANK),
    attn_output=(WIDTH, WIDTH),
)
# As llama.cpp converts DeepSeek today: a matrix for each head.
ABSORBED_ATTENTION = without(LATENT_ATTENTION, "attn_kv_b") | weights(
    attn_k_b=(HEADS, RANK, HEAD_SIZE // 2), attn_v_b=(HEADS, HEAD_SIZE, RANK)
)

# Each model's architecture, and the tensors of one of its layers.
MODELS: dict[str, tuple[str, Shapes]] = {
    "llama": ("llama", NORMS | ATTENTION | ffn()),
    "llama with biases": ("llama", NORMS | biased(ATTENTION | ffn())),
    "phi3": (
        "phi3",
        NORMS | ATTENTION | without(ffn(), "ffn_gate") | weights(ffn_up=(2 * HIDDEN, WIDTH)),
    ),
    "starcoder2": ("starcoder2", biased(NORMS | ATTENTION | without(ffn(), "ffn_gate"))),
    "mixtral": ("llama", NORMS | ATTENTION | ROUTED),
    "qwen3moe": ("qwen3moe", NORMS | ATTENTION | ROUTED | HEAD_NORMS),
    "qwen3": ("qwen3", NORMS | ATTENTION | ffn() | HEAD_NORMS),
    "gemma4": (
        "gemma4",
        NORMS
        | ATTENTION
        | HEAD_NORMS
        | ffn()
        | MERGED_EXPERTS
        | weights(**dict.fromkeys(GEMMA_NORMS, (WIDTH,)), layer_output_scale=(1,))
        | {"ffn_gate_inp.scale": (WIDTH,), "ffn_down_exps.scale": (EXPERTS,)},
    ),
    "gpt-oss": (
        "gpt-oss",
        biased(ATTENTION | ROUTED)
        | weights(attn_norm=(WIDTH,), post_attention_norm=(WIDTH,), attn_sinks=(HEADS,)),
    ),
    "deepseek": ("deepseek", NORMS | ATTENTION | ROUTED | ffn("_shexp")),
    "deepseek2": ("deepseek2", NORMS | LATENT_ATTENTION | MERGED_EXPERTS | ffn("_shexp")),
    "deepseek2 with MLA": ("deepseek2", NORMS | ABSORBED_ATTENTION | ROUTED | ffn("_shexp")),
}


def write_model(
    path: Path, model="llama", context=512, heads=HEADS, scale=1, formats=None, layers=LAYERS
) -> None:
    """In f32, where rounding is too slight to send a token to another expert.

    `formats` gives other types to the matrices whose names match a regex. A plain Llama may have
    other heads, and be `scale` times as wide.
    """
    architecture, layer = MODELS[model]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH * scale)
    writer.add_feed_forward_length(HIDDEN * scale)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")
    if "ffn_gate_inp.weight" in layer:
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(3 if model == "qwen3moe" else 2)
        writer.add_expert_feed_forward_length(HIDDEN)
    if "ffn_up_shexp.weight" in layer:
        writer.add_expert_shared_count(1)
        writer.add_expert_weights_scale(1.5)
    if architecture == "gpt-oss":
        writer.add_sliding_window(16)
    if architecture == "gemma4":
        writer.add_sliding_window(16)
        writer.add_sliding_window_pattern([i % 2 == 0 for i in range(layers)])
        writer.add_final_logit_softcapping(30)
        for key in "attention.key_length_swa", "attention.value_length_swa":
            writer.add_uint32(f"gemma4.{key}", HEAD_SIZE)
        writer.add_uint32("gemma4.embedding_length_per_layer_input", 0)
    if architecture == "deepseek2":
        writer.add_q_lora_rank(RANK)
        writer.add_kv_lora_rank(RANK)
        writer.add_rope_dimension_count(HEAD_SIZE // 2)
    if "attn_k_b.weight" in layer:
        writer.add_head_count_kv(1)
        writer.add_key_length(RANK + HEAD_SIZE // 2)
        writer.add_value_length(RANK)
        writer.add_key_length_mla(HEAD_SIZE)
        writer.add_value_length_mla(HEAD_SIZE)

    shapes = weights(token_embd=(WORDS, WIDTH), output=(WORDS, WIDTH), output_norm=(WIDTH,))
    if "attn_norm.bias" in layer:
        shapes["output_norm.bias"] = (WIDTH,)
    if architecture == "gemma4":
        shapes |= weights(rope_freqs=(HEAD_SIZE // 2,))
    shapes |= {f"blk.{i}.{name}": shape for i in range(layers) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        shape = tuple(n if n == WORDS else n * scale for n in shape)
        is_scale = name.endswith("norm.weight")
        values = np.ones(shape) if is_scale else random.normal(0, shape[-1] ** -0.5, shape)
        if re.search(r"scale|rope_freqs|norm_\d", name):
            values = random.uniform(0.5, 1.5, shape)
        elif architecture == "gemma4" and "q_norm" in name:
            values *= HEAD_SIZE**-0.5  # its attention has no scale of its own
        kinds = [kind for regex, kind in (formats or {}).items() if re.search(regex, name)]
        kind = kinds[0] if kinds and len(shape) > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, gguf.quantize(values.astype(np.float32), kind), raw_dtype=kind)
    finish(writer)


def write_lora(path: Path, model: str) -> None:
    """An adapter of rank 4 for each matrix of the layers but the router."""
    architecture, layer = MODELS[model]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    random = np.random.default_rng(1)
    for index, (name, shape) in itertools.product(range(LAYERS), layer.items()):
        if len(shape) > 1 and "gate_inp" not in name:
            *experts, outputs, inputs = shape
            for part, sides in ("a", (4, inputs)), ("b", (outputs, 4)):
                values = random.normal(0, 0.15, (*experts, *sides)).astype(np.float32)
                writer.add_tensor(f"blk.{index}.{name}.lora_{part}", values)
    finish(writer)


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
