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
    lora: tuple[Path, Sequence[float]] | None = None,
    session: Path | None = None,
    context: dict[str, int] | None = None,
    **model_settings: int,
) -> tuple[np.ndarray, str]:
    """Loads the backends in order: before the model, or if `late`, after it.

    `lora` has a scale for each batch. The run continues `session` if that exists, and otherwise
    saves it. `context` and `model_settings` are fields of llama.cpp's two kinds of parameters.
    """
    out = model.with_suffix(".npy")
    request = [model, out, backends, batches, cpu_moe, late, lora, session, context, model_settings]
    result = subprocess.run(
        [sys.executable, __file__, json.dumps(request, default=str)],
        env={**os.environ, "SLUICE_VERBOSE": "1", "FAKE_GPUS": str(gpus)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return np.load(out), result.stderr


def assert_agree(ours: np.ndarray, stock: np.ndarray) -> None:
    assert stock.std() > 0.5
    np.testing.assert_allclose(ours, stock, atol=5e-3)  # the cache of keys and values is f16


def with_fields(settings: Any, fields: dict[str, int]) -> Any:
    for name, value in fields.items():
        getattr(settings, name)  # ctypes would take any name
        setattr(settings, name, value)
    return settings


def main() -> None:
    import llama_cpp as llama

    request = json.loads(sys.argv[1])
    path, out, backends, batches, cpu_moe, late, lora, session, fields, model_fields = request
    library: Any = llama.llama_cpp._lib
    library.ggml_backend_load.restype = ctypes.c_void_p
    library.ggml_backend_cpu_buffer_type.restype = ctypes.c_void_p
    assert late or all(library.ggml_backend_load(backend.encode()) for backend in backends)

    settings = with_fields(llama.llama_model_default_params(), model_fields)
    # One llama_model_tensor_buft_override, and the empty one that ends the list.
    pattern = ctypes.cast(CPU_MOE, ctypes.c_void_p)
    overrides = (ctypes.c_void_p * 4)(pattern, library.ggml_backend_cpu_buffer_type())
    if cpu_moe:
        settings.tensor_buft_overrides = ctypes.addressof(overrides)
    model = llama.llama_model_load_from_file(path.encode(), settings)
    assert model
    assert not late or all(library.ggml_backend_load(backend.encode()) for backend in backends)
    fields = {"n_threads": 2, "n_threads_batch": 2} | (fields or {})
    context_settings = with_fields(llama.llama_context_default_params(), fields)
    context = llama.llama_init_from_model(model, context_settings)
    assert context
    adapter = lora and llama.llama_adapter_lora_init(model, lora[0].encode())
    continues = session and Path(session).exists()
    if continues:
        count = ctypes.byref(ctypes.c_size_t())
        assert llama.llama_state_load_file(context, session.encode(), None, 0, count)

    words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    batch, rows = llama.llama_batch_init(max(batches), 0, 1), []
    position = llama.llama_memory_seq_pos_max(llama.llama_get_memory(context), 0) + 1
    for index, size in enumerate(batches):
        if lora:
            adapters = (llama.llama_adapter_lora_p_ctypes * 1)(adapter)
            llama.llama_set_adapters_lora(
                context, adapters, 1, (ctypes.c_float * 1)(lora[1][index])
            )
        batch.n_tokens = size
        for i in range(size):
            batch.token[i], batch.pos[i] = 7 * (position + i) % words, position + i
            batch.n_seq_id[i], batch.seq_id[i][0], batch.logits[i] = 1, 0, i == size - 1
        assert llama.llama_decode(context, batch) == 0
        rows.append(np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (words,)).copy())
        position += size
    if session and not continues:
        assert llama.llama_state_save_file(context, session.encode(), None, 0)
    np.save(out, rows)


if __name__ == "__main__":
    main()
