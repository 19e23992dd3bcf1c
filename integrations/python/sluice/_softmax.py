"""Masked softmax."""

import sys
from functools import partial
from typing import Any, SupportsFloat, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays
from ._arrays import AnyArray, Array
from ._context import Context, place

Columns: TypeAlias = "ArrayLike | AnyArray | None"
_MOST_COLUMNS = 2**31 - 1


def _per_row(name: str, columns: Any, x: Any) -> Any:
    """`columns` as one int32 for each row of `x`, in the same memory."""
    if columns is None:
        return None
    library: Any = np if isinstance(x, np.ndarray) else sys.modules["torch"]
    if type(columns) is int:
        columns = min(max(columns, 0), _MOST_COLUMNS)
    elif isinstance(columns, np.ndarray) and library is not np:
        columns = columns.copy()  # PyTorch takes neither reversed nor read-only views
    if library is np:
        values = np.asarray(columns)
    elif isinstance(columns, int):
        values = library.full((), columns, device=x.device)  # a copy to a GPU would wait for it
    else:
        values = library.asarray(columns, device=x.device)
    if "int" not in str(values.dtype):
        raise TypeError(f"{name} has dtype {values.dtype}; expected integers")
    rows = tuple(x.shape[:-1])
    if values.dtype != library.int32:
        # No integer type holds both int64 and uint64.
        values = library.asarray(values, dtype=library.float64).clip(0, _MOST_COLUMNS)
    try:
        values = library.broadcast_to(library.asarray(values, dtype=library.int32), rows)
    except (RuntimeError, ValueError):
        raise ValueError(
            f"{name} has shape {tuple(values.shape)}, which does not broadcast to the rows, {rows}"
        ) from None
    values = values.ravel()
    if (values.ctypes.data if library is np else values.data_ptr()) % 4 != 0:
        values = library.asarray(values, copy=True)
    return _arrays.exported(values)


def softmax(
    x: Array,
    *,
    scale: float = 1.0,
    softcap: float | None = None,
    begin: Columns = None,
    end: Columns = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """Softmax of `scale * x` along the last dimension. `out` may be `x`.

    A `softcap` c first turns each scaled logit z into c * tanh(z / c). Logits of -inf and columns
    outside [begin, end) are masked, and give exactly 0. `begin` and `end` are integers that
    broadcast to `x.shape[:-1]`.
    """
    x = _arrays.checked("x", x)
    if not isinstance(scale, SupportsFloat):
        raise TypeError(f"scale is {scale!r}; expected a number")
    if not np.float32(min(scale, 1)) > 0:  # in C, 0 would mean 1
        raise ValueError(f"scale is {scale}; expected a finite positive number")
    on, stream = place(context, x)
    ranges = _per_row("begin", begin, x), _per_row("end", end, x)
    write = partial(
        on.softmax, stream, float(scale), float(softcap or 0), *ranges, _arrays.matrix(x)
    )
    return cast(Array, _arrays.produce(out, x, x.shape, write))
