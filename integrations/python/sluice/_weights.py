"""A layer's weights, and a stack of them."""

from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn, TypeAlias, TypeVar

import numpy as np

from . import _arrays, _gguf, _native
from ._activations import choose
from ._arrays import AnyArray
from ._context import Context, place

if TYPE_CHECKING:
    import gguf

Source: TypeAlias = "AnyArray | gguf.ReaderTensor"
Format: TypeAlias = "str | gguf.GGMLQuantizationType | None"
Kind = TypeVar("Kind", bound="Stored")


def _constant(name: str, array: Any) -> Any:
    """Weights are often parameters, and no gradient is expected to reach them through Sluice."""
    return _arrays.checked(name, array.detach() if hasattr(array, "requires_grad") else array)


def _as_float32(values: Any) -> Any:
    """A dense copy in host memory."""
    if not isinstance(values, np.ndarray):
        values = values.float().numpy(force=True)
    return np.array(values, np.float32, order="C")


class Stored:
    """What Weights and Stack share."""

    _DIMENSIONS: ClassVar[tuple[str, ...]]
    _ARGUMENTS: ClassVar[tuple[str, str]]  # the names of the first two
    _native: Any

    def _prepare(
        self, given: Source, bias: "Source | None", format: Format, borrow: bool
    ) -> tuple[Any, Any]:
        """Returns the array that the library is to read, and the bias as it takes that."""
        name, bias_name = self._ARGUMENTS
        source, self._format = _gguf.unwrap(name, given, format)
        if self._format is None:
            source = _constant(name, source)
        self._stored_shape = self._shape = tuple(map(int, source.shape))
        if source.ndim != len(self._DIMENSIONS):
            expected = ", ".join(self._DIMENSIONS)
            raise ValueError(f"{name} has shape {self._shape}; expected ({expected})")
        self._blocks = None
        if self._format is not None:
            self._blocks = _gguf.describe(name, self._format, source.shape[-1])
            self._shape = (*self._shape[:-1], self._blocks[1])

        floats = None
        if bias is not None:
            floats = _as_float32(_constant(bias_name, _gguf.floats(bias)))
            if floats.shape != self._shape[:-1]:
                raise ValueError(
                    f"{bias_name} has shape {floats.shape}; expected {self._shape[:-1]}"
                )

        tensor = not isinstance(source, np.ndarray)
        self._like = source.new_empty(0, device="cpu") if tensor else np.empty(0, source.dtype)
        # A tensor can be given new memory, and free the old, while it is borrowed.
        self._lender = source if borrow and tensor else None
        self._address = None if self._lender is None else source.data_ptr()

        alignment = _gguf.alignment(self._format)
        self._transposed = borrow and not _arrays.is_readable(source, alignment)
        if self._transposed:
            source = source.swapaxes(-1, -2)
            self._stored_shape = tuple(map(int, source.shape))
            if self._format is not None or not _arrays.is_readable(source):
                raise ValueError(
                    f"{name} cannot be borrowed, as its rows are not contiguous and aligned"
                    + ("" if self._format else ", and nor are its columns")
                )
        return _arrays.readable(source, alignment), floats

    @property
    def dtype(self) -> Any:
        return self._like.dtype

    @property
    def format(self) -> str | None:
        """For a matrix of bytes, its format in lower case."""
        return self._format

    def _read(self, *index: int) -> Any:
        read = partial(
            unwrap(type(self).__name__.lower(), self, type(self)).read, *index, self._blocks
        )
        matrix = _arrays.produce(None, self._like, self._stored_shape[-2:], read)
        return matrix.T if self._transposed else matrix

    def __deepcopy__(self: Kind, memo: object) -> Kind:
        return self  # immutable

    def __reduce__(self) -> NoReturn:
        name = type(self).__name__
        raise TypeError(f"sluice.{name} cannot be pickled; save read(), or a model's state_dict()")


def _is_fast(precision: str) -> bool:
    return choose("precision", precision, {"full": False, "fast": True})


class Weights(Stored):
    """One layer's [outputs, inputs] matrix and its bias, ready for a backend.

    The matrix is copied into the backend's best layout, and may then be freed. With `borrow`, it is
    read in place instead, and must stay unchanged; on a CPU it may then be a transposed view. At
    "fast" precision, a backend may round a layer's inputs to the width of its weights. With
    `interleaved`, its outputs alternate gate and up, and an FFN takes it as both.

    The matrix may be a tensor from `gguf.GGUFReader`, or rows of bytes with their `format`: a
    `gguf.GGMLQuantizationType`, or its name.
    """

    _DIMENSIONS = ("outputs", "inputs")
    _ARGUMENTS = ("matrix", "bias")
    _native: _native.Weights

    def __init__(
        self,
        matrix: Source,
        bias: "Source | None" = None,
        *,
        format: Format = None,
        borrow: bool = False,
        precision: Literal["full", "fast"] = "full",
        interleaved: bool = False,
        context: Context | None = None,
    ) -> None:
        fast = _is_fast(precision)
        source, floats = self._prepare(matrix, bias, format, bool(borrow))
        self._native = _native.Weights(
            *place(context, source),
            _arrays.exported(source),
            self._blocks,
            floats,
            bool(borrow),
            fast,
            self._transposed,
            bool(interleaved),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self._shape[0], self._shape[1]

    @property
    def backend(self) -> str:
        return self._native.backend

    def read(self) -> Any:
        """The original matrix, bit for bit, as a new array or tensor in host memory."""
        return self._read()

    def __repr__(self) -> str:
        return f"<sluice.Weights {self.shape} of {self.format or self.dtype} on {self.backend}>"


class Stack(Stored):
    """[count, outputs, inputs] matrices and their [count, outputs] biases, for a CPU.

    They are a layer's experts, or a matrix for each head. The arguments are as for `Weights`.
    """

    _DIMENSIONS = ("count", "outputs", "inputs")
    _ARGUMENTS = ("matrices", "biases")
    _native: _native.Matrices

    def __init__(
        self,
        matrices: Source,
        biases: "Source | None" = None,
        *,
        format: Format = None,
        borrow: bool = False,
        precision: Literal["full", "fast"] = "full",
        interleaved: bool = False,
        context: Context | None = None,
    ) -> None:
        fast = _is_fast(precision)
        source, floats = self._prepare(matrices, biases, format, bool(borrow))
        self._native = _native.Matrices(
            place(context, source)[0],
            _arrays.exported(source),
            self._blocks,
            floats,
            bool(borrow),
            fast,
            self._transposed,
            bool(interleaved),
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        return self._shape[0], self._shape[1], self._shape[2]

    def read(self, index: int) -> Any:
        """One of the original matrices, as `Weights.read` gives it."""
        return self._read(range(self._shape[0])[index])

    def __repr__(self) -> str:
        return f"<sluice.Stack {self.shape} of {self.format or self.dtype}>"


def unwrap(name: str, stored: Any, kind: type[Stored] = Weights) -> Any:
    """The library's object, once `stored` is known to be of that kind, and safe to read."""
    if not isinstance(stored, kind):
        raise TypeError(f"{name} is {type(stored).__name__}; expected sluice.{kind.__name__}")
    if stored._lender is not None and stored._lender.data_ptr() != stored._address:
        raise RuntimeError(
            f"the tensor that {name} borrows has moved, as share_memory() or resize_() makes it; "
            f"make the {kind.__name__} again"
        )
    return stored._native
