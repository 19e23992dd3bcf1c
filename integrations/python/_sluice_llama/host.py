"""Finds the ggml that a program or a library will load."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .messages import SetupError


@dataclass(frozen=True)
class Host:
    folder: Path  # the program's, where a GGML_BACKEND_DL build keeps its backends
    base: Path  # libggml-base
    registry: Path  # libggml
    linked_backends: tuple[Path, ...]

    @property
    def libraries(self) -> tuple[Path, ...]:
        """In an order in which they can be loaded."""
        return self.base, *self.linked_backends, self.registry


def find_host(program: Path) -> Host:
    """Asks the dynamic loader, so that run paths and LD_LIBRARY_PATH count as they will later."""
    program = program.resolve()
    with program.open("rb") as file:
        if file.read(2) == b"#!":
            raise SetupError(f"{program} is a script; name the llama.cpp program that it starts")
    listing = subprocess.run(
        ["ldd", program], capture_output=True, text=True, errors="surrogateescape"
    ).stdout
    if missing := re.findall(r"^\s*(\S+) => not found", listing, re.MULTILINE):
        raise SetupError(
            f"{program} cannot start, with or without Sluice, because it does not find "
            f"{missing[0]}; add that library's folder to LD_LIBRARY_PATH"
        )
    found = {
        name: Path(path).absolute()
        for name, path in re.findall(r"^\s*(libggml[\w-]*)\.so\S* => (.+) \(0x", listing, re.M)
    }
    if not {"libggml", "libggml-base"} <= found.keys():
        raise SetupError(
            f"{program} does not load libggml: it is linked statically, or is no llama.cpp "
            "program. Build llama.cpp with -DBUILD_SHARED_LIBS=ON, or for llama-cpp-python, call "
            "sluice.llama.enable()"
        )
    base, registry = found.pop("libggml-base"), found.pop("libggml")
    return Host(program.parent, base, registry, tuple(found.values()))
