"""Rotary position embedding: a table of angles, and its use on each layer's queries and keys."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _numbers
from ._activations import choose
from ._arrays import AnyArray, Array
from ._attention import Format, cache_of
from ._context import Context, place
from ._numbers import Numbers

_AXES = 4


@dataclass(frozen=True, kw_only=True)
class Yarn:
    """With the names of a Hugging Face config's rope_scaling."""

    original_max_position_embeddings: int
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    truncate: bool = True


def rope_angles(
    positions: Numbers,
    rotated: int,
    *,
    base: float = 10000.0,
    factor: float = 1.0,
    frequency_factors: Numbers = None,
    yarn: Yarn | None = None,
    magnitude: float = 1.0,
    sections: Sequence[int] = (),
    section_order: Literal["consecutive", "interleaved", "restarting"] = "consecutive",
    context: Context | None = None,
) -> NDArray[np.float32]:
    """The table for `rope`, of shape (*positions.shape, rotated): the cosines, and then the sines.

    Pair i turns by position / factor * base**(-2 i / rotated) / frequency_factors[i]. With up to
    four `sections`, counted in pairs, the first dimension of `positions` has an axis for each.
    """
    if positions is None:
        raise TypeError("positions is None; expected integers")
    if operator.index(rotated) < 0:
        raise ValueError(f"rotated is {rotated}; it may not be negative")
    if len(sections) > _AXES or (len(sections) > 0 and not any(sections)):
        raise ValueError(f"sections is {sections}; expected up to {_AXES} counts, not all 0")
    axes = _numbers.array("positions", positions, np.int32)
    if len(sections) == 0:
        axes = axes[None]
    elif axes.shape[:1] != (len(sections),):
        raise ValueError(
            f"positions has shape {axes.shape}, but there are {len(sections)} sections"
        )
    else:  # an axis that is not given follows the first
        axes = np.concatenate([axes, *[axes[:1]] * (_AXES - len(axes))])
    ramp = yarn or Yarn(original_max_position_embeddings=1)
    numbers = (
        _numbers.positive("base", base),
        1 / _numbers.positive("factor", factor),
        _numbers.positive("magnitude", magnitude),
        float(yarn is not None),
        _numbers.positive("beta_fast", ramp.beta_fast),
        _numbers.positive("beta_slow", ramp.beta_slow),
    )
    orders = {"consecutive": 0, "interleaved": 1, "restarting": 2}
    integers = (
        _numbers.count("original_max_position_embeddings", ramp.original_max_position_embeddings),
        int(not ramp.truncate),
        *(_numbers.count("a section", n, least=0) for n in [*sections, *[0] * _AXES][:_AXES]),
        choose("section_order", section_order, orders),
        0,
    )
    out = np.empty((axes[0].size, rotated), np.float32)
    factors = _numbers.vector("frequency_factors", frequency_factors, rotated // 2)
    flat = _arrays.readable(axes.ravel())
    place(context, out)[0].rope_angles(factors, numbers, integers, flat, out)
    return out.reshape(*axes.shape[1:], rotated)


def rope(
    x: Array,
    angles: AnyArray,
    *,
    neox: bool = True,
    first: int = 0,
    cache: Array | None = None,
    slots: Numbers = None,
    cache_format: Format = None,
    context: Context | None = None,
) -> Array:
    """Rotates each head of x, which is (..., heads, tokens, size), by a table from `rope_angles`.

    With `neox`, as in transformers, a pair is values i and i + pairs; otherwise 2 i and 2 i + 1.
    Values before `first`, or past the table's columns, are copied. With a `cache` of any number of
    tokens, token t is written to slots[t] of that, or skipped if that is negative, and the cache is
    returned. `cache_format` names the blocks in a cache of bytes.
    """
    x, angles = _arrays.checked("x", x), _arrays.checked("angles", angles)
    if x.ndim < 3 or angles.ndim == 0:
        shapes = f"{tuple(x.shape)} and angles {tuple(angles.shape)}"
        raise ValueError(f"x has shape {shapes}; expected (..., heads, tokens, size), and a table")
    if (cache is None) != (slots is None):
        raise ValueError("cache and slots go together; expected both or neither")
    batch, tokens = tuple(x.shape[:-3]), x.shape[-2]
    angles = _numbers.broadcast("angles", angles, (*batch, tokens, angles.shape[-1]))
    out: Any
    rows = format = None
    if cache is None:
        out = _arrays.empty(x, x.shape)
    else:
        out, format, alignment = cache_of("cache", cache, cache_format)
        if tuple(out.shape[:-2]) != tuple(x.shape[:-2]) or not _arrays.is_readable(out, alignment):
            raise ValueError(
                f"cache has shape {tuple(out.shape)}; expected x's {tuple(x.shape[:-2])} and then "
                "(tokens, size), with contiguous vectors"
            )
        if isinstance(out, np.ndarray) and not out.flags.writeable:
            raise ValueError("cache is read-only")
        rows = _numbers.shaped("slots", slots, np.int32, (*batch, tokens))
        if rows.size and rows.max() >= out.shape[-2]:  # before any sequence is written
            raise ValueError(f"slots has {rows.max()}, but cache has {out.shape[-2]} tokens")
        if _arrays.may_overlap(x, out):
            x = _arrays.copied(x)
    on = place(context, x)[0]
    for sequence in np.ndindex(*batch):
        table, heads = _arrays.matrix(angles[sequence]), _arrays.part(x, sequence)
        start = _numbers.count("first", first, least=0)
        target = _arrays.exported(out[sequence])
        on.rope(bool(neox), start, _arrays.part(rows, sequence), table, heads, target, format)
    _arrays.note_write(out)
    return cast(Array, out if cache is None else cache)
