"""Backends, and the contexts that run on them."""

import operator
import os
import sys
import threading
from typing import Any, SupportsIndex

from . import _native

if sys.platform != "win32":
    os.register_at_fork(after_in_child=_native.note_fork)


def backends() -> list[str]:
    """The backends that run on this machine, best first."""
    return _native.backends()


class Context:
    """A backend with its threads and scratch memory. Threads that share one take turns.

    `backend` is a name from `backends()`, "cpu", "cuda" or "auto"; the default is $SLUICE_BACKEND,
    else "auto". By default there are as many threads as affinity, the cgroup and OMP_NUM_THREADS
    allow. "auto" puts up to `offload_mib` of weights made from host memory on a GPU; -1 is all that
    fit.
    """

    def __init__(
        self, backend: str | None = None, threads: int = 0, *, offload_mib: int = 0
    ) -> None:
        if not isinstance(backend, str | None):
            raise TypeError(f"backend is {backend!r}; expected a name or None")
        if backend and "\0" in backend:
            raise ValueError(f"backend {backend!r} is unknown")
        for name, number in (("threads", threads), ("offload_mib", offload_mib)):
            if not isinstance(number, SupportsIndex):
                raise TypeError(f"{name} is {number!r}; expected an integer")
            if abs(operator.index(number)) >= 2**31:
                raise ValueError(f"{name} is {number}, which is out of range")
        self._native = _native.Context(backend or "", threads, offload_mib)

    @property
    def backend(self) -> str:
        return self._native.backend

    @property
    def threads(self) -> int:
        return self._native.threads

    @property
    def warning(self) -> str | None:
        """Why this context runs much slower than the machine allows, if a cause is known.

        A call that meets a new cause also gives it as a RuntimeWarning.
        """
        return self._native.warning

    def __repr__(self) -> str:
        return f"sluice.Context({self.backend!r}, threads={self.threads})"


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.contexts: dict[tuple[int, str | None], Context] = {}


_defaults = _Defaults()

# A CUDA graph holds pointers into the scratch of the contexts that it captured, and nothing tells
# us when it is destroyed. So these are kept for good, even after their threads end.
_captured: set[Context] = set()


def default_context(threads: int = 0, gpu: str | None = None) -> Context:
    """This thread's own for that GPU, so that Python threads never wait for one another."""
    if (threads, gpu) not in _defaults.contexts:
        _defaults.contexts[threads, gpu] = Context(threads=threads)
    return _defaults.contexts[threads, gpu]


def place(
    context: Context | None, array: Any, home: str = ""
) -> tuple[_native.Context, int | None]:
    """The context and the CUDA stream for a call on `array`, with weights on the backend `home`."""
    stream = None
    if getattr(array, "is_cuda", False):
        home = str(array.device)
        stream = sys.modules["torch"].cuda.current_stream(array.device).cuda_stream
    if context is None:
        context = default_context(gpu=home if home.startswith("cuda") else None)
    if not isinstance(context, Context):
        raise TypeError(f"context is {type(context).__name__}; expected a sluice.Context or None")
    if stream and _may_be_capturing(array.device):
        _captured.add(context)
    return context._native, stream


def _may_be_capturing(device: Any) -> bool:
    cuda = sys.modules["torch"].cuda
    # PyTorch answers only for the current device.
    return bool(device.index != cuda.current_device() or cuda.is_current_stream_capturing())
