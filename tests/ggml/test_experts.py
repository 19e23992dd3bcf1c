"""A generated mixture of experts, in the graph that llama.cpp builds for Mixtral."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from tiny_model import LAYERS, write_model

# Saves the logits after a prompt, and after one more token.
LOGITS = """
import sys, numpy, llama_cpp, worker
path, out, *backend = sys.argv[1:]
assert not backend or llama_cpp.llama_cpp._lib.ggml_backend_load(backend[0].encode())
model, rows = worker.Model(path, 2), []
for tokens, position in (range(40), 0), ([7], 40):
    model._decode(tokens, position)
    row = llama_cpp.llama_get_logits_ith(model.context, -1)
    rows.append(numpy.ctypeslib.as_array(row, (model.words,)).copy())
numpy.save(out, rows)
"""


def test_experts_run_on_sluice_and_give_the_same_logits(tmp_path):
    model, out = tmp_path / "experts.gguf", tmp_path / "logits.npy"
    write_model(model)

    def logits(*backend):
        result = subprocess.run(
            [sys.executable, "-c", LOGITS, model, out, *backend],
            cwd=Path(__file__).parents[2] / "integrations/ggml",
            env={**os.environ, "SLUICE_VERBOSE": "1"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stderr
        return np.load(out), [x for x in result.stderr.splitlines() if x.startswith("sluice:")]

    stock, _ = logits()
    ours, report = logits(os.environ["SLUICE_GGML_BACKEND"])
    # Each of three calls: attention's four products, the router's, the experts' three and their
    # gate, in each layer; and the output.
    assert len(report) == 1 and f"took {3 * (9 * LAYERS + 1)} operations" in report[0]
    assert f"ran attention {3 * LAYERS} times" in report[0]
    assert stock.std() > 0.5
    np.testing.assert_allclose(ours, stock, atol=5e-3)  # the cache of keys and values is f16
