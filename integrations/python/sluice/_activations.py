"""Activations and gates. docs/numerics.md defines each function and bounds its error."""

from collections.abc import Mapping
from functools import partial
from typing import Literal, TypeVar, cast

from . import _arrays
from ._arrays import Array
from ._context import Context, place

_T = TypeVar("_T")

# To sluice_activation. As in PyTorch and Hugging Face, and unlike in C, "gelu" is the erf form.
_ACTIVATIONS = {
    "tanh": 0,
    "gelu_tanh": 1,
    "gelu_tanh_cdf": 2,
    "fast_gelu": 3,
    "fast_gelu_cdf": 4,
    "gelu": 5,
    "quick_gelu": 6,
    "sigmoid": 7,
    "silu": 8,
    "relu": 9,
    "relu2": 10,
    "tanh_prime": 11,
    # What Hugging Face's configurations call them.
    "gelu_fast": 1,
    "gelu_new": 1,
    "gelu_pytorch_tanh": 1,
    "swish": 8,
}


def choose(argument: str, name: str, choices: Mapping[str, _T]) -> _T:
    if isinstance(name, str) and name.lower() in choices:
        return choices[name.lower()]
    error = ValueError if isinstance(name, str) else TypeError
    raise error(f"{argument} is {name!r}; expected one of {', '.join(map(repr, choices))}")


def enumerator(activation: str) -> int:
    return choose("activation", activation, _ACTIVATIONS)


def gating(limit: float | None, up_offset: float) -> tuple[float, float]:
    return 0.0 if limit is None else float(limit), float(up_offset)


def activate(
    x: Array, activation: str, *, out: Array | None = None, context: Context | None = None
) -> Array:
    """The activation of that name, of each element. `out` may be `x`."""
    x = _arrays.checked("x", x)
    on, stream = place(context, x)
    write = partial(on.activate, stream, enumerator(activation), _arrays.matrix(x))
    return cast(Array, _arrays.produce(out, x, x.shape, write))


def gate(
    gate: Array,
    up: Array,
    activation: str,
    *,
    limit: float | None = None,
    up_offset: float = 0.0,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """activation(gate) * up, in one pass.

    A positive `limit` caps `gate`, and clamps `up` to +-limit. `up_offset` is then added to `up`.
    """
    gate, up = _arrays.checked("gate", gate), _arrays.checked("up", up)
    if tuple(gate.shape) != tuple(up.shape):
        raise ValueError(f"gate has shape {tuple(gate.shape)}, but up has shape {tuple(up.shape)}")
    if str(gate.dtype).removeprefix("torch.") != str(up.dtype).removeprefix("torch."):
        raise ValueError(f"gate has dtype {gate.dtype}, but up has dtype {up.dtype}")
    inputs = _arrays.matrix(gate), _arrays.matrix(up)
    on, stream = place(context, gate)
    write = partial(on.gate, stream, enumerator(activation), *gating(limit, up_offset), *inputs)
    return cast(Array, _arrays.produce(out, gate, gate.shape, write))


def gelu(
    x: Array,
    approximate: Literal["none", "tanh", "fast"] = "none",
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """GELU: the erf form, the tanh form, or a cheaper one within 2e-4 of the tanh form."""
    forms = {"none": "gelu", "tanh": "gelu_tanh", "fast": "fast_gelu"}
    return activate(x, choose("approximate", approximate, forms), out=out, context=context)


def gelu_cdf(
    x: Array,
    approximate: Literal["tanh", "fast"],
    *,
    out: Array | None = None,
    context: Context | None = None,
) -> Array:
    """The factor by which the tanh form of GELU multiplies x."""
    forms = {"tanh": "gelu_tanh_cdf", "fast": "fast_gelu_cdf"}
    return activate(x, choose("approximate", approximate, forms), out=out, context=context)


def quick_gelu(x: Array, *, out: Array | None = None, context: Context | None = None) -> Array:
    """x * sigmoid(1.702 * x)."""
    return activate(x, "quick_gelu", out=out, context=context)


def sigmoid(x: Array, *, out: Array | None = None, context: Context | None = None) -> Array:
    """1 / (1 + exp(-x))."""
    return activate(x, "sigmoid", out=out, context=context)


def silu(x: Array, *, out: Array | None = None, context: Context | None = None) -> Array:
    """x * sigmoid(x)."""
    return activate(x, "silu", out=out, context=context)


def relu(x: Array, *, out: Array | None = None, context: Context | None = None) -> Array:
    """max(x, 0)."""
    return activate(x, "relu", out=out, context=context)


def relu2(x: Array, *, out: Array | None = None, context: Context | None = None) -> Array:
    """max(x, 0) ** 2."""
    return activate(x, "relu2", out=out, context=context)


def tanh(x: Array, *, out: Array | None = None, context: Context | None = None) -> Array:
    """The hyperbolic tangent."""
    return activate(x, "tanh", out=out, context=context)


def tanh_prime(x: Array, *, out: Array | None = None, context: Context | None = None) -> Array:
    """1 - tanh(x) ** 2, without the cancellation."""
    return activate(x, "tanh_prime", out=out, context=context)
