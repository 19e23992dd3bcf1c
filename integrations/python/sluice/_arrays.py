"""NumPy arrays and PyTorch tensors of any shape, as the matrices that the library takes."""

import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    import torch

AnyArray: TypeAlias = "np.ndarray[Any, Any] | torch.Tensor"
Array = TypeVar("Array", bound=AnyArray)


def checked(name: str, array: Any, of_bytes: bool = False) -> Any:
    """`array` as a plain NumPy array or tensor, once it is known to be one that Sluice can read."""
    if isinstance(array, np.ndarray):
        if not of_bytes and array.dtype not in (np.float32, np.float16):
            raise TypeError(f"{name} has dtype {array.dtype}; expected float32 or float16")
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, and would lose its mask")
        return np.asarray(array)

    torch = sys.modules.get("torch")  # if nobody has imported it, this is no tensor
    if torch is None or not isinstance(array, torch.Tensor):
        raise TypeError(f"{name} has type {type(array)}; expected a NumPy array or a tensor")
    if not of_bytes and array.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise TypeError(f"{name} has dtype {array.dtype}; expected float32, float16 or bfloat16")
    if array.layout != torch.strided or array.is_nested:
        raise TypeError(f"{name} is a sparse or nested tensor; expected a dense one")
    if not (array.is_cpu or array.is_cuda):
        raise RuntimeError(f"{name} is on the device {array.device}; expected the CPU or CUDA")
    if torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
        raise RuntimeError(f"{name} has a forward-mode tangent, but Sluice computes no gradients")
    if not array.requires_grad:
        return array
    if torch.is_grad_enabled():
        raise RuntimeError(
            f"{name} requires grad, but Sluice computes no gradients; "
            f"use torch.no_grad() or {name}.detach()"
        )
    return array.detach()


def is_plain_tensor(array: Any) -> bool:
    """Whether it is a contiguous CPU tensor that autograd ignores, which has a shorter way in."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and type(array) in (torch.Tensor, torch.nn.Parameter)
        and array.is_cpu
        and array.layout is torch.strided
        and array.is_contiguous()
        and not (array.requires_grad and torch.is_grad_enabled())
        and torch.autograd.forward_ad._current_level < 0
    )


def library(array: Any) -> Any:
    """NumPy or PyTorch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def empty(like: Any, shape: tuple[int, ...]) -> Any:
    return np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_empty(shape)


def copied(array: Any) -> Any:
    copy = empty(array, array.shape)
    copy[...] = array
    return copy


def exported(array: Any) -> Any:
    """For one call into the library. A tensor's own __dlpack__ would synchronise CUDA streams."""
    if isinstance(array, np.ndarray):
        return array
    return sys.modules["torch"].utils.dlpack.to_dlpack(array)


def _matrix_shape(array: Any) -> tuple[int, int]:
    return math.prod(array.shape[:-1]), array.shape[-1] if array.ndim else 1


def _has_even_rows(shape: tuple[int, ...], strides: tuple[int, ...], element: int) -> bool:
    """Whether the rows are contiguous, apart, and one distance from each other."""
    if shape[-1] > 1 and strides[-1] != element:
        return False
    leading = [pair for pair in zip(shape[:-1], strides[:-1], strict=True) if pair[0] > 1]
    expected = leading[-1][1] if leading else math.inf
    if expected < shape[-1] * element:
        return False
    for size, stride in reversed(leading):
        if stride != expected:
            return False
        expected *= size
    return True


def view(array: Any, alignment: int = 1) -> Any | None:
    """The same memory as a matrix, with the leading dimensions as its rows, if it can be one.

    Rows must start on a multiple of the element's size, and for bytes, of `alignment`.
    """
    is_numpy = isinstance(array, np.ndarray)
    if is_numpy:
        usable = array.flags.aligned and (
            array.flags.c_contiguous or _has_even_rows(array.shape, array.strides, array.itemsize)
        )
    else:
        usable = (
            not array.is_neg()
            # A subclass that only wraps its values has no address.
            and (array.data_ptr() != 0 or array.numel() == 0)
            and array.data_ptr() % array.element_size() == 0
            and (array.is_contiguous() or _has_even_rows(array.shape, array.stride(), 1))
        )
    if not usable:
        return None
    rows = array.reshape(_matrix_shape(array))
    if alignment > 1:
        bits = rows.ctypes.data | rows.strides[0] if is_numpy else rows.data_ptr() | rows.stride(0)
        return rows if bits % alignment == 0 else None
    return rows


def matrix(array: Any, alignment: int = 1) -> Any:
    """Exports `view(array)`, or else a copy: of a transposed or misaligned array, for instance."""
    rows = view(array, alignment)
    if rows is None:
        rows = copied(array).reshape(_matrix_shape(array))
    return exported(rows)


def layout(array: Any) -> tuple[int, tuple[int, ...], int]:
    """The address, the strides and the size of an element, in bytes."""
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.strides, array.itemsize
    element = array.element_size()
    return array.data_ptr(), tuple(element * stride for stride in array.stride()), element


def is_readable(array: Any, alignment: int = 1) -> bool:
    """Whether the vectors along its last dimension are contiguous, aligned and apart."""
    address, strides, element = layout(array)
    alignment = max(alignment, element)
    used = [s for size, s in zip(array.shape[:-1], strides[:-1], strict=True) if size > 1]
    return (
        (array.shape[-1] <= 1 or strides[-1] == element)
        and address % alignment == 0
        and (address != 0 or 0 in array.shape)
        and all(s >= array.shape[-1] * element and s % alignment == 0 for s in used)
        and (isinstance(array, np.ndarray) or not array.is_neg())
    )


def readable(array: Any, alignment: int = 1) -> Any:
    """`array` itself if it is that; else a copy."""
    return array if is_readable(array, alignment) else copied(array)


def may_overlap(a: Any, b: Any) -> bool:
    """Whether the ranges of their addresses do."""

    def bounds(array: Any) -> tuple[int, int]:
        address, strides, element = layout(array)
        spans = [(size - 1) * stride for size, stride in zip(array.shape, strides, strict=True)]
        return address + sum(min(s, 0) for s in spans), address + sum(
            max(s, 0) for s in spans
        ) + element

    (a_begin, a_end), (b_begin, b_end) = bounds(a), bounds(b)
    return a_begin < b_end and b_begin < a_end


def part(array: Any, index: tuple[Any, ...]) -> Any:
    """Exports array[index], or a readable copy of it. None stays None."""
    return None if array is None else exported(readable(array[index]))


def note_write(array: Any) -> None:
    """So that autograd notices, if it has saved this tensor for a backward pass."""
    if not isinstance(array, np.ndarray):
        sys.modules["torch"].autograd.graph.increment_version(array)


def produce(out: Any, like: Any, shape: tuple[int, ...], write: Callable[[Any], None]) -> Any:
    """Has `write` fill `out` as a matrix, or else a new array of the same kind as `like`."""
    if out is None:
        out = empty(like, shape)
        write(exported(out.reshape(_matrix_shape(out))))
        return out

    target = checked("out", out)
    if tuple(target.shape) != tuple(shape):
        raise ValueError(f"out has shape {tuple(target.shape)}; expected {tuple(shape)}")
    if isinstance(target, np.ndarray) and not target.flags.writeable:
        raise ValueError("out is read-only")
    rows = view(target)
    if rows is None:
        result = produce(None, target, shape, write)
        target[...] = result
    else:
        write(exported(rows))
        note_write(target)
    return out
