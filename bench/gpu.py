"""Sluice on a GPU, beside a device copy, PyTorch and cuBLAS. tools/gpu-check runs it.

Each contender is captured in a CUDA graph, so that Python's overhead is not timed, and they are
replayed in turns. Operands are too large for L2, or rotate so that they are.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

import sluice

Call = Callable[[], object]
ROUNDS = 15
ROWS = (1, 4, 8, 16, 64, 512)


class Format(NamedTuple):
    values: int  # in a block
    size: int  # of a block, in bytes
    scale_at: int  # the byte at which the f16 scale is, or what stands for it
    deviation: float  # of random codes, at a scale of 1
    centre: float | None = None  # the second f16, if any, that gives those a mean of 0


FORMATS = {
    "Q8_0": Format(32, 34, 0, 74),
    "Q4_0": Format(32, 18, 0, 4.6),
    "Q4_1": Format(32, 20, 0, 4.6, -7.5),
    "Q5_0": Format(32, 22, 0, 9.2),
    "Q5_1": Format(32, 24, 0, 9.2, -15.5),
    "Q2_K": Format(256, 84, 80, 14, 1.5),
    "Q3_K": Format(256, 110, 108, 43),
    "Q4_K": Format(256, 144, 0, 260, 7.5),
    "Q5_K": Format(256, 176, 0, 530, 15.5),
    "Q6_K": Format(256, 210, 208, 1370),
    "IQ2_XXS": Format(256, 66, 0, 53),
    "IQ2_XS": Format(256, 74, 0, 56),
    "IQ2_S": Format(256, 82, 0, 57),
    "IQ3_XXS": Format(256, 98, 0, 143),
    "IQ3_S": Format(256, 110, 0, 140),
    "IQ4_NL": Format(32, 18, 0, 67),
    "IQ4_XS": Format(256, 136, 0, 1240),
    "MXFP4": Format(32, 17, 0, 2.9),
    "IQ1_S": Format(256, 50, 0, 7.3),
    "IQ1_M": Format(256, 56, 48, 7.3),
    "TQ1_0": Format(256, 54, 52, 0.82),
    "TQ2_0": Format(256, 66, 64, 1.2),
    "NVFP4": Format(64, 36, 0, 2.9),
    "Q1_0": Format(128, 18, 0, 1),
    "Q2_0": Format(64, 18, 0, 1.2),
}

# By weights and rows, at fast precision: the least share of a copy's bandwidth, and of the speed of
# cuBLAS in bf16.
OF_A_COPY = {("bf16", 1): 0.85, ("Q4_0", 1): 0.75, ("Q4_K", 1): 0.75, ("Q8_0", 1): 0.75}
OF_CUBLAS = {("bf16", rows): 1.0 for rows in (1, 8, 512)} | {(name, 512): 0.8 for name in FORMATS}


@dataclass(frozen=True)
class Sizes:
    device: str
    value_bytes: int
    width: int
    hidden: int
    layers: int


GPU = Sizes("cuda", 1 << 29, 4096, 14336, 4)
REHEARSAL = Sizes("cpu", 1 << 20, 256, 512, 2)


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


def verdict(ratio: float, least: float | None) -> str:
    if least is None:
        return f"{ratio:5.2f}"
    return f"{ratio:5.2f} (target {least:.2f}: {'met' if ratio >= least else 'MISSED'})"


def copy_bandwidth(sizes: Sizes) -> float:
    """Bytes read and written a second, by the faster of a memcpy and a kernel.

    In a graph, a memcpy may go to the copy engines, which are a third slower than the memory.
    """
    x, out = (torch.randn(sizes.value_bytes // 4, device=sizes.device) for _ in range(2))
    calls: dict[str, Call] = {
        "memcpy": partial(out.copy_, x),
        "kernel": partial(torch.neg, x, out=out),
    }
    copy = 2 * sizes.value_bytes / min(race(calls, sizes.device).values())
    print(f"A copy reads and writes {copy / 1e9:.0f} GB/s")
    return copy


def values(sizes: Sizes, copy: float) -> None:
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
            seconds = race({"ours": into_out, "theirs": theirs}, sizes.device)
            rate = passes * sizes.value_bytes / seconds["ours"]
            share = verdict(rate / copy, None if name == "softmax" else 0.9)
            print(
                f"{name:8} {dtype!s:15} {rate / 1e9:6.0f} GB/s; "
                f"x PyTorch {seconds['theirs'] / seconds['ours']:5.2f}; of a copy {share}"
            )


def silu_gate(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


def random_matrix(format: str, rows: int, cols: int, device: str) -> torch.Tensor:
    """Weights that keep a layer's outputs about as large as its inputs."""
    if format == "bf16":
        return torch.randn(rows, cols, device=device, dtype=torch.bfloat16).div(cols**0.5)
    count, size, scale_at, deviation, centre = FORMATS[format]
    blocks = torch.randint(256, (rows * cols // count, size), device=device, dtype=torch.uint8)
    scales = (torch.rand(len(blocks), 1, device=device) + 0.5) / deviation / cols**0.5
    if format == "MXFP4":
        fields = (scales.log2().round() + 127).to(torch.uint8)
    elif format == "NVFP4":
        fields = scales.expand(-1, 4).to(torch.float8_e4m3fn).view(torch.uint8)
    elif format == "IQ1_M":  # its f16 is the top nibbles of four 16-bit fields
        shifts = torch.arange(0, 16, 4, device=device)
        nibbles = (scales.half().view(torch.int16) >> shifts & 0xF).to(torch.uint8)
        fields = blocks[:, scale_at:].clone()
        fields[:, 1::2] = fields[:, 1::2] & 0xF | nibbles << 4
    else:
        scales *= torch.randn_like(scales).sign()
        halves = scales if centre is None else torch.cat((scales, scales * centre), 1)
        fields = halves.half().view(torch.uint8)
    blocks[:, scale_at : scale_at + fields.shape[1]] = fields
    return blocks.reshape(rows, -1)


class Model:
    """A stack of gated FFNs: in Sluice as they are, and for cuBLAS decoded to bf16."""

    def __init__(self, sizes: Sizes, format: str, **options: Any) -> None:
        shapes = ((sizes.hidden, sizes.width),) * 2 + ((sizes.width, sizes.hidden),)
        self.packed = []
        self.stock = []
        for _ in range(sizes.layers):
            matrices = [random_matrix(format, *shape, sizes.device) for shape in shapes]
            self.packed.append([sluice.Weights(m, format=format, **options) for m in matrices])
            gate, up, down = (sluice.convert(m, "bf16", format=format) for m in matrices)
            # cuBLAS is quickest with gate and up as one matrix, so it gets them so.
            self.stock.append((torch.cat((gate, up)), down))
        self.layer_bytes = sum(matrix.nbytes for matrix in matrices)

    def ours(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [
            sluice.ffn(x, "silu", gate=gate, up=up, down=down) for gate, up, down in self.packed
        ]

    def cublas(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [
            F.linear(silu_gate(*F.linear(x, both).chunk(2, -1)), down) for both, down in self.stock
        ]


def ffn(sizes: Sizes, copy: float, format: str, variant: str = "", **options: Any) -> None:
    model = Model(sizes, format, **{"precision": "fast", **options})
    for rows in ROWS:
        x = torch.randn(rows, sizes.width, device=sizes.device, dtype=torch.bfloat16)
        name = f"{format + variant:13} {rows:3} rows"
        require_agreement(name, model.ours(x)[0], model.cublas(x)[0])
        calls: dict[str, Call] = {
            "ours": partial(model.ours, x),
            "cublas": partial(model.cublas, x),
        }
        seconds = race(calls, sizes.device)
        layer = seconds["ours"] / sizes.layers
        case = (format + variant, rows)
        line = f"{name}: {layer * 1e6:7.1f} us; "
        line += f"x cuBLAS {verdict(seconds['cublas'] / seconds['ours'], OF_CUBLAS.get(case))}"
        if rows == 1:
            line += f"; of a copy {verdict(model.layer_bytes / layer / copy, OF_A_COPY.get(case))}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="try the script, small, on the CPU")
    sizes = REHEARSAL if parser.parse_args().rehearse else GPU
    if sizes is GPU and not torch.cuda.is_available():
        sys.exit("bench/gpu.py: PyTorch finds no GPU")
    name = torch.cuda.get_device_name() if sizes is GPU else "A rehearsal on the CPU"
    print(f"{name}, PyTorch {torch.__version__}, Sluice {sluice.__version__}")
    warnings.filterwarnings("error", "cuBLASLt")  # a fallback's figures would mislead
    copy = copy_bandwidth(sizes)
    values(sizes, copy)
    print(f"A gated FFN of {sizes.width} x {sizes.hidden}, beside cuBLAS in bf16")
    for format in ("bf16", *FORMATS):
        ffn(sizes, copy, format)
    for format in ("bf16", "Q4_0"):
        ffn(sizes, copy, format, " full", precision="full")
    for format in ("Q4_0", "Q6_K"):
        ffn(sizes, copy, format, " borrowed", borrow=True)


if __name__ == "__main__":
    main()
