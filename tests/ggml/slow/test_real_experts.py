"""A real mixture of experts, which is a download of 2.7 GB."""

from host import BACKEND, compare, real_model

LAYERS, WINDOWS = 24, 8


def test_perplexity_holds_with_every_block_fused():
    model = real_model("Q8_0", experts=True)
    result = compare.compare(model, BACKEND, threads=2, rounds=0, windows=WINDOWS)
    assert result.drift(0.005) <= 0.005, result.figures
    assert result.expert_blocks == LAYERS * (1 + WINDOWS)  # one call warms up
