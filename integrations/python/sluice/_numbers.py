"""Small arguments: single numbers, and lists of them as NumPy arrays of int32 or float32."""

import operator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays
from ._arrays import AnyArray

Numbers: TypeAlias = "ArrayLike | AnyArray | None"

_INT32 = np.iinfo(np.int32)


def real(name: str, number: Any) -> float:
    if not hasattr(number, "__float__"):  # isinstance with SupportsFloat takes microseconds
        raise TypeError(f"{name} is {number!r}; expected a number")
    return float(number)


def positive(name: str, number: Any) -> float:
    """For an option where, in C, 0 would mean the default."""
    if not 2**-126 <= real(name, number) <= 2**126:
        raise ValueError(f"{name} is {number}; expected a finite positive number")
    return float(number)


def count(name: str, number: Any, least: int = 1) -> int:
    if not least <= operator.index(number) <= _INT32.max:
        raise ValueError(f"{name} is {number}; expected {least} or more, within 32 bits")
    return operator.index(number)


def broadcast(name: str, array: Any, shape: tuple[int, ...]) -> Any:
    try:
        return _arrays.library(array).broadcast_to(array, shape)
    except (RuntimeError, ValueError):
        raise ValueError(
            f"{name} has shape {tuple(array.shape)}, which does not broadcast to {shape}"
        ) from None


def array(name: str, numbers: Any, dtype: type) -> Any:
    if hasattr(numbers, "is_floating_point"):  # a tensor
        numbers = numbers.detach().cpu()
        numbers = numbers.float() if numbers.is_floating_point() else numbers
    elif type(numbers) is int:
        numbers = min(max(numbers, _INT32.min), _INT32.max)
    values = np.asarray(numbers)
    if values.size and values.dtype.kind not in ("iu" if dtype is np.int32 else "iuf"):
        kind = "integers" if dtype is np.int32 else "numbers"
        raise TypeError(f"{name} has dtype {values.dtype}; expected {kind}")
    if dtype is np.int32 and values.dtype != np.int32:
        values = values.astype(np.float64).clip(_INT32.min, _INT32.max)
    return values.astype(dtype, copy=False)


def shaped(name: str, numbers: Any, dtype: type, shape: tuple[int, ...]) -> Any:
    """Broadcast to `shape`, in which -1 is their own size. None stays None."""
    if numbers is None:
        return None
    values = np.atleast_1d(array(name, numbers, dtype))
    return broadcast(name, values, tuple(values.shape[-1] if n == -1 else n for n in shape))


def vector(name: str, numbers: Any, size: int) -> Any:
    """Exactly that many floats, contiguous. None stays None."""
    if numbers is None:
        return None
    if getattr(numbers, "requires_grad", False):
        numbers = _arrays.checked(name, numbers)
    values = array(name, numbers, np.float32)
    if values.shape != (size,):
        raise ValueError(f"{name} has shape {values.shape}; expected ({size},)")
    return _arrays.readable(values)
