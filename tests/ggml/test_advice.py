"""What costs most of the gain gets one line with the remedy, and a healthy run gets none."""

import re
import subprocess
import sys

import gguf
import pytest
from host import BACKEND, WITH_SLUICE
from tiny_model import write_model

Type = gguf.GGMLQuantizationType


def messages(model, **settings):
    """The warnings, and what the exit report says was declined."""
    code = (
        "import sys, llama_cpp;"
        f"model = llama_cpp.Llama(sys.argv[1], verbose=False, **{settings});"
        "model.eval([1, 2, 3]); model.eval([4])"
    )
    log = subprocess.run(
        [sys.executable, "-c", code, model],
        env=WITH_SLUICE | {"LD_PRELOAD": BACKEND},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    assert "sluice: on" in log
    return re.findall("sluice: warning: (.*)", log), re.findall("sluice: declined (.*)", log)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """With heads that are wide enough for llama.cpp to rotate a quantised cache."""
    path = tmp_path_factory.mktemp("advice") / "model.gguf"
    write_model(path, heads=1)
    return path


def cache(kind):
    return {"flash_attn": True, "type_k": int(kind), "type_v": int(kind)}


def test_a_healthy_quantised_cache_gets_no_word(model):
    assert messages(model, **cache(Type.Q8_0)) == ([], [])


def test_a_cache_type_that_sluice_lacks(model):
    (warning,), _ = messages(model, **cache(Type.Q5_1))
    assert "q5_1" in warning and "-ctk q8_0 -ctv q8_0" in warning


def test_llama_cpp_pythons_default_of_no_flash_attention(model):
    (warning,), (declined,) = messages(model)
    assert "flash_attn=True" in warning and "turn flash attention on" in declined


@pytest.mark.parametrize(("tensors", "warnings"), [("ffn_(gate|up|down)", 1), ("0.attn_k", 0)])
def test_a_format_that_sluice_lacks_if_it_is_much_of_the_model(tmp_path, tensors, warnings):
    write_model(tmp_path / "model.gguf", formats={tensors: Type.TQ2_0}, scale=8)
    warned, (declined,) = messages(tmp_path / "model.gguf", flash_attn=True)
    assert [("tq2_0" in line, "Q4_K_M" in line) for line in warned] == [(True, True)] * warnings
    assert "no tq2_0" in declined
