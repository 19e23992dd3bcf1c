"""The library and the backend, loaded only after a fork, as in a multiprocessing worker."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_model import write_model

PRELUDE = """
import ctypes, os, signal, sys, threading
backend, model_path = sys.argv[1:]

def threads_started_by(call):
    before = set(os.listdir("/proc/self/task"))
    call()
    return len(set(os.listdir("/proc/self/task")) - before)

def use_openmp():
    libc, gomp = ctypes.CDLL(None), ctypes.CDLL("libgomp.so.1")
    gomp.GOMP_parallel(libc.getpid, None, 3, 0)

def load():
    global sluice
    import llama_cpp
    assert llama_cpp.llama_cpp._lib.ggml_backend_load(backend.encode())
    sluice = ctypes.CDLL(backend)  # which finds the functions of its libsluice too

def load_on_another_thread():
    thread = threading.Thread(target=load)
    thread.start()
    thread.join()

def start_sluices_threads():
    class Options(ctypes.Structure):
        _fields_ = [("size", ctypes.c_size_t), ("backend", ctypes.c_char_p),
                    ("threads", ctypes.c_int32), ("offload_mib", ctypes.c_int32),
                    ("parallel_for", ctypes.c_void_p), ("pool", ctypes.c_void_p)]
    options, context = Options(ctypes.sizeof(Options), b"cpu", 3), ctypes.c_void_p()
    assert sluice.sluice_context_create(ctypes.byref(options), ctypes.byref(context)) == 0
    assert sluice.sluice_context_threads(context) == 3
    assert sluice.sluice_context_reserve(context, ctypes.c_int64(1), ctypes.c_int64(1)) == 0

def fork():
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    signal.alarm(100)
"""


def run(steps, model=""):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + steps, os.environ["SLUICE_GGML_BACKEND"], model],
        cwd=Path(__file__).parents[2] / "integrations/ggml",
        env=clean,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize(
    "steps",
    [
        "fork(); load()",
        "fork(); use_openmp(); load()",
        "use_openmp(); fork(); load()",
        "use_openmp(); fork(); load_on_another_thread()",
    ],
)
def test_a_forked_worker_gets_all_its_threads(steps):
    assert run(f"{steps}; print(threads_started_by(start_sluices_threads))") == ["2"]


def test_llama_cpp_shares_its_threads_with_sluice_in_a_forked_worker(tmp_path):
    write_model(tmp_path / "model.gguf", "mixtral")
    steps = """
fork(); load()
import worker
print(threads_started_by(start_sluices_threads))
print(threads_started_by(lambda: worker.Model(model_path, 3)._decode(range(90), 0)))
"""
    assert run(steps, tmp_path / "model.gguf") == ["2", "0"]
