"""A few layers in the shapes of models that people run, with random weights.

The vocabulary shrinks with the layers, so that the output layer keeps its share of a token's time.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from models import kept
from writer import (
    Model,
    Shapes,
    attention,
    biased,
    block_of,
    decoder,
    ffn,
    norms,
    routed,
    weights,
    write,
)

Layers = tuple[list[Shapes], dict[str, Any]]  # and the model's keys


def heads(count: int, key_heads: int | list[int], size: int) -> dict[str, Any]:
    values = {
        "head_count": count,
        "head_count_kv": key_heads,
        "key_length": size,
        "value_length": size,
    }
    return {f"attention.{key}": value for key, value in values.items()}


def experts(count: int, used: int, hidden: int) -> dict[str, Any]:
    return {
        "expert_count": count,
        "expert_used_count": used,
        "expert_feed_forward_length": hidden,
        "feed_forward_length": hidden,
    }


def state_space(state: int, groups: int, count: int, inner: int) -> dict[str, Any]:
    values = {
        "conv_kernel": 4,
        "state_size": state,
        "group_count": groups,
        "time_step_rank": count,
        "inner_size": inner,
    }
    return {f"ssm.{key}": value for key, value in values.items()}


def llama(width: int, count: int) -> Layers:
    layer = norms(width, "attn_norm", "ffn_norm") | attention(width, 2048, 512) | ffn(width, 8192)
    return [layer] * count, heads(32, 8, 64) | {"feed_forward_length": 8192}


def qwen3_attention(width: int, key_heads: int) -> Shapes:
    own = norms(width, "attn_norm", "ffn_norm") | norms(128, "attn_q_norm", "attn_k_norm")
    return own | attention(width, 32 * 128, key_heads * 128)


def qwen3(width: int, count: int) -> Layers:
    layer = qwen3_attention(width, 8) | ffn(width, 9728)
    return [layer] * count, heads(32, 8, 128) | {"feed_forward_length": 9728}


def qwen3_experts(width: int, count: int) -> Layers:
    layer = qwen3_attention(width, 4) | routed(width, 768, 128)
    return [layer] * count, heads(32, 4, 128) | experts(128, 8, 768)


def gpt_oss(width: int, count: int) -> Layers:
    layer = biased(attention(width, 4096, 512) | routed(width, 2880, 32))
    layer |= norms(width, "attn_norm", "post_attention_norm") | weights(attn_sinks=(64,))
    return [layer] * count, heads(64, 8, 64) | experts(32, 4, 2880) | {
        "attention.sliding_window": 128
    }


def latent_attention(width: int, count: int) -> Layers:
    """A dense layer, then experts. There are 20 heads of 192 + 64, on a latent vector of 512."""
    common = norms(width, "attn_norm", "ffn_norm") | weights(
        attn_q_a=(768, width),
        attn_q_a_norm=(768,),
        attn_q_b=(20 * 256, 768),
        attn_kv_a_mqa=(512 + 64, width),
        attn_kv_a_norm=(512,),
        attn_k_b=(20, 512, 192),
        attn_v_b=(20, 256, 512),
        attn_output=(width, 20 * 256),
    )
    sparse = common | routed(width, 1536, 64) | ffn(width, 1536, "_shexp")
    sizes = {
        "q_lora_rank": 768,
        "kv_lora_rank": 512,
        "value_length": 512,
        "key_length_mla": 256,
        "value_length_mla": 256,
    }
    keys = heads(20, 1, 512 + 64) | {f"attention.{key}": value for key, value in sizes.items()}
    keys |= experts(64, 4, 1536) | {"expert_shared_count": 1, "expert_weights_scale": 1.8}
    keys |= {
        "feed_forward_length": 10240,
        "leading_dense_block_count": 1,
        "rope.dimension_count": 64,
    }
    return [common | ffn(width, 10240)] + [sparse] * (count - 1), keys


def delta_rule(width: int, count: int) -> Layers:
    """Three layers of the gated delta rule for each of attention, all with experts."""
    common = norms(width, "attn_norm", "post_attention_norm") | routed(width, 512, 256)
    common |= ffn(width, 512, "_shexp") | weights(ffn_gate_inp_shexp=(width,))
    recurrent = {"ssm_a": (32,), "ssm_dt.bias": (32,)} | weights(
        attn_qkv=(8192, width),
        attn_gate=(4096, width),
        ssm_alpha=(32, width),
        ssm_beta=(32, width),
        ssm_conv1d=(8192, 4),
        ssm_norm=(128,),
        ssm_out=(width, 4096),
    )
    full = attention(width, 4096, 512) | weights(attn_q=(8192, width))  # half of which is a gate
    full |= norms(256, "attn_q_norm", "attn_k_norm")
    keys = heads(16, 2, 256) | experts(256, 8, 512) | state_space(128, 16, 32, 4096)
    keys |= {"expert_shared_feed_forward_length": 512, "full_attention_interval": 4}
    keys |= {"rope.dimension_count": 64, "rope.dimension_sections": [11, 11, 10, 0]}
    return [common | (full if i % 4 == 3 else recurrent) for i in range(count)], keys


def mamba2(width: int, count: int) -> Layers:
    """Only the last layer has attention."""
    inner, channels = 2 * width, 2 * width + 256
    common = (
        norms(width, "attn_norm", "ffn_norm") | routed(width, 512, 64) | ffn(width, 1024, "_shexp")
    )
    recurrent = biased(weights(ssm_conv1d=(channels, 4))) | weights(
        ssm_in=(inner + channels + 48, width), ssm_norm=(1, inner), ssm_out=(width, inner)
    )
    recurrent |= {"ssm_a": (48, 1), "ssm_d": (48, 1), "ssm_dt.bias": (48,)}
    keys = heads(12, [0] * (count - 1) + [4], 128) | experts(64, 6, 512)
    keys |= state_space(128, 1, 48, inner) | {"expert_shared_feed_forward_length": 1024}
    keys |= {"logit_scale": 6.0, "residual_scale": 0.22, "rope.scaling.finetuned": False}
    return [common | recurrent] * (count - 1) + [common | attention(width, width, 512)], keys


@dataclass(frozen=True)
class Family:
    title: str
    architecture: str
    build: Callable[[int, int], Layers]
    width: int
    real_layers: int
    real_words: int
    layers: int  # unless a caller says otherwise


FAMILIES = {
    "llama1b": Family("Llama 3.2 1B", "llama", llama, 2048, 16, 128256, 16),
    "qwen4b": Family("Qwen3-4B", "qwen3", qwen3, 2560, 36, 151936, 4),
    "qwen30b": Family("Qwen3-30B-A3B", "qwen3moe", qwen3_experts, 2048, 48, 151936, 2),
    "oss20b": Family("gpt-oss-20b", "gpt-oss", gpt_oss, 2880, 24, 201088, 2),
    "glm47flash": Family("GLM-4.7-Flash", "deepseek2", latent_attention, 2048, 47, 154880, 3),
    "qwen35_35b": Family("Qwen3.5-35B-A3B", "qwen35moe", delta_rule, 2048, 40, 248320, 4),
    "granite_tiny": Family("Granite 4.0 H Tiny", "granitehybrid", mamba2, 1536, 40, 100352, 6),
}


class Generated:
    """A family in one format, which may be the mixture Q4_K_M."""

    def __init__(self, name: str, format: str, layers: int | None = None) -> None:
        self.name, self.family, self.format = name, FAMILIES[name], format
        family = self.family
        self.layers = layers or family.layers
        words = family.real_words * self.layers // family.real_layers // 256 * 256
        self.model: Model = decoder(
            family.architecture, family.width, words, *family.build(family.width, self.layers)
        )
        # Otherwise random layers make all tokens alike, and they choose the same experts.
        self.model.deviations["token_embd.weight"] = 8

    def format_of(self, name: str) -> str:
        """Much as llama-quantize chooses."""
        shape = self.model.tensors[name]
        if len(shape) == 1 or re.search(r"norm|gate_inp|conv1d|bias|ssm_[ad]$", name):
            return "F32"
        if self.format == "Q4_K_M" and re.search(r"^output|[02468]\.(attn_v|ffn_down)", name):
            return "Q6_K"
        if self.name == "oss20b" and "_exps" not in name:
            return "Q8_0"
        format = "Q4_K" if self.format == "Q4_K_M" else self.format
        return format if shape[-1] % block_of(format)[0] == 0 else "Q5_0"

    def write(self, path: Path) -> None:
        write(path, self.model, self.format_of)

    def kept_in(self, folder: Path) -> Path:
        return kept(folder / f"{self.name}-{self.layers}-layers-{self.format}.gguf", self.write)

    def multiplies_per_prompt_token(self) -> float:
        """llama.cpp gives only a prompt's last token to the last FFN and the output layer."""
        skipped = rf"^(token_embd|output)|^blk\.{self.layers - 1}\.ffn"
        used = self.model.keys.get("expert_used_count", 1)
        return float(
            sum(
                used * math.prod(shape[1:]) if "_exps" in name else math.prod(shape)
                for name, shape in self.model.tensors.items()
                if not re.search(skipped, name)
            )
        )

    def bytes_per_step(self, tokens: int) -> float:
        """The weights that a batch of that many reads, if the router's choices are random."""
        keys, total = self.model.keys, 0.0
        share = 1 - (1 - keys.get("expert_used_count", 1) / keys.get("expert_count", 1)) ** tokens
        for name, shape in self.model.tensors.items():
            values, size = block_of(self.format_of(name))
            if name != "token_embd.weight":
                total += math.prod(shape) / values * size * (share if "_exps" in name else 1)
        return total
