"""Every architecture that llama.cpp's own fixtures can generate gives stock's logits."""

import subprocess

import gguf
import logits
import numpy as np
from host import BACKEND, PROGRAMS, read_report

BATCHES = (40, 1, 1, 5)
F32 = gguf.GGMLQuantizationType.F32


def test_logits_agree_in_f32(tmp_path):
    command = [PROGRAMS / "test-llama-archs", "--seed", "1", "--out", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    errors, context = {}, {"type_k": F32, "type_v": F32, "n_ctx": 256, "n_ubatch": 64}
    for model in sorted(tmp_path.glob("*.gguf")):
        stock, _ = logits.run(model, [], BATCHES, context=context)
        ours, log = logits.run(model, [BACKEND], BATCHES, context=context)
        assert read_report(log).operations > 0 and "in a trial" not in log, model.name
        errors[model.stem] = np.linalg.norm(ours - stock) / np.linalg.norm(stock)
    print(len(errors), "models; the worst:", sorted(errors.items(), key=lambda each: -each[1])[:9])
    assert len(errors) > 100
    assert {name: error for name, error in errors.items() if not error < 1e-3} == {}
