"""Activation, feed-forward and attention kernels for LLM inference, on NumPy and PyTorch."""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._activations import (
    activate,
    gate,
    gelu,
    gelu_cdf,
    quick_gelu,
    relu,
    relu2,
    sigmoid,
    silu,
    tanh,
    tanh_prime,
)
from ._attention import attention
from ._context import Context, backends
from ._convert import convert
from ._experts import Expert, experts
from ._layers import ffn, linear
from ._recurrent import States, causal_conv, delta_rule, selective_scan
from ._rope import Yarn, rope, rope_angles
from ._softmax import softmax
from ._steps import add, layer_norm, rms_norm, route, scale
from ._weights import Stack, Weights

__version__: str = _native.version()

__all__ = [
    "Context",
    "Expert",
    "Stack",
    "States",
    "Weights",
    "Yarn",
    "activate",
    "add",
    "attention",
    "backends",
    "causal_conv",
    "convert",
    "delta_rule",
    "experts",
    "ffn",
    "gate",
    "gelu",
    "gelu_cdf",
    "layer_norm",
    "linear",
    "quick_gelu",
    "relu",
    "relu2",
    "rms_norm",
    "rope",
    "rope_angles",
    "route",
    "scale",
    "selective_scan",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
    "tanh_prime",
]

if TYPE_CHECKING:
    from . import llama as llama
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # These wait until they are used: PyTorch is optional and slow to import.
        if name in ("llama", "torch"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
