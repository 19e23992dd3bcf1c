"""The small steps between a transformer's layers: norms, sums, scales and routers."""

import operator
from functools import partial
from typing import Any, Literal, cast, overload

import numpy as np

from . import _arrays, _numbers
from ._activations import choose
from ._arrays import AnyArray, Array
from ._context import Context, place
from ._numbers import Numbers


def _same_shape(name: str, array: Any, x: Any) -> Any:
    array = _arrays.checked(name, array)
    if tuple(array.shape) != tuple(x.shape):
        raise ValueError(f"{name} has shape {tuple(array.shape)}, but x has {tuple(x.shape)}")
    return array


def _are_plain(x: Any, *optional: Any) -> bool:
    plain = _arrays.is_plain_tensor
    return plain(x) and all(array is None or plain(array) for array in optional)


def _norm(
    centred: bool,
    x: Any,
    weight: Numbers,
    bias: Numbers,
    eps: float,
    residual: Any,
    out: Any,
    context: Context | None,
) -> Any:
    eps = _numbers.real("eps", eps)
    if out is None and _are_plain(x, weight, bias, residual):
        result = place(context, x)[0].tensor_norm(centred, eps, x, weight, bias, residual)
        if result is not None:
            return result
    x = _arrays.checked("x", x)
    cols = x.shape[-1] if x.ndim else 1
    vectors = _numbers.vector("weight", weight, cols), _numbers.vector("bias", bias, cols)
    call = partial(place(context, x)[0].norm, centred, eps, *vectors)
    if residual is None:
        return _arrays.produce(out, x, x.shape, partial(call, None, None, _arrays.matrix(x)))
    residual = _same_shape("residual", residual, x)
    total = _arrays.empty(residual, x.shape)
    write = partial(call, _arrays.matrix(residual), _arrays.matrix(total), _arrays.matrix(x))
    return _arrays.produce(out, x, x.shape, write), total


@overload
def rms_norm(
    x: Array,
    weight: Numbers = None,
    *,
    eps: float = 1e-6,
    residual: None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Array: ...
@overload
def rms_norm(
    x: Array,
    weight: Numbers = None,
    *,
    eps: float = 1e-6,
    residual: Array,
    out: Array | None = None,
    context: Context | None = None,
) -> tuple[Array, Array]: ...
def rms_norm(
    x: Any,
    weight: Numbers = None,
    *,
    eps: float = 1e-6,
    residual: Any = None,
    out: Any = None,
    context: Context | None = None,
) -> Any:
    """x / sqrt(mean(x**2) + eps) * weight, along the last dimension. `out` may be `x`.

    With a `residual`, it normalises x + residual, and returns the result and that sum, which has
    the residual's dtype.
    """
    return _norm(False, x, weight, None, eps, residual, out, context)


@overload
def layer_norm(
    x: Array,
    weight: Numbers = None,
    bias: Numbers = None,
    *,
    eps: float = 1e-5,
    residual: None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Array: ...
@overload
def layer_norm(
    x: Array,
    weight: Numbers = None,
    bias: Numbers = None,
    *,
    eps: float = 1e-5,
    residual: Array,
    out: Array | None = None,
    context: Context | None = None,
) -> tuple[Array, Array]: ...
def layer_norm(
    x: Any,
    weight: Numbers = None,
    bias: Numbers = None,
    *,
    eps: float = 1e-5,
    residual: Any = None,
    out: Any = None,
    context: Context | None = None,
) -> Any:
    """As `rms_norm`, of x - mean(x), and then plus `bias`."""
    return _norm(True, x, weight, bias, eps, residual, out, context)


def add(
    x: Array, y: AnyArray, *, out: Array | None = None, context: Context | None = None
) -> Array:
    """x + y, in x's dtype. `y` has x's shape, or is one vector for every row. `out` may be `x`."""
    if out is None and _arrays.is_plain_tensor(x) and _arrays.is_plain_tensor(y):
        result: Array | None = place(context, x)[0].tensor_add(x, y)
        if result is not None:
            return result
    x, y = _arrays.checked("x", x), _arrays.checked("y", y)
    if tuple(y.shape) != tuple(x.shape[-1:]):
        _same_shape("y", y, x)
    write = partial(place(context, x)[0].add, _arrays.matrix(x), _arrays.matrix(y))
    return cast(Array, _arrays.produce(out, x, x.shape, write))


def scale(
    x: Array,
    factor: float = 1.0,
    *,
    softcap: float | None = None,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """z = factor * x; or with a `softcap` c, c * tanh(z / c). `out` may be `x`."""
    numbers = _numbers.real("factor", factor), _numbers.real("softcap", softcap or 0)
    if out is None and _arrays.is_plain_tensor(x):
        result: Array | None = place(context, x)[0].tensor_scale(*numbers, x)
        if result is not None:
            return result
    x = _arrays.checked("x", x)
    write = partial(place(context, x)[0].scale, *numbers, _arrays.matrix(x))
    return cast(Array, _arrays.produce(out, x, x.shape, write))


def route(
    logits: Array,
    top_k: int,
    *,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    bias: Numbers = None,
    groups: int = 1,
    kept_groups: int = 1,
    group_terms: int = 2,
    renormalise: bool = False,
    scale: float = 1.0,
    context: Context | None = None,
) -> tuple[Array, Array]:
    """Each token's best `top_k` experts in int32, and their weights in float32, for `experts`.

    `bias` is added to the scores to choose, but not to the weights. With `groups`, only the best
    `kept_groups` are chosen from, each judged by the sum of its best `group_terms`. `renormalise`
    divides a token's weights by their sum, and `scale` then multiplies them.
    """
    logits = _arrays.checked("logits", logits)
    if logits.ndim == 0 or not 0 <= operator.index(top_k) <= logits.shape[-1]:
        raise ValueError(f"top_k is {top_k}, but logits has shape {tuple(logits.shape)}")
    integers = (
        choose("scoring", scoring, {"softmax": 0, "sigmoid": 1}),
        _numbers.count("groups", groups),
        _numbers.count("kept_groups", kept_groups),
        _numbers.count("group_terms", group_terms),
        int(bool(renormalise)),
    )
    shape = (*logits.shape[:-1], top_k)
    flat = (int(np.prod(shape[:-1])), top_k)
    results = np.empty(flat, np.int32), np.empty(flat, np.float32)
    place(context, logits)[0].route(
        _numbers.vector("bias", bias, logits.shape[-1]),
        integers,
        _numbers.positive("scale", scale),
        _arrays.matrix(logits),
        *results,
    )
    experts, weights = (_arrays.library(logits).asarray(r.reshape(shape)) for r in results)
    return experts, weights
