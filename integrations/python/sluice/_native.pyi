from typing import Any, TypeAlias

# Two dimensions, with contiguous rows.
_Matrix: TypeAlias = Any
# Three, as [head][token][size], with contiguous vectors.
_Heads: TypeAlias = Any
# A cudaStream_t, for a call that has CUDA memory.
_Stream: TypeAlias = int | None
# A PyTorch tensor on the CPU.
_Torch: TypeAlias = Any

def version() -> str: ...
def note_fork() -> None: ...
def backends() -> list[str]: ...

# Each format's name, its sluice_dtype, the values and bytes in a block, and a row's alignment.
def formats() -> list[tuple[str, int, int, int, int]]: ...

class Context:
    def __init__(self, backend: str, threads: int, offload_mib: int) -> None: ...
    @property
    def backend(self) -> str: ...
    @property
    def threads(self) -> int: ...
    @property
    def warning(self) -> str | None: ...
    def activate(self, stream: _Stream, f: int, x: _Matrix, out: _Matrix) -> None: ...
    def gate(
        self,
        stream: _Stream,
        f: int,
        limit: float,
        up_offset: float,
        gate: _Matrix,
        up: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def softmax(
        self,
        stream: _Stream,
        scale: float,
        softcap: float,
        begin: Any,
        end: Any,
        x: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def convert(
        self,
        stream: _Stream,
        x: _Matrix,
        source: tuple[int, int] | None,
        out: _Matrix,
        target: tuple[int, int] | None,
    ) -> None: ...
    # Each sequence is q, k, v, out, mask, begin, end, keys, slopes and sinks.
    def attention(
        self,
        stream: _Stream,
        sequences: list[tuple[Any, ...]],
        k_format: tuple[int, int] | None,
        v_format: tuple[int, int] | None,
        scale: float,
        softcap: float,
        fast: bool,
    ) -> None: ...
    def norm(
        self,
        centred: bool,
        epsilon: float,
        weight: Any,
        bias: Any,
        residual: _Matrix | None,
        sum: _Matrix | None,
        x: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def add(self, x: _Matrix, y: _Matrix, out: _Matrix) -> None: ...
    def scale(self, factor: float, softcap: float, x: _Matrix, out: _Matrix) -> None: ...
    def rope_angles(
        self,
        frequency_factors: Any,
        numbers: tuple[float, ...],
        integers: tuple[int, ...],
        positions: Any,
        out: _Matrix,
    ) -> None: ...
    def rope(
        self,
        neox: bool,
        first: int,
        slots: Any,
        angles: _Matrix,
        x: _Heads,
        out: _Heads,
        format: tuple[int, int] | None,
    ) -> None: ...
    def delta_rule(
        self,
        states: tuple[Any, ...],
        scale: float,
        normalise: bool,
        epsilon: float,
        tiled: bool,
        key_heads: int,
        q: _Matrix,
        k: _Matrix,
        v: _Matrix,
        g: _Matrix,
        beta: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def selective_scan(
        self,
        states: tuple[Any, ...],
        dt_bias: Any,
        skip: Any,
        groups: int,
        x: _Matrix,
        dt: _Matrix,
        a: _Matrix,
        b: _Matrix,
        c: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def causal_conv(
        self,
        states: tuple[Any, ...],
        bias: Any,
        silu: bool,
        taps: _Matrix,
        x: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def route(
        self,
        bias: Any,
        integers: tuple[int, ...],
        scale: float,
        logits: _Matrix,
        experts: Any,
        weights: Any,
    ) -> None: ...
    def linear(self, stream: _Stream, weights: Weights, x: _Matrix, out: _Matrix) -> None: ...
    def ffn(
        self,
        stream: _Stream,
        f: int,
        limit: float,
        up_offset: float,
        gate: Weights | None,
        up: Weights,
        down: Weights,
        x: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def experts(
        self,
        stream: _Stream,
        f: int,
        limit: float,
        up_offset: float,
        named: list[tuple[int, Weights | None, Weights, Weights]],
        per_token: int,
        chosen: Any,
        weights: Any,
        x: _Matrix,
        out: _Matrix,
    ) -> None: ...
    def stack_linear(self, stack: Matrices, heads: int, x: _Matrix, out: _Matrix) -> None: ...
    def stack_experts(
        self,
        stream: _Stream,
        f: int,
        limit: float,
        up_offset: float,
        layers: tuple[Matrices | None, Matrices, Matrices],
        per_token: int,
        chosen: Any,
        weights: Any,
        x: _Matrix,
        out: _Matrix,
    ) -> None: ...
    # These return a new tensor, or None if they cannot read x.
    def linear_to_tensor(self, weights: Weights, x: _Torch, outputs: int, /) -> _Torch: ...
    def ffn_to_tensor(
        self,
        f: int,
        limit: float,
        up_offset: float,
        gate: Weights | None,
        up: Weights,
        down: Weights,
        x: _Torch,
        outputs: int,
    ) -> _Torch: ...
    # As in tensor_calls.h.
    def tensor_linear(self, *arguments: Any) -> Any: ...
    def tensor_linear_group(self, *arguments: Any) -> Any: ...
    def tensor_ffn(self, *arguments: Any) -> Any: ...
    def tensor_experts(self, *arguments: Any) -> Any: ...
    def tensor_attention(self, *arguments: Any) -> Any: ...
    def tensor_norm(self, *arguments: Any) -> Any: ...
    def tensor_add(self, *arguments: Any) -> Any: ...
    def tensor_scale(self, *arguments: Any) -> Any: ...

class Weights:
    def __init__(
        self,
        context: Context,
        stream: _Stream,
        matrix: _Matrix,
        format: tuple[int, int] | None,
        bias: Any,
        borrow: bool,
        fast: bool,
        transposed: bool = False,
        interleaved: bool = False,
    ) -> None: ...
    @property
    def backend(self) -> str: ...
    def read(self, format: tuple[int, int] | None, out: _Matrix) -> None: ...

class Matrices:
    def __init__(
        self,
        context: Context,
        matrices: _Heads,
        format: tuple[int, int] | None,
        biases: _Matrix | None,
        borrow: bool,
        fast: bool,
        transposed: bool,
        interleaved: bool,
    ) -> None: ...
    def read(self, index: int, format: tuple[int, int] | None, out: _Matrix) -> None: ...
