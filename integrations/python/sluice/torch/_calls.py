"""Sends a call straight to its kernel, or through its operator if something must see it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from . import _kernels, _operators
from ._gating import Gating

if TYPE_CHECKING:
    from ._weight import PackedWeight


def check_tensor(x: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x is {type(x).__name__}; expected a tensor")


def _is_direct(x: Tensor) -> bool:
    """An operator costs ten times what a small layer does, so it is used only when needed."""
    if is_compiling():
        return False
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:
        _operators.refuse_gradients()  # an operator would drop the tangent without a word
    if type(x) is not Tensor:
        check_tensor(x)
        return False
    return not (_len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing())


class _WithoutGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernel: Callable[[], Tensor], *inputs: Tensor) -> Tensor:
        return kernel()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        _operators.refuse_gradients()


def _recorded(kernel: Callable[[], Tensor], *inputs: Tensor | None) -> Tensor:
    """Runs `kernel`, so that a backward pass to any of its inputs raises."""
    if not is_grad_enabled():
        return kernel()
    with torch._C.DisableTorchFunctionSubclass():
        for tensor in inputs:
            if tensor is not None and tensor.requires_grad:
                return _WithoutGradient.apply(kernel, tensor)  # type: ignore[no-any-return, no-untyped-call]
    return kernel()


def result_dtype(usual: torch.dtype) -> torch.dtype:
    if _is_any_autocast_enabled() and torch.is_autocast_enabled("cpu"):  # the first is cheaper
        return torch.get_autocast_dtype("cpu")
    return usual


def linear(x: Tensor, weight: "PackedWeight", bias: Tensor | None) -> Tensor:
    dtype = result_dtype(weight.stored_dtype)
    if not _is_direct(x):
        result: Tensor = _operators.linear(x, weight.handle, bias, weight.outputs, dtype)
        return result
    if not is_grad_enabled():
        return _kernels.linear(x, weight.store, bias, dtype)
    return _recorded(lambda: _kernels.linear(x, weight.store, bias, dtype), x, weight, bias)


def ffn(
    x: Tensor, weights: Sequence["PackedWeight"], biases: Sequence[Tensor | None], gating: Gating
) -> Tensor:
    down = weights[-1]
    dtype = result_dtype(down.stored_dtype)  # not always x's: a float16 T5 keeps it in float32
    if not _is_direct(x):
        handles = [weight.handle for weight in weights]
        result: Tensor = _operators.ffn(x, handles, biases, *gating, down.outputs, dtype)
        return result
    stores = [weight.store for weight in weights]
    return _recorded(lambda: _kernels.ffn(x, stores, biases, gating, dtype), x, *weights, *biases)


def experts(
    x: Tensor,
    chosen: Tensor,
    factors: Tensor,
    weights: Sequence["PackedWeight"],
    biases: Sequence[Tensor | None],
    gating: Gating,
) -> Tensor:
    """As in transformers, the result has x's dtype even under autocast."""
    if not _is_direct(x):
        handles = [weight.handle for weight in weights]
        result: Tensor = _operators.experts(
            x, chosen, factors, handles, biases, *gating, weights[-1].outputs, x.dtype
        )
        return result
    stores = [weight.store for weight in weights]
    return _recorded(
        lambda: _kernels.experts(x, stores, biases, gating, x.dtype, chosen, factors),
        *(x, factors, *weights, *biases),
    )


def embedding(indices: Tensor, weight: "PackedWeight") -> Tensor:
    if not _is_direct(indices):
        result: Tensor = _operators.embedding(
            indices, weight.handle, weight.inputs, weight.stored_dtype
        )
        return result
    return _recorded(lambda: weight.store.look_up(indices), weight)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float,
    softcap: float,
) -> Tensor:
    tensors = query, key, value, mask, sinks
    dtype = result_dtype(query.dtype)
    if not _is_direct(query):
        result: Tensor = _operators.attention(*tensors, causal, scale, softcap, dtype)
        return result
    return _recorded(lambda: _kernels.attention(*tensors, causal, scale, softcap, dtype), *tensors)
