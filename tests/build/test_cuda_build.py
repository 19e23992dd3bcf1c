"""The device header under nvcc and NVRTC, and the CUDA build's own rules. No GPU is needed."""

import ctypes
import re
import shutil
import sys
from pathlib import Path

import pytest

NVCC = shutil.which("nvcc")
needs_nvcc = pytest.mark.skipif(NVCC is None, reason="there is no nvcc")


@pytest.fixture(scope="module")
def source(root):
    """The example, and a kernel that uses every function on a constant -inf and on a variable."""
    names = re.findall(r"X\(SLUICE_\w+, (\w+)\)", (root / "backend/activation_list.h").read_text())
    assert len(names) == 12
    calls = "".join(f"x[{i}] = {name}(x[{i}]) + {name}(kLow);" for i, name in enumerate(names))
    return (root / "examples/fused_kernel.cu").read_text() + (
        "using namespace sluice::device; constexpr float kLow = kNegativeInfinity;"
        'static_assert(kLow < -3.4028234e38f, "");'
        f"__global__ void All(float* x) {{ {calls} }}"
    )


@pytest.fixture(scope="module", params=["12.8", "toolkit"])
def nvrtc(request, run, tmp_path_factory):
    if request.param == "toolkit":
        if NVCC is None:
            pytest.skip("there is no nvcc")
        folders = Path(NVCC).resolve().parents[1].glob("lib*")
    else:
        target = tmp_path_factory.mktemp("nvrtc")
        run(sys.executable, "-m", "pip", "install", "-t", target, "nvidia-cuda-nvrtc-cu12==12.8.*")
        folders = target.glob("nvidia/*/lib")
    path = next(p for folder in folders for p in sorted(folder.glob("libnvrtc.so.*")))
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)  # NVRTC opens it by name
    library = ctypes.CDLL(path)
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    assert request.param in ("toolkit", f"{major.value}.{minor.value}")
    return library


def compile_with(nvrtc, source, *options):
    """The PTX, which is empty on failure, and the log."""
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"fused.cu", 0, None, None)
    encoded = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
    ptx, log = (ctypes.create_string_buffer(1 << 20) for _ in range(2))
    nvrtc.nvrtcGetProgramLog(program, log)
    if status == 0:
        nvrtc.nvrtcGetPTX(program, ptx)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return ptx.value.decode(), log.value.decode()


def test_nvrtc_compiles_the_header_with_no_host_header(nvrtc, source, root):
    ptx, log = compile_with(nvrtc, source, f"-I{root}/include", "-arch=compute_80")
    assert log == ""
    assert "0fFF800000" in ptx
    # The one approximation is the seed of a correctly rounded division, which has no branch.
    assert set(re.findall(r"\w+\.(?:approx|ftz|full)\.\S+", ptx)) == {"rcp.approx.ftz.f32"}
    assert not re.search(r"\b(div|bra)\b", ptx.partition("All")[2])


def test_nvrtc_is_refused_fast_math(nvrtc, source, root):
    ptx, log = compile_with(nvrtc, source, f"-I{root}/include", "--use_fast_math")
    assert ptx == "" and "under --use_fast_math" in log


@needs_nvcc
def test_nvcc_compiles_the_header(run, source, root, tmp_path):
    (tmp_path / "a.cu").write_text(source)
    assert run(NVCC, "-Werror=all-warnings", f"-I{root}/include", "-c", "a.cu", cwd=tmp_path) == ""


@pytest.fixture(scope="module")
def build(run, root, tmp_path_factory):
    build = tmp_path_factory.mktemp("cuda")
    options = ("-DSLUICE_CUDA=ON", "-DBUILD_TESTING=OFF", "-DSLUICE_BUILD_BENCHMARKS=OFF")
    run("cmake", "--preset", "release", "-B", build, *options, cwd=root)
    return build


@needs_nvcc
def test_the_default_architectures(build):
    cache = (build / "CMakeCache.txt").read_text()
    assert re.search("CMAKE_CUDA_ARCHITECTURES:STRING=75-real;80-real;90(;120-real)?\n", cache)


@needs_nvcc
def test_fast_math_is_refused_when_it_appears_only_at_build_time(run, build):
    command = ("cmake", "--build", build, "-t", "sluice_ptx_canary")
    run(*command)
    output = run(*command, succeeds=False, NVCC_APPEND_FLAGS="--use_fast_math")
    assert "Sluice refuses --use_fast_math" in output
    assert "NVCC_APPEND_FLAGS: --use_fast_math" in output


@needs_nvcc
def test_a_register_spill_fails_the_release_preset(run, build):
    target = "CMakeFiles/sluice.dir/cuda/kernels/tiles.cu.o"
    starve = "-Xptxas=--maxrregcount=24,--override-directive-values"
    output = run("cmake", "--build", build, "-t", target, succeeds=False, NVCC_APPEND_FLAGS=starve)
    assert "Registers are spilled" in output


def test_without_nvcc_it_builds_for_the_cpu_and_says_so(run, root, tmp_path):
    options = ("-DBUILD_TESTING=OFF", "-DCMAKE_CUDA_COMPILER=NOTFOUND")
    assert "building for the CPU only" in run("cmake", "-S", root, "-B", tmp_path, *options)
    output = run("cmake", "-S", root, "-B", tmp_path, "-DSLUICE_CUDA=ON", succeeds=False)
    assert "no working nvcc" in output
