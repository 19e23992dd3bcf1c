import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs a command with no flags or library path from the environment, and returns its output."""
    unset = (
        "CFLAGS",
        "CXXFLAGS",
        "LDFLAGS",
        "CUDAARCHS",
        "CUDAFLAGS",
        "NVCC_APPEND_FLAGS",
        "LD_LIBRARY_PATH",
        "PYTHONPATH",
    )
    clean = {name: value for name, value in os.environ.items() if name not in unset}
    # Where tools/test-install has set ccache up, copies of the source that build in their own
    # build/ compile each file once. The cache is new, since ccache reads only one of nvcc's passes.
    clean |= {
        "CCACHE_BASEDIR": str(tmp_path_factory.getbasetemp()),
        "CCACHE_DIR": str(tmp_path_factory.mktemp("ccache")),
        "CCACHE_NOHASHDIR": "1",
        "CMAKE_CUDA_COMPILER_LAUNCHER": clean.get("CMAKE_CXX_COMPILER_LAUNCHER", ""),
        "SKBUILD_BUILD_DIR": "build",
        "TMPDIR": str(tmp_path_factory.mktemp("tmp")),
    }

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


@pytest.fixture(scope="session")
def baseline():
    """Only one CPU target and one GPU are built, to save time. How they install is the same."""
    return ["-DSLUICE_TARGETS=sse2", "-DCMAKE_CUDA_ARCHITECTURES=90-virtual"]


@pytest.fixture(scope="session")
def snapshot(run, root, tmp_path_factory):
    """A git repository of the working tree."""
    source = tmp_path_factory.mktemp("snapshot") / "sluice"
    shutil.copytree(root, source, ignore=lambda at, _: [".git", "build"] if at == str(root) else [])
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *step)
    return source


@pytest.fixture
def consume(run, root, tmp_path):
    """Builds tests/build/consumer outside the checkout, and runs its programs."""

    def consume(languages, how, *options):
        source = shutil.copytree(root / "tests/build/consumer", tmp_path / "consumer")
        build = tmp_path / "build"
        options += (f"-DLANGUAGES={languages}", f"-DHOW={how}", f"-DEXAMPLES={root}/examples")
        run("cmake", "-S", source, "-B", build, "-G", "Ninja", *options)
        run("cmake", "--build", build)
        assert run(build / "first_call").endswith("-8.44e-11 0 0.8412")
        if "CXX" in languages:
            assert run(build / "gated_ffn").endswith("1.4621 4.1887")
            assert run(build / "own_dispatch") == "kept"
        return build

    return consume
