"""Attention in the graphs that llama.cpp builds, under its default settings."""

import os
import subprocess
import sys

import numpy as np
import pytest
from host import BACKEND, check_long_perplexity, compare, read_report
from tiny_model import LAYERS, write_model

# Saves the logits of four sequences: after their prompts, and after one more token each.
FOUR_SEQUENCES = """
import sys, numpy, llama_cpp as llama
path, out, backend, when, cache, layout = sys.argv[1:]

def load_if(now):
    assert when != now or llama.llama_cpp._lib.ggml_backend_load(backend.encode())

load_if("first")
model = llama.llama_model_load_from_file(path.encode(), llama.llama_model_default_params())
load_if("after the model")
settings = llama.llama_context_default_params()
settings.n_ctx, settings.n_seq_max, settings.kv_unified = 1024, 4, layout == "shared"
settings.n_threads = settings.n_threads_batch = 2
settings.type_k = settings.type_v = getattr(llama, f"GGML_TYPE_{cache}")
context = llama.llama_init_from_model(model, settings)
batch, rows = llama.llama_batch_init(80, 0, 1), []
for positions in range(20), [20]:
    batch.n_tokens = 4 * len(positions)
    for i, (sequence, position) in enumerate((s, p) for s in range(4) for p in positions):
        batch.token[i], batch.pos[i] = (7 * position + 31 * sequence) % 100, position
        batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = 1, sequence, True
    assert llama.llama_decode(context, batch) == 0
    logits = llama.llama_get_logits(context)
    rows.extend(numpy.ctypeslib.as_array(logits, (batch.n_tokens, 100)).copy())
numpy.save(out, rows)
"""


@pytest.mark.parametrize(
    ("when", "cache", "layout"),
    [
        ("first", "F16", "shared"),
        ("first", "F16", "separate"),
        ("first", "Q8_0", "shared"),
        ("first", "Q5_1", "shared"),
        ("first", "IQ4_NL", "separate"),
        # llama.cpp refuses a Q8_0 cache if it has turned flash attention off.
        ("after the model", "Q8_0", "separate"),
    ],
)
def test_four_sequences_run_on_sluice_and_give_the_same_logits(tmp_path, when, cache, layout):
    model, out = tmp_path / "model.gguf", tmp_path / "logits.npy"
    write_model(model)

    def logits(when):
        result = subprocess.run(
            [sys.executable, "-c", FOUR_SEQUENCES, model, out, BACKEND, when, cache, layout],
            env={**os.environ, "SLUICE_VERBOSE": "1"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return np.load(out), result.stderr

    stock, _ = logits("never")
    ours, log = logits(when)
    report = read_report(log)
    assert report.attentions == report.on_streams == 2 * LAYERS
    assert report.on_key_lists == (2 * LAYERS if layout == "shared" else 0)
    assert "sluice: warning" not in log and report.hand_backs == 0
    assert stock.std() > 0.5
    assert np.linalg.norm(ours - stock) < 2e-2 * np.linalg.norm(stock)


def test_perplexity_holds_in_a_long_window():
    """slow/test_whole.py has more windows, and a Q8_0 cache."""
    check_long_perplexity("f16", windows=1)


def test_compare_times_each_cache_deep_in_a_context(tmp_path):
    write_model(tmp_path / "model.gguf", context=2048)
    for cache in compare.CACHES:
        result = compare.compare_deep(
            tmp_path / "model.gguf",
            BACKEND,
            threads=1,
            rounds=1,
            windows=0,
            depth=8192,
            cache=cache,
        )
        assert result.depth == 2048 - 512  # as deep as the model allows
        # Two to start up, three that fill the cache, one prompt, and three rounds of generation.
        assert result.attentions == LAYERS * (2 + 3 + 1 + 3 * compare.GENERATED_TOKENS)
        assert sorted(result.figures) == ["generation", "prompt"]
