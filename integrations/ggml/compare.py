"""Runs a model on llama.cpp with and without Sluice. integrations/ggml/compare sets it up."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp
import models

BUILD = Path(__file__).resolve().parents[2] / "build"
MOST_DRIFT = 0.01


class Worker:
    """Its own process, so that its peak memory is its own. llama.cpp's log goes to a file."""

    def __init__(self, model: Path, threads: int, backend: Path | None) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        command = [sys.executable, Path(__file__).with_name("worker.py"), model, threads, backend]
        self._process = subprocess.Popen(
            [str(part) for part in command if part is not None],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "SLUICE_VERBOSE": "1", "OPENBLAS_NUM_THREADS": "1"},
            text=True,
        )
        self.features = self.ask("features")

    def ask(self, *request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return json.loads(answer)
        sys.exit("compare: " + "\n".join(self.finish().splitlines()[-4:]))

    def finish(self) -> str:
        self._process.communicate()
        with self._log:
            self._log.seek(0)
            return self._log.read()


@dataclass
class Comparison:
    """Each figure is a pair: without Sluice, and with it."""

    figures: dict[str, list[float]]
    operations: int
    fused: int
    features: str

    @property
    def drift(self) -> float:
        stock, sluice = self.figures.get("perplexity", (1, 1))
        return abs(sluice / stock - 1)


def compare(model: Path, backend: Path, threads: int, rounds: int, windows: int) -> Comparison:
    workers = [Worker(model, threads, None), Worker(model, threads, backend)]

    def medians(times: int, *request: object) -> list[float]:
        # They take turns, so that a shared machine's drift reaches both alike.
        turns = [[worker.ask(*request) for worker in workers] for _ in range(times)]
        return [statistics.median(column) for column in zip(*turns, strict=True)]

    figures = {}
    if rounds:
        figures["prompt"] = medians(rounds, "prompt_rate")
        figures["generation"] = medians(3 * rounds, "generation_rate", 16)
    figures["memory"] = medians(1, "peak_mib")
    if windows:
        figures["perplexity"] = medians(1, "perplexity", windows)
    workers[0].finish()
    counts = re.findall(r"took (\d+) operations, fused (\d+)", workers[1].finish())
    operations, fused = map(int, counts[0]) if counts else (0, 0)
    return Comparison(figures, operations, fused, workers[0].features)


def row(name: str, result: Comparison) -> str:
    cells = []
    for figure, digits in ("prompt", 1), ("generation", 1), ("perplexity", 3), ("memory", 0):
        stock, sluice = result.figures.get(figure, (0, 0))
        ratio = f"{sluice / (stock or 1):.{max(digits + 1, 2)}f}"
        cells.append(f"{stock:.{digits}f} → {sluice:.{digits}f} ({ratio}×)" if stock else "")  # noqa: RUF001
    return f"| {name} | {' | '.join(cells)} | {result.fused} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="integrations/ggml/compare", description=__doc__)
    parser.add_argument("model", type=Path, nargs="?", help="a GGUF file")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="of timing")
    parser.add_argument("--windows", type=int, default=16, help="of 512 tokens, for perplexity")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.windows) < 1 or args.windows > 100:
        parser.error("--threads and --rounds must be at least 1, and --windows from 1 to 100")
    if args.model and not args.model.is_file():
        parser.error(f"{args.model} is not a file")

    jobs = [(args.model, args.windows)]
    if args.model is None:
        folder, source = BUILD / "llama/models", BUILD / "llama/source"
        formats = ("Q8_0", "Q4_0", "Q4_K_M")
        jobs = [(models.real(folder, source, format), args.windows) for format in ("F16", *formats)]
        jobs += [(models.generated(folder, format), 0) for format in formats]

    problems = []
    for index, (model, windows) in enumerate(jobs):
        backend = Path(os.environ["SLUICE_GGML_BACKEND"])
        result = compare(model, backend, args.threads, args.rounds, windows)
        if index == 0:
            print(f"llama-cpp-python {llama_cpp.__version__}, {args.threads} threads")
            print(f"{result.features}\n\nStock → with Sluice:\n")
            print("| Model | Prompt, tokens/s | Generation | Perplexity | Peak MiB | Fused FFNs |")
            print("| --- " * 6 + "|")
        print(row(model.stem, result), flush=True)
        if result.operations == 0:
            problems.append(f"Sluice took no operation of {model.name}")
        if not result.drift <= MOST_DRIFT:
            problems.append(f"the perplexity of {model.name} moved by {result.drift:.2%}")
    for problem in problems:
        print(f"compare: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
