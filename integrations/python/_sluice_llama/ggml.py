"""ggml's public C functions that take only integers and pointers, whose ABI is stable."""

import ctypes
import os
from ctypes import c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any


class Ggml:
    def __init__(self, library: ctypes.CDLL) -> None:
        """`library` is libggml, or one that needs it."""
        self._library = library

    def call(self, result: Any, name: str, *arguments: Any) -> Any:
        function = self._library[name]
        function.restype = result
        return function(*arguments)

    def text(self, name: str, *arguments: Any) -> str:
        return os.fsdecode(self.call(c_char_p, name, *arguments))

    def has(self, name: str) -> bool:
        return hasattr(self._library, name)

    def load(self, backend: str | Path, folder: str | Path) -> c_void_p:
        """Gives Sluice's entry in the registry, or null.

        A GGML_BACKEND_DL build first loads its own backends, as a program in `folder` would.
        """
        for path in os.fsencode(folder), None:
            if not self.call(c_size_t, "ggml_backend_reg_count"):
                self.call(None, "ggml_backend_load_all_from_path", path)
        loaded = self.call(c_void_p, "ggml_backend_reg_by_name", b"Sluice")
        return c_void_p(loaded or self.call(c_void_p, "ggml_backend_load", os.fsencode(backend)))
