"""Linear layers and the fused FFN."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

from . import _arrays
from ._activations import enumerator, gating
from ._arrays import Array
from ._context import Context, place
from ._weights import Stack, Weights, unwrap


def _run(layer: Callable[[Any, Any], None], x: Array, outputs: int, out: Array | None) -> Array:
    x = _arrays.checked("x", x)
    if x.ndim == 0:
        raise ValueError("x has no dimensions; expected the inputs as its last")
    shape = (*x.shape[:-1], outputs)
    return cast(Array, _arrays.produce(out, x, shape, partial(layer, _arrays.matrix(x))))


def linear(
    x: Array, weights: Weights | Stack, *, out: Array | None = None, context: Context | None = None
) -> Array:
    """x @ matrix.T + bias. The result has the dtype of `out`, else of `x`.

    With a Stack, x is [..., heads, inputs], and each matrix serves heads / count consecutive heads.
    """
    if isinstance(weights, Stack):
        if _arrays.checked("x", x).ndim < 2:
            raise ValueError(f"x has shape {tuple(x.shape)}; expected (..., heads, inputs)")
        matrices = unwrap("weights", weights, Stack)
        layer = partial(place(context, x)[0].stack_linear, matrices, x.shape[-2])
        return _run(layer, x, weights.shape[1], out)
    unwrapped = unwrap("weights", weights)
    on, stream = place(context, x, unwrapped.backend)
    if out is None and _arrays.is_plain_tensor(x):
        result: Array | None = on.linear_to_tensor(unwrapped, x, weights.shape[0])
        if result is not None:
            return result
    layer = partial(on.linear, stream, unwrapped)
    return _run(layer, x, weights.shape[0], out)


def ffn(
    x: Array,
    activation: str,
    *,
    gate: Weights | None = None,
    up: Weights,
    down: Weights,
    limit: float | None = None,
    up_offset: float = 0.0,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """down(activation(gate(x)) * up(x)), or down(activation(up(x))) without a gate.

    `limit` and `up_offset` are as in `sluice.gate`. The result has the dtype of `out`, else of `x`.
    """
    gates = None if gate is None else unwrap("gate", gate)
    ups, downs = unwrap("up", up), unwrap("down", down)
    on, stream = place(context, x, ups.backend)
    f = enumerator(activation)
    clamping = gating(limit, up_offset)
    if out is None and _arrays.is_plain_tensor(x):
        result: Array | None = on.ffn_to_tensor(f, *clamping, gates, ups, downs, x, down.shape[0])
        if result is not None:
            return result
    layer = partial(on.ffn, stream, f, *clamping, gates, ups, downs)
    return _run(layer, x, down.shape[0], out)
