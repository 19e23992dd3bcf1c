"""The DLLs under Wine, in a llama.cpp that another compiler built. See tools/test-platforms."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "ggml"))
from host import BACKEND, read_report, real_model
from tiny_model import write_model

HOST = Path(os.environ["SLUICE_WINDOWS_LLAMA"])
SYSTEM = {"kernel32.dll", "msvcrt.dll"}


def imports(library):
    listing = subprocess.check_output(["x86_64-w64-mingw32-objdump", "-p", library], text=True)
    return {name.lower() for name in re.findall(r"DLL Name: (.*)", listing)}


def wine(program, *arguments, cwd=None, **variables):
    environment = {**os.environ, "LC_ALL": "C.UTF-8", "SLUICE_VERBOSE": "1", **variables}
    command = ["wine", program, *map(str, arguments)]
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


def on_drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The arguments for llama-bench to run a prompt and a token."""
    write_model(model := tmp_path_factory.mktemp("model") / "tiny.gguf")
    return "-m", model, "-p", 40, "-n", 2, "-r", 1, "-t", 2


def test_the_dlls_bring_no_runtime_of_their_compilers():
    assert imports(BACKEND) == SYSTEM
    assert imports(BACKEND.parent / "bin/libsluice.dll") == SYSTEM | {"libomp.dll"}
    assert "libstdc++-6.dll" in imports(HOST / "ggml-base.dll")


def test_perplexity_is_stocks_and_sluice_runs_the_products_and_attention(tmp_path):
    (text := tmp_path / "text.txt").write_text("\n".join(topics[n] for n in sorted(topics))[:40000])
    command = HOST / "llama-perplexity.exe", "-m", real_model("Q8_0"), "-f", text, "--chunks", 8
    stock = wine(*command, "-t", 2)
    ours = wine(*command, "-t", 2, GGML_BACKEND_PATH=on_drive_z(BACKEND))
    figures = [
        float(re.findall(r"Final estimate: PPL = ([\d.]+)", log)[0]) for log in (stock, ours)
    ]
    print("perplexity, stock and with Sluice:", *figures)
    assert figures[1] == pytest.approx(figures[0], rel=0.005)
    assert "sluice:" not in stock
    assert "sluice: declined" not in ours and "sluice: warning" not in ours
    report = read_report(ours)
    assert report.attentions >= 8 * 30
    assert report.products["q8_0"] >= 7 * report.ffns and report.hand_backs == 0


def test_the_variable_may_name_a_folder_with_spaces(tiny, tmp_path):
    (folder := tmp_path / "Program Files (x86)").mkdir()
    backend = on_drive_z(shutil.copy(BACKEND, folder))
    assert read_report(wine(HOST / "llama-bench.exe", *tiny, GGML_BACKEND_PATH=backend)).ffns > 0


def test_a_bare_name_finds_it_beside_llama_cpp_in_any_folder(tiny, tmp_path):
    folder = shutil.copytree(HOST, tmp_path / "模型 и Ελληνικά")
    shutil.copy(BACKEND, folder)
    log = wine(folder / "llama-bench.exe", *tiny, cwd=tmp_path, GGML_BACKEND_PATH=BACKEND.name)
    assert read_report(log).ffns > 0


@pytest.mark.parametrize("name", ["R&D 100% (new)", "Иван's 模型"])
def test_what_sluice_llama_prints_for_cmd_loads_it(tiny, tmp_path, name):
    from _sluice_llama.windows import instructions

    (folder := tmp_path / name).mkdir()
    lines = instructions(on_drive_z(shutil.copy(BACKEND, folder))).split("\n\n")[0].splitlines()
    variables = dict(re.findall(r'^set "(\w+)=(.*)"$', "\n".join(lines), re.MULTILINE))
    assert ("PATH" in variables) != name.isascii()
    # Wine puts WINEPATH before its own PATH.
    variables["WINEPATH"] = variables.pop("PATH", "").replace("%PATH%", os.environ["WINEPATH"])
    variables["WINEPATH"] = variables["WINEPATH"] or os.environ["WINEPATH"]
    assert read_report(wine(HOST / "llama-bench.exe", *tiny, **variables)).ffns > 0


def test_a_wrong_setting_is_named_and_llama_cpp_runs_alone(tiny):
    variables = {"GGML_BACKEND_PATH": on_drive_z(BACKEND), "SLUICE_BACKEND": "avx22"}
    log = wine(HOST / "llama-bench.exe", *tiny, **variables)
    assert re.search(r'sluice: the backend is not in use: .*"avx22" is unknown', log)
    assert "tg2" in log
