"""Which of Sluice's activations some steps compute. It is found by running them, not by name."""

import itertools
from functools import lru_cache

import torch
from torch import Tensor

from ._references import ACTIVATIONS, Split, sides_of
from ._steps import Step, replay

# The activation, limit and up_offset of sluice.ffn, and whether up comes before gate.
Gating = tuple[str, float, float, bool]

_PROBES = 4096
# Allows for constants written with seven digits. The two forms of GELU differ by 5e-4.
_TOLERANCE = 1e-6


def _probe(width: int, generator: torch.Generator) -> Tensor:
    """Half where the activations bend, and half of every magnitude, to meet any clamp."""
    shape = (3, -(-_PROBES // width), width)
    near, far, choice = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
    return torch.mul(20 * near - 10, torch.where(choice < 0.5, 1, 10 ** (42 * far - 4)))


def _constants(steps: tuple[Step, ...], *kinds: str) -> list[float]:
    """0, and the numbers in steps of those kinds."""
    found = {0.0}
    for name, arguments, keywords in steps:
        if any(kind in name for kind in kinds):
            given = (*arguments, *dict(keywords).values())
            found |= {float(number) for number in given if type(number) in (int, float)}
    return sorted(found, key=abs)


def _activation(hidden: Tensor, gate: Tensor, up: Tensor) -> str | None:
    if hidden.shape != gate.shape or hidden.shape != up.shape:
        return None
    for name, function in ACTIVATIONS.items():
        activated = function(gate)
        allowed = _TOLERANCE * (1 + activated.abs()) * up.abs()
        if ((hidden - activated * up).abs() <= allowed).all():
            return name
    return None


@lru_cache(maxsize=64)
def identify(
    steps: tuple[Step, ...], result: int, widths: tuple[int, ...]
) -> tuple[Gating, Split] | None:
    """`widths` are the outputs of the one or two layers that the steps start from."""
    generator = torch.Generator().manual_seed(0)
    products = [_probe(width, generator) for width in widths]
    hidden = replay(steps, [product.clone() for product in products])[result]

    pairs: dict[Split, list[Tensor]] = {}
    if len(products) == 2:
        pairs["none"] = products
    elif hidden.shape == products[0].shape:
        name = _activation(hidden, products[0], torch.ones_like(hidden))
        return None if name is None else ((name, 0.0, 0.0, False), "none")
    elif len(products) == 1 and widths[0] % 2 == 0:
        pairs["halves"] = sides_of(products[0], "halves")
        pairs["alternate"] = sides_of(products[0], "alternate")

    limits = [limit for limit in _constants(steps, "clamp", "clip") if limit >= 0]
    options = itertools.product(pairs, (False, True), limits, _constants(steps, "add"))
    for split, up_first, limit, up_offset in options:
        if up_first and split == "alternate":  # the library's interleaved weights start with gate
            continue
        gate, up = pairs[split][::-1] if up_first else pairs[split]
        if limit:
            gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
        if name := _activation(hidden, gate, up + up_offset):
            return (name, limit, up_offset, up_first), split
    return None
