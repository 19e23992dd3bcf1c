"""Sluice in llama-cpp-python."""

import importlib
from pathlib import Path

from _sluice_llama.environment import backend as _backend
from _sluice_llama.ggml import Ggml as _Ggml

__all__ = ["enable"]


def enable() -> None:
    """Has the installed llama-cpp-python run on Sluice. Call it before you load a model.

    Raises RuntimeError if Sluice cannot run there. Once Sluice is on, a call does nothing.
    """
    library = importlib.import_module("llama_cpp").llama_cpp._lib
    if not _Ggml(library).load(_backend(), Path(library._name).parent):
        raise RuntimeError(f"ggml did not load {_backend()}; the cause is on standard error")
