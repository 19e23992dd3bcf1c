"""The whole of two checks of which CI runs a part. `tools/test-llama --all` runs these."""

import pytest
from host import ROOT, check_long_perplexity, run_backend_ops


@pytest.mark.parametrize("op", ["FLASH_ATTN_EXT", "MUL_MAT", "MUL_MAT_ID"])
def test_backend_ops_passes_with_the_counts_in_the_docs(op):
    cases, report = run_backend_ops(op)
    ours = report.attentions if op == "FLASH_ATTN_EXT" else sum(report.products.values())
    assert f"| `{op}` | {cases:,} | {ours:,} |" in (ROOT / "docs/ggml-backend.md").read_text()


STEPS = (
    *("ADD", "SUB", "MUL", "DIV", "ADD_ID", "SCALE", "SQR", "FILL", "CLAMP"),
    *("CONT", "CPY", "DUP", "REPEAT", "CONCAT", "GET_ROWS", "SET_ROWS"),
    *("NORM", "RMS_NORM", "SOFT_MAX", "SUM_ROWS", "ARGSORT", "ROPE", "MUL_MAT_HADAMARD"),
    *("GATED_DELTA_NET", "SSM_SCAN", "SSM_CONV", "SOFTPLUS", "EXP", "NEG", "ARANGE"),
    *("TANH", "SIGMOID", "RELU", "SILU", "GELU", "GELU_ERF", "GELU_QUICK"),
    *("REGLU", "GEGLU", "SWIGLU", "GEGLU_ERF", "GEGLU_QUICK", "SWIGLU_OAI"),
    *(
        "RMS_NORM_MUL_ADD",
        "ADD_RMS_NORM",
        "NORM_MUL_ADD",
        "ROPE_SET_ROWS",
        "RMS_NORM_MUL_ROPE",
        "TOPK_MOE",
    ),
)


@pytest.mark.parametrize("op", STEPS)
def test_backend_ops_passes_for_each_small_step(op):
    _, report = run_backend_ops(op)
    assert report.steps > 0


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_perplexity_holds_over_four_long_windows(cache):
    check_long_perplexity(cache, windows=4)
