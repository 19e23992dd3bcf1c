"""What is installed works with the build tree gone and no variable set."""

import re
import shutil
import sys

import pytest

# Only one CPU target and one GPU are built, to save time. How they are installed is the same.
BASELINE = ["-DSLUICE_TARGETS=sse2", "-DCMAKE_CUDA_ARCHITECTURES=90-virtual"]


@pytest.fixture(scope="module")
def prefix(run, root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    build = folder / "build"
    options = ["-DBUILD_SHARED_LIBS=ON", "-DBUILD_TESTING=OFF", *BASELINE]
    options += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{x}=ON" for x in ("GTest", "benchmark", "Python")]
    run("cmake", "-S", root, "-B", build, "-G", "Ninja", *options)
    run("cmake", "--build", build)
    run("cmake", "--install", build, "--prefix", folder / "first")
    shutil.rmtree(build)
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture
def build_and_run(run, root, prefix, tmp_path):
    def build_and_run(compiler, example, *flags):
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        run(compiler, "-I.", example, *paths, *flags, "-o", tmp_path / "a", cwd=root / "examples")
        return run(tmp_path / "a")

    return build_and_run


def test_the_c_header_serves_a_host_built_with_any_flags(build_and_run):
    flags = ("-std=c99", "-pedantic-errors", "-Ofast", "-lsluice")
    assert build_and_run("cc", "first_call.c", *flags).endswith("-8.44e-11 0 0.8412")


def test_the_cpp_header_works(build_and_run):
    assert build_and_run("c++", "gated_ffn.cc", "-std=c++17", "-lsluice").endswith("1.4621 4.1887")


def test_the_highway_header_works(build_and_run):
    assert build_and_run("c++", "fused_kernel.cc", "-O3", "-lhwy") == "10.3176 21.0000 31.6824"


@pytest.mark.parametrize("flag", ["-Ofast", "-ffinite-math-only", "-freciprocal-math"])
def test_the_highway_header_refuses_fast_math(run, prefix, flag):
    header = prefix / "include/sluice/activations-inl.h"
    output = run("c++", "-E", "-o/dev/null", flag, f"-I{prefix}/include", header, succeeds=False)
    assert re.search(f'#error "Sluice\'s kernels [^"]*{flag}', output)


def test_the_library_exports_the_header_and_nothing_else(run, prefix):
    header = (prefix / "include/sluice/sluice.h").read_text()
    exported = run("nm", "-D", "--defined-only", "-j", prefix / "lib/libsluice.so").split()
    assert sorted(exported) == sorted(re.findall(r"SLUICE_API [^(\n]*?(sluice_\w+)\(", header))


def test_the_library_needs_nothing_of_cudas_to_load(run, prefix):
    needed = re.findall(r"NEEDED (\S+)", run("objdump", "-p", prefix / "lib/libsluice.so"))
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.match("libcu|libnv", name)]


def test_loading_leaves_the_hosts_subnormals_alone(run, prefix):
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); x = 1e-310; print((x * 1.0).hex())"
    assert run(sys.executable, "-c", code, prefix / "lib/libsluice.so") == (1e-310).hex()


def test_pip_installs_from_git_without_pytorch(run, root, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(root, source, ignore=lambda at, _: [".git", "build"] if at == str(root) else [])
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *step)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(python, "-m", "pip", "install", f"git+{source.as_uri()}", CMAKE_ARGS=" ".join(BASELINE))
    shutil.rmtree(source)
    code = "import numpy, sluice; print(sluice.relu2(numpy.float16([-1, 3])))"
    assert run(python, "-c", code, cwd=tmp_path) == "[0. 9.]"
    assert len(list(tmp_path.glob("venv/lib/*/site-packages/sluice/_native.pyi"))) == 1


def test_the_readme_shows_the_example_that_is_tested(root):
    assert (root / "examples/first_call.c").read_text() in (root / "README.md").read_text()
