"""Transformers' mixtures of experts, whose weights are stacked in two parameters."""

import inspect
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import _calls
from ._classes import Holder, stock_class
from ._gating import Gating, identify
from ._modules import is_watched
from ._pending import Pending, Tape
from ._steps import Step, essence
from ._store import Split
from ._weight import PackedWeight


class Mixture(NamedTuple):
    names: tuple[str, str]  # of the two weights
    steps: tuple[Step, ...]
    result: int
    gating: Gating
    split: Split


def is_mixture(module: nn.Module) -> bool:
    return getattr(module._parameters.get("down_proj"), "ndim", 0) == 3


def _hidden(module: Any, x: Tensor, width: int) -> tuple[Tape, Any]:
    """Has the module take its steps between the two layers, on values that are only pending."""
    tape = Tape()
    product = tape.start(0, lambda: x.new_zeros(x.shape[0], width), x, width, x.dtype)
    return tape, module._apply_gate(product) if module.has_gate else module.act_fn(product)


def recognise(module: Any) -> Mixture | str:
    """The mixture, or why Sluice cannot compute it.

    Transformers' use_experts_implementation makes a class declare its layout, so that other
    implementations can stand in for its forward. Sluice relies on that contract.
    """
    defined_in = getattr(stock_class(module).forward, "__globals__", {}).get("__name__")
    if defined_in != "transformers.integrations.moe" or "forward" in vars(module):
        return "experts with a forward of their own"
    if getattr(module, "has_post_expert_norm", False):
        return "each expert ends with a norm"
    if any(map(is_watched, module.children())):
        return "the experts' activation is hooked or patched"
    first = "gate_up_proj" if getattr(module, "has_gate", None) else "up_proj"
    if first not in module._parameters:
        return "experts in a layout that Sluice does not know"
    width = module._parameters[first].shape[2 if module.is_transposed else 1]
    unknown = "the experts' activation is not one of Sluice's"
    try:
        tape, hidden = _hidden(module, torch.zeros(1, 1, device="cpu"), width)
    except (RuntimeError, TypeError):  # it mixed in a tensor of another device or shape
        return unknown
    if not isinstance(hidden, Pending) or tape.values is not None:
        return unknown
    steps = essence(tape.steps, hidden._index)
    found = steps and identify(*steps, (width,))
    return Mixture((first, "down_proj"), *steps, *found) if steps and found else unknown


def intact_weights(module: "Experts") -> list[PackedWeight] | None:
    mixture = module._sluice_mixture
    if mixture is None or any(is_watched(child) for child in module.children()):
        return None
    weights: list[PackedWeight] = []
    for name in mixture.names:
        weight = module._parameters.get(name)
        if not isinstance(weight, PackedWeight) or not weight.is_whole:
            return None
        if weight.split_of_outputs != ("none" if weights else mixture.split):
            return None
        weights.append(weight)
    return weights


class Experts(Holder):
    """Once anything has changed, the stock forward runs, and unpacks the weights that it reads."""

    _sluice_mixture: Mixture | None = None

    def _sluice_forward(self, *args: Any, **kwargs: Any) -> Any:
        mixture, weights, stock = self._sluice_mixture, intact_weights(self), self._sluice_stock
        given = args
        if kwargs:
            given = inspect.signature(stock.forward).bind(self, *args, **kwargs).args[1:]
        if mixture is not None and weights is not None and len(given) == 3:
            x, chosen, factors = given
            tape, hidden = _hidden(self, x, weights[0].outputs)
            if tape.gives(hidden, mixture.steps, mixture.result):
                names = mixture.names
                biases = [getattr(self, f"{n}_bias") if self.has_bias else None for n in names]
                return _calls.experts(x, chosen, factors, weights, biases, mixture.gating)
        return stock.forward(self, *args, **kwargs)
