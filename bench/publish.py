"""Turns a benchmark run into the tables and two pictures of the page for this kind of CPU."""

import argparse
import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.pyplot as plt
from pages import cpu_kind, write_page

COLOURS = {
    "Sluice": "#d1342f",
    "Highway": "#1f77b4",
    "oneDNN": "#2a9d55",
    "SLEEF": "#8e5bb5",
    "PyTorch": "#e08a00",
    "libm": "#666666",
}


@dataclass
class Result:
    rate: float
    ulp: float | None = None
    absolute: float | None = None
    curve: list[tuple[float, float]] = field(default_factory=list)

    def cell(self) -> str:
        error = f"{self.absolute:.1e}" if self.ulp is None else f"{self.ulp:.3g} ULP"
        return f"{self.rate:.2f} ({error})"


Results = dict[str, Result]


def read_suite(path: Path) -> Results:
    runs: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run in sorted(json.loads(path.read_text())["benchmarks"], key=lambda r: r["family_index"]):
        if run["run_type"] == "iteration":
            runs[run["run_name"].removesuffix("/real_time")].append(run)
    return {
        name: Result(
            statistics.median(run["rate"] for run in same),
            same[0].get("ULP"),
            same[0].get("absolute"),
            sorted((float(key[7:]), ulp) for key, ulp in same[0].items() if key[:7] == "ULP at "),
        )
        for name, same in runs.items()
    }


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def tables(results: Results, pytorch: dict[str, Any]) -> dict[str, str]:
    def rate(name: str, digits: int = 2) -> str:
        return f"{results[name].rate:.{digits}f}"

    def cell(name: str) -> str:
        return results[name].cell() if name in results else ""

    functions = dict.fromkeys(name.split("/")[1] for name in results if name.startswith("contest/"))
    libraries = [library for library in COLOURS if library != "PyTorch"]
    orders = {
        "horner": "x · (k₃x² + k₁)",
        "products": "(k₃x) · x² + k₁x",
        "fused": "x · (k₃x² + k₁), fused into the range reduction",
    }
    return {
        "contest": table(
            ["Function", *libraries],
            ([f"`{f}`", *(cell(f"contest/{f}/{who}") for who in libraries)] for f in functions),
        ),
        "pytorch": table(
            ["Function", "Sluice", f"PyTorch {pytorch['version']}"],
            (
                [f"`{f}`", f"{r['sluice']:.2f}", Result(r["rate"], r["ULP"]).cell()]
                for f, r in pytorch["functions"].items()
            ),
        ),
        "others": table(
            ["`Gelu` on f16", "`Gelu` on bf16", "`Gelu` gate", "`Silu` gate", "Softmax"],
            [
                [
                    *(rate(f"narrow/Gelu/{dtype}") for dtype in ("f16", "bf16")),
                    *(rate(f"gate/{f}/fused") for f in ("Gelu", "Silu")),
                    rate("softmax/f32"),
                ]
            ],
        ),
        "latency": table(
            ["Order of the cubic", "ns"],
            ([text, f"{1 / results[f'latency/Gelu/{o}'].rate:.1f}"] for o, text in orders.items()),
        ),
    }


def draw_speed_against_error(results: Results, path: Path) -> None:
    functions = ("Gelu", "GeluErf", "Tanh", "Silu")
    figure, axes = plt.subplots(
        1, 4, figsize=(10, 3.2), sharex=True, sharey=True, layout="constrained"
    )
    for function, axis in zip(functions, axes, strict=True):
        for library, colour in COLOURS.items():
            if (result := results.get(f"contest/{function}/{library}")) and result.ulp:
                axis.plot(result.ulp, result.rate, "o", color=colour, label=library, markersize=8)
        axis.set(title=function, xscale="log", xlabel="worst error on [-3, 9], ULP")
        axis.grid(alpha=0.3)
    axes[0].set(ylabel="10⁹ elements a second", ylim=0)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def draw_error_against_x(results: Results, path: Path) -> None:
    figure, axis = plt.subplots(figsize=(10, 3.6), layout="constrained")
    for library, colour in COLOURS.items():
        if result := results.get(f"contest/Gelu/{library}"):
            x, ulp = zip(*result.curve, strict=True)
            width = 2.5 if library == "Sluice" else 1.2
            axis.plot(
                x, [max(error, 0.1) for error in ulp], color=colour, label=library, linewidth=width
            )
    axis.set(title="Gelu", yscale="log", xlabel="x", ylabel="worst error, ULP")
    axis.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a folder with the files that tools/bench writes")
    parser.add_argument("docs", type=Path, help="the folder of performance.md")
    args = parser.parse_args()
    results = read_suite(args.run / "suite.json")
    pytorch = json.loads((args.run / "pytorch.json").read_text())

    made = tables(results, pytorch)
    made["machine"] = (args.run / "machine.txt").read_text().strip()
    backend = json.loads((args.run / "suite.json").read_text())["context"]["backend"]
    kind = cpu_kind((args.run / "cpuinfo.txt").read_text())
    folder = write_page(args.docs, f"{kind}-{backend}", made)

    # PyTorch ran in another process, so it is placed by its ratio to Sluice there.
    for function, r in pytorch["functions"].items():
        rate = r["rate"] / r["sluice"] * results[f"contest/{function}/Sluice"].rate
        results[f"contest/{function}/PyTorch"] = Result(rate, r["ULP"], curve=r["curve"])
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sluice"})
    draw_speed_against_error(results, folder / "speed-against-error.svg")
    draw_error_against_x(results, folder / "error-against-x.svg")


if __name__ == "__main__":
    main()
