"""Records what a module's forward does with its linear layers, without touching the module.

The forward runs on a copy that has no hooks and no values. Each linear layer gives a Pending, and
all else is Unknown.
"""

import contextlib
import copy
import inspect
import itertools
import warnings
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ._classes import stock_class
from ._modules import Path, at
from ._pending import Pending, Tape, pendings, resolved
from ._steps import Step, operands
from ._unknown import Guesses, Unknown


@dataclass
class Call:
    """One call of a linear layer."""

    path: Path
    x: Any
    writes: int  # to x, before the call
    inputs: int
    outputs: int
    read: int | None  # the step that gave x, if it was pending


class Trial(Tape):
    """A tape for all the layers of one forward. It is never played, and notes what was asked for.

    The roots of a step are the "layer" steps that it depends on.
    """

    def __init__(self, guesses: Guesses) -> None:
        super().__init__()
        self._guesses = guesses
        self._made: list[weakref.ref[Pending]] = []
        self._stand_ins: dict[int, Unknown] = {}
        self.roots: list[frozenset[int]] = []
        self.calls: dict[int, Call] = {}
        self.escaped: set[int] = set()  # roots whose values something needed
        self.spoilt: set[int] = set()  # roots whose x was written to before they were used
        self.seen_by: dict[Path, set[int]] = {}  # the roots that went into or out of each module
        self.returned: int | None = None

    def record(self, step: Step, x: Any, width: int, dtype: torch.dtype) -> Pending:
        own = [len(self.steps)] if step[0] == "layer" else []
        self.roots.append(frozenset(own).union(*(self.roots[i] for i in operands(step))))
        pending = super().record(step, x, width, dtype)
        self._made.append(weakref.ref(pending))
        return pending

    def value(self, index: int) -> Unknown:
        self.escaped |= self.roots[index]
        return self._stand_in(index)

    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return Unknown.__torch_function__(function, (), resolved(args), resolved(kwargs))

    def _stand_in(self, index: int) -> Unknown:
        return self._stand_ins.setdefault(index, Unknown(self._guesses))

    def _layer(self, path: Path, layer: Any, *args: Any, **kwargs: Any) -> Pending:
        (x,) = (*args, *kwargs.values())
        read = None
        if isinstance(x, Pending):
            read, x = x._index, self._stand_in(x._index)
            for root in self.roots[read]:
                if self.calls[root].writes != _writes(self.calls[root].x):
                    self.spoilt.add(root)
        shape = layer.weight.shape
        outputs, inputs = shape if isinstance(layer, nn.Linear) else shape[::-1]
        self.calls[len(self.steps)] = Call(path, x, _writes(x), inputs, outputs, read)
        outline = _Outline((*Unknown(self._guesses), inputs), layer.weight.dtype)
        return self.record(("layer", (0,), ()), outline, outputs, layer.weight.dtype)

    def _child(
        self, path: Path, child: nn.Module, has_layers: bool, *args: Any, **kwargs: Any
    ) -> Any:
        given = pendings((args, kwargs))
        result = None
        if given or has_layers:
            with contextlib.suppress(Exception):
                result = type(child).forward(child, *args, **kwargs)
        if result is None:  # it is no part of an FFN, and may have done anything to its arguments
            for each in (*args, *kwargs.values()):
                if isinstance(each, Unknown):
                    each._write()
            result = Unknown(self._guesses)._derive(given)
        for pending in given + pendings(result):
            self.seen_by.setdefault(path, set()).update(self.roots[pending._index])
        return result

    def _copy(self, module: nn.Module, path: Path, layers: Collection[Path]) -> nn.Module:
        twin = object.__new__(stock_class(module))
        members = vars(twin)
        members.update({name: _hollow(value) for name, value in vars(module).items()})
        members["training"] = False
        members["_modules"] = {
            name: None if child is None else self._copy(child, (*path, name), layers)
            for name, child in module._modules.items()
        }
        if path in layers:
            call = partial(self._layer, path, twin)
        else:
            call = partial(self._child, path, twin, any(p[: len(path)] == path for p in layers))
        # The second is what Module.__call__ runs in place of the hooks and forward.
        members["forward"] = members["_compiled_call_impl"] = call
        return twin

    def follow(self, module: nn.Module, layers: Collection[Path], fill_none: bool) -> None:
        """With `fill_none`, it also passes the arguments whose default is None."""
        twin = self._copy(module, (), layers)
        forward = type(twin).forward
        args: list[Any] = []
        kwargs = {}
        for parameter in list(inspect.signature(forward).parameters.values())[1:]:
            needed = parameter.default is parameter.empty or not args
            if parameter.kind is parameter.VAR_POSITIONAL:
                args = args or [Unknown(self._guesses)]
            elif parameter.kind is parameter.VAR_KEYWORD:
                continue
            elif needed and parameter.kind is not parameter.KEYWORD_ONLY:
                args.append(Unknown(self._guesses))
            elif needed or (fill_none and parameter.default is None):
                kwargs[parameter.name] = Unknown(self._guesses)
        result = forward(twin, *args, **kwargs)
        self.returned = result._index if isinstance(result, Pending) else None
        # Whatever outlives the forward has been returned, or kept somewhere.
        for reference in self._made:
            resolved(reference())


@dataclass
class _Outline:
    shape: tuple[Any, ...]
    dtype: torch.dtype


def _writes(x: Any) -> int:
    return len(x._writes) if isinstance(x, Unknown) else 0


def _hollow(value: Any) -> Any:
    """What a copy of a module holds in place of `value`, so that no write reaches the original."""
    if isinstance(value, Tensor):
        lazy = isinstance(value, nn.parameter.UninitializedTensorMixin)  # type: ignore[attr-defined]
        return None if lazy else torch.empty(value.shape, dtype=value.dtype, device="meta")
    if type(value) is list:
        return [_hollow(each) for each in value]
    if isinstance(value, dict | set):
        duplicate = copy.copy(value)
        if isinstance(duplicate, dict):
            for key in [key for key in duplicate if isinstance(duplicate[key], Tensor)]:
                duplicate[key] = _hollow(duplicate[key])
        return duplicate
    return value


def not_followed(module: nn.Module, error: Exception) -> str:
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return f"the forward of {type(module).__name__} could not be followed ({cause})"


def try_out(module: nn.Module, layers: Collection[Path]) -> Trial | str:
    """A trial of `module` with the linear layers at those paths, or why there is none."""
    failure, dtype = "", at(module, min(layers)).weight.dtype
    # True passes a forward's assertions. Some forwards need an argument that looks optional.
    for fill_none, truth in itertools.product((False, True), repeat=2):
        try:
            with warnings.catch_warnings(), torch.random.fork_rng(devices=[]), torch.no_grad():
                warnings.simplefilter("ignore")
                trial = Trial(Guesses(truth, dtype))
                trial.follow(module, layers, fill_none)
            return trial
        except Exception as error:
            failure = failure or not_followed(module, error)
    return failure
