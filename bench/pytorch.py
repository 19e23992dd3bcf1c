"""Sluice beside PyTorch on the CPU, from Python, on one thread. tools/bench runs it."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import sluice

Function = Callable[[torch.Tensor], torch.Tensor]

# Enough that Python's own cost is a few percent, and few enough to stay in cache.
ELEMENTS = 1 << 19
ROUNDS = 201


def tanh_form(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(2 * (2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3))


# Sluice's, PyTorch's, and a form that does not cancel, to be run in float64.
FUNCTIONS: dict[str, tuple[Function, Function, Function]] = {
    "Tanh": (sluice.tanh, torch.tanh, torch.tanh),
    "Gelu": (
        partial(sluice.gelu, approximate="tanh"),
        partial(F.gelu, approximate="tanh"),
        tanh_form,
    ),
    "GeluErf": (sluice.gelu, F.gelu, lambda x: x * torch.erfc(-x / 2**0.5) / 2),
    "Sigmoid": (sluice.sigmoid, torch.sigmoid, torch.sigmoid),
    "Silu": (sluice.silu, F.silu, F.silu),
}


def worst_ulp(function: Function, reference: Function, low: float, high: float) -> float:
    x = torch.linspace(low, high, 16384)
    exact = reference(x.double())
    ulp = torch.exp2(exact.abs().clamp(min=2.0**-126).log2().floor() - 23)
    return float(((function(x) - exact).abs() / ulp).max())


def seconds(function: Function, x: torch.Tensor) -> float:
    start = time.perf_counter()
    function(x)
    return time.perf_counter() - start


def main() -> None:
    torch.set_num_threads(1)
    one_thread = sluice.Context(threads=1)
    x = 2 * torch.randn(ELEMENTS)
    results = {}
    for name, (ours, theirs, reference) in FUNCTIONS.items():
        pair = (partial(ours, context=one_thread), theirs)  # type: ignore[call-arg]
        rounds = [[seconds(function, x) for function in pair] for _ in range(ROUNDS)]
        rates = [ELEMENTS / statistics.median(times) / 1e9 for times in zip(*rounds, strict=True)]
        errors = {
            q / 4 + 0.125: worst_ulp(theirs, reference, q / 4, q / 4 + 0.25) for q in range(-36, 36)
        }
        worst = max(error for at, error in errors.items() if at > -3)
        results[name] = {
            "sluice": rates[0],
            "rate": rates[1],
            "ULP": worst,
            "curve": list(errors.items()),
        }
    json.dump({"version": torch.__version__.split("+")[0], "functions": results}, sys.stdout)


if __name__ == "__main__":
    main()
