"""Takes over calls of scaled_dot_product_attention, whose arguments say what to compute."""

import inspect
import logging
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from . import _calls, _recurrences
from ._classes import stock_class
from ._references import DTYPES


def route_of(module: nn.Module) -> str | None:
    """How the module's own code reaches attention: "interface", "direct", "recurrent" or None."""
    function = inspect.unwrap(stock_class(module).forward)
    names = getattr(getattr(function, "__code__", None), "co_names", ())
    if "ALL_ATTENTION_FUNCTIONS" in names:
        return "interface"
    if _recurrences.mixers_of(stock_class(module)):
        return _recurrences.ROUTE
    return "direct" if "scaled_dot_product_attention" in names else None


@cache
def _log_once(why: str) -> None:
    logging.getLogger("sluice.torch").warning("attention runs in PyTorch, as %s", why)


def leave(why: str) -> Tensor | None:
    if not torch.compiler.is_compiling():
        _log_once(why)
    return None


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    softcap: float = 0.0,
    sinks: Tensor | None = None,
) -> Tensor | None:
    """PyTorch's attention with enable_gqa, as [batch, tokens, heads, size]. None if it is left."""
    dtype = query.dtype
    if not query.is_cpu or query.is_nested or dtype not in DTYPES:
        return leave("its tensors are not dense floats of 16 or 32 bits on the CPU")
    shape, key_shape = query.shape, key.shape
    if len(shape) != 4 or len(key_shape) != 4 or 0 in shape or 0 in key_shape:
        return leave("its tensors are empty, or not [batch, heads, tokens, size]")
    queries, keys = shape[2], key_shape[2]
    if dropout or scale == 0 or key_shape[1:3] != value.shape[1:3]:
        return leave("it has dropout, a scale of 0, or fewer values than keys")
    if causal and (mask is not None or keys < queries):
        return leave("it is causal, with a mask or with fewer keys than queries")
    if causal and keys > queries:  # query i sees the keys up to i
        key, value = key[:, :, :queries], value[:, :, :queries]
    if mask is not None:
        if mask.ndim > 2 and mask.shape[-3] > 1:
            return leave("each head has a mask of its own")
        if mask.dtype is torch.bool:
            mask = torch.where(mask, 0.0, -torch.inf).float()
        mask = mask.expand(mask.shape[0] if mask.ndim == 4 else 1, 1, queries, keys)
    factor = float(shape[3] ** -0.5 if scale is None else scale)
    options = sinks, causal, factor, softcap, _calls.result_dtype(dtype)
    return _calls.attention.run(query, key, value, mask, *options)  # type: ignore[no-any-return]


def _sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    if query.ndim == key.ndim == 4 and not enable_gqa and key.size(1) not in (1, query.size(1)):
        return None  # an error, for PyTorch to raise
    result = attend(query, key, value, attn_mask, dropout_p, bool(is_causal), scale)
    if result is None:
        return None
    # The caller may count on PyTorch's strides, which follow the query's.
    return result.transpose(1, 2).contiguous() if query.is_contiguous() else result.transpose(1, 2)


class Interceptor(TorchFunctionMode):
    """It taxes every operation under it, so it covers only a forward that makes the call itself."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A subclass, such as PyTorch's CausalBias, may mean something else than its values.
        is_ours = func is F.scaled_dot_product_attention and all(t in _calls.PLAIN for t in types)
        result = _sdpa(*args, **kwargs) if is_ours else None
        return func(*args, **kwargs) if result is None else result
