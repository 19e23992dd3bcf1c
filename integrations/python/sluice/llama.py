"""Sluice in llama-cpp-python."""

import importlib
import os
from ctypes import c_void_p
from pathlib import Path

from _sluice_llama.cache import get_backend as _get_backend
from _sluice_llama.host import find_host as _find_host
from _sluice_llama.probe import Ggml as _Ggml

__all__ = ["enable"]


def enable(*, source: str | os.PathLike[str] | None = None) -> None:
    """Has the installed llama-cpp-python run on Sluice. Call it before you load a model.

    The first call for an installation compiles a backend for it. `source` names the llama.cpp that
    it was built from, which is otherwise downloaded. Raises RuntimeError, with the cause, if Sluice
    cannot run there. Once Sluice is on, a call does nothing.
    """
    llama_cpp = importlib.import_module("llama_cpp")
    host = _find_host(Path(llama_cpp.llama_cpp._lib._name))
    ggml = _Ggml(host.libraries)
    if ggml.call(c_void_p, "ggml_backend_reg_by_name", b"Sluice"):
        return
    backend = _get_backend(host, None if source is None else Path(source), llama_cpp.__version__)
    if not ggml.has_backends():
        ggml.load_backends(host.folder)
    if not ggml.load(backend.path):
        raise RuntimeError(f"ggml did not load {backend.path}; the cause is on standard error")
