"""A tiny model of any of transformers' architectures, found by shrinking its default config."""

import inspect
import re

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

# An architecture is built with the first of these heads that it has.
HEADS = [
    auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
    auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    auto.MODEL_MAPPING_NAMES,
]
# Their default configs download a backbone, need another package, or take a minute to run.
NAMES = sorted(name for name in set().union(*HEADS) if not re.search("timm|edgetam|^sam", name))
MOST_WEIGHTS = 30_000_000
WORDS = 128
TOKENS = torch.arange(5, 23).reshape(2, 9)

# The greatest value for each field that matches. The first match counts.
LIMITS = {
    r".*vocab_size.*": WORDS,
    r"(num_|n_)?(routed_|local_)?experts|moe_num_experts": 4,
    r"num_experts_per_tok|num_selected_experts|top_k_experts|moe_top_?k|moe_k": 2,
    r"n_group|topk_group|first_k_dense_replace|mamba_n_groups|n_groups": 1,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r".*(key_value_heads|kv_heads|key_heads)": 2,
    r"mamba_(n|num)_heads": 8,
    r".*(_heads?|nhead)": 4,
    r"qk_(no|ro)pe_head_dim": 8,
    r".*(head_dim|head_size|d_kv|d_head|kv_channels|state_size|d_state|chunk_size)": 16,
    r"rotary_dim|sliding_window|attention_chunk_size": 4,
    r".*(intermediate_size|ffn_dim|d_ff|d_inner|n_inner|mlp_dim|ffn_hidden_size|dff).*": 96,
    r".*(hidden_size|hidden_dim|d_model|embd|embed_dim|embedding_size|embedding_dim|d_embed).*": 64,
    r"dim|emb_dim|.*lora_rank|lru_width|.*proj(ection)?_dim|mamba_d_ssm": 64,
    r"max_position_embeddings|n_positions": 512,
    r"max_source_positions": 32,
}
DEPTH = r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth"
# Whether to shrink the width and the depth, and how much noise to add to the weights.
ATTEMPTS = (True, True, 1), (True, False, 0.02), (False, True, 1)


def _changes(config, width, depth):
    """The arguments that make a smaller config of the same class."""
    fields = {name: value for name, value in vars(config).items() if not name.startswith("_")}
    depths = [n for name, n in fields.items() if re.fullmatch(DEPTH, name) and type(n) is int]
    lists = [v for v in fields.values() if type(v) in (list, tuple) and [len(v)] == depths[:1]]
    # The first layer, and the first of another kind.
    kept = [0, max((next((i for i, x in enumerate(v) if x != v[0]), 1) for v in lists), default=1)]
    changes = {}
    for name, value in fields.items():
        limit = next(
            (most for pattern, most in LIMITS.items() if re.fullmatch(pattern, name)), None
        )
        if isinstance(value, transformers.PretrainedConfig):
            changes[name] = type(value)(**_changes(value, width, depth)).to_dict()
        elif depth and re.fullmatch(DEPTH, name) and type(value) is int:
            changes[name] = min(value, 2)
        elif depth and any(value is each for each in lists) and len(value) > 2:
            changes[name] = [value[i] for i in kept]
        elif name == "depths" and depth:
            changes[name] = [min(each, 2) for each in value]
        elif re.search(r"token_(id|index)$|pad_index", name) and type(value) is int:
            changes[name] = value if value < 5 else WORDS - 1 - value % 64
        elif type(value) is int and limit is not None and (width or limit in (WORDS, 96)):
            changes[name] = min(value, limit)
        elif name.startswith("rope_") and isinstance(value, dict) and "mrope_section" in value:
            changes[name] = {**value, "mrope_section": [2, 3, 3]} if width else value
    if width and "mamba_n_heads" in fields and "mamba_d_head" in fields:
        changes |= {"mamba_d_head": 16} | ({"mamba_d_ssm": 128} if "mamba_d_ssm" in fields else {})
    if depth:  # hybrids that say every how many layers each kind comes
        changes |= {name: 2 for name in fields if name.endswith("_layer_period")}
        changes |= {name: 1 for name in fields if name.endswith("_layer_offset")}
    if width and config.model_type == "mamba2":
        changes["num_heads"] = 8
    if "num_key_value_heads" in changes and "kv_lora_rank" in changes:
        changes["num_key_value_heads"] = changes["num_attention_heads"]
        changes.pop("head_dim", None), changes.pop("qk_head_dim", None)
    if width and re.search("qwen.*(vl|omni|3_5)|glm.*(v|ocr)|ernie.*vl", config.model_type):
        rope = fields.get("rope_parameters") or {}
        if "mrope_section" not in rope and "vocab_size" in fields:
            changes["rope_parameters"] = {**rope, "mrope_section": [2, 3, 3]}
    return changes


