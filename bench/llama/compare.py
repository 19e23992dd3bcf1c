"""Runs a model on llama.cpp with and without Sluice. integrations/ggml/compare sets it up."""

import argparse
import itertools
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llama_cpp
import models
from families import FAMILIES, Generated
from worker import CACHES, WINDOW

BUILD = Path(__file__).resolve().parents[2] / "build"
MOST_DRIFT = 0.01
LONG_WINDOW = 4096  # for perplexity deep in a context
GENERATED_TOKENS = 16
BATCHES = (4, 8, 16, 32)
BATCHED_TOKENS = 64  # in each timing of a batch size


class Worker:
    """Its own process, so that its peak memory is its own. llama.cpp's log goes to a file."""

    def __init__(
        self, model: Path, threads: int, backend: Path | None, repack: bool = True
    ) -> None:
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        script = Path(__file__).with_name("worker.py")
        command = [sys.executable, script, model, threads, "repack" if repack else "plain", backend]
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
    """Each figure is a pair: without Sluice, and with it. The counts are from its exit report."""

    figures: dict[str, list[float]]
    operations: int
    fused: int
    attentions: int
    expert_blocks: int
    declined: set[str]  # operations, such as MUL_MAT
    features: str
    in_f32: Callable[[], float]  # measures the perplexity of the same weights in f32, on stock
    depth: int = 0

    def drift(self, bound: float) -> float:
        """How much further Sluice's perplexity is than stock's from that of the weights in f32.

        That is at most their distance from each other. So where this is within `bound` it is the
        result, which spares a copy of the model. Raises KeyError if none was measured.
        """
        stock, sluice = self.figures["perplexity"]
        if (apart := abs(math.log(sluice / stock))) <= bound:
            return apart
        exact = self.in_f32()
        return abs(math.log(sluice / exact)) - abs(math.log(stock / exact))


class Race:
    """Stock llama.cpp and Sluice, on one model."""

    def __init__(self, model: Path, backend: Path, threads: int, rounds: int) -> None:
        self.stock = Worker(model, threads, None)
        # Where nothing is timed, Sluice also gets the weights that ggml has matrix kernels for.
        self.sluice = Worker(model, threads, backend, repack=rounds > 0)
        self.workers = [self.stock, self.sluice]
        # Repacking is ggml's default, but with some formats and CPUs it is faster without.
        if rounds:
            self.workers.append(Worker(model, threads, None, repack=False))
        self.model, self.threads, self.rounds = model, threads, rounds
        self.requests: list[tuple[object, ...]] = []  # those that lead to the perplexity
        self.figures: dict[str, list[float]] = {}

    def measure(self, figure: str, *request: object) -> None:
        self.figures[figure] = [self.stock.ask(*request), self.sluice.ask(*request)]

    def measure_perplexity(self, *arguments: int) -> None:
        self.requests.append(("perplexity", *arguments))
        self.measure("perplexity", *self.requests[-1])

    def perplexity_in_f32(self) -> float:
        with tempfile.TemporaryDirectory(dir=BUILD) as folder:
            models.quantise(self.model, path := Path(folder) / "f32.gguf", "ALL_F32")
            worker = Worker(path, self.threads, None)
            answers = [worker.ask(*request) for request in self.requests]
            worker.finish()
        return float(answers[-1])

    def take_turns(self, figure: str, times: int, *request: object) -> None:
        """In turns, so that a shared machine's drift reaches all alike."""
        turns = [[worker.ask(*request) for worker in self.workers] for _ in range(times)]
        repacked, sluice, plain = map(statistics.median, zip(*turns, strict=True))
        self.figures[figure] = [max(repacked, plain), sluice]

    def time(self, saved: str | None = None) -> None:
        """At the start of a context, or after a saved one."""
        self.take_turns("prompt", self.rounds, "prompt_rate", saved)
        self.take_turns("generation", 3 * self.rounds, "generation_rate", GENERATED_TOKENS, saved)

    def finish(self, depth: int = 0) -> Comparison:
        log = {worker: worker.finish() for worker in self.workers}[self.sluice]
        counts = re.findall(
            r"took (\d+) operations and fused (\d+) .* ran attention (\d+) .* fused (\d+) blocks",
            log,
        )
        operations, fused, attentions, blocks = map(int, counts[0]) if counts else (0, 0, 0, 0)
        declined = set(re.findall(r"sluice: declined (\w+)", log))
        features = self.stock.features
        return Comparison(
            self.figures,
            operations,
            fused,
            attentions,
            blocks,
            declined,
            features,
            self.perplexity_in_f32,
            depth,
        )


