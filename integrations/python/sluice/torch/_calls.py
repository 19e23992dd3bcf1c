"""Sends a call straight to its kernel, or through its operator if something must see it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor, is_grad_enabled
from torch._C import (
    _any_requires_grad,
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from . import _kernels, _operators
from ._gating import Gating
from ._store import context

if TYPE_CHECKING:
    from ._weight import PackedWeight


def check_tensor(x: object) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x is {type(x).__name__}; expected a tensor")


def _is_direct(x: Tensor) -> bool:
    """An operator costs ten times what a small layer does, so it is used only when needed."""
    if is_dynamo_compiling():
        return False
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(x).tangent is not None:  # type: ignore[no-untyped-call]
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


def _recorded(kernel: Callable[..., Tensor], arguments: Any, *inputs: Tensor | None) -> Tensor:
    """Runs `kernel`, so that a backward pass to any of those inputs raises."""
    if is_grad_enabled() and _any_requires_grad(*inputs):
        needy = [tensor for tensor in inputs if tensor is not None]
        return _WithoutGradient.apply(partial(kernel, *arguments), *needy)  # type: ignore[no-any-return]
    return kernel(*arguments)


def result_dtype(usual: torch.dtype) -> torch.dtype:
    if _is_any_autocast_enabled() and torch.is_autocast_enabled("cpu"):  # the first is cheaper
        return torch.get_autocast_dtype("cpu")
    return usual


def linear(x: Tensor, weight: "PackedWeight", bias: Tensor | None) -> Tensor:
    dtype = weight.stored_dtype
    if _is_any_autocast_enabled():
        dtype = result_dtype(dtype)
    result: Tensor
    if not _is_direct(x):
        result = _operators.linear(x, weight.handle, bias, weight.outputs, dtype)
    elif is_grad_enabled():
        result = _recorded(_kernels.linear, (x, weight.store, bias, dtype), x, weight, bias)
    else:  # the commonest call of all, so it skips _kernels.linear
        result = context()._native.tensor_linear(weight.store.stack, bias, x, dtype)
    return result


def ffn(
    x: Tensor, weights: Sequence["PackedWeight"], biases: Sequence[Tensor | None], gating: Gating
) -> Tensor:
    down = weights[-1]
    dtype = result_dtype(down.stored_dtype)  # not always x's: a float16 T5 keeps it in float32
    if not _is_direct(x):
        second = (weights[1].handle, biases[1]) if len(weights) == 3 else (None, None)
        layers = weights[0].handle, biases[0], *second, down.handle, biases[-1]
        result: Tensor = _operators.ffn(x, *layers, *gating, down.outputs, dtype)
        return result
    stores = [weight.store for weight in weights]
    return _recorded(_kernels.ffn, (x, stores, biases, gating, dtype), x, *weights, *biases)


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
        layers = weights[0].handle, biases[0], weights[1].handle, biases[1]
        result: Tensor = _operators.experts(
            x, chosen, factors, *layers, *gating, weights[-1].outputs, x.dtype
        )
        return result
    stores = [weight.store for weight in weights]
    arguments = x, stores, biases, gating, x.dtype, chosen, factors
    return _recorded(_kernels.experts, arguments, x, factors, *weights, *biases)


def embedding(indices: Tensor, weight: "PackedWeight") -> Tensor:
    if not _is_direct(indices):
        result: Tensor = _operators.embedding(
            indices, weight.handle, weight.inputs, weight.stored_dtype
        )
        return result
    return _recorded(weight.store.look_up, (indices,), weight)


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
    return _recorded(_kernels.attention, (*tensors, causal, scale, softcap, dtype), *tensors)
