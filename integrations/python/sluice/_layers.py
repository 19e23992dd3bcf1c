"""Weights, linear layers and the fused FFN."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, cast

import numpy as np

from . import _arrays, _gguf, _native
from ._activations import choose, enumerator, gating
from ._arrays import AnyArray, Array
from ._context import Context, place

if TYPE_CHECKING:
    import gguf


def _constant(name: str, array: Any) -> Any:
    """Weights are often parameters, and no gradient is expected to reach them through Sluice."""
    return _arrays.checked(name, array.detach() if hasattr(array, "requires_grad") else array)


class Weights:
    """One layer's [outputs, inputs] matrix and its bias, ready for a backend.

    The matrix is copied into the backend's best layout, and may then be freed. With `borrow`, it is
    read in place instead, and must stay unchanged. At "fast" precision, a backend may round a
    layer's inputs to the width of its weights.

    The matrix may be a tensor from `gguf.GGUFReader`, or rows of bytes with their `format`: a
    `gguf.GGMLQuantizationType`, or its name.
    """

    def __init__(
        self,
        matrix: "AnyArray | gguf.ReaderTensor",
        bias: "AnyArray | gguf.ReaderTensor | None" = None,
        *,
        format: "str | gguf.GGMLQuantizationType | None" = None,
        borrow: bool = False,
        precision: Literal["full", "fast"] = "full",
        context: Context | None = None,
    ) -> None:
        source, self._format = _gguf.unwrap("matrix", matrix, format)
        if self._format is None:
            source = _constant("matrix", source)
        if source.ndim != 2:
            raise ValueError(f"matrix has shape {tuple(source.shape)}; expected (outputs, inputs)")
        fast = choose("precision", precision, {"full": False, "fast": True})
        self._stored_shape = self._shape = (int(source.shape[0]), int(source.shape[1]))
        self._blocks = None
        if self._format is not None:
            self._blocks = _gguf.describe("matrix", self._format, source.shape[1])
            self._shape = (self._shape[0], self._blocks[1])
        alignment = _gguf.alignment(self._format)
        if borrow and _arrays.view(source, alignment) is None:
            raise ValueError(
                "matrix cannot be borrowed, as its rows are not contiguous and aligned"
            )

        floats = None
        if bias is not None:
            values = _constant("bias", _gguf.floats(bias))
            if tuple(values.shape) != self._shape[:1]:
                raise ValueError(
                    f"bias has shape {tuple(values.shape)}; expected {self._shape[:1]}"
                )
            floats = np.array(values.tolist(), np.float32)

        rows = _arrays.matrix(source, alignment)
        self._native = _native.Weights(
            *place(context, source), rows, self._blocks, floats, bool(borrow), fast
        )
        self._stack = _native.Stack(((self._native,),), self._shape[0], False)
        tensor = not isinstance(source, np.ndarray)
        self._like = source.new_empty(0, device="cpu") if tensor else np.empty(0, source.dtype)
        # A tensor can be given new memory, and free the old, while it is borrowed.
        self._lender = source if borrow and tensor else None
        self._address = None if self._lender is None else source.data_ptr()

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape

    @property
    def dtype(self) -> Any:
        return self._like.dtype

    @property
    def format(self) -> str | None:
        """For a matrix of bytes, its format in lower case."""
        return self._format

    @property
    def backend(self) -> str:
        return self._native.backend

    def read(self) -> Any:
        """The original matrix, bit for bit, as a new array or tensor in host memory."""
        read = partial(_unwrap("weights", self).read, self._blocks)
        return _arrays.produce(None, self._like, self._stored_shape, read)

    def __deepcopy__(self, memo: object) -> "Weights":
        return self  # immutable

    def __reduce__(self) -> NoReturn:
        raise TypeError("sluice.Weights cannot be pickled; save read(), or a model's state_dict()")

    def __repr__(self) -> str:
        return f"<sluice.Weights {self.shape} of {self.format or self.dtype} on {self.backend}>"


def _unwrap(name: str, weights: Weights) -> _native.Weights:
    if not isinstance(weights, Weights):
        raise TypeError(f"{name} is {type(weights).__name__}; expected sluice.Weights")
    if weights._lender is not None and weights._lender.data_ptr() != weights._address:
        raise RuntimeError(
            f"the tensor that {name} borrows has moved, as share_memory() or resize_() makes it; "
            "make the Weights again"
        )
    return weights._native


def _run(layer: Callable[[Any, Any], None], x: Array, outputs: int, out: Array | None) -> Array:
    x = _arrays.checked("x", x)
    if x.ndim == 0:
        raise ValueError("x has no dimensions; expected the inputs as its last")
    shape = (*x.shape[:-1], outputs)
    return cast(Array, _arrays.produce(out, x, shape, partial(layer, _arrays.matrix(x))))


def linear(
    x: Array, weights: Weights, *, out: Array | None = None, context: Context | None = None
) -> Array:
    """x @ matrix.T + bias. The result has the dtype of `out`, else of `x`."""
    unwrapped = _unwrap("weights", weights)
    on, stream = place(context, x, unwrapped.backend)
    if out is None and _arrays.is_plain_tensor(x):
        result: Array = on.tensor_linear(weights._stack, None, x, x.dtype)
        return result
    layer = partial(on.linear, stream, unwrapped)
    return _run(layer, x, weights.shape[0], out)


def ffn(
    x: Array,
    activation: str,
    *,
    gate: Weights | None = None,
    up: Weights,
    down: Weights,
    limit: float | None = None,
    up_offset: float = 0.0,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """down(activation(gate(x)) * up(x)), or down(activation(up(x))) without a gate.

    `limit` and `up_offset` are as in `sluice.gate`. The result has the dtype of `out`, else of `x`.
    """
    gates = None if gate is None else _unwrap("gate", gate)
    ups, downs = _unwrap("up", up), _unwrap("down", down)
    on, stream = place(context, x, ups.backend)
    f = enumerator(activation)
    clamping = gating(limit, up_offset)
    if out is None and _arrays.is_plain_tensor(x):
        stacks = [layer._stack for layer in (gate, up, down) if layer is not None]
        result: Array = on.tensor_ffn((f, *clamping, False), stacks, (None,) * 3, x, x.dtype)
        return result
    layer = partial(on.ffn, stream, f, *clamping, gates, ups, downs)
    return _run(layer, x, down.shape[0], out)
