"""Generated models of several architectures, for tests that need no download."""

from functools import partial
from pathlib import Path

import host  # noqa: F401 (it puts bench/llama on the path)
import writer
from writer import Model, Shapes, biased, weights

WIDTH, HIDDEN, EXPERTS, LAYERS, WORDS = 64, 96, 5, 2, 100
HEADS, HEAD_SIZE, RANK = 2, 32, 32

ffn = partial(writer.ffn, WIDTH, HIDDEN)


def without(shapes: Shapes, *names: str) -> Shapes:
    return {name: shape for name, shape in shapes.items() if name.split(".")[0] not in names}


NORMS = weights(attn_norm=(WIDTH,), ffn_norm=(WIDTH,))
ATTENTION = writer.attention(WIDTH, WIDTH, WIDTH)
ROUTED = writer.routed(WIDTH, HIDDEN, EXPERTS)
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


def write_model(path: Path, model="llama", context=512, heads=HEADS, layers=LAYERS) -> None:
    """In f32, where rounding is too slight to send a token to another expert.

    A plain Llama may have other heads.
    """
    architecture, layer = MODELS[model]
    keys = {
        "context_length": context,
        "feed_forward_length": HIDDEN,
        "attention.head_count": heads,
        "attention.layer_norm_epsilon": 1e-5,
    }
    if "ffn_gate_inp.weight" in layer:
        used = 3 if model == "qwen3moe" else 2
        keys |= {
            "expert_count": EXPERTS,
            "expert_used_count": used,
            "expert_feed_forward_length": HIDDEN,
        }
    if "ffn_up_shexp.weight" in layer:
        keys |= {"expert_shared_count": 1, "expert_weights_scale": 1.5}
    if architecture in ("gpt-oss", "gemma4"):
        keys["attention.sliding_window"] = 16
    if architecture == "gemma4":
        keys["attention.sliding_window_pattern"] = [i % 2 == 0 for i in range(layers)]
        keys |= {"attention.key_length_swa": HEAD_SIZE, "attention.value_length_swa": HEAD_SIZE}
        keys |= {"final_logit_softcapping": 30.0, "embedding_length_per_layer_input": 0}
    if architecture == "deepseek2":
        keys |= {"attention.q_lora_rank": RANK, "attention.kv_lora_rank": RANK}
        keys["rope.dimension_count"] = HEAD_SIZE // 2
    if "attn_k_b.weight" in layer:
        keys |= {"attention.key_length": RANK + HEAD_SIZE // 2, "attention.value_length": RANK}
        keys |= {"attention.key_length_mla": HEAD_SIZE, "attention.value_length_mla": HEAD_SIZE}
        keys["attention.head_count_kv"] = 1

    whole = writer.decoder(architecture, WIDTH, WORDS, [layer] * layers, keys)
    if "attn_norm.bias" in layer:
        whole.tensors["output_norm.bias"] = (WIDTH,)
    if architecture == "gemma4":
        whole.tensors |= weights(rope_freqs=(HEAD_SIZE // 2,))
        # Its attention has no scale of its own.
        whole.deviations = {name: HEAD_SIZE**-0.5 for name in whole.tensors if "q_norm" in name}
    writer.write(path, whole)


def write_lora(path: Path, model: str) -> None:
    """An adapter of rank 4 for each matrix of the layers but the router."""
    architecture, layer = MODELS[model]
    tensors = {
        f"blk.{index}.{name}.lora_{part}": (*shape[:-2], *sides)
        for index in range(LAYERS)
        for name, shape in layer.items()
        if len(shape) > 1 and "gate_inp" not in name
        for part, sides in (("a", (4, shape[-1])), ("b", (shape[-2], 4)))
    }
    adapter = Model(architecture, {}, tensors, dict.fromkeys(tensors, 0.15))
    writer.write(path, adapter, general={"general.type": "adapter", "adapter.type": "lora"})
