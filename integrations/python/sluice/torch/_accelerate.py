"""The public functions."""

import logging
import warnings
from typing import Any, Literal

import torch
from torch import nn

from .._activations import choose
from . import _attention, _packing, _report
from ._classes import adopt
from ._experts import Experts
from ._modules import Layer, Owner, TransposedLayer, at
from ._recognise import Survey
from ._store import Split
from ._weight import PackedWeight

_logger = logging.getLogger("sluice.torch")


def _check(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is {type(model).__name__}; expected a torch.nn.Module")


def _one_of(argument: str, name: Any, *names: str) -> Any:
    return choose(argument, name, {name: name for name in names})


def _take_layer(packer: _packing.Packer, layer: nn.Module, split: Split = "none") -> bool:
    transposed = not isinstance(layer, nn.Linear)
    adopt(layer, TransposedLayer if transposed else Layer)
    return packer.want((layer, "weight"), "bias", transposed, split)


def _take(packer: _packing.Packer, survey: Survey, every_layer: bool) -> int:
    """Returns how many FFNs that fuses, or packs anew."""
    count = 0
    fused: set[nn.Module] = set()
    owner: Any
    for owner, ffn in survey.ffns:
        layers = [at(owner, path) for path in ffn.layers]
        fused.update(layers)
        changes = [_take_layer(packer, layers[0], ffn.split)]
        changes += [_take_layer(packer, layer) for layer in layers[1:]]
        adopt(owner, Owner)
        count += any(changes) or ffn not in owner._sluice_ffns
        others = [old for old in owner._sluice_ffns if not set(old.layers) & set(ffn.layers)]
        owner._sluice_ffns = (*others, ffn)
    for owner, mixture in survey.mixtures:
        adopt(owner, Experts)
        changes = [
            packer.want((owner, name), f"{name}_bias", owner.is_transposed, split)
            for name, split in zip(mixture.names, (mixture.split, "none"), strict=True)
        ]
        count += any(changes) or mixture != owner._sluice_mixture
        owner._sluice_mixture = mixture
    for layer in survey.layers:
        if layer not in fused and (every_layer or isinstance(layer, Layer)):
            _take_layer(packer, layer, getattr(layer.weight, "split_of_outputs", "none"))
    return count


def accelerate(
    model: nn.Module,
    *,
    layers: Literal["ffn", "all"] = "ffn",
    precision: Literal["full", "fast"] | None = None,
    quantize: Literal["q8_0", "q4_0"] | None = None,
) -> int:
    """Runs the FFNs inside `model` on Sluice, and returns how many it fused.

    With layers="all", it also takes every other linear layer, and transformers' attention. Each
    module stays where it is, and the weights move into Sluice. The result is for inference on the
    CPU: the fused FFNs apply no dropout, and a backward pass raises RuntimeError.

    `quantize` rounds the weights to that GGUF format for good, in each layer whose inputs are a
    multiple of 32. `precision` is as in `sluice.Weights`; quantised weights are fast with "fast".
    It is "full" by default, or else what an earlier call chose. Such a later call counts only the
    FFNs that it changes.

    `report(model)` tells what it took and what it left, and `restore(model)` undoes it.
    """
    _check(model)
    every_layer = _one_of("layers", layers, "ffn", "all") == "all"
    precision = None if precision is None else _one_of("precision", precision, "full", "fast")
    format = None if quantize is None else _one_of("quantize", quantize, "q8_0", "q4_0")

    with torch.inference_mode(False), torch.no_grad():
        survey = Survey(model, heads=every_layer)
        packer = _packing.Packer(model, format, precision)
        count = _take(packer, survey, every_layer)
        packed = packer.run()
    attends = every_layer and _attention.turn_on(model)

    text = _report.write(model, survey)
    _logger.info("%s", text)
    if not (count or packed or attends):
        again = any(isinstance(parameter, PackedWeight) for parameter in model.parameters())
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
    _attention.turn_off(model)
    with torch.inference_mode(False), torch.no_grad():
        _packing.unpack(model)
