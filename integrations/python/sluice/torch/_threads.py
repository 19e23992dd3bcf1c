"""The context on which a model runs."""

import threading

import torch

from .._context import Context, default_context


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.by_threads: dict[int, Context] = {}


_contexts = _Contexts()


def context() -> Context:
    """This thread's default context, or a CPU's if $SLUICE_BACKEND names a GPU."""
    # The two libraries share OpenMP's threads, which are restarted whenever their number changes.
    threads = torch.get_num_threads()
    found = _contexts.by_threads.get(threads)
    if found is None:
        found = default_context(threads)
        if found.backend.startswith("cuda"):
            found = Context("cpu", threads)
        _contexts.by_threads[threads] = found
    return found
