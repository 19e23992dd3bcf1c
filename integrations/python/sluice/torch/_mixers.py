"""Sluice's versions of the functions that transformers' recurrent layers call.

Each has its original's arguments, and returns None for a form that it leaves to that.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._recurrent import States, causal_conv, delta_rule, selective_scan
from ._threads import context

_SILU = {None: False, "silu": True, "swish": True}


def _states(initial: Tensor | None, *shape: int) -> States:
    """New states, which start from `initial` or from zeros."""
    pool = torch.empty(shape, dtype=torch.float32, device="cpu")
    return States(pool, sources=-1) if initial is None else States(pool, initial=initial)


def _delta(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    **_: Any,
) -> Any:
    # Their states are [key][value]. A cache keeps the strides of its first, so nothing is copied.
    initial = None if initial_state is None else initial_state.mT
    states = _states(initial, len(value), *value.shape[2:], key.shape[3])
    out = delta_rule(
        query, key, value, g, beta, states, normalise=use_qk_l2norm_in_kernel, context=context()
    )
    return out.to(query.dtype), states.pool.mT if output_final_state else None


def _before_softplus(limit: float) -> float:
    return -math.inf if limit <= 0 else limit + math.log(-math.expm1(-limit))


def _scan(
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    chunk_size: int,
    *,
    D: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_states: Tensor | None = None,
    dt_softplus: bool = False,
    dt_limit: tuple[float, float] = (0.0, math.inf),
    return_final_states: bool = False,
    **_: Any,
) -> Any:
    if not dt_softplus:
        return None
    dt = (dt if dt_bias is None else dt + dt_bias).float().clamp(*map(_before_softplus, dt_limit))
    states = _states(initial_states, len(x), *x.shape[2:], B.shape[3])
    out = selective_scan(x.float(), dt, A, B, C, states, skip=D, context=context())
    return (out, states.pool) if return_final_states else out


def _scan_step(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor | None = None,
    *,
    dt_bias: Tensor | None = None,
    dt_softplus: bool = False,
    z: Tensor | None = None,
    **_: Any,
) -> Any:
    if D is None or dt_bias is None or z is not None or not dt_softplus:
        return None
    if (dt.ndim, A.ndim, D.ndim, dt_bias.ndim) != (3, 3, 2, 2):
        return None
    # Each head's one value comes expanded to all its rows.
    rows = dt[0], A[..., 0], A[:, 0], D, dt_bias
    if any(each.shape[1] > 1 and each.stride(1) != 0 for each in rows):
        return None
    pool = state.float().contiguous()
    operands = x[:, None], dt[:, None, :, 0], A[:, 0, 0], B[:, None], C[:, None]
    out = selective_scan(*operands, pool, dt_bias=dt_bias[:, 0], skip=D[:, 0], context=context())
    if pool is not state:
        state.copy_(pool)
    return out[:, 0]


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    **_: Any,
) -> Any:
    if activation not in _SILU or dilation != 1 or weight.shape[-1] < 2:
        return None
    states = _states(None, len(x), len(weight), weight.shape[-1] - 1)
    return causal_conv(
        x.mT, weight, states, bias=bias, silu=_SILU[activation], context=context()
    ).mT


def _conv_step(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    history, kept = weight.shape[-1] - 1, conv_state.shape[-1]
    if activation not in _SILU or not 0 < history <= kept:
        return None
    states = _states(conv_state[..., -history:], len(x), len(weight), history)
    out = causal_conv(x.mT, weight, states, bias=bias, silu=_SILU[activation], context=context())
    conv_state.copy_(torch.cat([conv_state, x], dim=-1)[..., -kept:])
    return out.mT


Random = Callable[..., Tensor]
Case = tuple[tuple[Any, ...], dict[str, Any]]


def _delta_case(random: Random, *gate: int) -> Case:
    return (*(random(2, 5, 2, 4) for _ in "qkv"),), {
        "g": -random(2, 5, 2, *gate).abs(),
        "beta": random(2, 5, 2).sigmoid(),
        "initial_state": random(2, 2, 4, 4),
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
    }


def _scan_case(random: Random) -> Case:
    keys = random(2, 5, 2, 6), random(2, 5, 2, 6)
    return (random(2, 5, 4, 3), random(2, 5, 4), -random(4).abs(), *keys, 4), {
        "D": random(4),
        "dt_bias": random(4),
        "initial_states": random(2, 4, 3, 6),
        "dt_softplus": True,
        "dt_limit": (0.3, 1.2),
        "return_final_states": True,
    }


def _scan_step_case(random: Random) -> Case:
    dt, a = random(2, 4, 1).expand(2, 4, 3), (-random(4, 1, 1).abs()).expand(4, 3, 6)
    skip, bias = random(2, 4, 1).expand(2, 4, 3)
    tensors = random(2, 4, 3, 6), random(2, 4, 3), dt, a, random(2, 2, 6), random(2, 2, 6), skip
    return tensors, {"dt_bias": bias, "dt_softplus": True}


def _conv_case(random: Random, *states: Tensor) -> Case:
    return (random(2, 3, 2), *states, random(3, 4), random(3)), {"activation": "silu"}


# By transformers' name: Sluice's function, and arguments on which the two must agree.
MIXERS: dict[str, tuple[Callable[..., Any], Callable[[Random], Case]]] = {
    "torch_chunk_gated_delta_rule": (_delta, _delta_case),
    "torch_recurrent_gated_delta_rule": (_delta, _delta_case),
    "chunk_kimi_delta_attention": (_delta, lambda random: _delta_case(random, 4)),
    "recurrent_kimi_delta_attention": (_delta, lambda random: _delta_case(random, 4)),
    "mamba2_chunk_scan": (_scan, _scan_case),
    "mamba2_selective_state_update": (_scan_step, _scan_step_case),
    "causal_conv1d_fn": (_conv, _conv_case),
    "causal_conv1d_update": (_conv_step, lambda random: _conv_case(random, random(2, 3, 4))),
}
