"""What the tests of llama.cpp's programs share: where things are, and Sluice's exit report."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT / "bench/llama"))
import compare  # noqa: E402
import models  # noqa: E402

BACKEND = Path(os.environ["SLUICE_GGML_BACKEND"])
PROGRAMS = Path(os.environ["LLAMA_CPP_LIB_PATH"])
WITH_SLUICE = {**os.environ, "GGML_BACKEND_PATH": str(BACKEND), "SLUICE_VERBOSE": "1"}


def real_model(format: str, experts: bool = False) -> Path:
    names = models.REAL_EXPERTS if experts else models.REAL
    return models.real(ROOT / "build/llama/models", ROOT / "build/llama/source", format, names)


@dataclass
class Report:
    operations: int
    ffns: int
    attentions: int
    on_streams: int
    on_key_lists: int
    expert_blocks: int
    expert_sums: int
    groups: int
    graphs: int
    compiled: int
    regions: int
    phases: int
    steps: int
    hand_backs: int
    products: dict[str, int]  # by the format of their weights


def read_report(log: str) -> Report:
    found = re.search(
        r"sluice: \w+ took (\d+) operations and fused (\d+) FFNs; it ran attention (\d+) times "
        r"\((\d+) on several streams, (\d+) on lists of keys\); "
        r"it fused (\d+) blocks of experts \((\d+) with their sums\) and ran (\d+) groups.*\n"
        r"sluice: (\d+) graphs \((\d+) compiled\) ran in (\d+) regions of Sluice's, "
        r"with (\d+) phases and (\d+) small steps, and in (\d+) of ggml's",
        log,
    )
    assert found, log
    listed = "".join(re.findall(r"sluice: its products were (.*)", log))
    products = {format: int(count) for count, format in re.findall(r"(\d+) by (\w+)", listed)}
    return Report(*map(int, found.groups()), products)


def run_backend_ops(op: str, cases: str = "") -> tuple[int, Report]:
    """Runs the cases of test-backend-ops that match a regex, and asserts that they passed.

    Returns their number, and Sluice's report. A case that Sluice declines passes too,
    on ggml, so only the report shows what was tested.
    """
    command = [str(PROGRAMS / "test-backend-ops"), "-b", "CPU", "-o", op, "-p", cases]
    result = subprocess.run(command, env=WITH_SLUICE, capture_output=True, text=True)
    failures = [line for line in result.stdout.splitlines() if "FAIL" in line]
    assert result.returncode == 0 and not failures, "\n".join(failures) or result.stderr
    return int(re.findall(r"(\d+)/\1 tests passed", result.stdout)[0]), read_report(result.stderr)


def check_long_perplexity(cache: str, windows: int) -> None:
    """With f16 weights, whose products are all but exact, so that any change is attention's."""
    result = compare.compare_deep(
        real_model("F16"), BACKEND, threads=2, rounds=0, windows=windows, depth=0, cache=cache
    )
    assert result is not None
    assert result.drift(0.005) <= 0.005, result.figures
    assert result.attentions > 0
    assert "FLASH_ATTN_EXT" not in result.declined
