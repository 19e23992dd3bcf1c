"""The hidden values of an FFN, which are not computed unless something asks for them.

Inside the forward of a module with an FFN, gate and up return a Pending, and the elementwise steps
on it go on a Tape. If down receives exactly the steps that accelerate() recognised, it makes one
fused call. Any other use plays the tape in PyTorch. So a fused FFN never computes anything but what
the module's own code says.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_compiling

from ._steps import FUNCTIONS, METHODS, OPERATORS, Step, essence, is_in_place, replay

_NAMES = {function: name for name, function in FUNCTIONS.items() if "." in name}
_CONSTANTS = (int, float, bool, str, type(None), torch.dtype)
_NOTHING = torch.empty(0, device="cpu")
_make_subclass = Tensor._make_subclass


class Tape:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.products: list[Callable[[], Tensor]] = []
        self.values: list[Tensor] | None = None
        self._grad = torch.is_grad_enabled()

    def is_open(self) -> bool:
        """Whether it can take another step. All its steps are played in one grad mode."""
        return self.values is None and torch.is_grad_enabled() == self._grad

    def record(self, step: Step, x: Any, width: int, dtype: torch.dtype) -> "Pending":
        """A result with the leading dimensions of `x`, and `width` columns."""
        pending: Pending
        # torch.compile cannot follow the making of a tensor subclass, and needs none.
        pending = Pending() if is_compiling() else _make_subclass(PendingTensor, _NOTHING)
        pending._tape, pending._index = self, len(self.steps)
        pending._x, pending._width, pending._dtype = x, width, dtype
        self.steps.append(step)
        return pending

    def start(
        self, layer: int, product: Callable[[], Tensor], x: Any, width: int, dtype: torch.dtype
    ) -> "Pending":
        self.products.append(product)
        return self.record(("layer", (layer,), ()), x, width, dtype)

    def gives(self, hidden: Any, steps: tuple[Step, ...], result: int) -> bool:
        """Whether `hidden` is still pending, as the result of just those steps."""
        if not isinstance(hidden, Pending) or hidden._tape is not self or not self.is_open():
            return False
        if hidden._index == result and tuple(self.steps) == steps:
            return True
        return essence(self.steps, hidden._index) == (steps, result)

    def value(self, index: int) -> Any:
        """Plays every step, in order, so that views and steps in place act as they would have."""
        if self.values is None:
            with torch.set_grad_enabled(self._grad):
                self.values = replay(self.steps, [product() for product in self.products])
        return self.values[index]

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return function(*resolved(args), **resolved(kwargs))


def resolved(item: Any) -> Any:
    """`item` with its values in place of each Pending. It is the same object if it holds none."""
    if isinstance(item, Pending):
        return item._tape.value(item._index)
    if not pendings(item):
        return item
    if isinstance(item, dict):
        item = item.copy() if type(item) is dict else item
        for key in list(item):
            item[key] = resolved(item[key])
        return item
    values = [resolved(each) for each in item]
    return type(item)(*values) if hasattr(item, "_fields") else type(item)(values)


def pendings(item: Any) -> list["Pending"]:
    if isinstance(item, Pending):
        return [item]
    if isinstance(item, dict):
        item = list(item.values())
    if isinstance(item, (list, tuple)):
        return [pending for each in item for pending in pendings(each)]
    return []


class Pending:
    """The result of one step on a tape. It has the methods of a tensor that an FFN might use."""

    is_pending = True
    _tape: Tape
    _index: int
    _x: Any
    _width: int
    _dtype: torch.dtype

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = args[0] if args and isinstance(args[0], Pending) else pendings((args, kwargs))[0]
        if func in _NAMES:
            return first._step(_NAMES[func], args, kwargs)
        if func in _SPECIAL and args and first is args[0]:
            return _SPECIAL[func](*args, **kwargs)
        return first._tape.run(func, args, kwargs)

    def _step(self, name: str, args: Any, kwargs: Any, width: int = 0, dtype: Any = None) -> Any:
        tape = self._tape
        known = tape.is_open()
        arguments = []
        for argument in args:
            if argument is self:
                argument = (self._index,)
            elif isinstance(argument, Pending):
                known = known and argument._tape is tape and argument._width == self._width
                known = known and argument._dtype is self._dtype
                argument = (argument._index,)
            elif type(argument) not in _CONSTANTS:
                known = False
            arguments.append(argument)
        for constant in kwargs.values():
            known = known and type(constant) in _CONSTANTS
        if not known:
            return tape.run(FUNCTIONS[name], args, kwargs)
        step = name, tuple(arguments), tuple(kwargs.items())
        result = tape.record(step, self._x, width or self._width, dtype or self._dtype)
        if not is_in_place(step):
            return result
        self._index = result._index  # the same tensor, once the tape is played
        return self

    def _method(self, name: str, *args: Any, **kwargs: Any) -> Any:
        return self._tape.run(getattr(Tensor, name), (self, *args), kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(resolved(self), name)

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def shape(self) -> Any:
        shape = self._x.shape
        return shape[:-1] + (self._width,) if self._tape.values is None else resolved(self).shape  # noqa: RUF005

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def to(self, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        if len(given) == 1 and isinstance(given[0], torch.dtype):
            if given[0] == self._dtype:
                return self
            # Widening, or going back to x's dtype, only rounds as the layers themselves do.
            if given[0] == torch.float32 or given[0] == self._x.dtype:
                return self._step("cast", (self, given[0]), {}, dtype=given[0])
        return self._method("to", *args, **kwargs)

    def float(self) -> Any:
        return self.to(torch.float32)

    def type_as(self, other: Any) -> Any:
        return self.to(other.dtype)

    def _columns(self, columns: slice) -> Any:
        kept = range(self._width)[columns]
        return self._step("columns", (self, kept.start, kept.stop, kept.step), {}, len(kept))

    def __getitem__(self, index: Any) -> Any:
        if type(index) is tuple and len(index) == 2 and index[0] is ... and type(index[1]) is slice:
            bounds = index[1].start, index[1].stop, index[1].step
            if all(type(bound) in (int, type(None)) for bound in bounds):
                kept = range(self._width)[index[1]]
                if kept.step > 0 and len(kept) > 0:
                    return self._columns(index[1])
        return self._method("__getitem__", index)

    def _halves(self) -> tuple[Any, Any]:
        half = self._width // 2
        return self._columns(slice(None, half)), self._columns(slice(half, None))

    def chunk(self, chunks: int, dim: int = 0) -> Any:
        if chunks == 2 and dim == -1 and self._width % 2 == 0:
            return self._halves()
        return self._method("chunk", chunks, dim)

    def split(self, split_size: Any, dim: int = 0) -> Any:
        half = self._width // 2
        if dim == -1 and self._width % 2 == 0 and split_size in (half, [half, half], (half, half)):
            return self._halves()
        return self._method("split", split_size, dim)


def _recorder(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: args[0]._step(name, args, kwargs)


for _name in OPERATORS + METHODS:
    setattr(Pending, _name, _recorder(f"Tensor.{_name}"))


def _dropout(x: Pending, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return x._tape.run(F.dropout, (x, p, True, inplace), {}) if training and p != 0 else x


def _glu(x: Pending, dim: int = -1) -> Any:
    if dim != -1 or x._width % 2:
        return x._tape.run(F.glu, (x, dim), {})
    up, gate = x._halves()
    return up * gate.sigmoid()


_SPECIAL: dict[Any, Callable[..., Any]] = {
    F.dropout: _dropout,
    F.glu: _glu,
    torch.chunk: Pending.chunk,
    torch.split: Pending.split,
}


class PendingTensor(Pending, Tensor):  # type: ignore[override]
    """Passes for a tensor, whose every other method PyTorch sends to __torch_function__."""
