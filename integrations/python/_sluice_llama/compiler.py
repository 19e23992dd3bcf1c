"""Compiles the backend, which is the only part of Sluice that depends on ggml."""

import json
import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor, as_completed
from importlib.util import find_spec
from pathlib import Path

from .host import Host
from .messages import MismatchError, SetupError, say

BACKEND = "libggml-sluice.so"
PRELOAD = "libsluice-preload.so"

# Headers take most of the time, so files are compiled together, in this many parts. The kernels
# are in the library, and -O1 is enough for code that only walks graphs.
PARTS = 4
FLAGS = ("-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-w")


def package() -> Path:
    """The folder of the package sluice, found without importing it."""
    spec = find_spec("sluice")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def library() -> Path:
    return package() / "libsluice-python.so"


def sources() -> Path:
    return package() / "backend"


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(command[0]) is None:
        raise SetupError(
            "the backend must be compiled once for this llama.cpp, but there is no "
            f'"{command[0]}". Install a C++ compiler, such as g++, or name one in CXX'
        )
    return command


def run(command: list[str | Path], folder: Path, failure: type[SetupError]) -> None:
    result = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode != 0:
        errors = [line for line in result.stderr.splitlines() if "error" in line]
        raise failure(f"{command[0]} failed: {errors[0] if errors else result.stderr.strip()}")


def compile_backend(
    host: Host, version: str, commit: str, include_path: list[Path], scratch: Path, out: Path
) -> None:
    compiler: list[str | Path] = [*find_compiler(), *FLAGS]
    preload = sources() / "integrations/ggml/preload.cc"
    # This needs nothing of ggml, so a failure is the compiler's own.
    run([*compiler, "-shared", preload, "-ldl", "-o", out / PRELOAD], scratch, SetupError)

    facts = {"REGISTRY": host.registry.name, "VERSION": version, "COMMIT": commit}
    flags = [f"-DSLUICE_GGML_{name}={json.dumps(value)}" for name, value in facts.items()]
    flags += [f"-DGGML_BACKEND_{name}" for name in ("BUILD", "DL", "SHARED")]
    flags += [
        f"-I{folder.absolute()}" for folder in (sources(), sources() / "include", *include_path)
    ]
    files = sorted(
        file.relative_to(sources()) for file in sources().rglob("*.cc") if file != preload
    )
    for part in range(PARTS):
        lines = (f'#include "{file}"\n' for file in files[part::PARTS])
        (scratch / f"{part}.cc").write_text("".join(lines))
    with ThreadPoolExecutor(min(PARTS, len(os.sched_getaffinity(0)))) as pool:
        jobs = [
            pool.submit(run, [*compiler, *flags, "-c", f"{part}.cc"], scratch, MismatchError)
            for part in range(PARTS)
        ]
        for done, job in enumerate(as_completed(jobs), 1):
            job.result()
            say(f"compiled {done} of {PARTS}")

    # It names libggml-base, but has no path to it, so it binds to the one that is loaded already.
    link: list[str | Path] = ["-shared", *(f"{part}.o" for part in range(PARTS))]
    link += [library(), host.base, "-ldl", "-Xlinker", "-rpath", "-Xlinker", package()]
    run([*compiler, *link, "-o", out / BACKEND], scratch, MismatchError)
