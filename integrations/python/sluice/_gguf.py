"""Weights as the gguf package returns them: rows of bytes, and the format that they are in."""

from typing import Any

import numpy as np

from ._activations import choose

# Each format's sluice_dtype, and the values and bytes in a block.
_FORMATS = {
    "f32": (0, 1, 4),
    "f16": (1, 1, 2),
    "bf16": (30, 1, 2),
    "q4_0": (2, 32, 18),
    "q5_0": (6, 32, 22),
    "q8_0": (8, 32, 34),
    "q4_k": (12, 256, 144),
    "q5_k": (13, 256, 176),
    "q6_k": (14, 256, 210),
}


def unwrap(matrix: Any, format: Any) -> tuple[Any, str | None]:
    """The array and its format, which is None if the array's own dtype says it all."""
    if hasattr(matrix, "tensor_type"):  # a gguf.ReaderTensor
        if format is not None:
            raise ValueError("format is given, but matrix is a GGUF tensor and has its own")
        matrix, format = matrix.data, matrix.tensor_type
    is_bytes = isinstance(matrix, np.ndarray) and matrix.dtype == np.uint8
    if format is None:
        if is_bytes:
            raise TypeError('matrix has dtype uint8; name its format, as in format="q4_0"')
        return matrix, None

    name = choose("format", getattr(format, "name", format), {name: name for name in _FORMATS})
    if is_bytes:
        return np.asarray(matrix), name
    if (
        isinstance(matrix, np.ndarray)
        and {"float32": "f32", "float16": "f16"}.get(matrix.dtype.name) == name
    ):
        return matrix, None
    raise TypeError(f"format is {name}, so matrix must be a NumPy array of uint8")


def describe(format: str, row_bytes: int) -> tuple[int, int]:
    """The sluice_dtype, and how many inputs a row of that many bytes holds."""
    dtype, values, size = _FORMATS[format]
    if row_bytes % size != 0:
        raise ValueError(f"matrix has rows of {row_bytes} bytes, but a {format} block has {size}")
    return dtype, row_bytes // size * values


def floats(values: Any) -> Any:
    """A GGUF tensor decoded, or anything else as it is."""
    if not hasattr(values, "tensor_type"):
        return values
    import gguf

    return gguf.dequantize(values.data, values.tensor_type)
