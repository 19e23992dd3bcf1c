"""The elementwise steps between an FFN's layers, as plain data that can be compared and replayed.

A step is (name, arguments, keywords). An argument (i,) is the result of step i; any other is a
constant. For a gated FFN:

    0  ("layer", (0,), ())                       the product of the FFN's first layer
    1  ("F.silu", ((0,),), (("inplace", False),))
    2  ("layer", (1,), ())
    3  ("Tensor.mul", ((1,), (2,)), ())
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Step = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]]

_ARITHMETIC = (
    "add sub mul div neg pow square exp erf tanh sigmoid relu clamp clip clamp_min clamp_max"
)
_OPERATORS = "add radd iadd sub rsub isub mul rmul imul truediv rtruediv itruediv neg pow"
OPERATORS = [f"__{name}__" for name in _OPERATORS.split()]
METHODS = [name + suffix for name in _ARITHMETIC.split() for suffix in ("", "_")]

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"Tensor.{name}": getattr(Tensor, name) for name in OPERATORS + METHODS},
    **{f"torch.{name}": getattr(torch, name) for name in _ARITHMETIC.split()},
    **{f"F.{name}": getattr(F, name) for name in ("gelu", "silu", "relu")},
    "columns": lambda x, start, stop, step: x[..., start:stop:step],
    "cast": Tensor.to,
}
_IN_PLACE = frozenset(name for name in FUNCTIONS if re.search(r"\.__i|[a-z]_$", name))


def operands(step: Step) -> list[int]:
    return [argument[0] for argument in step[1] if type(argument) is tuple]


def is_in_place(step: Step) -> bool:
    return step[0] in _IN_PLACE or ("inplace", True) in step[2]


def renumbered(step: Step, numbers: dict[int, int]) -> Step:
    name, arguments, keywords = step
    return name, tuple([(numbers[a[0]],) if type(a) is tuple else a for a in arguments]), keywords


def essence(steps: Sequence[Step], result: int) -> tuple[tuple[Step, ...], int] | None:
    """The steps and their result without casts, which a fused FFN leaves out.

    None if a step in place follows a cast, as it then matters which tensors are copies.
    """
    kept: list[Step] = []
    numbers: dict[int, int] = {}
    for index, step in enumerate(steps):
        if step[0] == "cast":
            numbers[index] = numbers[step[1][0][0]]
        elif len(kept) < index and is_in_place(step):
            return None
        else:
            numbers[index] = len(kept)
            kept.append(renumbered(step, numbers))
    return tuple(kept), numbers[result]


def replay(steps: Sequence[Step], products: Sequence[Tensor]) -> list[Tensor]:
    """The result of each step, given that of each "layer" step in turn."""
    values: list[Tensor] = []
    layers = 0
    for name, arguments, keywords in steps:
        if name == "layer":
            values.append(products[layers])
            layers += 1
        else:
            given = [values[a[0]] if type(a) is tuple else a for a in arguments]
            values.append(FUNCTIONS[name](*given, **dict(keywords)))
    return values
