"""Hybrid models give stock's logits as their sequences join, fork, roll back and are restored."""

import os
import subprocess
import sys
from pathlib import Path

import logits
import numpy as np
import pytest
from host import BACKEND, PROGRAMS, read_report

ROLL_BACK = "qwen35", "qwen35moe", "nemotron_h", "lfm2"
ARCHITECTURES = *ROLL_BACK, "qwen3next", "kimi-linear", "granitehybrid", "mamba"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("hybrids"), f"^({'|'.join(ARCHITECTURES)})$"
    command = [PROGRAMS / "test-llama-archs", "--seed", "1", "--arch", names, "--out", folder]
    subprocess.run(command, check=True, capture_output=True)
    return {path.stem.rpartition("-")[0]: path for path in folder.glob("*.gguf")}


def run_sequences(model, snapshots, *backends):
    out, script = model.with_suffix(".npy"), Path(__file__).with_name("sequences.py")
    result = subprocess.run(
        [sys.executable, script, model, out, str(snapshots), *backends],
        env={**os.environ, "SLUICE_VERBOSE": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return np.load(out), result.stderr


@pytest.mark.parametrize(
    ("name", "snapshots"),
    [*((name, 0) for name in ARCHITECTURES), *((name, 3) for name in ROLL_BACK)],
)
def test_logits_are_stocks(models, name, snapshots):
    stock, _ = run_sequences(models[name], snapshots)
    ours, log = run_sequences(models[name], snapshots, BACKEND)
    assert (np.linalg.norm(ours - stock, axis=1) < 2e-6 * np.linalg.norm(stock, axis=1)).all()
    report = read_report(log)
    assert report.hand_backs <= report.graphs  # for the one attention, whose cache is f32


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_token_is_one_region(models, name):
    _, log = logits.run(models[name], [BACKEND], (1, 1, 4), context={"n_rs_seq": 3})
    report = read_report(log)
    assert (report.graphs, report.regions, report.hand_backs) == (3, 3, 0)
