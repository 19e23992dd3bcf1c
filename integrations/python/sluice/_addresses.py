"""CPU tensors as by_address.h takes them, which is the cheapest way into the library."""

from typing import Any

# To sluice_dtype, by the name of a torch.dtype; and then by the dtype itself, once it has been met.
_NAMES = {"torch.float32": 0, "torch.float16": 1, "torch.bfloat16": 30}
_CODES: dict[Any, int] = {}


def code(dtype: Any) -> int:
    if dtype not in _CODES:
        if str(dtype) not in _NAMES:
            raise TypeError(f"x has dtype {dtype}; expected float32, float16 or bfloat16")
        _CODES[dtype] = _NAMES[str(dtype)]
    return _CODES[dtype]


def dense(tensor: Any) -> Any:
    """`tensor` if it is contiguous and aligned; else a copy that is."""
    if tensor.is_contiguous() and not (tensor.data_ptr() % tensor.itemsize or tensor.is_neg()):
        return tensor
    return tensor.new_empty(tensor.shape).copy_(tensor)


def operands(x: Any, inputs: int, outputs: int, dtype: Any) -> tuple[Any, Any, Any, Any]:
    """For a layer: x and a new result, which the caller must keep, and then the rows of each."""
    *tokens, columns = x.shape or (None,)
    if columns != inputs:
        raise ValueError(f"x has shape {tuple(x.shape)}, but the layer expects {inputs} inputs")
    x = dense(x)
    out = x.new_empty((*tokens, outputs), dtype=dtype)
    rows = x.numel() // inputs
    return (
        x,
        out,
        (x.data_ptr(), rows, inputs, code(x.dtype)),
        (out.data_ptr(), rows, outputs, code(dtype)),
    )
