"""Quantises a model's weights one at a time, so that only one is ever held twice."""

import ctypes
import sys
from collections.abc import Mapping
from typing import Any

from torch import nn

from ._classes import Holder, adopt
from ._weight import Facts, QuantisedWeight, ReadOnly, become, encode, parameter_of

# Quantising this many weights takes about a second.
_LARGE = 100_000_000
_BAR_WIDTH = 30


def _show_progress(before: int, done: int, total: int) -> None:
    """It draws only when the bar grows, since a log file keeps every drawing."""
    filled = _BAR_WIDTH * done // total
    if filled > _BAR_WIDTH * before // total:
        text = f"\rSluice is quantising [{'#' * filled:{_BAR_WIDTH}}] {done / total:4.0%}"
        print(text, end="\n" if done == total else "", file=sys.stderr, flush=True)


def quantise(model: nn.Module, wanted: Mapping[Any, Facts]) -> None:
    """Blocks that keep their format are not rounded again."""
    done, total = 0, sum(weight.numel() for weight in wanted)
    for module in model.modules():  # a tied embedding, too
        if any(weight in wanted for weight in module._parameters.values()):
            adopt(module, Holder)
    for weight, facts in wanted.items():
        is_kept = type(weight) is QuantisedWeight and weight.format == facts.format
        blocks = weight.blocks if is_kept else encode(weight, facts)
        become(weight, parameter_of(blocks, facts, weight.requires_grad))
        done += weight.numel()
        if total >= _LARGE:
            _show_progress(done - weight.numel(), done, total)
    # glibc keeps what is freed between blocks that are in use.
    if wanted and sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def dequantise(model: nn.Module) -> None:
    for weight in model.parameters():
        if isinstance(weight, ReadOnly):
            become(weight, nn.Parameter(weight.unpacked().clone(), weight.requires_grad))
