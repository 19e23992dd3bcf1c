"""Fused attention, with the layout and the names of PyTorch's scaled_dot_product_attention."""

import math
from typing import TYPE_CHECKING, Any, Literal, SupportsFloat, TypeAlias, cast

import numpy as np

from . import _arrays, _gguf, _numbers
from ._activations import choose
from ._arrays import AnyArray, Array
from ._context import Context, place
from ._numbers import Numbers

if TYPE_CHECKING:
    import gguf

Format: TypeAlias = "str | gguf.GGMLQuantizationType | None"

_MASK_ROWS = 256
_MOST_SEQUENCES = 256  # in one call of the library


def _unrepeated(array: Any, dimensions: int) -> Any:
    """`array` with a size of 1 in those of its first `dimensions` that repeat one memory."""
    strides = _arrays.layout(array)[1][:dimensions]
    return array[tuple(slice(0, 1) if stride == 0 else slice(None) for stride in strides)]


def cache_of(name: str, array: Any, format: Any) -> tuple[Any, tuple[int, int] | None, int]:
    """The array; for bytes, their dtype and the values in a vector; and their alignment."""
    if format is None and str(getattr(array, "dtype", "")).endswith("uint8"):
        raise TypeError(f'{name} has dtype uint8; name its format, as in {name}_format="q8_0"')
    array, format = _gguf.unwrap(name, array, format)
    if format is None:
        array = _arrays.checked(name, array)
    if array.ndim < 2:
        raise ValueError(f"{name} has shape {tuple(array.shape)}; expected (..., tokens, size)")
    described = None if format is None else _gguf.describe(name, format, array.shape[-1])
    return array, described, _gguf.alignment(format)


def _additive(mask: Any) -> Any:
    """A boolean mask as 0 and -inf, no larger than the memory that it has."""
    if not str(getattr(mask, "dtype", "")).endswith("bool"):
        return _arrays.checked("attn_mask", mask)
    mask = _arrays.checked("attn_mask", mask, of_bytes=True)
    own = _unrepeated(mask, mask.ndim)
    if isinstance(mask, np.ndarray):
        bias = np.where(own, np.float16(0), np.float16(-np.inf))
    else:
        bias = own.new_zeros(own.shape, dtype=_arrays.library(mask).float16).masked_fill_(
            ~own, -math.inf
        )
    return _arrays.library(mask).broadcast_to(bias, mask.shape)


