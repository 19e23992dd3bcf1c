"""Transformers' mixtures of experts, whose weights are stacked in two parameters."""

import inspect
import re
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from . import _calls
from ._classes import Holder, stock_class
from ._gating import Gating, identify
from ._modules import is_watched
from ._pending import Pending, Tape
from ._references import Split, outputs_of
from ._steps import Step, essence
from ._weight import operand_of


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
    tape, hidden = _hidden(module, torch.zeros(1, 1, device="cpu"), width)
    if not isinstance(hidden, Pending) or tape.values is not None:
        return unknown
    steps = essence(tape.steps, hidden._index)
    found = steps and identify(*steps, (width,))
    return Mixture((first, "down_proj"), *steps, *found) if steps and found else unknown


def routers_in(module: nn.Module) -> list[nn.Module]:
    """The modules that choose among this one's experts. Rounding them would change the choice."""
    names = {
        child: f"{name} {type(child).__name__}".lower() for name, child in module.named_children()
    }
    if not any("expert" in name or is_mixture(child) for child, name in names.items()):
        return []
    chosen = [
        c for c, name in names.items() if re.search(r"rout(er|ing)|gat(e|ing)(?!_(up_)?proj)", name)
    ]
    return [part for child in chosen if not is_mixture(child) for part in child.modules()]


class Experts(Holder):
    """Once anything but the weights has changed, the stock forward runs."""

    _sluice_mixture: Mixture | None = None

    def _sluice_layers(self) -> list[Any]:
        """An Operand for each weight, or None."""
        if self._sluice_mixture is None or any(map(is_watched, self.children())):
            return [None]
        module: Any = self
        names, transposed = self._sluice_mixture.names, module.is_transposed
        biases = [getattr(self, f"{name}_bias") if module.has_bias else None for name in names]
        weights = map(self._parameters.get, names)
        return [operand_of(self, *each, transposed) for each in zip(weights, biases, strict=True)]

    def _sluice_forward(self, *args: Any, **kwargs: Any) -> Any:
        mixture, layers, stock = self._sluice_mixture, self._sluice_layers(), self._sluice_stock
        given = args
        if kwargs:
            given = inspect.signature(stock.forward).bind(self, *args, **kwargs).args[1:]
        # Nothing can trace the reference, whose shapes depend on the router's choices.
        traced = torch.is_grad_enabled() if is_compiling() else _calls.is_transformed()
        if mixture and all(layers) and len(given) == 3 and given[0].ndim == 2 and not traced:
            x, chosen, shares = given
            tape, hidden = _hidden(self, x, outputs_of(*layers[0][:3]))
            if tape.gives(hidden, mixture.steps, mixture.result):
                return _calls.ffn(x, layers, mixture.gating, mixture.split, chosen, shares)
        return stock.forward(self, *args, **kwargs)