def compare(model: Path, backend: Path, threads: int, rounds: int, windows: int) -> Comparison:
    """At the start of a context. 0 rounds or windows leaves out the speeds or the perplexity."""
    race = Race(model, backend, threads, rounds)
    if rounds:
        race.time()
    race.measure("memory", "peak_mib")
    if windows:
        race.measure_perplexity(windows)
    return race.finish()


def compare_experts(model: Path, backend: Path, threads: int, rounds: int) -> Comparison:
    """Prompts, generation and small batches, in which few tokens share an expert."""
    race = Race(model, backend, threads, rounds)
    race.time()
    for size in BATCHES:
        race.take_turns(f"batch of {size}", rounds, "batch_rate", size, BATCHED_TOKENS)
    return race.finish()


def compare_deep(
    model: Path, backend: Path, threads: int, rounds: int, windows: int, depth: int, cache: str
) -> Comparison | None:
    """After `depth` tokens, or as many as the model allows. None if it cannot have that cache."""
    race = Race(model, backend, threads, rounds)
    longest = max(race.stock.ask("trained_tokens") // WINDOW, 1) * WINDOW
    depth, window = min(depth, longest - WINDOW), min(LONG_WINDOW, longest)
    tokens = max(depth + WINDOW, window)
    started = [worker.ask("new_context", tokens, cache) for worker in race.workers]
    if not started[0]:
        race.finish()
        return None
    if not all(started):
        sys.exit(f"compare: only stock llama.cpp can give {model.name} a {cache} cache")
    if rounds and depth:
        with tempfile.NamedTemporaryFile() as saved:
            race.sluice.ask("save_context", saved.name, depth)
            race.time(saved.name)
    if windows:
        race.requests.append(("new_context", tokens, "f16"))
        race.measure_perplexity(windows, window)
    return race.finish(depth)


def cells(result: Comparison, *figures: str) -> list[str]:
    texts = []
    for figure in figures:
        digits = {"perplexity": 3, "memory": 0}.get(figure, 1)
        stock, sluice = result.figures.get(figure, (0, 0))
        ratio = f"{sluice / (stock or 1):.{max(digits + 1, 2)}f}"
        texts.append(f"{stock:.{digits}f} → {sluice:.{digits}f} ({ratio}×)" if stock else "")  # noqa: RUF001
    return texts


def print_row(*texts: object) -> None:
    print(f"| {' | '.join(map(str, texts))} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))


def drift_problems(name: str, result: Comparison) -> list[str]:
    if (drift := result.drift(MOST_DRIFT)) <= MOST_DRIFT:
        return []
    return [f"the perplexity of {name} is {drift:.2%} further than stock's from that in f32"]


@dataclass
class Job:
    model: Path
    has_text: bool = True  # random weights have no perplexity
    deep: bool = True


def print_start_table(jobs: Sequence[Job], backend: Path, args: argparse.Namespace) -> list[str]:
    """Returns the problems that it found."""
    problems = []
    for job in jobs:
        windows = args.windows if job.has_text else 0
        result = compare(job.model, backend, args.threads, args.rounds, windows)
        if job is jobs[0]:
            print(f"llama-cpp-python {llama_cpp.__version__}, {args.threads} threads")
            print(f"{result.features}\n\nStock → with Sluice, at the start of a context:\n")
            print_header(
                "Model", "Prompt, tokens/s", "Generation", "Perplexity", "Peak MiB", "Fused FFNs"
            )
        figures = cells(result, "prompt", "generation", "perplexity", "memory")
        print_row(job.model.stem, *figures, result.fused)
        if result.operations == 0:
            problems.append(f"Sluice took no operation of {job.model.name}")
        if windows:
            problems += drift_problems(job.model.name, result)
    return problems


def print_deep_table(jobs: Sequence[Job], backend: Path, args: argparse.Namespace) -> list[str]:
    """Returns the problems that it found."""
    problems = []
    print("\nDeep in a context:\n")
    print_header(
        "Model", "Cache", "After", "Prompt, tokens/s", "Generation", "Perplexity", "Attentions"
    )
    for job, cache in itertools.product(jobs, CACHES):
        windows = args.long_windows if job.has_text else 0
        result = compare_deep(
            job.model, backend, args.threads, args.rounds, windows, args.depth, cache
        )
        if result is None:
            print_row(job.model.stem, cache, "llama.cpp has no such cache for it", *[""] * 4)
            continue
        figures = cells(result, "prompt", "generation", "perplexity")
        print_row(job.model.stem, cache, result.depth, *figures, result.attentions)
        name = f"{job.model.name} with a {cache} cache"
        if "FLASH_ATTN_EXT" in result.declined:
            problems.append(f"Sluice declined attention of {name}")
        if windows:
            problems += drift_problems(name, result)
    return problems


def print_experts_table(
    paths: Sequence[Path], backend: Path, args: argparse.Namespace
) -> list[str]:
    """Returns the problems that it found."""
    problems = []
    batches = [f"batch of {size}" for size in BATCHES]
    print(f"\nExperts, stock → with Sluice, on {args.threads} threads:\n")
    titles = "Model", "Prompt, tokens/s", "Generation", "GB/s of weights"
    print_header(*titles, *map(str.capitalize, batches), "Fused blocks")
    for path in paths:
        result = compare_experts(path, backend, args.threads, args.rounds)
        gigabytes = models.bytes_per_token(path) / 1e9
        result.figures["reads"] = [rate * gigabytes for rate in result.figures["generation"]]
        figures = cells(result, "prompt", "generation", "reads", *batches)
        print_row(path.stem, *figures, result.expert_blocks)
        if result.expert_blocks == 0:
            problems.append(f"Sluice fused no block of experts of {path.name}")
    return problems


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="integrations/ggml/compare", description=__doc__)
    add = parser.add_argument
    add("model", type=Path, nargs="?", help="a GGUF file")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=3, help="of timing")
    add("--windows", type=int, default=16, help=f"of {WINDOW} tokens, for perplexity")
    add("--depth", type=int, default=8192, help="tokens before the deep timings; 0 for none")
    add("--long-windows", type=int, default=2, help=f"of {LONG_WINDOW} tokens, for each cache")
    add(
        "--layers",
        type=int,
        default=FAMILIES["llama1b"].real_layers,
        help="of the generated models",
    )
    add("--experts", action="store_true", help="only the table for models with experts")
    add("--expert-layers", type=int, default=4, help="of the generated models with experts")
    args = parser.parse_args()
    if not 2 <= args.expert_layers <= FAMILIES["oss20b"].real_layers:
        parser.error(f"--expert-layers must be from 2 to {FAMILIES['oss20b'].real_layers}")
    if min(args.threads, args.rounds, args.windows) < 1 or args.windows > 100:
        parser.error("--threads and --rounds must be at least 1, and --windows from 1 to 100")
    if (
        args.depth < 0
        or not 0 <= args.long_windows <= 12
        or not 1 <= args.layers <= FAMILIES["llama1b"].real_layers
    ):
        parser.error(
            "--depth must be at least 0, --long-windows from 0 to 12, --layers from 1 to 16"
        )
    if args.model and not args.model.is_file():
        parser.error(f"{args.model} is not a file")
    return args


def default_jobs(folder: Path, layers: int) -> list[Job]:
    source, formats = BUILD / "llama/source", ("Q8_0", "Q4_0", "Q4_K_M")
    jobs = [Job(models.real(folder, source, f), deep=f == "F16") for f in ("F16", *formats)]
    return jobs + [
        Job(Generated("llama1b", f, layers).kept_in(folder), has_text=False, deep=f == "Q4_K_M")
        for f in formats
    ]


def main() -> int:
    args = parse_arguments()
    backend, folder = Path(os.environ["SLUICE_GGML_BACKEND"]), BUILD / "llama/models"
    problems = []
    if not args.experts:
        jobs = [Job(args.model)] if args.model else default_jobs(folder, args.layers)
        problems += print_start_table(jobs, backend, args)
        if args.depth:
            problems += print_deep_table([job for job in jobs if job.deep], backend, args)
    if args.model is None:
        paths = [
            Generated(name, format, args.expert_layers).kept_in(folder)
            for name, format in (("qwen30b", "Q4_K"), ("oss20b", "MXFP4"))
        ]
        problems += print_experts_table(paths, backend, args)
    elif args.experts:
        problems += print_experts_table([args.model], backend, args)
    for problem in problems:
        print(f"compare: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
