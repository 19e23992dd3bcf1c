"""Sluice on a GPU, beside a device copy, PyTorch and cuBLAS. tools/gpu-check runs it.

Each contender is captured in a CUDA graph, so that Python's overhead is not timed, and they are
replayed in turns. Operands are too large for L2, or rotate so that they are.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

import sluice

Call = Callable[[], object]
ROUNDS = 15


@dataclass(frozen=True)
class Sizes:
    device: str
    value_bytes: int
    width: int
    hidden: int
    layers: int


GPU = Sizes("cuda", 1 << 29, 4096, 14336, 4)
REHEARSAL = Sizes("cpu", 1 << 20, 64, 224, 2)


def timer(call: Call, device: str) -> Callable[[], float]:
    """A function that runs `call` once and returns the seconds that it took."""
    call()
    if device == "cpu":

        def on_cpu() -> float:
            start = time.perf_counter()
            call()
            return time.perf_counter() - start

        return on_cpu

    repeats = 5
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()

    def on_gpu() -> float:
        start, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        graph.replay()  # the GPU is still busy with this when the timed one is queued
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / repeats

    return on_gpu


def race(calls: Mapping[str, Call], device: str) -> dict[str, float]:
    timers = {name: timer(call, device) for name, call in calls.items()}
    rounds = [{name: run() for name, run in timers.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in calls}


def require_agreement(name: str, ours: torch.Tensor, theirs: torch.Tensor) -> None:
    """PyTorch rounds each intermediate to 16 bits, so this is only a check of the set-up."""
    distance = (ours.float() - theirs.float()).norm() / theirs.float().norm()
    if not distance < 2e-2:
        sys.exit(
            f"{name}: Sluice and PyTorch are {distance:.2g} apart, so timing them is pointless"
        )


def verdict(ratio: float, least: float) -> str:
    return f"{ratio:5.2f} (target {least:.2f}: {'met' if ratio >= least else 'MISSED'})"


def values(sizes: Sizes) -> float:
    """Prints the activations' figures, and returns the copy's bytes read and written a second."""
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        shape = (sizes.value_bytes // dtype.itemsize // 4096, 4096)
        x, up, out = (torch.randn(shape, device=sizes.device, dtype=dtype) for _ in range(3))
        cases: dict[str, tuple[int, Call, Callable[[], torch.Tensor]]] = {
            "Gelu": (2, partial(sluice.gelu, x, "tanh"), partial(F.gelu, x, approximate="tanh")),
            "GeluErf": (2, partial(sluice.gelu, x), partial(F.gelu, x)),
            "Silu": (2, partial(sluice.silu, x), partial(F.silu, x)),
            "Tanh": (2, partial(sluice.tanh, x), x.tanh),
            "gate": (3, partial(sluice.gate, x, up, "silu"), partial(silu_gate, x, up)),
            "softmax": (2, partial(sluice.softmax, x), partial(x.softmax, -1)),
        }
        for name, (passes, ours, theirs) in cases.items():
            into_out = partial(ours, out=out)  # type: ignore[call-arg]
            into_out()
            require_agreement(name, out, theirs())
            calls: dict[str, Call] = {
                "copy": partial(out.copy_, x),
                "ours": into_out,
                "theirs": theirs,
            }
            seconds = race(calls, sizes.device)
            copy = 2 * sizes.value_bytes / seconds["copy"]
            rate = passes * sizes.value_bytes / seconds["ours"]
            share = f"{rate / copy:5.2f}" if name == "softmax" else verdict(rate / copy, 0.9)
            print(
                f"{name:8} {dtype!s:15} {rate / 1e9:6.0f} GB/s; "
                f"x PyTorch {seconds['theirs'] / seconds['ours']:5.2f}; of a copy {share}"
            )
    print(f"A copy reads and writes {copy / 1e9:.0f} GB/s")
    return copy


def silu_gate(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


def ffn(sizes: Sizes, copy: float) -> None:
    def matrix(rows: int, cols: int) -> torch.Tensor:
        return torch.randn(rows, cols, device=sizes.device, dtype=torch.bfloat16).div(cols**0.5)

    # cuBLAS is quickest with gate and up as one matrix, so it gets them so.
    stock = [
        (matrix(2 * sizes.hidden, sizes.width), matrix(sizes.width, sizes.hidden))
        for _ in range(sizes.layers)
    ]
    packed = [
        [sluice.Weights(m, precision="fast") for m in (*both.chunk(2), down)]
        for both, down in stock
    ]

    def ours(x: torch.Tensor) -> list[torch.Tensor]:
        return [sluice.ffn(x, "silu", gate=gate, up=up, down=down) for gate, up, down in packed]

    def cublas(x: torch.Tensor) -> list[torch.Tensor]:
        return [F.linear(silu_gate(*F.linear(x, both).chunk(2, -1)), down) for both, down in stock]

    weights = 3 * sizes.width * sizes.hidden
    for rows in (1, 4, 16, 512):
        x = torch.randn(rows, sizes.width, device=sizes.device, dtype=torch.bfloat16)
        require_agreement(f"FFN of {rows}", ours(x)[0], cublas(x)[0])
        seconds = race({"ours": partial(ours, x), "cublas": partial(cublas, x)}, sizes.device)
        layer = seconds["ours"] / sizes.layers
        lead = seconds["cublas"] / seconds["ours"]
        line = f"bf16 FFN {sizes.width} x {sizes.hidden}, {rows:3} rows: {layer * 1e6:7.1f} us; "
        line += f"x cuBLAS {verdict(lead, 1) if rows in (1, 512) else f'{lead:5.2f}'}"
        if rows == 1:
            line += f"; of a copy {verdict(2 * weights / layer / copy, 0.85)}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="try the script, small, on the CPU")
    sizes = REHEARSAL if parser.parse_args().rehearse else GPU
    if sizes is GPU and not torch.cuda.is_available():
        sys.exit("bench/gpu.py: PyTorch finds no GPU")
    name = torch.cuda.get_device_name() if sizes is GPU else "A rehearsal on the CPU"
    print(f"{name}, PyTorch {torch.__version__}, Sluice {sluice.__version__}")
    ffn(sizes, values(sizes))


if __name__ == "__main__":
    main()
