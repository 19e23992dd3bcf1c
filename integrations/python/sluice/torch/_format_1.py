"""Reads pickles of format 1, in which Sluice held every weight, and gate and up apart."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from . import _classes, _modules, _weight


def _read_weight(witness: Any, stored: Any, geometry: Any, requires_grad: bool) -> Tensor:
    # torch.load's old format fills in tensors at the end, which is too late for joining them.
    if not witness[1].is_cpu or int(witness[1]) != witness[0]:
        raise RuntimeError(
            "an accelerated model loads only onto the CPU, and not from torch.save's old format"
        )
    shape, dtype, (transposed, split, _, format, precision), sides = stored
    # [side][expert][output][input or byte]
    stacks = torch.stack([torch.stack(side) for side in sides], 2 if split == "alternate" else 1)
    rows = stacks.reshape(*shape[:-2], -1, stacks.shape[-1])
    weight: Any
    if rows.dtype is torch.uint8:
        facts = format, dtype, transposed, precision == "fast"
        weight = _weight.parameter_of(rows, facts, requires_grad)
    else:
        weight = nn.Parameter(rows.mT.contiguous() if transposed else rows, requires_grad)
    if geometry != (weight.shape, weight.stride(), 0):  # a parameter made from a view of another
        weight = nn.Parameter(weight.detach().clone().as_strided(*geometry), requires_grad)
    weight._sluice_precision = precision
    return weight  # type: ignore[no-any-return]


def _set_state(module: Any, state: dict[str, Any]) -> None:
    del module.__dict__["__setstate__"]
    module.__setstate__(state)
    for name in vars(module).pop("_sluice_frozen", ()):
        if module._parameters.get(name) is not None:
            module._parameters[name].requires_grad_()
    weights = [] if module._sluice_mixin is _classes.Holder else module._parameters.values()
    for weight in weights:  # a tied embedding has no precision
        if hasattr(weight, "_sluice_precision"):
            module._sluice_precision = vars(weight).pop("_sluice_precision")


def _read_module(*classes: Any) -> nn.Module:
    module = _classes.new_module(*classes)
    module.__dict__["__setstate__"] = partial(_set_state, module)  # pickle prefers the instance's
    return module


class _ReadFfn:
    def __new__(cls, *fields: Any) -> Any:
        return _modules.Fusion(*fields[:-1])


def restore_config(module: Any) -> None:
    """In format 1, layers="all" has chosen attn_implementation="sluice"."""
    if "_sluice_attention" in vars(module) and module.config._attn_implementation == "sluice":
        module.config._attn_implementation_internal = module._sluice_attention


# The names in such a pickle.
vars(_weight)["_unpickle"] = _read_weight
vars(_classes)["_unpickle"] = _read_module
vars(_modules)["Ffn"] = _ReadFfn
