"""The module as a guest beside PyTorch, and in other processes."""

import os
import subprocess
import sys
import textwrap

import pytest

LAYER = """
import os
import numpy as np

def run():
    import sluice
    x = np.ones((64, 512), np.float32)
    assert (sluice.linear(x, sluice.Weights(np.ones((512, 512), np.float32))) == 512).all()

def threads():
    return len(os.listdir("/proc/self/task"))
"""


def python(code, **environment):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
    result = subprocess.run(
        [sys.executable, "-c", LAYER + textwrap.dedent(code)],
        env={**clean, "OPENBLAS_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize("imports", ["torch, sluice", "sluice, torch"])
def test_it_shares_pytorchs_threads(imports):
    python(f"""
        import {imports}
        torch.ones(1 << 22).tanh()
        before = threads()
        for _ in range(20):
            run()
            torch.ones(1 << 20).tanh()
        assert threads() <= max(before, sluice.Context().threads), (before, threads())
    """)


@pytest.mark.parametrize("parent", ["run()", "import torch; torch.ones(1 << 22).tanh()"])
def test_a_forked_worker_finishes_whoever_started_openmp(parent):
    python(f"""
        import multiprocessing
        {parent}
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.apply_async(run).get(60)
    """)


@pytest.mark.parametrize("setting", ["OMP_THREAD_LIMIT=1", "OMP_NUM_THREADS=1", "OMP_DYNAMIC=true"])
def test_openmps_settings_are_respected(setting):
    name, value = setting.split("=")
    most = len(os.sched_getaffinity(0)) if name == "OMP_DYNAMIC" else 1
    assert int(python("run(); print(threads())", **{name: value})) <= most


def test_the_default_threads_follow_the_affinity_mask():
    code = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); run(); print(threads())"
    assert python("import sluice; " + code) == "1"


# Not with tensors: PyTorch aborts by itself if a daemon thread is in any of its operators.
def test_python_exits_cleanly_while_a_daemon_thread_is_in_a_call():
    python("""
        import sluice, threading
        x = np.ones(1 << 12, np.float32)
        called = threading.Event()
        def loop():
            while True:
                sluice.tanh(x, out=x)
                called.set()
        threading.Thread(target=loop, daemon=True).start()
        called.wait()
    """)


def test_a_context_works_in_a_child_forked_during_another_threads_call():
    python("""
        import signal, sluice, threading, time
        context = sluice.Context()
        x = np.ones((512, 512), np.float32)
        weights = sluice.Weights(x)
        done = False
        def loop():
            while not done:
                sluice.linear(x, weights, context=context)
        thread = threading.Thread(target=loop)
        thread.start()
        statuses = []
        for _ in range(5):
            time.sleep(0.01)
            if (child := os.fork()) == 0:
                signal.alarm(10)
                os._exit(int((sluice.linear(x, weights, context=context) != 512).any()))
            statuses.append(os.waitpid(child, 0)[1])
        done = True
        thread.join()
        assert statuses == [0] * 5, statuses
    """)
