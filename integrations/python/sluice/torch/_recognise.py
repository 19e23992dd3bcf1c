"""Which modules are FFNs that Sluice computes faithfully.

They are known by the class of their own forward method, never by their attributes alone: many
models have a gate_proj, an up_proj and a down_proj, and do something more between them.
"""

import re
from dataclasses import dataclass

import torch
from torch import nn


@dataclass(frozen=True)
class Parts:
    """The names of an FFN's children."""

    gate: str | None
    up: str
    down: str
    activation: str


_GATED = Parts("gate_proj", "up_proj", "down_proj", "act_fn")
_FAMILIES = {
    r"(Llama|Ministral3?|Mistral4?|MistralLarge4Text|SmolLM3)MLP": _GATED,
    r"(Gemma[23]?|Gemma4(Unified)?Text|T5Gemma2?)MLP": _GATED,
    r"Qwen(2|2Moe|2_5_VL|2_5Omni|3|3Moe|3Next|3_5|3_5Moe|3OmniMoe)MLP": _GATED,
    r"Qwen(3VL|3VLMoe|3OmniMoeThinker|3OmniMoeTalker|4|4Exp|4Moe)TextMLP": _GATED,
    r"Llama4TextMLP": Parts("gate_proj", "up_proj", "down_proj", "activation_fn"),
    r"GPT2MLP": Parts(None, "c_fc", "c_proj", "act"),
    r"(M|UM)?T5DenseActDense": Parts(None, "wi", "wo", "act"),
    r"(M|UM)?T5DenseGatedActDense": Parts("wi_0", "wi_1", "wo", "act"),
}

# BERT splits its FFN between two children of a layer.
_BERT = r"(Bert|Roberta|XLMRoberta|Camembert)"

_ACTIVATIONS = {
    "AccurateGELUActivation": "gelu_tanh",
    "FastGELUActivation": "gelu_tanh",  # the tanh form, with its terms in another order
    "GELUActivation": "gelu",
    "GELUTanh": "gelu_tanh",
    "NewGELUActivation": "gelu_tanh",
    "PytorchGELUTanh": "gelu_tanh",
    "QuickGELUActivation": "quick_gelu",
    "ReLU": "relu",
    "ReLUSquaredActivation": "relu2",
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
}


def _stock_class(module: object) -> str:
    """The class name of a module that behaves as PyTorch or transformers wrote it, else ""."""
    if not isinstance(module, nn.Module) or "forward" in vars(module):
        return ""
    if module._forward_hooks or module._forward_pre_hooks:
        return ""
    kind = type(module)
    stock = kind.__module__.startswith(("torch.nn.modules.", "transformers."))
    return kind.__name__ if stock else ""


def activation_of(module: object) -> str | None:
    kind = _stock_class(module)
    if kind == "GELU" and isinstance(module, nn.GELU):
        return {"none": "gelu", "tanh": "gelu_tanh"}.get(module.approximate)
    return _ACTIVATIONS.get(kind)


def is_transposed(layer: nn.Module) -> bool:
    """GPT-2's Conv1D stores [inputs, outputs]."""
    return type(layer).__name__ == "Conv1D"


def is_plain_linear(layer: object) -> bool:
    """Not quantised, wrapped by an adapter, offloaded or on another device."""
    weight = getattr(layer, "weight", None)
    return (
        _stock_class(layer) in ("Linear", "Conv1D")
        and type(weight) in (nn.Parameter, torch.Tensor)
        and isinstance(weight, torch.Tensor)
        and weight.is_cpu
        and weight.dtype in (torch.float32, torch.float16, torch.bfloat16)
    )


def parts_of(module: nn.Module) -> Parts | None:
    """For a module that is a whole FFN."""
    kind = _stock_class(module)
    for pattern, parts in _FAMILIES.items():
        if re.fullmatch(pattern, kind):
            layers = [getattr(module, name) for name in (parts.gate, parts.up, parts.down) if name]
            known = activation_of(getattr(module, parts.activation)) is not None
            return parts if known and all(map(is_plain_linear, layers)) else None
    return None


def is_bert_layer(module: nn.Module) -> bool:
    first, second = getattr(module, "intermediate", None), getattr(module, "output", None)
    return bool(
        re.fullmatch(_BERT + "Intermediate", _stock_class(first))
        and re.fullmatch(_BERT + "Output", _stock_class(second))
        and activation_of(getattr(first, "intermediate_act_fn", None))
        and all(is_plain_linear(getattr(half, "dense", None)) for half in (first, second))
    )
