"""The backend in a forked worker, as in multiprocessing."""

import os
import subprocess
import sys

import pytest
from host import BACKEND, read_report
from tiny_model import write_model

PRELUDE = """
import os, signal, sys
import llama_cpp
backend, path = sys.argv[1:]

def load():
    assert llama_cpp.llama_cpp._lib.ggml_backend_load(backend.encode())

def open_model():
    global model
    model = llama_cpp.Llama(path, n_threads=3, n_threads_batch=3, verbose=False)

def fork():
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.alarm(60)

def decode():
    before = set(os.listdir("/proc/self/task"))
    model.eval(range(90))
    print(len(set(os.listdir("/proc/self/task")) - before))
"""


# Opening a model runs Sluice's trials, which must not start OpenMP before the fork.
@pytest.mark.parametrize("steps", ["fork(); load(); open_model()", "load(); open_model(); fork()"])
def test_a_forked_worker_runs_on_ggmls_threads_and_starts_no_others(tmp_path, steps):
    write_model(tmp_path / "model.gguf", "mixtral")
    clean = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    result = subprocess.run(
        [sys.executable, "-c", f"{PRELUDE}{steps}; decode()", BACKEND, tmp_path / "model.gguf"],
        env=clean | {"SLUICE_VERBOSE": "1"},
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stdout) == (0, "2\n"), result.stderr
    assert read_report(result.stderr).expert_blocks == 2
