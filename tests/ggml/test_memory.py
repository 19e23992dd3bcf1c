"""A model takes no more memory with Sluice than in stock llama.cpp without repacking."""

import os
import re
import resource
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from host import BACKEND, PROGRAMS, read_report, real_model
from launcher import build_decode

MIB = 1 << 20
SCRATCH = 8 * MIB  # Sluice's, for this model

# As llama-server does when it sleeps.
LOAD_AND_FREE = """
import sys, llama_cpp
if sys.argv[2:]:
    assert llama_cpp.llama_cpp._lib.ggml_backend_load(sys.argv[2].encode())
model = llama_cpp.Llama(sys.argv[1], n_threads=2, n_threads_batch=2, verbose=False)
model("The capital of France is", max_tokens=2)
model.close()
print(open("/proc/self/smaps_rollup").read())
"""


@pytest.fixture(scope="module")
def model():
    return real_model("Q4_K_M")


@pytest.fixture(scope="module")
def decode(tmp_path_factory):
    """The command and the environment of a C++ program, which is smaller than Python."""
    settings = {"LD_PRELOAD": BACKEND, "SLUICE_VERBOSE": "1"}
    return build_decode(tmp_path_factory.mktemp("memory"), PROGRAMS), os.environ | settings


def size_of(field, smaps):
    return int(re.search(rf"^{field}:\s*(\d+) kB", smaps, re.MULTILINE)[1]) << 10


def start_waiting(stack, command, environment):
    process = subprocess.Popen(
        [*command, "wait"], env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    stack.enter_context(process)
    stack.callback(process.kill)
    assert any(line.startswith(b"threads:") for line in process.stdout)
    return Path(f"/proc/{process.pid}")


def test_two_processes_share_the_files_pages_and_have_no_copy(decode, model):
    program, environment = decode
    with ExitStack() as stack:
        for process in [start_waiting(stack, [program, model], environment) for _ in range(2)]:
            smaps = (process / "smaps").read_text()
            assert BACKEND.name in smaps
            mapping = smaps[smaps.index(model.name) :]
            assert size_of("Rss", mapping) > 0.95 * model.stat().st_size
            assert size_of("Pss", mapping) < 0.55 * model.stat().st_size
            private = size_of("Anonymous", (process / "smaps_rollup").read_text())
            assert private < model.stat().st_size / 2


@pytest.mark.parametrize(
    ("kind", "field"), [(resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmPeak")]
)
def test_a_model_runs_under_a_limit_that_just_holds_stock(decode, model, kind, field):
    program, environment = decode
    with ExitStack() as stack:
        status = (start_waiting(stack, [program, model], os.environ) / "status").read_text()
    size = size_of(field, status) + SCRATCH + BACKEND.stat().st_size
    result = subprocess.run(
        [program, model],
        env=environment,
        capture_output=True,
        text=True,
        errors="replace",
        preexec_fn=lambda: resource.setrlimit(kind, (size, size)),
    )
    assert result.returncode == 0, result.stderr
    assert read_report(result.stderr).ffns > 0


def test_a_model_that_is_freed_leaves_as_little_as_in_stock(model):
    def left(*backend):
        command = [sys.executable, "-c", LOAD_AND_FREE, model, *backend]
        return size_of("Anonymous", subprocess.check_output(command, text=True))

    assert left(BACKEND) < left() + SCRATCH
