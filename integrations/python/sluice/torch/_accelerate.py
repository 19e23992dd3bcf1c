"""The public functions."""

import logging
import warnings
from typing import Any, Literal

import torch
from torch import nn

from .._activations import choose
from . import _attention, _format_1, _quantise, _report
from ._classes import adopt, release
from ._experts import Experts
from ._modules import Layer, Owner, TransposedLayer, at
from ._recognise import Survey
from ._references import BLOCK_VALUES
from ._weight import Facts, QuantisedWeight

_logger = logging.getLogger("sluice.torch")


def _check(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is {type(model).__name__}; expected a torch.nn.Module")


def _one_of(argument: str, name: Any, *names: str) -> Any:
    return choose(argument, name, {name: name for name in names})


class _Taker:
    """Each method tells whether it changed anything."""

    def __init__(self, survey: Survey, format: str | None, precision: str | None) -> None:
        self._survey, self._format, self._precision = survey, format, precision
        self.to_quantise: dict[Any, Facts] = {}

    def weights(self, module: Any, mixin: Any, transposed: bool, *names: str) -> bool:
        format = None if module in self._survey.unrounded else self._format
        is_new = adopt(module, mixin)
        precision = self._precision or module._sluice_precision or (format and "fast")
        changes = [is_new, precision != module._sluice_precision]
        module._sluice_precision = precision
        for weight in (module._parameters[name] for name in names):
            if type(weight) is QuantisedWeight:
                new = weight.facts._replace(
                    format=format or weight.format, fast=precision == "fast"
                )
                if new != weight.facts:
                    self.to_quantise[weight] = new
            elif format and weight.shape[-1 - transposed] % BLOCK_VALUES == 0:
                # A weight that two kinds of layer share is stored for the first.
                new = Facts(format, weight.dtype, transposed, precision == "fast")
                self.to_quantise.setdefault(weight, new)
            else:
                module._sluice_unrounded |= format is not None
                if weight.data_ptr() % weight.itemsize:  # as some files leave them
                    weight.data = weight.data.clone()
            changes.append(weight in self.to_quantise)
        return any(changes)

    def layer(self, layer: nn.Module) -> bool:
        transposed = not isinstance(layer, nn.Linear)
        return self.weights(layer, TransposedLayer if transposed else Layer, transposed, "weight")

    def ffn(self, owner: Any, ffn: Any) -> bool:
        changes = [self.layer(at(owner, path)) for path in ffn.layers]
        adopt(owner, Owner)
        changes.append(ffn not in owner._sluice_ffns)
        others = [old for old in owner._sluice_ffns if not set(old.layers) & set(ffn.layers)]
        owner._sluice_ffns = (*others, ffn)
        return any(changes)

    def mixture(self, owner: Any, mixture: Any) -> bool:
        changed = self.weights(owner, Experts, owner.is_transposed, *mixture.names)
        old, owner._sluice_mixture = owner._sluice_mixture, mixture
        return changed or bool(mixture != old)

    def attention(self, module: Any) -> bool:
        route = _attention.route_of(module)
        if route is None or getattr(module, "_sluice_attention_route", None) == route:
            return False
        adopt(module, Owner)
        module._sluice_attention_route = route
        return True


def accelerate(
    model: nn.Module,
    *,
    layers: Literal["ffn", "all"] = "ffn",
    precision: Literal["full", "fast"] | None = None,
    quantize: Literal["q8_0", "q4_0"] | None = None,
) -> int:
    """Runs the FFNs inside `model` on Sluice, on the CPU, and returns how many it fused.

    With layers="all", it also takes every other linear layer, attention, and the recurrences of
    hybrid models. Each module and each parameter stays where it is, and Sluice reads the weights in
    place.

    `quantize` rounds the weights to that GGUF format for good, in each layer whose inputs are a
    multiple of 32, except routers and adapters. They are then read-only. `precision` is as in
    `sluice.Weights`. By default it is what an earlier call chose, or else "fast" with `quantize`
    and "full" without. A later call counts only the FFNs that it changes.

    `report(model)` tells what it took and what it left, and `restore(model)` undoes it.
    """
    _check(model)
    every_layer = _one_of("layers", layers, "ffn", "all") == "all"
    precision = None if precision is None else _one_of("precision", precision, "full", "fast")
    format = None if quantize is None else _one_of("quantize", quantize, "q8_0", "q4_0")

    with torch.inference_mode(False), torch.no_grad():
        survey = Survey(model, heads=every_layer)
        take = _Taker(survey, format, precision)
        count = sum(take.ffn(*each) for each in survey.ffns)
        count += sum(take.mixture(*each) for each in survey.mixtures)
        rest = [
            take.layer(each) for each in survey.layers if every_layer or isinstance(each, Layer)
        ]
        rest += [take.attention(module) for module in model.modules() if every_layer]
        _quantise.quantise(model, take.to_quantise)

    text = _report.write(model, survey)
    _logger.info("%s", text)
    if not (count or any(rest)):
        again = any(isinstance(module, (Layer, Experts)) for module in model.modules())
        why = "Sluice already has all that it would take, with these settings." if again else text
        warnings.warn(f"accelerate() took nothing. {why}", RuntimeWarning, stacklevel=2)
    else:
        for note in _report.notes(model):
            _logger.warning("%s", note)
    return count


def report(model: nn.Module) -> str:
    """Which layers of `model` run on Sluice now, which do not, and why. It changes nothing."""
    _check(model)
    return _report.write(model, Survey(model, heads=False))


def restore(model: nn.Module) -> None:
    """Undoes `accelerate`, in `model` or in a part of one. Quantised weights stay rounded."""
    _check(model)
    with torch.inference_mode(False), torch.no_grad():
        _quantise.dequantise(model)
    for module in model.modules():
        _format_1.restore_config(module)
        release(module)
