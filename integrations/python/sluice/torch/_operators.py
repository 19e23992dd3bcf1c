"""The kernels as PyTorch operators, for torch.compile and whatever else watches the dispatcher."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.library import custom_op

from . import _kernels
from ._store import find


def refuse_gradients() -> NoReturn:
    raise RuntimeError(
        "Sluice is for inference and computes no gradients; "
        "to train, call sluice.torch.restore(model) first"
    )


@custom_op("sluice::linear", mutates_args=())
def linear(
    x: Tensor, handle: Tensor, bias: Tensor | None, outputs: int, dtype: torch.dtype
) -> Tensor:
    return _kernels.linear(x, find(handle), bias, dtype)


# These two take no lists, which torch.vmap and torch.jit.trace cannot follow.
@custom_op("sluice::ffn", mutates_args=())
def ffn(
    x: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    second: Tensor | None,
    second_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None,
    activation: str,
    limit: float,
    up_offset: float,
    up_first: bool,
    outputs: int,
    dtype: torch.dtype,
) -> Tensor:
    stores, biases = [find(first), find(down)], [first_bias, down_bias]
    if second is not None:
        stores.insert(1, find(second))
        biases.insert(1, second_bias)
    return _kernels.ffn(x, stores, biases, (activation, limit, up_offset, up_first), dtype)


@custom_op("sluice::experts", mutates_args=())
def experts(
    x: Tensor,
    chosen: Tensor,
    weights: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    down: Tensor,
    down_bias: Tensor | None,
    activation: str,
    limit: float,
    up_offset: float,
    up_first: bool,
    outputs: int,
    dtype: torch.dtype,
) -> Tensor:
    stores, biases = [find(first), find(down)], [first_bias, down_bias]
    gating = activation, limit, up_offset, up_first
    return _kernels.experts(x, stores, biases, gating, dtype, chosen, weights)


attention = custom_op("sluice::attention", _kernels.attention, mutates_args=())


@custom_op("sluice::embedding", mutates_args=())
def embedding(indices: Tensor, handle: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    return find(handle).look_up(indices)


@custom_op("sluice::unpack", mutates_args=())
def unpack(handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return find(handle).read()


# torch.compile traces the backward pass in advance, so the refusal is an operator too.
@custom_op("sluice::no_backward", mutates_args=())
def _no_backward(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    refuse_gradients()


def _fake_layer(x: Tensor, *rest: Any) -> Tensor:
    *_, outputs, dtype = rest
    return x.new_empty((*x.shape[:-1], outputs), dtype=dtype)


def _fake_attention(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Tensor:
    _, heads, queries, _ = query.shape
    shape = _kernels.batch_of(query, key), queries, heads, value.shape[3]
    return query.new_empty(shape, dtype=rest[-1])


def _fake_embedding(indices: Tensor, handle: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    return indices.new_empty((*indices.shape, size), dtype=dtype)


def _fake_shaped(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return like.new_empty(shape, dtype=dtype)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.inputs = [
        (item.shape, item.dtype) if isinstance(item, Tensor) and item.requires_grad else None
        for item in inputs
    ]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    return tuple(item and _no_backward(gradient, *item) for item in ctx.inputs)


for _operator in linear, ffn, experts, attention:
    _operator.register_fake(_fake_attention if _operator is attention else _fake_layer)
    _operator.register_autograd(_backward, setup_context=_remember)
embedding.register_fake(_fake_embedding)
unpack.register_fake(_fake_shaped)
_no_backward.register_fake(_fake_shaped)
