"""The fused FFN as a PyTorch operator, which torch.compile keeps in its graph."""

import itertools
import secrets
from typing import Any, NoReturn
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from .._context import default_context
from .._layers import Weights, ffn

_weights: WeakValueDictionary[int, Weights] = WeakValueDictionary()
# A traced program may be saved with its handles, which must not match another process's.
_numbers = itertools.count(secrets.randbits(62))


def handle_of(weights: Weights) -> Tensor:
    """An operator takes no Python object. As a tensor, a handle is an input of the compiled graph
    and not a constant, so all of a model's layers can share one graph."""
    number = next(_numbers)
    _weights[number] = weights
    with torch.inference_mode(False):
        return torch.tensor(number, device="cpu")


def _find(handle: Tensor) -> Weights:
    if (weights := _weights.get(int(handle))) is None:
        raise RuntimeError(
            "this traced or exported program refers to weights that Sluice no longer holds; "
            "trace the accelerated model again"
        )
    return weights


@torch.library.custom_op("sluice::ffn", mutates_args=())
def _ffn(
    x: Tensor,
    activation: str,
    gate: Tensor | None,
    up: Tensor,
    down: Tensor,
    outputs: int,
    dtype: torch.dtype,
) -> Tensor:
    return ffn(
        x.detach(),
        activation,
        gate=None if gate is None else _find(gate),
        up=_find(up),
        down=_find(down),
        out=x.new_empty((*x.shape[:-1], outputs), dtype=dtype),
        # The two share OpenMP's threads, which are restarted whenever their number changes.
        context=default_context(torch.get_num_threads()),
    )


@_ffn.register_fake
def _(x: Tensor, *rest: Any) -> Tensor:
    *_, outputs, dtype = rest
    return x.new_empty((*x.shape[:-1], outputs), dtype=dtype)


# torch.compile traces the backward pass in advance, so the refusal is an operator too.
@torch.library.custom_op("sluice::no_backward", mutates_args=())
def _no_backward(gradient: Tensor, inputs: int) -> Tensor:
    _refuse()


@_no_backward.register_fake
def _(gradient: Tensor, inputs: int) -> Tensor:
    return gradient.new_empty((*gradient.shape[:-1], inputs))


def _refuse() -> NoReturn:
    raise RuntimeError(
        "Sluice is for inference and computes no gradients; "
        "to train, use a model that has not been through sluice.torch.accelerate"
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.inputs = inputs[0].shape[-1]


_ffn.register_autograd(
    lambda ctx, gradient: (_no_backward(gradient, ctx.inputs), *[None] * 6), setup_context=_remember
)


def fused_ffn(x: Tensor, *rest: Any) -> Tensor:
    # An operator would drop a forward-mode tangent without a word.
    forward_ad: Any = torch.autograd.forward_ad
    if not torch.compiler.is_compiling() and forward_ad.unpack_dual(x).tangent is not None:
        _refuse()
    result: Tensor = _ffn(x, *rest)
    return result
