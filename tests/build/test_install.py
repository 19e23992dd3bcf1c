"""What is installed works with the source and build trees gone and no variable set."""

import re
import shlex
import shutil
import sys
from functools import partial

import pytest


@pytest.fixture(scope="module")
def prefixes(run, snapshot, baseline, tmp_path_factory):
    """A shared and a static installation, each moved after it was made."""
    folder = tmp_path_factory.mktemp("install")
    source = shutil.copytree(snapshot, folder / "source")
    build = source / "build"
    options = ["-GNinja", "-DBUILD_TESTING=OFF", "-DCMAKE_BUILD_TYPE=Debug", *baseline]
    options += [f"-DCMAKE_DISABLE_FIND_PACKAGE_{x}=ON" for x in ("GTest", "benchmark", "Python")]
    found = {}
    for kind, shared in ("shared", "ON"), ("static", "OFF"):
        run("cmake", "-S", source, "-B", build, f"-DBUILD_SHARED_LIBS={shared}", *options)
        run("cmake", "--build", build)
        run("cmake", "--install", build, "--prefix", folder / "first")
        found[kind] = (folder / "first").rename(folder / f"{kind} moved here")
    shutil.rmtree(source)
    return found


@pytest.fixture(scope="module")
def prefix(prefixes):
    return prefixes["shared"]


@pytest.mark.parametrize("languages", ["C", "C;CXX"])
@pytest.mark.parametrize("kind", ["shared", "static"])
def test_find_package(consume, prefixes, kind, languages):
    consume(languages, "find_package", f"-DCMAKE_PREFIX_PATH={prefixes[kind]}")


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_pkg_config(run, root, prefixes, kind, tmp_path):
    lib = prefixes[kind] / "lib"
    flags = run("pkg-config", "--cflags", "--libs", "sluice", PKG_CONFIG_PATH=f"{lib}/pkgconfig")
    source = root / "examples/decode_loop.c"
    run("cc", source, *shlex.split(flags), f"-Wl,-rpath,{lib}", "-o", tmp_path / "a")
    assert run(tmp_path / "a") == "24 47 21 53 42 82 31 94"


def test_fetch_content_in_a_shared_debug_build(consume, snapshot):
    options = ("-DBUILD_SHARED_LIBS=ON", "-DCMAKE_BUILD_TYPE=Debug", "-DSLUICE_CUDA=OFF")
    consume("C", "FetchContent", f"-DSOURCE={snapshot}", "-DSLUICE_TARGETS=sse2", *options)


def test_add_subdirectory_in_a_static_debug_build(consume, root):
    options = ("-DCMAKE_BUILD_TYPE=Debug", "-DSLUICE_CUDA=OFF", "-DSLUICE_TARGETS=sse2")
    consume("C;CXX", "add_subdirectory", f"-DSOURCE={root}", *options)


def test_a_subproject_leaves_its_parents_cuda_architectures_alone(run, root, tmp_path):
    options = ("-DLANGUAGES=C", "-DHOW=add_subdirectory", f"-DEXAMPLES={root}/examples")
    run("cmake", "-S", root / "tests/build/consumer", "-B", tmp_path, f"-DSOURCE={root}", *options)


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


def test_the_highway_header_works(build_and_run, prefix):
    assert not [*prefix.glob("include/hwy"), *prefix.glob("lib/libhwy*")]
    own = prefix / "lib/sluice"
    flags = (f"-I{prefix}/include/sluice/third_party", f"-L{own}", f"-Wl,-rpath,{own}", "-lhwy")
    assert build_and_run("c++", "fused_kernel.cc", "-O1", *flags) == "10.3176 21.0000 31.6824"


@pytest.mark.parametrize("flag", ["-Ofast", "-ffinite-math-only", "-freciprocal-math"])
def test_the_highway_header_refuses_fast_math(run, prefix, flag):
    header = prefix / "include/sluice/activations-inl.h"
    paths = (f"-I{prefix}/include", f"-I{prefix}/include/sluice/third_party")
    output = run("c++", "-E", "-o/dev/null", flag, *paths, header, succeeds=False)
    assert re.search(f'#error "Sluice\'s kernels [^"]*{flag}', output)


def test_the_library_exports_the_frozen_interface_and_nothing_else(run, root, prefix):
    header = (prefix / "include/sluice/sluice.h").read_text()
    exported = run("nm", "-D", "--defined-only", "-j", prefix / "lib/libsluice.so").split()
    assert sorted(exported) == sorted(re.findall(r"SLUICE_API [^(\n]*?(sluice_\w+)\(", header))
    frozen = re.findall(r"FUNCTION\((sluice_\w+),", (root / "tests/interface_test.cc").read_text())
    assert sorted(exported) == sorted(frozen)
    assert "SONAME libsluice.so.0" in run("objdump", "-p", prefix / "lib/libsluice.so")


def test_the_library_needs_nothing_of_cudas_to_load(run, prefix):
    needed = re.findall(r"NEEDED (\S+)", run("objdump", "-p", prefix / "lib/libsluice.so"))
    assert "libc.so.6" in needed
    assert not [name for name in needed if re.match("libcu|libnv", name)]


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_the_backend_for_llama_cpp_is_installed_and_loads(run, prefixes, kind):
    backend = prefixes[kind] / "lib/libggml-sluice.so"
    assert "ggml_backend_init" in run("nm", "-D", backend)
    # LD_PRELOAD cannot hold a space.
    paths = {"LD_PRELOAD": backend.name, "LD_LIBRARY_PATH": str(backend.parent)}
    assert backend.name in run("cat", "/proc/self/maps", **paths)


def test_loading_leaves_the_hosts_subnormals_alone(run, prefix):
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); x = 1e-310; print((x * 1.0).hex())"
    assert run(sys.executable, "-c", code, prefix / "lib/libsluice.so") == (1e-310).hex()


@pytest.mark.parametrize("origin", ["git", "sdist and wheel"])
def test_pip_installs_without_pytorch(run, snapshot, baseline, origin, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run = partial(run, SKBUILD_CMAKE_BUILD_TYPE="Debug")  # the quickest to compile
    if origin == "git":
        run(
            python,
            "-m",
            "pip",
            "install",
            f"git+{snapshot.as_uri()}",
            CMAKE_ARGS=" ".join(baseline),
        )
    else:
        # This makes the sdist, and the wheel from that, as pip would.
        options = f"{baseline[0]} -DSLUICE_CUDA=OFF"
        run(sys.executable, "-m", "build", "--outdir", tmp_path, snapshot, CMAKE_ARGS=options)
        run(python, "-m", "pip", "install", *tmp_path.glob("*.whl"))
    code = "import numpy, sluice; print(sluice.relu2(numpy.float16([-1, 3])))"
    # The build has only the baseline, which it is right to warn of.
    output = run(python, "-W", "ignore:this CPU runs:RuntimeWarning", "-c", code, cwd=tmp_path)
    assert output == "[0. 9.]"
    assert "libggml-sluice.so" in run(tmp_path / "venv/bin/sluice-llama", "cat", "/proc/self/maps")
    for carried in "sluice/_native.pyi", "sluice_kernels-*/licenses/LICENSE":
        assert len(list(tmp_path.glob(f"venv/lib/*/site-packages/{carried}"))) == 1


def test_the_readme_shows_the_example_that_is_tested(root):
    assert (root / "examples/first_call.c").read_text() in (root / "README.md").read_text()
