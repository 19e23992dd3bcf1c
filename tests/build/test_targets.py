"""Which targets SLUICE_TARGETS builds, on CPUs that /proc/cpuinfo describes in various ways."""

import re

import pytest

SSE4 = "sse sse2 pni ssse3 sse4_1 sse4_2 pclmulqdq aes"
AVX2 = f"{SSE4} avx avx2 abm bmi1 bmi2 fma f16c"
AVX3 = f"{AVX2} avx512f avx512vl avx512dq avx512bw avx512cd"
AVX3_DL = f"{AVX3} avx512_vnni vpclmulqdq avx512vbmi avx512_vbmi2"
AVX3_DL += " vaes avx512_vpopcntdq avx512_bitalg gfni"
BF16 = f"{AVX3_DL} avx512_bf16"
X86 = {"sse2", "ssse3", "sse4", "avx2", "avx3", "avx3_dl", "avx3_zen4", "avx3_spr", "avx10_2"}


@pytest.fixture
def built(run, root, tmp_path):
    def built(targets, vendor="GenuineIntel", flags=AVX2):
        (tmp_path / "cpuinfo").write_text(f"vendor_id\t: {vendor}\nflags\t\t: {flags}\n")
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(targets NONE)\n"
            "add_library(hwy::hwy INTERFACE IMPORTED)\n"
            f'include("{root}/cmake/targets.cmake")\n'
            "get_target_property(definitions sluice_highway INTERFACE_COMPILE_DEFINITIONS)\n"
            'message(STATUS "${definitions}")\n'
        )
        options = (f"-DSLUICE_TARGETS={targets}", f"-DSLUICE_CPUINFO={tmp_path}/cpuinfo")
        output = run("cmake", "-S", tmp_path, "-B", tmp_path / "build", *options)
        return X86 - {name.lower() for name in re.findall(r"\|HWY_(\w+)", output)}

    return built


@pytest.mark.parametrize(
    ("vendor", "flags", "best"),
    [
        pytest.param("GenuineIntel", SSE4, {"sse4"}, id="Westmere"),
        pytest.param("GenuineIntel", AVX2, {"avx2"}, id="Haswell"),
        pytest.param("GenuineIntel", AVX2.replace(" fma", ""), {"sse4"}, id="FMA hidden"),
        pytest.param("GenuineIntel", AVX3, {"avx3"}, id="Skylake"),
        pytest.param("GenuineIntel", f"{AVX3} avx512_vnni avx512_bf16", {"avx3"}, id="Cooper Lake"),
        pytest.param("GenuineIntel", AVX3_DL, {"avx3_dl"}, id="Ice Lake"),
        pytest.param("GenuineIntel", f"{BF16} avx512_fp16", {"avx3_zen4"}, id="Sapphire Rapids"),
        pytest.param("GenuineIntel", BF16, {"avx3_dl", "avx3_zen4"}, id="FP16 not listed"),
        pytest.param("AuthenticAMD", BF16, {"avx3_zen4"}, id="Zen 4"),
        pytest.param("AuthenticAMD", BF16.replace(" gfni", ""), {"avx3"}, id="GFNI hidden"),
    ],
)
def test_native_builds_the_best_target_that_runs_and_avx2(built, vendor, flags, best):
    assert built("native", vendor, flags) == {"sse2", "avx2", *best}


def test_a_named_avx512_target_brings_avx2_as_its_fallback(built):
    assert built("avx3_zen4") == {"sse2", "avx2", "avx3_zen4"}


def test_the_baseline_can_be_built_alone(built):
    assert built("sse2") == {"sse2"}
