"""The layers of hybrid models: the gated delta rule, Mamba's scan and the short convolution."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, cast

import numpy as np

from . import _arrays, _numbers
from ._arrays import AnyArray, Array
from ._context import Context, place
from ._numbers import Numbers


@dataclass(frozen=True)
class States:
    """Where sequences keep their states, in `pool`: float32, with a state in each row.

    Sequence i ends in rows[i], by default i. It starts from sources[i], by default that same row,
    or from zeros if that is -1. With `initial`, the sources are rows of that. With `starts`, the
    tokens are one list, in which sequence i runs from starts[i] to starts[i + 1]. The state j
    tokens before the end goes to rows[i] + j * snapshot_rows, for each j < snapshots. A sequence
    with no tokens writes nothing.
    """

    pool: AnyArray
    _: KW_ONLY
    rows: Numbers = None
    sources: Numbers = None
    starts: Numbers = None
    initial: "AnyArray | None" = None
    snapshots: int = 1
    snapshot_rows: int = 0


class _Call:
    """One call's tokens, whose leading dimensions are (..., tokens), and its states."""

    def __init__(self, name: str, x: Any, *axes: str) -> None:
        self.x = _arrays.checked(name, x)
        if self.x.ndim <= len(axes):
            expected = ", ".join(("...", "tokens", *axes))
            raise ValueError(f"{name} has shape {tuple(self.x.shape)}; expected ({expected})")
        self.lead = tuple(self.x.shape[: -len(axes)])
        self.tail = tuple(self.x.shape[-len(axes) :])
        floats = _arrays.library(self.x).float32
        size = math.prod(self.lead), math.prod(self.tail)
        is_numpy = isinstance(self.x, np.ndarray)
        self.out = np.empty(size, floats) if is_numpy else self.x.new_empty(size, dtype=floats)

    def rows(self, name: str, array: Any, *tails: tuple[int, ...]) -> Any:
        """An array with one of those shapes for each token."""
        return _floats(name, array, len(self.lead), *((*self.lead, *tail) for tail in tails))

    def keys(self, name: str, array: Any) -> tuple[int, int]:
        shape = tuple(_arrays.checked(name, array).shape)
        if shape[:-2] != self.lead:
            raise ValueError(f"{name} has shape {shape}; expected {self.lead} and (heads, size)")
        return shape[-2], shape[-1]

    def states(self, given: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
        batch = math.prod(self.lead[:-1])
        if given is None:
            given = np.zeros((batch, *shape), np.float32)
        states = given if isinstance(given, States) else States(given)
        pool = self._pool = _arrays.checked("the pool of states", states.pool)
        is_negated = getattr(states.pool, "is_neg", bool)()
        if tuple(pool.shape[1:]) != shape or pool.itemsize != 4:
            raise ValueError(
                f"the pool of states is {tuple(pool.shape)} in {pool.dtype}; expected float32, "
                f"with rows of shape {shape}"
            )
        flags = pool.flags if isinstance(pool, np.ndarray) else None
        if is_negated or not (flags.carray if flags else pool.is_contiguous()):
            raise ValueError(
                "the pool of states is updated in place; expected it contiguous and writable"
            )
        starts = None
        if states.starts is not None:
            starts = _numbers.array("starts", states.starts, np.int32)
            if starts.ndim != 1 or starts.size == 0 or batch != 1:
                raise ValueError("starts must be a list of offsets into one batch of tokens")
            batch = starts.size - 1
        rows = _numbers.shaped("rows", states.rows, np.int32, (batch,))
        sources = _numbers.shaped("sources", states.sources, np.int32, (batch,))
        initial = states.initial
        if initial is not None:
            initial = _floats(
                "initial", initial, 1, (*_arrays.checked("initial", initial).shape[:1], *shape)
            )
        starts, sources, rows = (
            None if each is None else np.require(each, requirements=["C", "A"])
            for each in (starts, sources, rows)
        )
        return (
            _arrays.exported(pool.reshape(len(pool), math.prod(shape))),
            initial,
            starts,
            rows if sources is None else sources,
            rows,
            batch,
            _numbers.count("snapshots", states.snapshots),
            _numbers.count("snapshot_rows", states.snapshot_rows, least=0),
        )

    def result(self) -> Any:
        _arrays.note_write(self._pool)
        out = self.out.reshape(self.x.shape)
        return (
            out.astype(self.x.dtype, copy=False)
            if isinstance(out, np.ndarray)
            else out.to(self.x.dtype)
        )


def _floats(name: str, array: Any, leading: int, *shapes: tuple[int, ...]) -> Any:
    """Exports it in float32, with that many dimensions as the rows."""
    array = _arrays.checked(name, array)
    shape = tuple(array.shape)
    if shape not in shapes:
        raise ValueError(f"{name} has shape {shape}; expected {' or '.join(map(str, shapes))}")
    wide = array.astype(np.float32, copy=False) if isinstance(array, np.ndarray) else array.float()
    return _arrays.matrix(wide.reshape(math.prod(shape[:leading]), math.prod(shape[leading:])))


def delta_rule(
    q: AnyArray,
    k: AnyArray,
    v: Array,
    g: AnyArray,
    beta: AnyArray,
    states: "States | AnyArray | None" = None,
    *,
    scale: float | None = None,
    normalise: bool = False,
    epsilon: float = 1e-6,
    tiled: bool = False,
    context: Context | None = None,
) -> Array:
    """The gated delta rule: for each token, M *= exp(g); M += beta (v - M k) k'; out = scale M q.

    q, k and v are (..., tokens, heads, size). beta is (..., tokens, v's heads), and so is g, or for
    KDA it also has k's size. A state is (v's heads, v's size, k's size), and is updated in place.
    With `normalise`, q and k are first divided by sqrt(sum of squares + epsilon). Head h has the
    key head h // group, or with `tiled`, as in GGUF files, h % key_heads.
    """
    call = _Call("v", v, "heads", "size")
    keys, heads = call.keys("k", k), call.tail[0]
    place(context, call.x)[0].delta_rule(
        call.states(states, (*call.tail, keys[1])),
        0.0 if scale is None else _numbers.positive("scale", scale),
        bool(normalise),
        _numbers.real("epsilon", epsilon),
        bool(tiled),
        keys[0],
        call.rows("q", q, keys),
        call.rows("k", k, keys),
        call.rows("v", v, call.tail),
        call.rows("g", g, (heads,), (heads, 1), (heads, keys[1])),
        call.rows("beta", beta, (heads,)),
        _arrays.exported(call.out),
    )
    return cast(Array, call.result())


def selective_scan(
    x: Array,
    dt: AnyArray,
    a: AnyArray,
    b: AnyArray,
    c: AnyArray,
    states: "States | AnyArray | None" = None,
    *,
    dt_bias: Numbers = None,
    skip: Numbers = None,
    context: Context | None = None,
) -> Array:
    """Mamba's scan: t = softplus(dt + dt_bias); M = M exp(t a) + t x b'; out = M c + skip x.

    x, b and c are (..., tokens, heads, size), and dt is (..., tokens, x's heads). `a` is (heads,)
    for Mamba-2, and (heads, b's size) for Mamba-1, whose heads have size 1. A state is
    (x's heads, x's size, b's size), and is updated in place.
    """
    call = _Call("x", x, "heads", "size")
    keys, heads = call.keys("b", b), call.tail[0]
    place(context, call.x)[0].selective_scan(
        call.states(states, (*call.tail, keys[1])),
        _numbers.vector("dt_bias", dt_bias, heads),
        _numbers.vector("skip", skip, heads),
        keys[0],
        call.rows("x", x, call.tail),
        call.rows("dt", dt, (heads,)),
        _floats("a", a, 1, (heads,), (heads, 1), (heads, keys[1])),
        call.rows("b", b, keys),
        call.rows("c", c, keys),
        _arrays.exported(call.out),
    )
    return cast(Array, call.result())


def causal_conv(
    x: Array,
    taps: AnyArray,
    states: "States | AnyArray | None" = None,
    *,
    bias: Numbers = None,
    silu: bool = False,
    context: Context | None = None,
) -> Array:
    """Convolves each channel of x, which is (..., tokens, channels), with its own taps.

    `taps` is (channels, n), or a Conv1d's (channels, 1, n), with the newest token's last. A state
    is (channels, n - 1) earlier inputs, oldest first, and is updated in place.
    """
    call = _Call("x", x, "channels")
    (channels,), shape = call.tail, tuple(_arrays.checked("taps", taps).shape)
    count = max(shape[-1] if shape else 0, 2)
    weights = _floats("taps", taps, 1, (channels, count), (channels, 1, count))
    place(context, call.x)[0].causal_conv(
        call.states(states, (channels, count - 1)),
        _numbers.vector("bias", bias, channels),
        bool(silu),
        weights,
        call.rows("x", x, call.tail),
        _arrays.exported(call.out),
    )
    return cast(Array, call.result())
