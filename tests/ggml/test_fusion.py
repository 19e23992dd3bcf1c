"""The FFNs, experts and groups of products in the graphs that llama.cpp builds."""

import logits
import pytest
from host import BACKEND, compare, read_report
from tiny_model import LAYERS, write_model

BATCHES = (logits.PROMPT, logits.TOKEN, 5)


# The counts are for one layer. Operations are attention's products, the router's, and the products
# and activation of each FFN or block of experts.
@pytest.mark.parametrize(
    ("name", "ffns", "expert_blocks", "operations"),
    [
        ("llama with biases", 1, 0, 4 + 4),
        ("phi3", 1, 0, 4 + 3),  # gate and up in one tensor
        ("starcoder2", 1, 0, 4 + 3),  # no gate
        ("mixtral", 0, 1, 4 + 1 + 4),
        ("qwen3moe", 0, 1, 4 + 1 + 4),
        ("gpt-oss", 0, 1, 4 + 1 + 4),
        ("deepseek", 1, 1, 4 + 1 + 4 + 4),  # a shared expert
        ("deepseek2", 1, 1, 5 + 1 + 3 + 4),  # and the experts' gate and up in one tensor
        ("deepseek2 with MLA", 1, 1, 6 + 1 + 4 + 4),  # attn_k_b and attn_v_b
    ],
)
def test_each_layer_is_fused_and_gives_the_same_logits(
    tmp_path, name, ffns, expert_blocks, operations
):
    model = tmp_path / "model.gguf"
    write_model(model, name)
    stock, _ = logits.run(model, [], BATCHES)
    ours, log = logits.run(model, [BACKEND], BATCHES)
    logits.assert_agree(ours, stock)

    report, layers = read_report(log), len(BATCHES) * LAYERS
    assert report.ffns == ffns * layers
    assert report.expert_blocks == report.expert_sums == expert_blocks * layers
    assert report.groups == report.attentions == layers
    assert report.operations == operations * layers + len(BATCHES)  # and the output
    assert "sluice: declined" not in log


def test_compare_times_batches_of_a_model_with_experts(tmp_path):
    write_model(tmp_path / "model.gguf", "mixtral")
    result = compare.compare_experts(tmp_path / "model.gguf", BACKEND, threads=1, rounds=1)
    batches = sum(compare.BATCHED_TOKENS // size for size in compare.BATCHES)
    # One call to start up, one prompt, and three rounds of generation.
    assert result.expert_blocks == LAYERS * (2 + 3 * compare.GENERATED_TOKENS + batches)
    assert len(result.figures) == 2 + len(compare.BATCHES)
