"""The FFN benchmark, built for Linux and for Windows, in turns. tools/bench --wine sets it up."""

import argparse
import re
import statistics
import subprocess
import sys

TARGET = 0.9
PROGRAMS = (
    ["build/release/bench/sluice_bench_ffn"],
    ["wine", "build/windows/bin/sluice_bench_ffn.exe"],
)


def rates(program: list[str], name: str) -> dict[tuple[str, ...], float]:
    """Of borrowed weights, by format, shape and rows."""
    out = subprocess.check_output([*program, name, "1"], text=True, errors="replace")
    # The first two figures of a line are for packed and for borrowed weights.
    lines = re.findall(r"^(\w+) +(\d+x\d+) +(\d+) +[\d.]+ +([\d.]+)", out, re.MULTILINE)
    return {tuple(cell): float(rate) for *cell, rate in lines}


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/bench --wine", description=__doc__)
    parser.add_argument("regex", nargs="?", default="^(f16|Q8_0|Q4_0|Q4_K|Q6_K)/2048x8192/(1|512)$")
    parser.add_argument("rounds", nargs="?", type=int, default=5)
    args = parser.parse_args()
    runs = [[rates(program, args.regex) for program in PROGRAMS] for _ in range(args.rounds)]
    print("| Weights | Shape | Rows | Linux | Wine | Ratio |\n|" + " --- |" * 6)
    missed = False
    for cell in runs[0][0]:
        linux, wine = (statistics.median(run[side][cell] for run in runs) for side in (0, 1))
        missed |= wine < TARGET * linux
        print(f"| {' | '.join(cell)} | {linux:.1f} | {wine:.1f} | {wine / linux:.2f} |")
    print(f"\nThe target is {TARGET} in every row: {'missed' if missed else 'met'}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