def _field(config, *names, default):
    configs = [getattr(config, each, None) for each in ("vision_config", "audio_config")]
    values = (getattr(each, name, None) for each in [*configs, config] for name in names)
    return next((value for value in values if value is not None), default)


def _inputs(model):
    """Candidates for the arguments of its forward."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    size = _field(config, "image_size", default=64)
    size = (size, size) if type(size) is int else tuple(size)[-2:]
    image = torch.randn(2, _field(config, "num_channels", default=3), *size)
    bins = _field(
        config, "num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", default=80
    )
    frames = _field(config, "num_frames", default=2)
    options = {
        "input_ids": [TOKENS],
        "pixel_values": [image, image[:, None].repeat(1, frames, 1, 1, 1)],
        "input_values": [torch.randn(2, 4000), torch.randn(2, 1, 4000)],
        "input_features": [torch.randn(2, bins, 64), torch.randn(2, 64, bins)],
    }
    extra = {"decoder_input_ids": TOKENS} if "decoder_input_ids" in takes else {}
    singles = [{name: each} for name in options if name in takes for each in options[name]]
    return [each | extra for each in singles + [singles[0] | other for other in singles[1:]]]


def _randomise(model, noise):
    """Initial weights are so small, or even zero, that they would hide a wrong layer."""
    for weight in model.parameters():
        if weight.is_floating_point():
            spread = max(weight.shape[-1], weight[0].numel()) ** -0.5 if weight.ndim > 1 else 0.1
            weight.add_(torch.randn_like(weight), alpha=noise * spread)


def floats_in(output):
    if isinstance(output, torch.Tensor):
        return [output] if output.is_floating_point() and output.numel() else []
    parts = output.values() if isinstance(output, dict) else output
    is_container = isinstance(output, dict | list | tuple)
    return [tensor for part in parts for tensor in floats_in(part)] if is_container else []


def _is_stable(model, inputs):
    """Whether its first result survives a rounding error in each weight. Else nothing agrees."""
    results = []
    for _ in range(2):
        torch.manual_seed(0)
        results.append(floats_in(model(**inputs))[0].nan_to_num(0, 0, 0))
        for weight in model.parameters():
            if weight.is_floating_point():
                weight.mul_(1 + 1e-7 * torch.randn_like(weight))
    return (results[0] - results[1]).abs().max() < 3e-4 * results[0].abs().max()


@torch.no_grad()
def tiny(name):
    """A model and arguments on which it runs, or else the reason that there are none."""
    kind = next(head[name] for head in HEADS if name in head)
    failure = "it is too large"
    for width, depth, noise in ATTEMPTS:
        try:
            model_class = getattr(transformers, kind if isinstance(kind, str) else kind[0])
            default = transformers.AutoConfig.for_model(name)
            config = type(default)(**_changes(default, width, depth))
            with torch.device("meta"):
                if model_class(config).num_parameters() > MOST_WEIGHTS:
                    continue
            torch.manual_seed(0)
            model = model_class(config).eval()
            _randomise(model, noise)
            candidates = _inputs(model)
        except Exception as error:
            failure = repr(error)
            continue
        for inputs in candidates:
            try:
                if _is_stable(model, inputs):
                    return model, inputs
                failure = "it amplifies rounding errors"
            except Exception as error:
                failure = repr(error)
    return failure
