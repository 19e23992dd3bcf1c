"""A mixture of experts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _arrays
from ._activations import enumerator, gating
from ._arrays import AnyArray, Array
from ._context import Context, place
from ._layers import _run
from ._weights import Stack, Stored, Weights, unwrap


@dataclass(frozen=True, kw_only=True)
class Expert:
    """The layers of one FFN, as `sluice.ffn` takes them; or with Stacks, those of all experts."""

    gate: Weights | Stack | None = None
    up: Weights | Stack
    down: Weights | Stack


def _layers(name: str, expert: Expert, kind: type[Stored]) -> tuple[Any, Any, Any]:
    if not isinstance(expert, Expert):
        raise TypeError(f"{name} is {type(expert).__name__}; expected sluice.Expert")
    gate = None if expert.gate is None else unwrap(f"{name}.gate", expert.gate, kind)
    return gate, unwrap(f"{name}.up", expert.up, kind), unwrap(f"{name}.down", expert.down, kind)


def _numbers(name: str, values: Any, kinds: str, expected: str) -> Any:
    """`values` as a NumPy array whose dtype is of one of those kinds."""
    if hasattr(values, "is_floating_point"):  # a tensor, which may be in bfloat16
        values = _arrays.checked(name, values, of_bytes=True)
        values = (values.float() if values.is_floating_point() else values).numpy(force=True)
    values = np.asarray(values)
    if values.dtype.kind not in kinds and values.size != 0:
        raise TypeError(f"{name} has dtype {values.dtype}; expected {expected}")
    return values


def experts(
    x: Array,
    activation: str,
    experts: Sequence[Expert] | Expert,
    chosen: "ArrayLike | AnyArray",
    weights: "ArrayLike | AnyArray | None" = None,
    *,
    limit: float | None = None,
    up_offset: float = 0.0,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """For each token t, the sum over j of weights[t, j] * ffn(x[t], experts[chosen[t, j]]).

    `experts` is a list, or one Expert made of Stacks.
    `chosen` and `weights` have the shape (*x.shape[:-1], per_token), as `torch.topk` gives them.
    An index of -1, or a weight of 0, skips that slot. `weights` are all ones by default. The other
    arguments are as in `sluice.ffn`. This runs only on the CPU.
    """
    x = _arrays.checked("x", x)
    layers: Any = _layers("experts", experts, Stack) if isinstance(experts, Expert) else None
    count = experts.up.shape[0] if isinstance(experts, Expert) else len(experts)
    if count == 0:
        raise ValueError("experts is empty; expected at least one sluice.Expert")
    indices = _numbers("chosen", chosen, "iu", "integers")
    tokens = tuple(x.shape[:-1])
    if indices.ndim == 0 or indices.shape[:-1] != tokens:
        raise ValueError(
            f"chosen has shape {indices.shape}; expected x's tokens, {tokens}, and then per_token"
        )
    named = np.unique(indices).tolist()
    for index in named[:1] + named[-1:]:
        if not -1 <= index < count:
            raise ValueError(f"chosen has the index {index}; expected -1 to {count - 1}")

    factors = None
    if weights is not None:
        factors = _numbers("weights", weights, "fiu", "real numbers")
        if factors.shape != indices.shape:
            raise ValueError(f"weights has shape {factors.shape}; expected {indices.shape}")
        factors = factors.astype(np.float32).ravel()

    on, stream = place(context, x)
    run: Callable[..., None]
    if isinstance(experts, Expert):
        run, down = on.stack_experts, experts.down
    else:
        # The others are never looked at. If there is none, the first gives the result its shape.
        used = [index for index in named if index >= 0] or [0]
        layers = [(i, *_layers(f"experts[{i}]", experts[i], Weights)) for i in used]
        run, down = on.experts, experts[used[0]].down
    mix = partial(
        run,
        stream,
        enumerator(activation),
        *gating(limit, up_offset),
        layers,
        indices.shape[-1],
        indices.astype(np.int32).ravel(),
        factors,
    )
    return _run(mix, x, down.shape[-2], out)
