import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def run():
    """Runs a command with no flags or library path from the environment, and returns its output."""
    unset = (
        "CFLAGS",
        "CXXFLAGS",
        "LDFLAGS",
        "CUDAFLAGS",
        "NVCC_APPEND_FLAGS",
        "LD_LIBRARY_PATH",
        "PYTHONPATH",
    )
    clean = {name: value for name, value in os.environ.items() if name not in unset}

    def run(*command, succeeds=True, cwd=None, **environment):
        result = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env={**clean, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (result.returncode == 0) == succeeds, result.stdout
        return " ".join(result.stdout.split())  # CMake wraps its messages

    return run
