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


@pytest.mark.parametrize("kind", [Type.Q8_0, Type.Q5_1])
def test_a_healthy_quantised_cache_gets_no_word(model, kind):
    assert messages(model, **cache(kind)) == ([], [])


def test_a_cache_type_that_sluice_lacks(model):
    (warning,), _ = messages(model, **cache(Type.MXFP4))
    assert "mxfp4" in warning and "-ctk q8_0 -ctv q8_0" in warning


def test_llama_cpp_pythons_default_of_no_flash_attention(model):
    (warning,), (declined,) = messages(model)
    assert "flash_attn=True" in warning and "turn flash attention on" in declined
