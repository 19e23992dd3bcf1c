"""The calls into the library, on real tensors."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from .._activations import enumerator
from ._gating import Gating
from ._store import Store, context


@cache
def _native(gating: Gating) -> tuple[int, float, float, bool]:
    activation, limit, up_offset, up_first = gating
    return enumerator(activation), limit, up_offset, up_first


def linear(x: Tensor, store: Store, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    result: Tensor = context()._native.tensor_linear(store.stack, bias, x, dtype)
    return result


def ffn(
    x: Tensor,
    stores: Sequence[Store],
    biases: Sequence[Tensor | None],
    gating: Gating,
    dtype: torch.dtype,
) -> Tensor:
    stacks = [store.stack for store in stores]
    result: Tensor = context()._native.tensor_ffn(_native(gating), stacks, biases, x, dtype)
    return result


def experts(
    x: Tensor,
    stores: Sequence[Store],
    biases: Sequence[Tensor | None],
    gating: Gating,
    dtype: torch.dtype,
    chosen: Tensor,
    weights: Tensor,
) -> Tensor:
    if chosen.ndim == 0 or chosen.is_floating_point() or not chosen.is_cpu:
        raise ValueError(
            f"the router chose {tuple(chosen.shape)} of {chosen.dtype} on {chosen.device}; "
            "expected integers on the CPU, in a row for each token"
        )
    rows = chosen.reshape(-1, chosen.shape[-1]).long().contiguous().numpy()
    stacks = [store.stack for store in stores]
    result: Tensor = context()._native.tensor_experts(
        _native(gating), stacks, biases, rows, weights, x, dtype
    )
    return result


def batch_of(query: Tensor, key: Tensor) -> int:
    """Learned queries come once for a whole batch."""
    return key.shape[0] if query.shape[0] == 1 else query.shape[0]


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
    batch = batch_of(query, key)
    if mask is not None:
        if mask.dtype is torch.bool:
            mask = torch.where(mask, 0.0, -torch.inf).float()
        mask = mask.expand(batch, 1, query.shape[2], key.shape[2])
    result: Tensor = context()._native.tensor_attention(
        batch, query, key, value, mask, sinks, causal, scale, softcap, dtype
    )
    return result
