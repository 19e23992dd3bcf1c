"""Moves a model's parameters into Sluice and back, one at a time, so only one is held twice."""

import math
import sys
from collections import defaultdict
from dataclasses import replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ._classes import Holder, adopt, release
from ._store import Layout, Split, Store
from ._weight import PackedWeight

Place = tuple[nn.Module, str]  # a module, and the name of one of its parameters

# Quantising this many weights takes about a second.
_LARGE = 100_000_000
_BAR_WIDTH = 30


def _ties(model: nn.Module) -> dict[Place, list[Place]]:
    """For each place, all those that hold the same parameter."""
    groups: defaultdict[int, list[Place]] = defaultdict(list)
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None:
                groups[id(parameter)].append((module, name))
    return {place: group for group in groups.values() for place in group}


def _parameter(place: Place) -> Any:
    return place[0]._parameters[place[1]]


def _freeze(module: Any, name: str) -> None:
    """No gradient reaches it, and a backward pass should not pretend otherwise."""
    parameter = module._parameters.get(name)
    if parameter is not None and parameter.requires_grad:
        module._sluice_frozen = (*module._sluice_frozen, name)


def _show_progress(before: int, done: int, total: int) -> None:
    """It draws only when the bar grows, since a log file keeps every drawing."""
    filled = _BAR_WIDTH * done // total
    if filled > _BAR_WIDTH * before // total:
        text = f"\rSluice is quantising [{'#' * filled:{_BAR_WIDTH}}] {done / total:4.0%}"
        print(text, end="\n" if done == total else "", file=sys.stderr, flush=True)


class Packer:
    def __init__(
        self, model: nn.Module, format: str | None, precision: Literal["full", "fast"] | None
    ) -> None:
        self._ties = _ties(model)
        self._format, self._precision = format, precision
        self._wanted: dict[Place, Layout] = {}  # by the first place of each parameter
        self._biases: list[Place] = []

    def want(self, place: Place, bias: str, transposed: bool, split: Split = "none") -> bool:
        """Notes a weight to pack, and tells whether that changes it. A first wish prevails."""
        group, weight = self._ties[place], _parameter(place)
        self._biases.append((place[0], bias))
        if group[0] in self._wanted:
            return True
        old = weight.store.layout if isinstance(weight, PackedWeight) and weight.is_whole else None
        if old is not None and old.transposed != transposed:
            return False  # it is packed for another kind of layer, and serves this one unpacked
        is_table = any(isinstance(module, nn.Embedding) for module, _ in group)
        layout = replace(old or Layout(transposed), table=is_table and not transposed)
        layout = replace(layout, split="none" if layout.table else split)
        layout = replace(layout, format=self._format or layout.format)
        layout = replace(layout, precision=self._precision or layout.precision)
        if layout != old:
            self._wanted[group[0]] = layout
        return layout != old

    def run(self) -> int:
        """Packs them, and returns how many there were."""
        sizes = {place: math.prod(_parameter(place).shape) for place in self._wanted}
        done, total = 0, sum(sizes.values())
        for place, layout in self._wanted.items():
            self._pack(place, layout)
            done += sizes[place]
            if self._format is not None and total >= _LARGE:
                _show_progress(done - sizes[place], done, total)
        for module, name in self._biases:
            if isinstance(module, Holder) and module._parameters.get(name) is not None:
                _freeze(module, name)
                _parameter((module, name)).requires_grad_(False)
        return len(self._wanted)

    def _pack(self, place: Place, layout: Layout) -> None:
        weight: Tensor = _parameter(place)
        if isinstance(weight, PackedWeight):
            if weight.is_whole:
                return weight.become(weight.store.converted(weight.dtype, layout))
            weight = weight.unpacked()
        packed = PackedWeight.parameter(Store.of(weight, layout))
        for module, name in self._ties[place]:
            adopt(module, Holder)
            _freeze(module, name)
            module._parameters[name] = packed


def unpack(model: nn.Module) -> None:
    for place, group in _ties(model).items():
        if isinstance(_parameter(place), PackedWeight):
            plain = nn.Parameter(_parameter(place).unpacked(), _parameter(place).requires_grad)
            for module, name in group:
                module._parameters[name] = plain
    for module in model.modules():
        for name in vars(module).get("_sluice_frozen", ()):
            if (parameter := module._parameters.get(name)) is not None:
                with torch.inference_mode(parameter.is_inference()):
                    parameter.requires_grad_()
        release(module)
