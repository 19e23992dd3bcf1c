"""-O3 last, and no flag that changes values, wherever it comes from."""

import json
import re

import pytest


@pytest.fixture
def configure(run, root, tmp_path):
    def configure(*options, source=root, **settings):
        fixed = ("-DBUILD_TESTING=OFF", "-DSLUICE_CUDA=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
        return run("cmake", "-S", source, "-B", tmp_path / "build", *fixed, *options, **settings)

    return configure


@pytest.fixture
def parent(root, tmp_path):
    def parent(before, after=""):
        (tmp_path / "main.cc").write_text("int main() {}\n")
        (tmp_path / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.22)\nproject(parent CXX)\n"
            f'{before}\nadd_subdirectory("{root}" sluice)\n{after}\n'
        )
        return tmp_path

    return parent


def commands(tmp_path):
    entries = json.loads((tmp_path / "build" / "compile_commands.json").read_text())
    return {entry["file"]: entry["command"] for entry in entries if "_deps" not in entry["file"]}


def last_level(command):
    return re.findall(r" (-O\w*)", " -O0 " + command)[-1]


@pytest.mark.parametrize(
    ("variable", "flag"),
    [
        ("CXXFLAGS", "-Ofast"),
        ("CXXFLAGS", "-ffinite-math-only"),
        ("CXXFLAGS", "-fno-signed-zeros"),
        ("LDFLAGS", "-ffast-math"),
        ("LDFLAGS", "-funsafe-math-optimizations"),
        ("CUDAFLAGS", "--use_fast_math"),
        ("NVCC_APPEND_FLAGS", "--use_fast_math"),
    ],
)
def test_a_flag_from_the_environment_is_named(configure, variable, flag):
    output = configure(succeeds=False, **{variable: f"-g {flag} -Wall"})
    assert f"refuses {flag}, which comes from the environment variable {variable}" in output


@pytest.mark.parametrize(
    ("variable", "value", "flag"),
    [
        ("CMAKE_CXX_FLAGS", "-freciprocal-math", "-freciprocal-math"),
        ("CMAKE_CXX_FLAGS_RELEASE", "-Ofast", "-Ofast"),
        ("CMAKE_SHARED_LINKER_FLAGS", "-Ofast", "-Ofast"),
        ("CMAKE_CUDA_FLAGS", "-Xcompiler=-ffast-math,-g", "-ffast-math"),
        ("CMAKE_CUDA_FLAGS", "--ftz true", "--ftz=true"),
    ],
)
def test_a_flag_from_the_cache_is_named(configure, variable, value, flag):
    output = configure(f"-D{variable}={value}", succeeds=False)
    assert f"refuses {flag}, which comes from the cache variable {variable}" in output


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Ofast>)", ""),
        ("add_link_options(-Ofast)", ""),
        ('string(APPEND CMAKE_CXX_FLAGS " -Ofast")', ""),
        (
            "add_library(fast INTERFACE)\nlink_libraries(fast)",
            "target_compile_options(fast INTERFACE -Ofast)",
        ),
        ("", "target_compile_options(sluice PRIVATE -Ofast)"),
    ],
)
def test_a_flag_from_a_parent_project_is_named(configure, parent, before, after):
    assert "refuses -Ofast" in configure(source=parent(before, after), succeeds=False)


def test_a_parent_keeps_its_own_flags_and_sluice_its_o3(configure, parent, tmp_path):
    app = "add_executable(app main.cc)\ntarget_link_libraries(app sluice::sluice)\n"
    app += "target_compile_options(app PRIVATE -Ofast)\ntarget_compile_options(sluice PRIVATE -O1)"
    flags = "add_compile_options(-O3 -Os -fno-fast-math -fno-math-errno)\n"
    flags += "add_library(small INTERFACE)\ntarget_compile_options(small INTERFACE -O2)\n"
    configure(source=parent(flags, app + "\ntarget_link_libraries(sluice PRIVATE small)"))
    found = commands(tmp_path)
    assert last_level(found.pop(str(tmp_path / "main.cc"))) == "-Ofast"
    assert {last_level(command) for command in found.values()} == {"-O3"}


@pytest.mark.parametrize(
    ("build_type", "level"),
    [("", "-O3"), ("RelWithDebInfo", "-O3"), ("MinSizeRel", "-O3"), ("Debug", "-O1")],
)
def test_o3_comes_last_in_every_optimised_build(configure, tmp_path, build_type, level):
    configure(f"-DCMAKE_BUILD_TYPE={build_type}", CXXFLAGS="-O1")
    found = commands(tmp_path).values()
    assert {last_level(command) for command in found} == {level}
    assert all("-ffp-contract=off" in command for command in found)


@pytest.mark.parametrize(
    ("flags", "named"),
    [("-U__GNUC__ -D__GNUC__=10", "GNU 10."), ("-D__INTEL_COMPILER=1900", "Intel 19.")],
)
def test_another_compiler_is_refused_with_the_way_out(configure, flags, named):
    # CMake knows a compiler by its macros. It is told that this one works, and asks no more.
    options = "-DCMAKE_CXX_COMPILER_FORCED=ON", f"-DCMAKE_CXX_FLAGS={flags}"
    output = configure(*options, succeeds=False, CXX="g++")
    assert f"does not support this compiler: {named}" in output and "CXX=g++-12" in output
