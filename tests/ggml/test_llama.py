"""A real model, through llama-cpp-python with the backend. tools/test-llama runs these."""

import os
import subprocess
import sys

import gguf
import logits
import numpy as np
import pytest
from host import BACKEND, ROOT, compare, read_report
from host import real_model as model
from tiny_model import LAYERS, write_model

WINDOWS = 6
GENERATE = """
import sys, llama_cpp
assert llama_cpp.llama_cpp._lib.ggml_backend_load(sys.argv[2].encode())
mapped, locked = sys.argv[3] != "read", sys.argv[3] == "locked"
model = llama_cpp.Llama(sys.argv[1], use_mmap=mapped, use_mlock=locked, verbose=False)
locked_kib = int(open("/proc/self/status").read().split("VmLck:")[1].split()[0])
assert not locked or locked_kib > 50_000, "cannot lock"
print(model("The capital of France is", max_tokens=8, temperature=0)["choices"][0]["text"])
"""


@pytest.mark.parametrize("format", ["F16", "Q8_0", "Q4_0", "Q4_K_M"])
def test_perplexity_and_memory_hold_and_ffns_are_fused(format):
    result = compare.compare(model(format), BACKEND, threads=2, rounds=0, windows=WINDOWS)
    assert result.drift(0.005) <= 0.005, result.figures
    # Every FFN of each call: one to warm up, and the windows.
    tensors = gguf.GGUFReader(model(format)).tensors
    assert result.fused == (1 + WINDOWS) * sum(
        tensor.name.endswith("ffn_down.weight") for tensor in tensors
    )
    assert result.operations > 100
    assert result.attentions == (1 + WINDOWS) * sum(
        tensor.name.endswith("attn_norm.weight") for tensor in tensors
    )
    stock, sluice = result.figures["memory"]
    assert sluice < 1.1 * stock


def test_every_gated_ffn_is_fused(tmp_path):
    write_model(tmp_path / "dense.gguf")
    result = compare.compare(tmp_path / "dense.gguf", BACKEND, threads=2, rounds=0, windows=0)
    assert result.fused == LAYERS  # in the one call that warms up
    with pytest.raises(KeyError, match="perplexity"):
        result.drift(0.005)


def test_being_nearer_to_f32_than_stock_is_no_drift():
    result = compare.compare(model("Q4_0"), BACKEND, threads=2, rounds=0, windows=1)
    exact = result.in_f32()
    assert result.figures["perplexity"] == pytest.approx([exact, exact], rel=0.03)
    result.in_f32 = lambda: exact
    result.figures["perplexity"] = [1.1 * exact, exact]
    assert result.drift(0.005) < 0
    result.figures["perplexity"] = [exact, 0.99 * exact]
    assert result.drift(0.005) > 0.005


def test_it_generates_with_a_thread_count_of_minus_one():
    script = GENERATE.replace("verbose=False", "n_threads=-1, verbose=False")
    command = [sys.executable, "-c", script, model("Q4_K_M"), BACKEND, "mapped"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Paris" in result.stdout


@pytest.mark.parametrize("loading", ["mapped", "read", "locked"])
def test_it_generates_text_and_says_what_it_did(loading):
    command = [sys.executable, "-c", GENERATE, model("Q4_K_M"), BACKEND, loading]
    env = {**os.environ, "SLUICE_VERBOSE": "1"}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    if "AssertionError: cannot lock" in result.stderr:
        pytest.skip("this process may not lock memory")
    assert result.returncode == 0, result.stderr
    assert "Paris" in result.stdout
    report = read_report(result.stderr)
    # 30 layers have 7 products each, and the output layer is tied to the embeddings.
    assert report.ffns > 0 and sum(report.products.values()) == report.ffns // 30 * (30 * 7 + 1)


@pytest.mark.parametrize("late", [False, True])
def test_ggml_repacks_only_a_model_that_is_loaded_before_sluice(tmp_path, late):
    (path := tmp_path / "model.gguf").symlink_to(model("Q4_0"))
    stock, stock_log = logits.run(path, [])
    if "CPU_REPACK model buffer" not in stock_log:
        pytest.skip("ggml repacks nothing on this CPU")
    ours, log = logits.run(path, [BACKEND], late=late)
    if "which Sluice lacks" in log:
        pytest.skip("ggml keeps these weights on this CPU")
    assert np.linalg.norm(ours - stock) < 0.05 * np.linalg.norm(stock)
    assert ("CPU_REPACK model buffer" in log) == ("is in the layout of CPU_REPACK" in log) == late
    report = read_report(log)
    assert report.attentions > 0 and ("q4_0" in report.products) != late


def test_compare_names_a_file_that_is_no_model(tmp_path):
    (tmp_path / "notes.gguf").write_text("not a model")
    command = [sys.executable, ROOT / "bench/llama/compare.py", tmp_path / "notes.gguf"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "llama.cpp cannot load" in result.stderr
