"""Loads a ggml, and perhaps the backend, in a process of its own, where a crash harms nobody.

`ask` runs this file as a script, which imports only the standard library.
"""

import ctypes
import json
import os
import re
import resource
import subprocess
import sys
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any


class Ggml:
    """ggml's public C functions that take only integers and pointers, whose ABI is stable."""

    def __init__(self, libraries: Sequence[str | Path]) -> None:
        # The last is libggml, through which the loader finds the others' functions too.
        self._registry = [ctypes.CDLL(os.fspath(library)) for library in libraries][-1]

    def call(self, result: Any, name: str, *arguments: Any) -> Any:
        function = self._registry[name]
        function.restype = result
        return function(*arguments)

    def text(self, name: str, *arguments: Any) -> str:
        return os.fsdecode(self.call(c_char_p, name, *arguments))

    def has(self, name: str) -> bool:
        return hasattr(self._registry, name)

    def has_backends(self) -> bool:
        return bool(self.call(c_size_t, "ggml_backend_reg_count"))

    def load_backends(self, folder: str | Path) -> None:
        """As a program in that folder would, in a GGML_BACKEND_DL build."""
        self.call(None, "ggml_backend_load_all_from_path", os.fsencode(folder))
        if not self.has_backends():
            self.call(None, "ggml_backend_load_all")

    def load(self, backend: str | Path) -> c_void_p:
        return c_void_p(self.call(c_void_p, "ggml_backend_load", os.fsencode(backend)))


class GgufOptions(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("context", c_void_p))


def model_files(model: str) -> list[str]:
    """All parts of a model that llama-gguf-split has cut up, or the one file."""
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", model, re.DOTALL)
    if not split:
        return [model]
    return [f"{split[1]}-{i + 1:05}-of-{split[2]}.gguf" for i in range(int(split[2]))]


def tensors_of(ggml: Ggml, path: str) -> dict[str, int] | None:
    """The type of each tensor, or None if ggml cannot read the file."""
    file = c_void_p(
        ggml.call(c_void_p, "gguf_init_from_file", os.fsencode(path), GgufOptions(True, None))
    )
    if not file:
        return None
    indices = map(c_int64, range(ggml.call(c_int64, "gguf_get_n_tensors", file)))
    return {
        ggml.text("gguf_get_tensor_name", file, i): ggml.call(
            c_int, "gguf_get_tensor_type", file, i
        )
        for i in indices
    }


def identify(ggml: Ggml) -> dict[str, Any]:
    if not ggml.has("ggml_version"):
        return {}
    return {"version": ggml.text("ggml_version"), "commit": ggml.text("ggml_commit")}


def try_backend(ggml: Ggml, folder: str, backend: str, model: str | None) -> dict[str, Any]:
    linked = ggml.has_backends()
    if not linked:
        ggml.load_backends(folder)
    cpu = c_void_p(ggml.call(c_void_p, "ggml_backend_dev_by_name", b"CPU"))
    if not cpu:
        return {"error": f"this ggml finds no CPU backend in {folder}"}
    sluice = ggml.load(backend)
    if not sluice:
        return {}

    def call(result: Any, name: str, *arguments: Any) -> Any:
        address = ggml.call(c_void_p, "ggml_backend_reg_get_proc_address", sluice, name.encode())
        return ctypes.CFUNCTYPE(result, *map(type, arguments))(address)(*arguments)

    tensors: dict[str, int] = {}
    for path in model_files(model) if model is not None else []:
        if (found := tensors_of(ggml, path)) is None:
            return {"error": f"ggml cannot read {path} as a GGUF file"}
        tensors |= found
    declined: dict[str, list[str]] = {}
    for name, number in tensors.items():
        # Tensors of integers are tables, and no weights.
        if ggml.call(c_bool, "ggml_is_quantized", number) and not call(
            c_bool, "sluice_has_format", c_int(number)
        ):
            declined.setdefault(ggml.text("ggml_type_name", number), []).append(name)
    return {
        "linked": linked,
        "instruction_set": call(c_char_p, "sluice_backend").decode(),
        "shares_openmp": call(c_bool, "sluice_shares_openmp", cpu),
        "tensors": len(tensors),
        "declined": declined,
    }


def ask(libraries: Sequence[Path], **request: str | Path | None) -> tuple[dict[str, Any], str]:
    """Returns what `identify` says, or with a request, `try_backend`; and the process's log.

    The answer is empty if the process failed.
    """
    environment = {**os.environ, "GGML_NO_BACKTRACE": "1", "SLUICE_VERBOSE": "0"}
    for name in "GGML_BACKEND_PATH", "SLUICE_PRELOADED_BACKEND":
        environment.pop(name, None)
    result = subprocess.run(
        [sys.executable, "-I", "-S", __file__, json.dumps([libraries, request], default=str)],
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode < 0:
        return {}, f"{result.stderr}a trial of it ended with signal {-result.returncode}"
    # A backend may have printed to standard output before the answer.
    return json.loads(result.stdout.split("\n")[-2]) if not result.returncode else {}, result.stderr


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    libraries, request = json.loads(sys.argv[1])
    ggml = Ggml(libraries)
    answer = try_backend(ggml, **request) if request else identify(ggml)
    print(f"\n{json.dumps(answer)}", flush=True)
    os._exit(0)  # before C's buffers are flushed, which would put other text last


if __name__ == "__main__":
    main()
