"""Takes over the functions that transformers' recurrent layers call, in accelerated modules.

Each is wrapped where its model's file defines it, once Sluice's version has passed a trial.
"""

import inspect
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from types import CellType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from . import _calls
from ._mixers import MIXERS
from ._references import DTYPES

ROUTE = "recurrent"


class _Current(threading.local):
    is_accelerated = False


_current = _Current()
_lock = threading.Lock()


def _cell_of(found: Any) -> CellType | None:
    """Where the function is, if the kernels package has put a module around it."""
    cells = type(found).forward.__closure__ if isinstance(found, nn.Module) else None
    return next((cell for cell in cells or () if inspect.isfunction(cell.cell_contents)), None)


def _function_of(found: Any) -> Any:
    return found if (cell := _cell_of(found)) is None else cell.cell_contents


def _names_in(found: Any) -> tuple[str, ...]:
    if not inspect.isfunction(function := _function_of(found)):
        return ()
    return getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ())


def _scope_of(kind: Any) -> dict[str, Any]:
    return getattr(inspect.unwrap(kind.forward), "__globals__", {})


def mixers_of(kind: Any) -> frozenset[str]:
    """Those that its forward calls, itself or through one other function of its file."""
    scope, names = _scope_of(kind), _names_in(kind.forward)
    reached = {*names, *(inner for name in names for inner in _names_in(scope.get(name)))}
    return frozenset(name for name in reached & MIXERS.keys() if callable(scope.get(name)))


@cache
def _log_once(why: str) -> None:
    logging.getLogger("sluice.torch").warning("a recurrent layer runs in PyTorch, as %s", why)


def _why_left(arguments: tuple[Any, ...]) -> str | None:
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return "it needs a gradient; use torch.no_grad() or inference_mode()"
    if _calls.is_transformed() or torch._C._len_torch_dispatch_stack():
        return "it is being traced"
    if not all(type(t) in _calls.PLAIN and t.is_cpu and t.dtype in DTYPES for t in tensors):
        return "its tensors are not dense floats of 16 or 32 bits on the CPU"
    return "it has no tokens" if any(each.numel() == 0 for each in tensors) else None


def _agrees(name: str, theirs: Callable[..., Any]) -> bool:
    """Whether the two give the same results, and leave the same values in their arguments."""

    def outcome(function: Callable[..., Any]) -> list[Tensor]:
        generator = torch.Generator().manual_seed(0)
        args, kwargs = MIXERS[name][1](
            lambda *shape: torch.randn(
                shape, generator=generator, dtype=torch.float32, device="cpu"
            )
        )
        found = tree_leaves((function(*args, **kwargs), args, kwargs))
        return [each for each in found if isinstance(each, Tensor)]

    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            torch.testing.assert_close(outcome(MIXERS[name][0]), outcome(theirs), atol=1e-3, rtol=0)
    except Exception:  # whatever their function raises, it does not mean what ours does
        return False
    return True


def _wrapped(name: str, theirs: Callable[..., Any]) -> Callable[..., Any]:
    ours = MIXERS[name][0]

    @wraps(theirs)
    def mixer(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not _current.is_accelerated:
            return theirs(*args, **kwargs)
        # Other keywords are the model's own, such as position_ids, which neither version reads.
        why = _why_left((*args, *(value for key, value in kwargs.items() if key in known)))
        result = None if why or len(args) > positional else ours(*args, **kwargs)
        if result is None:
            _log_once(why or f"Sluice lacks this form of {name}")
        return theirs(*args, **kwargs) if result is None else result

    known = inspect.signature(ours).parameters
    positional = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in known.values())
    vars(mixer)["_sluice_wraps"] = theirs
    return mixer


@cache
def install(kind: Any) -> str | None:
    """Wraps the functions of that class. Returns why some are left, if they are."""
    scope, left = _scope_of(kind), []
    with _lock:
        for name in sorted(mixers_of(kind)):
            theirs = _function_of(scope[name])
            if hasattr(theirs, "_sluice_wraps"):
                continue
            if not _agrees(name, theirs):
                left.append(name)
            elif (cell := _cell_of(scope[name])) is not None:  # pickles need that module to stay
                cell.cell_contents = _wrapped(name, theirs)
            else:
                scope[name] = _wrapped(name, theirs)
    if not left:
        return None
    why = f"Sluice's version differs from {' and '.join(left)}"
    _log_once(why)
    return why


def why_left(module: nn.Module, kind: Any) -> str | None:
    has_only_conv = all("conv1d" in name for name in mixers_of(kind))
    if has_only_conv and hasattr(module, "A_log"):
        return "Sluice takes its convolution, but not its scan"
    return install(kind)


@contextmanager
def accelerated(kind: Any) -> Iterator[None]:
    install(kind)
    outer, _current.is_accelerated = _current.is_accelerated, True
    try:
        yield
    finally:
        _current.is_accelerated = outer
