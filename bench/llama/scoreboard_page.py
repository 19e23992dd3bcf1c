"""The scoreboard's tables, targets and chart, and the figures that the README takes from them."""

import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp
import matplotlib
import matplotlib.pyplot as plt
from writer import FLOATS

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "bench"))
from pages import cpu_kind, fill, list_pages  # noqa: E402

COLUMNS = {"prompt": "Prompt of 512", "generation": "Generation", "batch": "Batch of 4"}
HEADER = f"| Model | Weights | {' | '.join(COLUMNS.values())} |\n|" + " --- |" * 5
DENSE = "Qwen3-4B"
TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass
class Cell:
    """In tokens a second."""

    stock: float
    sluice: float
    limit: float = math.inf  # that is, unknown

    @property
    def gain(self) -> float:
        return self.sluice / self.stock

    def __str__(self) -> str:
        share = f", {self.sluice / self.limit:.0%}" if self.limit < math.inf else ""
        return f"{self.sluice:.{0 if self.sluice >= 100 else 1}f} ({self.gain:.2f}{TIMES}{share})"


@dataclass
class Row:
    model: str
    format: str
    cache: str | None  # only deep in a context
    cells: dict[str, Cell]

    def line(self) -> str:
        weights = self.format + (f", deep, {self.cache}" if self.cache else "")
        cells = (str(self.cells.get(column, "")) for column in COLUMNS)
        return f"| {self.model} | {weights} | {' | '.join(cells)} |"


def machine(limits: dict[str, Any]) -> str:
    return f"{cpu_kind(Path('/proc/cpuinfo').read_text())}-{limits['backend']}"


def describe(limits: dict[str, Any]) -> str:
    return (
        f"{limits['threads']} threads of `{machine(limits)}` read {limits['read']:.1f} GB/s, "
        f"and do {limits['int8']:.0f}·10⁹ int8 or {limits['f32']:.0f}·10⁹ f32 operations a second. "
        f"Stock is llama-cpp-python {llama_cpp.__version__}'s llama.cpp, built for this CPU."
    )


def block_prompts(rows: list[Row]) -> dict[str, float]:
    dense = (row for row in rows if row.model == DENSE and not row.cache)
    return {row.format: row.cells["prompt"].gain for row in dense if row.format not in FLOATS}


def targets(rows: list[Row], limits: dict[str, Any]) -> str:
    """Those that the rows can show."""
    lines = []

    def target(what: str, figure: float, least: float) -> None:
        lines.append(f"{'met' if figure >= least else 'MISSED':7}{what}: {figure:.2f} of {least}")

    for row in rows:
        for column, cell in row.cells.items():
            if cell.gain < 1.1 and cell.sluice < 0.9 * cell.limit:
                target(f"{row.model}, {row.format}, {column}, over stock", cell.gain, 1.1)
    if not lines:
        lines.append("met    every cell is 1.1 times stock, or at 90% of its limit")
    if prompts := block_prompts(rows):
        for format, gain in prompts.items():
            if gain < 1.5 or gain == min(prompts.values()):
                target(f"a prompt in {format}, over stock", gain, 1.5)
        target("the block formats' prompts", statistics.geometric_mean(prompts.values()), 2.1)
    if deep := {row.cache: row.cells for row in rows if row.model == DENSE and row.cache}:
        target(
            "a deep prompt", deep["f16"]["prompt"].gain, 3.5 if "avx3" in limits["backend"] else 2.3
        )
        target("deep generation", deep["f16"]["generation"].gain, 3.3)
        for column, cell in deep["q5_1"].items():
            target(f"deep {column}, q5_1 over q8_0", cell.sluice / deep["q8_0"][column].sluice, 0.8)
    return "\n".join(lines)


def draw(rows: list[Row], path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sluice"})
    figure, axes = plt.subplots(1, 3, figsize=(10, 9), sharey=True, layout="constrained")
    names = [f"{r.model}, {r.format}" + (f", deep, {r.cache}" if r.cache else "") for r in rows]
    for (column, title), axis in zip(COLUMNS.items(), axes, strict=True):
        gains = [row.cells[column].gain if column in row.cells else 1 for row in rows]
        colours = ["#1f77b4" if gain >= 1 else "#d1342f" for gain in gains]
        axis.barh(names, [gain - 1 for gain in gains], left=1, color=colours)
        axis.axvline(1, color="black", linewidth=0.8)
        axis.set(title=title, xscale="log", xlabel="times stock", xlim=(0.7, max(2, *gains) * 1.1))
        ticks = [tick for tick in (1, 1.5, 2, 3, 5, 10, 20) if tick <= max(2, *gains)]
        axis.set_xticks(ticks, map(str, ticks))
        axis.minorticks_off()
        axis.grid(axis="x", alpha=0.3)
    axes[0].set_ylim(len(rows) - 0.5, -0.5)
    figure.savefig(path, metadata={"Date": None})


def headline(rows: list[Row], limits: dict[str, Any]) -> str:
    def line(what: str, chosen: list[Row]) -> str:
        spans = []
        for column in "prompt", "generation":
            ends = {
                f"{pick(row.cells[column].gain for row in chosen):.1f}": 0 for pick in (min, max)
            }
            spans.append(" to ".join(ends) + TIMES)
        return f"| {what} | {' | '.join(spans)} |"

    dense = [row for row in rows if row.model == DENSE]
    return "\n".join(
        [
            f"| [Over stock](docs/benchmarks/{machine(limits)}/models.md), "
            f"on {limits['threads']} threads of `{machine(limits)}` | Prompt | Generation |",
            "| --- | --- | --- |",
            line(
                f"{DENSE} in Q4_K", [row for row in dense if row.format == "Q4_K" and not row.cache]
            ),
            line("The same after 8,192 tokens", [row for row in dense if row.cache == "f16"]),
            line(
                "The same in each block format",
                [r for r in dense if r.format not in FLOATS and not r.cache],
            ),
            line(
                "Experts, latent attention and hybrids",
                [r for r in rows if r.model != DENSE and not r.cache],
            ),
        ]
    )


def publish(rows: list[Row], limits: dict[str, Any], rounds: int, root: Path = ROOT) -> Path:
    folder = root / "docs/benchmarks" / machine(limits)
    folder.mkdir(parents=True, exist_ok=True)
    draw(rows, folder / "models.svg")
    parts = [
        f"# Whole models: {machine(limits)}",
        f"`tools/scoreboard --rounds {rounds}` writes this page. "
        "[Performance](../../performance.md#whole-models) has the method.",
        describe(limits),
        "![Each model's speed over stock's](models.svg)",
        "A cell is Sluice's tokens a second, that over stock, and its share of the limit.",
        "\n".join([HEADER, *(row.line() for row in rows)]),
    ]
    (folder / "models.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    list_pages(root / "docs")
    readme = root / "README.md"
    text = fill(readme.read_text(encoding="utf-8"), {"scoreboard": headline(rows, limits)})
    readme.write_text(text, encoding="utf-8")
    return folder / "models.md"