def attention(
    query: Array,
    key: AnyArray,
    value: AnyArray,
    attn_mask: "AnyArray | None" = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    softcap: float | None = None,
    begin: Numbers = None,
    end: Numbers = None,
    slopes: Numbers = None,
    sinks: Numbers = None,
    keys: Numbers = None,
    key_format: Format = None,
    value_format: Format = None,
    precision: Literal["full", "fast"] = "full",
    context: Context | None = None,
) -> Array:
    """softmax(scale * query @ key.T + attn_mask) @ value, for (..., heads, tokens, size) arrays.

    The arguments up to `enable_gqa` are those of scaled_dot_product_attention. So True in a boolean
    mask shows a key, and with `is_causal` query i sees the keys up to i. A query that sees no key
    gives zeros.

    A `softcap` c turns each scaled logit z into c * tanh(z / c), before the mask is added. Query i
    sees only the keys in [begin[i], end[i]). `slopes` multiplies the mask, and `sinks` is one more
    logit, for each head. `keys` lists the tokens of a shared cache that are the keys, with -1 for
    none. `key_format` and `value_format` name the blocks in arrays of bytes from `convert`.
    """
    q = cache_of("query", _arrays.checked("query", query), None)[0]
    k, k_format, k_alignment = cache_of("key", key, key_format)
    v, v_format, v_alignment = cache_of("value", value, value_format)
    fast = choose("precision", precision, {"full": False, "fast": True})
    if dropout_p != 0:
        raise ValueError(f"dropout_p is {dropout_p}, but Sluice is for inference; expected 0")
    for name, number in (("scale", scale), ("softcap", softcap)):
        if not isinstance(number, SupportsFloat | None):
            raise TypeError(f"{name} is {number!r}; expected a number or None")
    if scale is not None and abs(scale) < 2**-126:  # in C, 0 would mean the default
        scale = 2**-126

    has_heads = max(q.ndim, k.ndim, v.ndim) > 2
    q, k, v = (x[None] if x.ndim == 2 else x for x in (q, k, v))
    try:
        batch = np.broadcast_shapes(*(tuple(x.shape[:-3]) for x in (q, k, v)))
        (key_heads,) = np.broadcast_shapes((k.shape[-3],), (v.shape[-3],))
    except ValueError:
        shapes = ", ".join(str(tuple(x.shape)) for x in (q, k, v))
        raise ValueError(f"query, key and value do not broadcast: they are {shapes}") from None
    heads = key_heads if q.shape[-3] == 1 else q.shape[-3]
    if key_heads not in (1, heads) and not enable_gqa:
        raise ValueError(f"query has {heads} heads and key {key_heads}; pass enable_gqa=True")
    if heads % max(key_heads, 1) != 0:
        raise ValueError(f"query has {heads} heads, which is not a multiple of key's {key_heads}")
    if all(x.shape[-3] == 1 or _arrays.layout(x)[1][-3] == 0 for x in (k, v)) and key_heads > 1:
        k, v, key_heads = k[..., :1, :, :], v[..., :1, :, :], 1  # one head, expanded
    queries = q.shape[-2]
    q = _numbers.broadcast("query", q, (*batch, heads, *q.shape[-2:]))
    k, v = (_numbers.broadcast("key", x, (*batch, key_heads, *x.shape[-2:])) for x in (k, v))

    keys = _numbers.shaped("keys", keys, np.int32, (*batch, -1))
    begin = _numbers.shaped("begin", begin, np.int32, (*batch, queries))
    end = _numbers.shaped("end", end, np.int32, (*batch, queries))
    slopes = _numbers.shaped("slopes", slopes, np.float32, (*batch, heads))
    sinks = _numbers.shaped("sinks", sinks, np.float32, (*batch, heads))
    if is_causal:  # the C interface's flag aligns the last query with the last key instead
        ends = np.arange(1, queries + 1, dtype=np.int32)
        end = np.broadcast_to(ends, (*batch, queries)) if end is None else np.minimum(end, ends)
    mask = None
    if attn_mask is not None:
        count = k.shape[-2] if keys is None else keys.shape[-1]
        mask = _numbers.broadcast(
            "attn_mask", _additive(attn_mask), (*batch, heads, queries, count)
        )

    size = v.shape[-1] if v_format is None else v_format[1]
    out = _arrays.empty(q, (*batch, heads, queries, size))
    # The library takes one mask for all heads, so heads with masks of their own go one by one.
    parts = [(slice(None), slice(None))] if heads else []
    if mask is not None and heads > 1 and _arrays.layout(mask)[1][-3] != 0:
        group = heads // max(key_heads, 1)
        parts = [(slice(h, h + 1), slice(h // group, h // group + 1)) for h in range(heads)]
    on, stream = place(context, q)
    # The library's masks have a row for each query, so one that repeats is copied, in blocks.
    blocks = [slice(None)]
    if mask is not None and _arrays.layout(mask)[1][-2] == 0 and queries > _MASK_ROWS:
        blocks = [slice(first, first + _MASK_ROWS) for first in range(0, queries, _MASK_ROWS)]
    # Sequences share a call, unless each holds a copy, whose memory would add up.
    first = (slice(1),) * len(batch)
    in_place = (
        _arrays.is_readable(k[first], k_alignment)
        and _arrays.is_readable(v[first], v_alignment)
        and (mask is None or _arrays.is_readable(mask[(*first, slice(1))]))
    )
    most = _MOST_SEQUENCES if in_place else 1
    waiting: list[tuple[Any, ...]] = []
    part = _arrays.part

    def run() -> None:
        on.attention(
            stream, waiting, k_format, v_format, float(scale or 0), float(softcap or 0), fast
        )
        waiting.clear()

    for sequence in np.ndindex(*batch):
        for own, shared in parts:
            cache = (
                _arrays.readable(k[(*sequence, shared)], k_alignment),
                _arrays.readable(v[(*sequence, shared)], v_alignment),
            )
            for rows in blocks:
                waiting.append(
                    (
                        part(q, (*sequence, own, rows)),
                        *map(_arrays.exported, (*cache, out[(*sequence, own, rows)])),
                        part(mask, (*sequence, own.start or 0, rows)),
                        part(begin, (*sequence, rows)),
                        part(end, (*sequence, rows)),
                        part(keys, sequence),
                        part(slopes, (*sequence, own)),
                        part(sinks, (*sequence, own)),
                    )
                )
                if len(waiting) == most:
                    run()
    if waiting:
        run()
    return cast(Array, out if has_heads else out[0])
