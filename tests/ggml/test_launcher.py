"""sluice-llama and sluice.llama, on a checkout's build and on one like the official releases.

slow/test_channels.py has the packages.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import gguf
import host
import numpy as np
import pytest
from host import PROGRAMS, ROOT, read_report
from launcher import COMMAND, Launcher, build_decode
from tiny_model import write_model

from _sluice_llama.environment import BACKEND

REFUSED = 125
WITH_LDD = {"PATH": os.defpath}  # for --check
launcher = Launcher()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launcher") / "a folder, with 'spaces'"
    folder.mkdir()
    return folder


@pytest.fixture(scope="module")
def model(folder):
    write_model(folder / "the model.gguf")
    return folder / "the model.gguf"


@pytest.fixture(scope="module")
def decode(folder):
    return build_decode(folder, PROGRAMS)


@pytest.fixture(scope="module")
def release(folder):
    """A program of a GGML_BACKEND_DL build without OpenMP."""
    release = shutil.copytree(ROOT / "build/llama/dynamic/bin", folder / "release", symlinks=True)
    return build_decode(release, release)


def test_a_checkouts_program_runs_on_sluice_with_no_flag(decode, model):
    out, _ = launcher.decode(decode, model)
    assert "threads: 3\n" in out  # ggml's, and none of Sluice's


def test_a_release_without_openmp_lends_its_threads(release, model):
    out, _ = launcher.decode(release, model)
    # This program has no pool, so ggml's threads end with each graph. OpenMP's would stay.
    assert "threads: 1\n" in out


def test_the_docker_images_layout_needs_one_file_and_one_variable(model, tmp_path):
    app = shutil.copytree(ROOT / "build/llama/dynamic/bin", tmp_path / "app", symlinks=True)
    program = build_decode(app, app, run_path=":")  # the current folder
    copy = shutil.copy(BACKEND, tmp_path)
    for variable in "LD_PRELOAD", "GGML_BACKEND_PATH":
        Launcher(shutil.which("env"), app).decode(program, model, [f"{variable}={copy}"])
    Launcher(cwd=app).decode(program, model)
    Launcher(cwd=app).decode(program, model, GGML_BACKEND_PATH=copy)  # two copies
    out, _ = Launcher(cwd=app).run("--check", program, **WITH_LDD)
    assert "loaded at run time" in out and "ggml's own" in out


def test_a_parent_that_overwrites_ggml_backend_path_as_ollama_does(release, model):
    code = (
        "import os, subprocess, sys; folder = os.path.dirname(sys.argv[1]);"
        "os.environ.update(GGML_BACKEND_PATH=folder + '/libggml-cuda.so', LD_LIBRARY_PATH=folder);"
        "sys.exit(subprocess.call(sys.argv[1:]))"
    )
    _, log = launcher.decode(release, model, [sys.executable, "-c", code])
    assert "libggml-cuda.so" in log


def test_a_wrapper_or_a_script_passes_sluice_on(decode, model, tmp_path):
    script = tmp_path / "serve"
    script.write_text('#!/bin/sh\n"$@"\n')
    script.chmod(0o755)
    bare = tmp_path / "bare"
    bare.write_text('"$@"\n')
    bare.chmod(0o755)
    core = str(min(os.sched_getaffinity(0)))
    for through in [script], [bare], [shutil.which("taskset"), "-c", core], [COMMAND]:
        launcher.decode(decode, model, through)


def test_a_process_with_no_ggml_gains_no_library_no_thread_and_no_message():
    def libraries(out):
        return set(re.findall(r"/(lib[^/]*)\.so", out))

    cat = shutil.which("cat"), "/proc/self/maps", "/proc/self/status"
    out, log = launcher.run(*cat)
    alone = subprocess.check_output(cat, text=True)
    assert libraries(out) - libraries(alone) <= {"libggml-sluice", "libm"}
    assert "libggml-sluice" in out and "Threads:\t1\n" in out and log == ""


def test_the_current_folder_is_not_searched_for_libraries(tmp_path):
    (tmp_path / "libm.so.6").write_text("no library")
    for backend in BACKEND, host.BACKEND:
        subprocess.run(["true"], env=os.environ | {"LD_PRELOAD": backend}, cwd=tmp_path, check=True)


def test_a_child_with_address_sanitizer_starts(tmp_path):
    command = ["cc", "-fsanitize=address", "-xc", "-", "-o", tmp_path / "a"]
    subprocess.run(command, input=b"int main(void) { return 7; }", check=True)
    launcher.run(tmp_path / "a", status=7)


def test_the_backend_shows_only_its_entries_and_needs_a_glibc_that_the_manual_states():
    symbols = subprocess.check_output(["nm", "-Dj", "--defined-only", BACKEND], text=True).split()
    entries = "dev_by_type", "dev_count", "init", "init_by_type"
    assert symbols == [f"ggml_backend_{name}" for name in entries]
    if os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.36":  # Debian 12's
        minor = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", BACKEND.read_bytes())))
        assert f"needs glibc 2.{minor}" in (ROOT / "docs/llama-cpp.md").read_text()


@pytest.mark.parametrize("name", ["plain", "with a space"])
def test_env_prints_what_a_shell_can_set(decode, model, tmp_path, name):
    shutil.copytree(BACKEND.parent, tmp_path / name / BACKEND.parent.name)
    out, _ = launcher.run("--env", PYTHONPATH=tmp_path / name)
    assert str(tmp_path / name) in out
    Launcher(shutil.which("env")).decode(decode, model, shlex.split(out))
    out, _ = launcher.run("--path", PYTHONPATH=tmp_path / name)
    assert out == f"{tmp_path / name / BACKEND.parent.name / BACKEND.name}\n"


def test_version():
    import sluice

    assert launcher.run("--version")[0] == f"sluice-llama {sluice.__version__}\n"


def test_arguments_and_the_exit_status_are_untouched(decode, model):
    arguments = [str(model), "42", "--", "--check", "-h", "--env", "", "$HOME *", "\u00e9"]
    out, _ = launcher.run("decode", *arguments, status=42, PATH=decode.parent)
    assert re.findall("argument: (.*)", out) == ["decode", *arguments]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGPIPE])
def test_signals_reach_the_program_and_it_has_every_core(decode, model, number):
    # With OMP_PROC_BIND, a launcher that had loaded OpenMP would leave the program one core.
    with launcher.start(decode, model, "wait", OMP_PROC_BIND="true") as process:
        assert any(line.startswith("threads:") for line in process.stdout)
        threads = map(int, os.listdir(f"/proc/{process.pid}/task"))  # noqa: PTH208
        assert set().union(*map(os.sched_getaffinity, threads)) >= set(
            sorted(os.sched_getaffinity(0))[:2]
        )
        process.send_signal(number)
        assert process.wait(60) == -number


def test_check_says_what_it_found_and_what_would_be_declined(decode, model, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=2)
    for name, format in {"a": "Q4_K", "b": "Q8_K", "c": "F32", "d": "Q8_K"}.items():
        kind = gguf.GGMLQuantizationType[format]
        writer.add_tensor(
            name, np.zeros((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    def check(*arguments, status=0, **environment):
        return launcher.run("--check", decode, *arguments, status=status, **WITH_LDD, **environment)

    out, _ = check("-m", model, "-md", tmp_path / "m-00001-of-00002.gguf", "-ctk", "q8_0", "-fa")
    assert "argument:" not in out and "Attention" not in out
    for part in "linked in", "OpenMP's", "0 of the 21", "2 of the 4 tensors", "no q8_K: b, d":
        assert part in out
    out, _ = check("--cache_type_v", "f16,mxfp4", "-ctv", "f16", LLAMA_ARG_FLASH_ATTN="off")
    assert "with a mxfp4 cache; use f32, f16, q4_0, q4_1, q5_0, q5_1, q8_0, iq4_nl" in out
    assert "turn flash attention on" in out
    assert f"cannot read {decode} as a GGUF file" in check("-m", decode, status=REFUSED)[1]
    assert "cannot follow -hf;" in check("-hf", "a/b", status=REFUSED)[1]
    assert "nonsense" in check(status=REFUSED, SLUICE_BACKEND="nonsense")[1]


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ([COMMAND], "pass"),  # so ggml is loaded late, and privately
        ([COMMAND], "import torch"),  # which has an OpenMP runtime of its own
        ([], "import sluice; sluice.llama.enable(); sluice.llama.enable()"),
        ([COMMAND], "import sluice; sluice.llama.enable()"),
    ],
)
def test_llama_cpp_python(model, command, start):
    code = (
        f"import sys; {start}; import llama_cpp;"
        "llama_cpp.Llama(sys.argv[1], flash_attn=True, verbose=False).eval([1, 2, 3])"
    )
    first, *rest = *command, sys.executable, "-c", code, model
    _, log = Launcher(first).run(*rest, LLAMA_CPP_LIB_PATH=PROGRAMS)
    assert log.count("sluice: on, using") == 1
    assert read_report(log).ffns == read_report(log).attentions == 2


def test_each_of_two_ggmls_keeps_its_own_devices(tmp_path):
    """As when two Python packages each carry a ggml, under names of their own."""
    for name in "libggml.so.1", "libggml-base.so.1", "libggml-cpu.so.1":
        renamed = re.sub(rb"libggml([a-z-]*\.so\.1)", rb"libgg2l\1", (PROGRAMS / name).read_bytes())
        (tmp_path / name.replace("ggml", "gg2l")).write_bytes(renamed)
    code = """
