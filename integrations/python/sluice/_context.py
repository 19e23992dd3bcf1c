"""Backends, and the contexts that run on them."""

import operator
import threading

from . import _native


def backends() -> list[str]:
    """The backends that run on this machine, best first."""
    return _native.backends()


class Context:
    """A backend with its threads and scratch memory. Threads that share one take turns.

    `backend` is a name from `backends()`, "cpu" or "auto"; the default is $SLUICE_BACKEND, else
    "auto". By default there are as many threads as affinity, the cgroup and OMP_NUM_THREADS allow.
    """

    def __init__(self, backend: str | None = None, threads: int = 0) -> None:
        if not isinstance(backend, str | None):
            raise TypeError(f"backend is {backend!r}; expected a name or None")
        if backend and "\0" in backend:
            raise ValueError(f"backend {backend!r} is unknown")
        if abs(operator.index(threads)) >= 2**31:
            raise ValueError(f"threads is {threads}, which is out of range")
        self._native = _native.Context(backend or "", threads)

    @property
    def backend(self) -> str:
        return self._native.backend

    @property
    def threads(self) -> int:
        return self._native.threads

    def __repr__(self) -> str:
        return f"sluice.Context({self.backend!r}, threads={self.threads})"


class _Defaults(threading.local):
    def __init__(self) -> None:
        self.by_threads: dict[int, Context] = {}


_defaults = _Defaults()


def default_context(threads: int = 0) -> Context:
    """This thread's own context, so that Python threads never wait for one another."""
    if threads not in _defaults.by_threads:
        _defaults.by_threads[threads] = Context(threads=threads)
    return _defaults.by_threads[threads]


def native(context: Context | None) -> _native.Context:
    if context is None:
        return default_context()._native
    if not isinstance(context, Context):
        raise TypeError(f"context is {type(context).__name__}; expected a sluice.Context or None")
    return context._native
