"""Checks the tensors of a call, and hands their addresses to the library."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._activations import enumerator
from .._addresses import code, dense, operands
from ._store import Store, context, sides_of


def _floats(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape != shape or not tensor.is_cpu:
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)} on {tensor.device}; "
            f"expected {shape} on the CPU"
        )
    result: Tensor = dense(tensor if tensor.dtype is torch.float32 else tensor.float())
    return result


def _side_biases(stores: Sequence[Store], biases: Sequence[Tensor | None]) -> list[Tensor | None]:
    """An f32 bias, or None, for each side of each store."""
    result: list[Tensor | None] = []
    for store, bias in zip(stores, biases, strict=True):
        if bias is None:
            result += [None] * len(store.sides)
        else:
            floats = _floats("bias", bias, (*store.shape[:-2], store.outputs))
            result += map(dense, sides_of(floats, store.layout.split, -1))
    return result


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _gate_first(items: list[Any], up_first: bool) -> list[Any]:
    return [items[1], items[0], items[2]] if up_first else items


def linear(x: Tensor, store: Store, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    out: Tensor
    x, out, source, target = operands(x, store.inputs, store.outputs, dtype)
    address = 0
    if bias is not None:
        bias = _floats("bias", bias, (store.outputs,))
        address = bias.data_ptr()
    context()._native.linear_at(store.parts, address, source, target)
    return out


def ffn(
    x: Tensor,
    stores: Sequence[Store],
    biases: Sequence[Tensor | None],
    gating: tuple[str, float, float, bool],
    dtype: torch.dtype,
) -> Tensor:
    activation, limit, up_offset, up_first = gating
    out: Tensor
    x, out, source, target = operands(x, stores[0].inputs, stores[-1].outputs, dtype)
    floats = _gate_first(_side_biases(stores, biases), up_first)
    parts = _gate_first([part for store in stores for part in store.parts], up_first)
    context()._native.ffn_at(
        enumerator(activation), limit, up_offset, parts, [*map(_address, floats)], source, target
    )
    return out


def experts(
    x: Tensor,
    stores: Sequence[Store],
    biases: Sequence[Tensor | None],
    gating: tuple[str, float, float, bool],
    dtype: torch.dtype,
    chosen: Tensor,
    weights: Tensor,
) -> Tensor:
    activation, limit, up_offset, up_first = gating
    out: Tensor
    x, out, source, target = operands(x, stores[0].inputs, stores[-1].outputs, dtype)
    if chosen.shape[:-1] != x.shape[:-1] or chosen.is_floating_point() or not chosen.is_cpu:
        raise ValueError(
            f"the router chose {tuple(chosen.shape)} of {chosen.dtype} on {chosen.device}; "
            f"expected integers on the CPU, for x's tokens, {tuple(x.shape[:-1])}"
        )
    chosen = dense(chosen.long())
    weights = _floats("the router's weights", weights, chosen.shape)
    floats = _gate_first(_side_biases(stores, biases), up_first)
    context()._native.experts_at(
        enumerator(activation),
        limit,
        up_offset,
        _gate_first([side for store in stores for side in store.sides], up_first),
        [*map(_address, floats)],
        chosen.shape[-1],
        chosen.data_ptr(),
        weights.data_ptr(),
        source,
        target,
    )
    return out


def _readable(batch: Tensor) -> Tensor:
    """[batch, heads, tokens, size], copied unless its vectors are contiguous, aligned and apart."""
    (_, heads, tokens, size), (_, head, token, value) = batch.shape, batch.stride()
    apart = (heads == 1 or head >= size) and (tokens == 1 or token >= size)
    if value == 1 and apart and not (batch.data_ptr() % batch.itemsize or batch.is_neg()):
        return batch
    return batch.new_empty(batch.shape).copy_(batch)


def _batch(tensor: Tensor) -> tuple[int, int, Sequence[int], Sequence[int]]:
    return tensor.data_ptr(), code(tensor.dtype), tensor.shape, tensor.stride()


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float,
    softcap: float,
    dtype: torch.dtype,
) -> Tensor:
    """From [batch, heads, tokens, size] to [batch, tokens, heads, size]. The heads share `mask`."""
    batch, heads, queries, _ = query.shape
    if not batch == key.shape[0] == value.shape[0]:
        raise ValueError(f"query has {batch} sequences, key {len(key)} and value {len(value)}")
    query, key, value = _readable(query), _readable(key), _readable(value)
    if mask is not None:
        if mask.dtype is torch.bool:
            mask = torch.where(mask, 0.0, -torch.inf).float()
        mask = _readable(mask.expand(batch, 1, queries, key.shape[2]))
    if sinks is not None:
        sinks = _floats("s_aux", sinks, (heads,))
    out = query.new_empty((batch, queries, heads, value.shape[3]), dtype=dtype)
    context()._native.attention_at(
        _batch(query),
        _batch(key),
        _batch(value),
        None if mask is None else _batch(mask),
        causal,
        scale,
        softcap,
        _address(sinks),
        _batch(out.transpose(1, 2)),
    )
    return out
