"""The whole of two checks of which CI runs a part. `tools/test-llama --all` runs these."""

import pytest
from host import ROOT, check_long_perplexity, run_backend_ops


@pytest.mark.parametrize("op", ["FLASH_ATTN_EXT", "MUL_MAT", "MUL_MAT_ID"])
def test_backend_ops_passes_with_the_counts_in_the_docs(op):
    cases, report = run_backend_ops(op)
    ours = report.attentions if op == "FLASH_ATTN_EXT" else sum(report.products.values())
    assert f"| `{op}` | {cases:,} | {ours:,} |" in (ROOT / "docs/ggml-backend.md").read_text()


@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_perplexity_holds_over_four_long_windows(cache):
    check_long_perplexity(cache, windows=4)
