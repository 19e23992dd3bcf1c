"""Builds ggml with changes such as a later release might make, and a program on it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
from host import BACKEND, ROOT
from launcher import SOURCE

# An unnamed bit field moves what follows it, and ggml's lists of initialisers pass over it.
GAP = " long : 64;"


def after(file, start, text):
    return file, re.escape(start), lambda found: found[0] + text


def swap(file, a, b, pattern):
    return file, pattern.format(f"(?:{a}|{b})"), lambda found: a if found[0] == b else b


MOVED_SLOTS = [
    after("src/ggml-backend-impl.h", f"struct ggml_backend_{name} {{", GAP * gaps)
    for name, gaps in (("i", 1), ("device_i", 2), ("reg_i", 3))
]
RENUMBERED = [
    change
    for prefix, a, b in (("OP", "MUL_MAT", "SCALE"), ("GLU_OP", "SWIGLU", "REGLU"))
    for change in (
        swap("include/ggml.h", a, b, f"(?<=  GGML_{prefix}_){{}}(?=,)"),
        swap("src/ggml.c", a, b, '(?<=  "){}(?=",)'),
    )
]
# The nodes that $NEGATED names, such as "MUL_MAT f16", get the other sign.
CHANGED_MEANING = after(
    "src/ggml-cpu/ggml-cpu.c",
    "ggml_compute_forward(&params, node);",
    """
    char form[99];
    snprintf(form, sizeof(form), "%s %s", ggml_op_desc(node), ggml_type_name(node->src[0]->type));
    ggml_barrier(state->threadpool);
    if (state->ith == 0 && getenv("NEGATED") && !strcmp(form, getenv("NEGATED"))) {
        for (int i = 0; i < ggml_nelements(node); i++) ((float *) node->data)[i] *= -1;
    }""",
)
MOVED_USE_COUNTS = after("src/ggml-impl.h", "struct ggml_tensor ** leafs;", GAP)
MOVED_TENSOR_FIELDS = after("include/ggml.h", "        enum ggml_op op;", GAP)


def build(name: str, changes) -> Path:
    """Gives layer.cc as a program. Unchanged files keep their times, so a second build is quick."""
    folder = ROOT / "build/llama/planted" / name
    shutil.copytree(SOURCE / "ggml", folder / "ggml", dirs_exist_ok=True)
    for file, pattern, replacement in changes:
        path = folder / "ggml" / file
        text, count = re.subn(pattern, replacement, path.read_text())
        assert count > 0, pattern
        path.write_text(text)
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(planted C CXX)\nadd_subdirectory(ggml)\n"
        f'add_executable(layer "{ROOT}/tests/ggml/layer.cc")\ntarget_link_libraries(layer ggml)\n'
    )
    off = [f"-DGGML_{name}=OFF" for name in ("CCACHE", "CPU_REPACK", "NATIVE", "AVX", "AVX2")]
    options = ["-GNinja", "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_BUILD_TYPE=None", *off]
    for command in ["-S", folder, "-B", folder / "out", *options], ["--build", folder / "out"]:
        subprocess.run(["cmake", *command], check=True)
    return folder / "out/layer"


def run(program: Path, **environment) -> tuple[np.ndarray, str]:
    """Asserts that Sluice changes no result. Returns that, and the log."""
    environment = os.environ | environment
    stock = np.float32(subprocess.check_output([program], env=environment).split())
    environment |= {"LD_PRELOAD": BACKEND, "SLUICE_VERBOSE": "1"}
    ours = subprocess.run([program], env=environment, capture_output=True, text=True, check=True)
    assert stock.std() > 1
    np.testing.assert_allclose(np.float32(ours.stdout.split()), stock, atol=0.01 * stock.std())
    return stock, ours.stderr
