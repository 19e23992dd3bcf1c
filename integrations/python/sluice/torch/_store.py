"""The only copy of a parameter's values, as Sluice's weights."""

import copy
import itertools
import secrets
import threading
from dataclasses import dataclass
from typing import Literal
from weakref import WeakValueDictionary, ref

import torch
from torch import Tensor

from .. import _native
from .._context import Context, default_context
from .._convert import convert
from .._weights import Weights

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
BLOCK_VALUES = 32  # in Q8_0 and Q4_0

Split = Literal["none", "halves", "alternate"]


@dataclass(frozen=True)
class Layout:
    """How to store a matrix, or one matrix for each expert."""

    transposed: bool = False  # the parameter is [inputs, outputs]
    split: Split = "none"  # how the outputs divide into gate and up
    table: bool = False  # an embedding reads it too, so it stays in rows
    format: str | None = None  # as asked for; Store.format is None if the inputs do not fit it
    precision: Literal["full", "fast"] = "full"


def sides_of(tensor: Tensor, split: Split, dimension: int) -> list[Tensor]:
    """The views that `split` makes of the outputs, which lie along a negative `dimension`."""
    if split == "none":
        return [tensor]
    if split == "halves":
        return list(tensor.chunk(2, dimension))
    return list(tensor.unflatten(dimension, (-1, 2)).unbind(dimension))  # type: ignore[no-untyped-call]


def why_unfit(tensor: Tensor) -> str | None:
    """Why Sluice cannot store these values."""
    if not tensor.is_cpu:
        return f"on {tensor.device}, not the CPU"
    if tensor.dtype not in DTYPES:
        return f"in {tensor.dtype}"
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return "sparse or empty"
    return None


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.by_threads: dict[int, Context] = {}


_contexts = _Contexts()


def context() -> Context:
    """This thread's default context, or a CPU's if $SLUICE_BACKEND names a GPU."""
    # The two libraries share OpenMP's threads, which are restarted whenever their number changes.
    threads = torch.get_num_threads()
    found = _contexts.by_threads.get(threads)
    if found is None:
        found = default_context(threads)
        if found.backend.startswith("cuda"):
            found = Context("cpu", threads)
        _contexts.by_threads[threads] = found
    return found


_stores: WeakValueDictionary[int, "Store"] = WeakValueDictionary()
# A traced program may be saved with its handles, which must not match another process's.
_numbers = itertools.count(secrets.randbits(62))


def find(handle: Tensor) -> "Store":
    if (store := _stores.get(int(handle))) is None:
        raise RuntimeError(
            "this traced or exported program refers to weights that Sluice no longer holds; "
            "trace the accelerated model again"
        )
    return store


class Store:
    """Plays the part of a tensor's storage: every view of one parameter shares it.

    It has one side for gate and one for up, or just one; each has Weights for every expert.
    """

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, layout: Layout) -> None:
        self.shape, self.dtype = shape, dtype
        self.outputs, self.inputs = shape[:-3:-1] if layout.transposed else shape[-2:]
        self.layout = layout
        self.format = None if self.inputs % BLOCK_VALUES else layout.format
        self.unpackings = 0
        # The key and the tensor that the values last had in a state_dict.
        self.saved_as: tuple[str, ref[Tensor]] | None = None
        self._take_handle()

    @classmethod
    def of(cls, values: Tensor, layout: Layout) -> "Store":
        store = cls(tuple(values.shape), values.dtype, layout)
        store.write(values)
        return store

    def _take_handle(self) -> None:
        # An operator takes no Python object. As a tensor, a handle is an input of a compiled graph
        # and not a constant, so all of a model's layers can share one graph.
        number = next(_numbers)
        _stores[number] = self
        with torch.inference_mode(False):
            self.handle = torch.tensor(number, device="cpu")

    def _matrices(self, values: Tensor) -> list[list[Tensor]]:
        stacked = values if values.ndim == 3 else values[None]
        stacked = stacked.mT if self.layout.transposed else stacked
        return [list(side) for side in sides_of(stacked, self.layout.split, -2)]

    def _encode(self, matrix: Tensor) -> Tensor:
        if self.format is not None:
            blocks: Tensor = convert(matrix, self.format, context=context())
            return blocks
        return matrix.clone(memory_format=torch.contiguous_format) if self.layout.table else matrix

    def _decode(self, rows: Tensor) -> Tensor:
        if self.format is None:
            return rows
        floats: Tensor = convert(rows, DTYPES[self.dtype], format=self.format, context=context())
        return floats

    def write(self, values: Tensor) -> None:
        sides = self._matrices(values.detach())
        self.load([[self._encode(matrix) for matrix in side] for side in sides])

    def read(self) -> Tensor:
        values = torch.empty(self.shape, dtype=self.dtype, device="cpu")
        for targets, side in zip(self._matrices(values), self._weights, strict=True):
            for target, weights in zip(targets, side, strict=True):
                target.copy_(self._decode(weights.read()))
        return values

    def load(self, encoded: list[list[Tensor]]) -> None:
        """Takes what `dump` gave."""
        layout = self.layout

        def pack(rows: Tensor) -> Weights:
            return Weights(
                rows,
                format=self.format,
                borrow=layout.table,
                precision=layout.precision,
                context=context(),
            )

        self._weights = [[pack(rows) for rows in side] for side in encoded]
        sides = [[weights._native for weights in side] for side in self._weights]
        self.stack = _native.Stack(sides, self.outputs // len(sides), layout.split == "alternate")
        self.saved_as = None

    def dump(self) -> list[list[Tensor]]:
        return [[weights.read() for weights in side] for side in self._weights]

    def look_up(self, indices: Tensor) -> Tensor:
        """Some rows of a table."""
        rows = self._weights[0][0]._lender
        assert rows is not None
        return self._decode(torch.embedding(rows, indices))

    def duplicate(self) -> "Store":
        """The weights are shared, as a write replaces them and never changes them."""
        store = copy.copy(self)
        store._take_handle()
        store.saved_as = None
        return store

    def converted(self, dtype: torch.dtype, layout: Layout) -> "Store":
        """Blocks that keep their format are not rounded again."""
        store = Store(self.shape, dtype, layout)
        kept = store.format, store.layout.split
        if self.format is not None and kept == (self.format, self.layout.split):
            store.load(self.dump())
        else:
            store.write(self.read().to(dtype))
        return store