import ctypes, sys
for path in sys.argv[1:]:
    ggml = ctypes.CDLL(path)
    for name in "ggml_backend_init_best", "ggml_backend_get_device", "ggml_backend_dev_get":
        getattr(ggml, name).restype = ctypes.c_void_p
    backend = ctypes.c_void_p(ggml.ggml_backend_init_best())
    assert ggml.ggml_backend_get_device(backend) == ggml.ggml_backend_dev_get(0)
"""
    both = PROGRAMS / "libggml.so.1", tmp_path / "libgg2l.so.1"
    _, log = launcher.run(sys.executable, "-c", code, *both, LD_LIBRARY_PATH=tmp_path)
    assert log.count("sluice: on, using") == log.count("serves only the first") == 1


def test_what_cannot_work_says_why(decode, model, tmp_path):
    def refusal(*arguments, status=REFUSED):
        out, log = launcher.run(*arguments, status=status, **WITH_LDD)
        assert out == "" and "Traceback" not in log
        return log

    assert 'no program "llama-nothing"' in refusal("llama-nothing", status=127)
    assert "does not load libggml itself" in refusal("--check", "sh")
    # One has no dynamic loader. The other has ggml's own code in it, known by that message.
    message = re.search(
        rb"%s: not enough space[^\0\n]*", (PROGRAMS / "libggml-base.so").read_bytes()
    )
    for flags, text in (["-static"], b"ran"), (["-s"], message[0]):
        source = b'#include <stdio.h>\nint main(void) { puts("%s"); }' % text
        subprocess.run(["cc", *flags, "-xc", "-", "-o", tmp_path / "a"], input=source, check=True)
        assert re.search("linked statically.*official release", refusal(tmp_path / "a"))

    _, log = launcher.run(decode, model, SLUICE_BACKEND="nonsense")
    assert len(re.findall("sluice: the backend is not in use: .*nonsense", log)) == 1
