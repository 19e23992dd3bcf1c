"""Weights as the gguf package returns them: rows of bytes, and the format that they are in."""

from typing import Any

from . import _native
from ._activations import choose
from ._arrays import checked

FLOAT_DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}

_FORMATS = {name.lower(): facts for name, *facts in _native.formats()}


def name_of(argument: str, format: Any) -> str:
    """The lower-case name of a format, given by name or as a gguf.GGMLQuantizationType."""
    return choose(argument, getattr(format, "name", format), {name: name for name in _FORMATS})


def unwrap(argument: str, array: Any, format: Any) -> tuple[Any, str | None]:
    """The array and its format, which is None if the array's own dtype says it all."""
    if hasattr(array, "tensor_type"):  # a gguf.ReaderTensor
        if format is not None:
            raise ValueError(f"format is given, but {argument} is a GGUF tensor and has its own")
        array, format = array.data, array.tensor_type
    dtype = str(getattr(array, "dtype", "")).removeprefix("torch.")
    if format is None:
        if dtype == "uint8":
            raise TypeError(f'{argument} has dtype uint8; name its format, as in format="q4_0"')
        return array, None

    name = name_of("format", format)
    if dtype == "uint8":
        return checked(argument, array, of_bytes=True), name
    if FLOAT_DTYPES.get(name) == dtype:
        return array, None
    raise TypeError(f"format is {name}, so {argument} must be a NumPy array of uint8, or a tensor")


def alignment(format: str | None) -> int:
    """What rows of bytes in this format must start on a multiple of."""
    return 1 if format is None else _FORMATS[format][-1]


def describe(argument: str, format: str, row_bytes: int) -> tuple[int, int]:
    """The sluice_dtype, and how many values a row of that many bytes holds."""
    dtype, values, size, _ = _FORMATS[format]
    if row_bytes % size != 0:
        raise ValueError(
            f"{argument} has rows of {row_bytes} bytes, but a {format} block has {size}"
        )
    return dtype, row_bytes // size * values


def row_bytes(argument: str, format: str, count: int) -> int:
    _, values, size, _ = _FORMATS[format]
    if count % values != 0:
        raise ValueError(
            f"{argument} has rows of {count} values, but a {format} block has {values}"
        )
    return count // values * size


def floats(values: Any) -> Any:
    """A GGUF tensor decoded, or anything else as it is."""
    if not hasattr(values, "tensor_type"):
        return values
    import gguf

    return gguf.dequantize(values.data, values.tensor_type)
