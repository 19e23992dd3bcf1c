"""For --check: loads a ggml and the backend in a process of their own, and asks them."""

import ctypes
import json
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from .ggml import Ggml
from .messages import SetupError

OLDEST_TYPES = 31  # every ggml has names for these, up to bf16


class GgufOptions(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("context", c_void_p))


def model_files(model: str) -> list[str]:
    """All parts of a model that llama-gguf-split has cut up, or the one file."""
    split = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", model, re.DOTALL)
    if not split:
        return [model]
    return [f"{split[1]}-{i + 1:05}-of-{split[2]}.gguf" for i in range(int(split[2]))]


def tensors_of(ggml: Ggml, path: str) -> dict[str, int]:
    """The type of each tensor."""
    file = c_void_p(
        ggml.call(c_void_p, "gguf_init_from_file", os.fsencode(path), GgufOptions(True, None))
    )
    if not file:
        sys.exit(f"ggml cannot read {path} as a GGUF file")
    indices = map(c_int64, range(ggml.call(c_int64, "gguf_get_n_tensors", file)))
    return {
        ggml.text("gguf_get_tensor_name", file, i): ggml.call(
            c_int, "gguf_get_tensor_type", file, i
        )
        for i in indices
    }


def try_backend(ggml: Ggml, folder: str, backend: str, models: list[str]) -> dict[str, Any]:
    linked = bool(ggml.call(c_size_t, "ggml_backend_reg_count"))
    if not (sluice := ggml.load(backend, folder)):
        sys.exit("this ggml did not load Sluice")

    def call(result: Any, name: str, *arguments: Any) -> Any:
        address = ggml.call(c_void_p, "ggml_backend_reg_get_proc_address", sluice, name.encode())
        return ctypes.CFUNCTYPE(result, *map(type, arguments))(address)(*arguments)

    def declined_of(model: str) -> tuple[int, dict[str, list[str]]]:
        tensors = {k: v for path in model_files(model) for k, v in tensors_of(ggml, path).items()}
        declined: dict[str, list[str]] = {}
        for name, number in tensors.items():
            # Tensors of integers are tables, and no weights.
            if ggml.call(c_bool, "ggml_is_quantized", number) and not call(
                c_bool, "sluice_has_format", c_int(number)
            ):
                declined.setdefault(ggml.text("ggml_type_name", number), []).append(name)
        return len(tensors), declined

    caches = [n for n in range(OLDEST_TYPES) if call(c_bool, "sluice_has_cache", c_int(n))]
    names = [ggml.text("ggml_type_name", number) for number in caches]
    if ggml.has("quantize_row_f8_e4m3_ref"):  # an older ggml aborts if it is asked for that name
        names.append("f8_e4m3")
    return {
        "version": ggml.text("ggml_version") if ggml.has("ggml_version") else "of no version",
        "linked": linked,
        "instruction_set": call(c_char_p, "sluice_backend").decode(),
        "shares_openmp": call(c_bool, "sluice_shares_openmp"),
        "caches": names,
        "models": {model: declined_of(model) for model in models},
    }


def ask(libraries: Sequence[Path], folder: Path, backend: Path, models: list[str]) -> Any:
    """What `try_backend` says. The backend's warnings are passed on."""
    request = json.dumps([libraries, [folder, backend, models]], default=str)
    result = subprocess.run(
        [sys.executable, "-m", __name__, request],
        env={**os.environ, "GGML_NO_BACKTRACE": "1", "SLUICE_VERBOSE": "0"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        refusal = re.findall(r"sluice: (the backend is not in use: .*)", result.stderr)
        causes = refusal or result.stderr.splitlines() or [f"status {result.returncode}"]
        raise SetupError(causes[-1])
    sys.stderr.writelines(re.findall(r"sluice: warning: .*\n", result.stderr))
    # A backend may have printed to standard output before the answer.
    return json.loads(result.stdout.split("\n")[-2])


def main() -> None:
    libraries, request = json.loads(sys.argv[1])
    ggml = Ggml([ctypes.CDLL(library) for library in libraries][-1])
    print(f"\n{json.dumps(try_backend(ggml, *request))}", flush=True)
    os._exit(0)  # before C's buffers are flushed, which would put other text last


if __name__ == "__main__":
    main()
