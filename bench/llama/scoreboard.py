"""Times whole models in llama-bench, beside stock's fastest setting and the machine's limits.

A run of every case rewrites this kind of CPU's page, and the README's figures.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import scoreboard_page as page
from families import Generated
from writer import FLOATS

BUILD = Path(__file__).resolve().parents[2] / "build"
FORMATS = (
    *("F32", "F16", "BF16", "F8_E4M3", "Q8_0", "Q6_K", "Q5_K", "Q5_1", "Q5_0", "Q4_K", "Q4_1"),
    *("Q4_0", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4", "Q3_K", "IQ3_S", "IQ3_XXS", "Q2_K", "Q2_0"),
    *("IQ2_S", "IQ2_XS", "IQ2_XXS", "TQ2_0", "TQ1_0", "IQ1_M", "IQ1_S", "Q1_0"),
)
QUICK = "^(qwen4b-(Q8_0|Q4_K|Q2_K)|qwen30b-Q4_K|glm47flash-Q4_K|qwen35_35b-Q4_K)$"
DEPTH = 8192
# llama-bench's options for the cells that one process times, with its count of repetitions.
SHORT, LONG = ["-p", "4", "-n", "16", "-r", "4"], ["-p", "4,512", "-n", "0", "-r", "1"]
DEEP = ["-p", "512", "-n", "16", "-r", "4", "-d", str(DEPTH)]
CELLS = {(512, 0): "prompt", (0, 16): "generation", (4, 0): "batch"}


@dataclass
class Case:
    family: str
    format: str
    caches: tuple[str, ...] = ()  # deep in a context, with each of these
    name: str = field(init=False)

    def __post_init__(self) -> None:
        self.name = f"{self.family}-{self.format}" + ("-deep" if self.caches else "")


CASES = [
    *(Case("qwen4b", format) for format in FORMATS),
    *(Case(name, "Q4_K") for name in ("qwen30b", "glm47flash", "qwen35_35b", "granite_tiny")),
    Case("oss20b", "MXFP4"),
    Case("qwen4b", "Q4_K", ("f16", "q8_0", "q5_1")),
    *(Case(name, "Q4_K", ("f16",)) for name in ("qwen30b", "glm47flash", "qwen35_35b")),
]


class Machine:
    """Its limits. A shared machine's memory changes speed by the second, so that is timed often."""

    def __init__(self, program: subprocess.Popen[str]) -> None:
        assert program.stdin and program.stdout
        self._ask, self._answers = program.stdin, program.stdout
        self.limits: dict[str, Any] = json.loads(self._answers.readline())
        self.reads: list[float] = []

    def time_reading(self) -> None:
        print(file=self._ask, flush=True)
        self.reads.append(float(self._answers.readline()))


def llama_bench(
    model: Path, threads: int, options: list[str], with_sluice: bool
) -> dict[str, float]:
    """The best of each cell's repetitions, in tokens a second."""
    environment = {
        k: v for k, v in os.environ.items() if k not in ("GGML_BACKEND_PATH", "LD_PRELOAD")
    }
    if with_sluice:
        environment["GGML_BACKEND_PATH"] = os.environ["SLUICE_GGML_BACKEND"]
    program = Path(os.environ["LLAMA_CPP_LIB_PATH"]) / "llama-bench"
    command = [str(program), "-m", str(model), "-t", str(threads), "-o", "json", "--no-warmup"]
    result = subprocess.run(command + options, env=environment, capture_output=True, text=True)
    if result.returncode != 0 or ("sluice: on" in result.stderr) != with_sluice:
        sys.exit(f"scoreboard: {' '.join(command + options)} failed:\n{result.stderr}")
    sys.stderr.writelines(re.findall("sluice: warning.*\n", result.stderr))
    tests = json.loads(result.stdout)
    return {CELLS[test["n_prompt"], test["n_gen"]]: max(test["samples_ts"]) for test in tests}


def race(model: Path, machine: Machine, rounds: int, options: list[str]) -> dict[str, list[float]]:
    """Stock's and Sluice's best. They take turns, so that a shared machine's drift reaches both."""
    best: dict[str, dict[str, float]] = {"0": {}, "1": {}, "sluice": {}}  # stock, by --repack
    threads = machine.limits["threads"]
    for _ in range(rounds):
        for who, rates in best.items():
            flags = [] if who == "sluice" else ["--repack", who]
            for cell, rate in llama_bench(model, threads, options + flags, who == "sluice").items():
                rates[cell] = max(rates.get(cell, 0), rate)
        machine.time_reading()
    return {
        cell: [max(best["0"][cell], best["1"][cell]), rate] for cell, rate in best["sluice"].items()
    }


def run(case: Case, machine: Machine, rounds: int) -> list[page.Row]:
    limits, earlier = machine.limits, len(machine.reads)
    generated, threads = Generated(case.family, case.format), limits["threads"]
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        generated.write(model := Path(folder) / "model.gguf")
        os.sync()  # or the first timings would share the machine with its writing
        title = generated.family.title
        if case.caches:
            # Filling the context takes minutes, so stock runs once: with its defaults, its fastest.
            stock = llama_bench(model, threads, DEEP, False)
            rows = []
            for cache in case.caches:
                ours = llama_bench(model, threads, [*DEEP, "-ctk", cache, "-ctv", cache], True)
                cells = {cell: page.Cell(stock[cell], ours[cell]) for cell in ours}
                rows.append(page.Row(title, case.format, cache, cells))
            return rows
        rates = race(model, machine, rounds, LONG) | race(model, machine, 2 * rounds, SHORT)
    peak = limits["f32" if case.format in FLOATS else "int8"]
    peak = max(peak, limits["bf16"]) if case.format == "BF16" else peak
    read = max(machine.reads[earlier:])
    multiplying = 1e9 * peak / (2 * generated.multiplies_per_prompt_token())
    most = {
        "prompt": multiplying,
        "generation": 1e9 * read / generated.bytes_per_step(1),
        "batch": min(multiplying, 4e9 * read / generated.bytes_per_step(4)),
    }
    cells = {cell: page.Cell(rates[cell][0], rates[cell][1], most[cell]) for cell in most}
    return [page.Row(title, case.format, None, cells)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/scoreboard", description=__doc__)
    parser.add_argument(
        "regex", nargs="?", help="of cases, such as qwen4b-Q4_K or qwen4b-Q4_K-deep"
    )
    parser.add_argument("--quick", action="store_const", const=QUICK, help="six cases")
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=3, metavar="N")
    args = parser.parse_args()
    try:
        wanted = re.compile(args.regex or args.quick or "", re.IGNORECASE)
    except re.error as error:
        parser.error(f"{args.regex} is no regular expression: {error}")
    if not (cases := [case for case in CASES if wanted.search(case.name)]):
        parser.error(f"no case matches; they are {', '.join(case.name for case in CASES)}")

    rows = []
    pipe = subprocess.PIPE
    with subprocess.Popen(
        os.environ["SLUICE_LIMITS"], stdin=pipe, stdout=pipe, text=True
    ) as program:
        machine = Machine(program)
        limits = machine.limits
        print(page.describe(limits), page.HEADER, sep="\n\n", flush=True)
        for case in cases:
            for row in run(case, machine, args.rounds):
                rows.append(row)
                print(row.line(), flush=True)
    print(f"\n{page.targets(rows, limits)}")
    if cases == CASES:
        limits["read"] = statistics.median(machine.reads)
        print(f"\nWrote {page.publish(rows, limits, args.rounds)}")


if __name__ == "__main__":
    main()
