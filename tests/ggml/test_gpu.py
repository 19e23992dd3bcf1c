"""llama.cpp beside fake_gpu.cc, which prints each operation that it is given."""

import re

import llama_cpp
import logits
import pytest
from host import BACKEND, read_report
from tiny_model import LAYERS, write_model

GPU = BACKEND.with_name("libggml-fake-gpu.so")
BATCHES = (logits.PROMPT, logits.TOKEN, logits.TOKEN)


def run_with_and_without_sluice(tmp_path, name, backends=(GPU, BACKEND), **settings):
    """Asserts that Sluice changes nothing for the GPU. Returns the log of the run with it."""
    model = tmp_path / "model.gguf"
    write_model(model, name)
    stock, stock_log = logits.run(model, [GPU], BATCHES, **settings)
    ours, log = logits.run(model, backends, BATCHES, **settings)
    logits.assert_agree(ours, stock)
    for pattern in "fake gpu: .*", r"\w+ model buffer size .*", r"splits = [^,]+":
        assert re.findall(pattern, log) == re.findall(pattern, stock_log) != []
    assert ("pipeline parallelism enabled" in log) == ("pipeline parallelism enabled" in stock_log)
    assert "ggml has Fake" not in log  # the warning for a CPU's matrix unit
    return log


@pytest.mark.parametrize(
    ("name", "backends", "settings"),
    [
        ("qwen3moe", (GPU, BACKEND), {}),
        # Not mapped, so the experts are in the GPU's host buffer.
        ("gpt-oss", (GPU, BACKEND), {"load_mode": llama_cpp.LLAMA_LOAD_MODE_NONE}),
        ("deepseek2", (BACKEND, GPU), {}),
    ],
    ids=["mapped", "host buffer", "GPU loaded last"],
)
def test_cpu_moe_offloads_prompts_and_leaves_single_tokens_to_sluice(
    tmp_path, name, backends, settings
):
    log = run_with_and_without_sluice(tmp_path, name, backends, cpu_moe=True, **settings)
    assert ("Fake_Host model buffer" in log) == bool(settings)
    # The prompt's last layer has only the token whose logits are wanted.
    assert len(re.findall("fake gpu: .* ffn_moe_down-", log)) == LAYERS - 1
    report = read_report(log)
    assert report.expert_blocks == 2 * LAYERS + 1
    assert report.attentions == report.ffns == 0


def test_sluice_runs_the_layers_that_do_not_fit_on_the_gpu(tmp_path):
    # The output and the last layer are on the GPU.
    report = read_report(run_with_and_without_sluice(tmp_path, "llama", n_gpu_layers=2))
    assert report.ffns == report.groups == 2 * (LAYERS - 1)


@pytest.mark.parametrize("backends", [(GPU, BACKEND), (BACKEND, GPU)], ids=["first", "last"])
def test_two_gpus_are_still_pipelined(tmp_path, backends):
    log = run_with_and_without_sluice(tmp_path, "llama", backends, gpus=2)
    assert "pipeline parallelism enabled" in log
    assert "fake gpu: Fake1" in log
