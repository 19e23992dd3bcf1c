"""A generated mixture of experts, in the graph that llama.cpp builds for Mixtral."""

import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np

WIDTH, HIDDEN, EXPERTS, LAYERS, WORDS = 64, 96, 5, 2, 100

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


def write_model(path):
    """In f32, where rounding is too slight to send a token to another expert."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(512)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_block_count(LAYERS)
    writer.add_head_count(2)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(WORDS)
    writer.add_tokenizer_model("no_vocab")

    layer = {f"attn_{name}": (WIDTH, WIDTH) for name in ("q", "k", "v", "output")}
    layer |= {f"ffn_{name}_exps": (EXPERTS, HIDDEN, WIDTH) for name in ("gate", "up")}
    layer |= {"ffn_down_exps": (EXPERTS, WIDTH, HIDDEN), "ffn_gate_inp": (EXPERTS, WIDTH)}
    layer |= {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,)}
    shapes = {"token_embd": (WORDS, WIDTH), "output": (WORDS, WIDTH), "output_norm": (WIDTH,)}
    shapes |= {f"blk.{i}.{name}": shape for i in range(LAYERS) for name, shape in layer.items()}
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = np.ones(shape) if "norm" in name else random.normal(0, shape[-1] ** -0.5, shape)
        writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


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
    assert stock.std() > 0.5
    np.testing.assert_allclose(ours, stock, atol=5e-3)  # the cache of keys and values is f16
