"""Conversion between floats and GGUF's block formats."""

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _arrays, _gguf
from ._arrays import AnyArray
from ._context import Context, place

if TYPE_CHECKING:
    import gguf


def convert(
    x: "AnyArray | gguf.ReaderTensor",
    to: "str | gguf.GGMLQuantizationType",
    *,
    format: "str | gguf.GGMLQuantizationType | None" = None,
    context: Context | None = None,
) -> Any:
    """`x` in another format, as a new array or tensor on the same device.

    Any format becomes "f32", "f16" or "bf16", and those also become "q8_0" or "q4_0". A block
    format is rows of uint8, as in the gguf package, whose bytes these are; so is bf16 in NumPy. If
    `x` is such bytes, `format` names what they hold.
    """
    source, source_format = _gguf.unwrap("x", x, format)
    if source_format is None:
        source = _arrays.checked("x", source)
    if source.ndim == 0:
        raise ValueError("x has no dimensions; expected at least one")
    to = _gguf.name_of("to", to)

    given = None
    values = source.shape[-1]
    if source_format is not None:
        given = _gguf.describe("x", source_format, source.shape[-1])
        values = given[1]

    is_numpy = isinstance(source, np.ndarray)
    wanted = None
    if to in _gguf.FLOAT_DTYPES and not (is_numpy and to == "bf16"):
        dtype, width = _gguf.FLOAT_DTYPES[to], values
    else:
        dtype, width = "uint8", _gguf.row_bytes("x", to, values)
        wanted = _gguf.describe("x", to, width)
    shape = (*source.shape[:-1], width)
    if is_numpy:
        out = np.empty(shape, dtype)
    else:
        out = source.new_empty(shape, dtype=getattr(sys.modules["torch"], dtype))

    on, stream = place(context, source)
    rows = _arrays.matrix(source, _gguf.alignment(source_format))
    on.convert(stream, rows, given, _arrays.matrix(out), wanted)
    return out
