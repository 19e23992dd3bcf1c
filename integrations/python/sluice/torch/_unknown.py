"""A stand-in for any value in a trial call, so that no inputs have to be guessed."""

import dis
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ._pending import resolved

# Ends a loop whose condition is unknown.
_MOST_QUESTIONS = 1000


class Guesses:
    """What the unknown values of one trial answer when they are tested, or asked their dtype."""

    def __init__(self, truth: bool, dtype: torch.dtype) -> None:
        self.truth, self.dtype = truth, dtype
        self.questions = 0


class Unknown:
    """Whatever is done to it gives another. A Pending that it meets counts as having been read."""

    def __init__(self, guesses: Guesses, base: "Unknown | None" = None) -> None:
        self._guesses = guesses
        # A view cannot be told from a copy, so what a method or an index gives counts as a view.
        self._writes: list[None] = [] if base is None else base._writes

    def _derive(self, *args: Any, **kwargs: Any) -> "Unknown":
        resolved((args, kwargs))
        return Unknown(self._guesses)

    def _view(self, *args: Any, **kwargs: Any) -> "Unknown":
        resolved((args, kwargs))
        return Unknown(self._guesses, self)

    def _write(self, *args: Any, **kwargs: Any) -> "Unknown":
        resolved((args, kwargs))
        self._writes.append(None)
        return self

    __call__ = __getitem__ = _view
    __setitem__ = __iadd__ = __isub__ = __imul__ = __itruediv__ = _write

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        first = next(_unknowns((args, kwargs)))
        name = getattr(func, "__name__", "")
        if isinstance(kwargs.get("out"), Unknown):
            return kwargs["out"]._write(args)
        if kwargs.get("inplace") or (name.endswith("_") and not name.endswith("__")):
            return first._write(args, kwargs) if first is args[0] else first._derive(args, kwargs)
        return first._derive(args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._write if name.endswith("_") else self._view()

    @property
    def dtype(self) -> torch.dtype:
        return self._guesses.dtype

    def __bool__(self) -> bool:
        self._guesses.questions += 1
        if self._guesses.questions > _MOST_QUESTIONS:
            raise RuntimeError("it loops on a value")
        return self._guesses.truth

    def __iter__(self) -> Iterator["Unknown"]:
        """As many items as the caller's `a, b = ...` expects."""
        caller = sys._getframe(1)
        operation, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        items = count if dis.opname[operation] == "UNPACK_SEQUENCE" else len(self)
        return iter([self._view() for _ in range(items)])

    def __len__(self) -> int:
        return 2

    def __hash__(self) -> int:
        return id(self)


def _unknowns(item: Any) -> Iterator[Unknown]:
    if isinstance(item, Unknown):
        yield item
    elif isinstance(item, dict | list | tuple | slice):
        parts = (item.start, item.stop, item.step) if isinstance(item, slice) else item
        for each in parts.values() if isinstance(parts, dict) else parts:
            yield from _unknowns(each)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    setattr(Unknown, f"__{_name}__", Unknown._derive)
    setattr(Unknown, f"__r{_name}__", Unknown._derive)
for _name in ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Unknown, f"__{_name}__", Unknown._derive)
