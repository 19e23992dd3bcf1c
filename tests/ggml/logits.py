"""Runs a generated model in a llama.cpp process of its own, and gives its logits and log."""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

CPU_MOE = rb"\.ffn_(up|down|gate|gate_up)_(ch|)exps"  # the tensors that --cpu-moe overrides
PROMPT, TOKEN = 40, 1  # tokens in a batch


def run(
    model: Path,
    backends: Sequence[Path],
    batches: Sequence[int] = (PROMPT, TOKEN),
    gpus: int = 1,
    cpu_moe: bool = False,
    late: bool = False,
    **model_settings: int,
) -> tuple[np.ndarray, str]:
    """Loads the backends in order: before the model, or if `late`, after it.

    `model_settings` are fields of llama_model_params.
    """
    out = model.with_suffix(".npy")
    request = [
        str(model),
        str(out),
        list(map(str, backends)),
        batches,
        cpu_moe,
        late,
        model_settings,
    ]
    result = subprocess.run(
        [sys.executable, __file__, json.dumps(request)],
        env={**os.environ, "SLUICE_VERBOSE": "1", "FAKE_GPUS": str(gpus)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return np.load(out), result.stderr


def assert_agree(ours: np.ndarray, stock: np.ndarray) -> None:
    assert stock.std() > 0.5
    np.testing.assert_allclose(ours, stock, atol=5e-3)  # the cache of keys and values is f16


def main() -> None:
    import llama_cpp as llama

    path, out, backends, batches, cpu_moe, late, model_settings = json.loads(sys.argv[1])
    library: Any = llama.llama_cpp._lib
    library.ggml_backend_load.restype = ctypes.c_void_p
    library.ggml_backend_cpu_buffer_type.restype = ctypes.c_void_p
    assert late or all(library.ggml_backend_load(backend.encode()) for backend in backends)

    settings = llama.llama_model_default_params()
    for name, value in model_settings.items():
        getattr(settings, name)  # ctypes would take any name
        setattr(settings, name, value)
    # One llama_model_tensor_buft_override, and the empty one that ends the list.
    pattern = ctypes.cast(CPU_MOE, ctypes.c_void_p)
    overrides = (ctypes.c_void_p * 4)(pattern, library.ggml_backend_cpu_buffer_type())
    if cpu_moe:
        settings.tensor_buft_overrides = ctypes.addressof(overrides)
    model = llama.llama_model_load_from_file(path.encode(), settings)
    assert model
    assert not late or all(library.ggml_backend_load(backend.encode()) for backend in backends)
    context_settings = llama.llama_context_default_params()
    context_settings.n_threads = context_settings.n_threads_batch = 2
    context = llama.llama_init_from_model(model, context_settings)
    assert context

    words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    batch, rows, position = llama.llama_batch_init(max(batches), 0, 1), [], 0
    for size in batches:
        batch.n_tokens = size
        for i in range(size):
            batch.token[i], batch.pos[i] = 7 * (position + i) % words, position + i
            batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = 1, 0, i == size - 1
        assert llama.llama_decode(context, batch) == 0
        rows.append(np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (words,)).copy())
        position += size
    np.save(out, rows)


if __name__ == "__main__":
    main()
