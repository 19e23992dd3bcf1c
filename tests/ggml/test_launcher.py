"""sluice-llama and sluice.llama, on a checkout's build and on one like the official releases.

slow/test_channels.py has the packages.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile

import gguf
import numpy as np
import pytest
from host import PROGRAMS, ROOT, read_report
from launcher import BUILDING, SOURCE, Launcher, build_decode
from tiny_model import write_model

from _sluice_llama import headers
from _sluice_llama.host import Host
from _sluice_llama.messages import MismatchError

REFUSED = 125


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
def launcher(folder, decode, model):
    """With the backend built already, by one of two that started at once."""
    launcher = Launcher(folder / "cache")
    processes = [launcher.start(decode, model) for _ in range(2)]
    logs = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], logs
    assert sorted(BUILDING in log for log in logs) == [False, True]
    assert "compiled 4 of 4" in "".join(logs)
    assert all(read_report(log).ffns > 0 for log in logs)
    return launcher


def test_a_checkouts_program_runs_on_sluice_with_no_flag(launcher, decode, model):
    _, _, log = launcher.decode(decode, model)
    assert BUILDING not in log


def test_arguments_and_the_exit_status_are_untouched(launcher, decode, model):
    arguments = [str(model), "42", "--", "--check", "-h", "--source", "", "$HOME *", "\u00e9"]
    path = f"{decode.parent}:{os.environ['PATH']}"
    out, _ = launcher.run("decode", *arguments, status=42, PATH=path)
    assert re.findall("argument: (.*)", out) == ["decode", *arguments]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGPIPE])
def test_signals_reach_the_program_and_it_has_every_core(launcher, decode, model, number):
    # With OMP_PROC_BIND, a launcher that had loaded OpenMP would leave the program one core.
    with launcher.start(decode, model, "wait", OMP_PROC_BIND="true") as process:
        assert any(line.startswith("threads:") for line in process.stdout)
        threads = map(int, os.listdir(f"/proc/{process.pid}/task"))  # noqa: PTH208
        assert set().union(*map(os.sched_getaffinity, threads)) >= set(
            sorted(os.sched_getaffinity(0))[:2]
        )
        process.send_signal(number)
        assert process.wait(60) == -number


def test_check_says_what_it_found_and_what_would_be_declined(launcher, decode, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=2)
    for name, format in {"a": "Q4_K", "b": "IQ1_S", "c": "F32", "d": "IQ1_S"}.items():
        kind = gguf.GGMLQuantizationType[format]
        writer.add_tensor(
            name, np.zeros((2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    out, _ = launcher.run("--check", decode, "-m", tmp_path / "m-00001-of-00002.gguf")
    assert "argument:" not in out
    for part in str(SOURCE), "linked in", "OpenMP's", "2 of the 4 tensors", "no iq1_s: b, d":
        assert part in out
    _, log = launcher.run("--check", decode, "-m", decode, status=REFUSED)
    assert f"cannot read {decode} as a GGUF file" in log


def test_llama_cpp_python(launcher, model):
    code = (
        "import sys, llama_cpp, sluice; sluice.llama.enable(); sluice.llama.enable();"
        "llama_cpp.Llama(sys.argv[1], flash_attn=True, verbose=False).eval([1, 2, 3])"
    )
    _, log = Launcher(launcher.cache, sys.executable).run("-c", code, model)
    assert log.count("sluice: on, using") == 1
    assert read_report(log).ffns == read_report(log).attentions == 2


def test_a_release_without_openmp_lends_its_threads_and_an_update_renews_the_cache(folder, model):
    release = shutil.copytree(ROOT / "build/llama/dynamic/bin", folder / "release", symlinks=True)
    program = build_decode(release, release)
    launcher = Launcher(folder / "another cache")
    source = "--source", SOURCE
    out, log = launcher.run(*source, "--check", program)
    assert "loaded at run time" in out and "ggml's own" in out and BUILDING in log
    _, log = launcher.run(*source, program, model, status=REFUSED, GGML_BACKEND_PATH="other.so")
    assert "GGML_BACKEND_PATH names other.so" in log

    with (release / "libggml-base.so").open("ab") as library:
        library.write(b"an update")
    _, out, log = launcher.decode(program, model, options=source)
    assert BUILDING in log and len(list(launcher.cache.rglob("libggml-sluice.so"))) == 1
    # This program has no pool, so ggml's threads end with each graph. OpenMP's would stay.
    assert "threads: 1\n" in out


def test_a_damaged_cache_is_built_again(launcher, decode, model):
    (backend,) = launcher.cache.rglob("libggml-sluice.so")
    backend.write_bytes(backend.read_bytes()[:5000])
    assert BUILDING in launcher.decode(decode, model)[2]


def test_headers_with_the_right_version_but_another_layout_are_refused(decode, model, tmp_path):
    for part in "include", "src":
        shutil.copytree(SOURCE / "ggml" / part, tmp_path / "ggml" / part)
    header = tmp_path / "ggml/src/ggml-backend-impl.h"
    start = "struct ggml_backend_device_i {"
    header.write_text(header.read_text().replace(start, start + " void (*added)(void);"))
    launcher = Launcher(tmp_path / "cache")
    out, log = launcher.run("--source", tmp_path, decode, model, status=REFUSED)
    assert "do not match this ggml in ggml_backend_device" in log and "--source DIR" in log
    assert out == "" and not list(launcher.cache.rglob("*.so"))


def test_what_cannot_work_says_why(launcher, decode, model, tmp_path):
    def refusal(*arguments, status=REFUSED, **environment):
        out, log = launcher.run(*arguments, status=status, **environment)
        assert out == "" and "Traceback" not in log
        return log

    assert 'no program "llama-nothing"' in refusal("llama-nothing", status=127)
    assert "is a script" in refusal("sluice-llama")
    static = tmp_path / "static"
    program = b'#include <stdio.h>\nint main(void) { puts("ran"); }'
    subprocess.run(["cc", "-static", "-xc", "-", "-o", static], input=program, check=True)
    assert "linked statically" in refusal(static)
    assert "nonsense" in refusal(decode, model, SLUICE_BACKEND="nonsense")
    empty = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    assert 'there is no "no-c++"' in refusal(decode, model, CXX="no-c++", **empty)
    assert "expected the root" in refusal("--source", tmp_path, decode, model, **empty)
    assert "cannot search" in refusal(decode, model, XDG_CACHE_HOME=str(tmp_path / "a:b"))


def test_a_release_gets_the_headers_of_its_commit_and_then_the_nearest(tmp_path, monkeypatch):
    with tarfile.open(tmp_path / "abc1234.tar.gz", "w:gz") as archive:
        for name in "include/ggml.h", "src/ggml-backend-impl.h", "src/ggml.c":
            archive.add(SOURCE / "ggml" / name, f"llama.cpp-abc1234/ggml/{name}")
    monkeypatch.setattr(headers, "ARCHIVE_OF_COMMIT", tmp_path.as_uri() + "/{}.tar.gz")
    host = Host(tmp_path, tmp_path / "libggml-base.so", tmp_path / "libggml.so", ())
    first, *others = headers.candidates(host, "0.12.0", "abc1234", None, None)
    found = [file.name for folder in first.get(tmp_path) for file in folder.iterdir()]
    assert found == ["ggml.h", "ggml-backend-impl.h"]
    assert [other.origin[-6:] for other in others] == ["0.3.23", "0.3.28"]
    with pytest.raises(MismatchError, match="cannot be downloaded"):
        next(headers.candidates(host, "0.12.0", "abc1235", None, None)).get(tmp_path)
