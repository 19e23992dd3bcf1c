"""Replaces the FFNs of a model, one at a time, so that only one is ever held twice."""

from typing import Any, Literal
from weakref import WeakKeyDictionary

from torch import nn

from .._activations import choose
from ._modules import FusedFfn, Packed, Settings
from ._recognise import Parts, activation_of, is_bert_layer, is_transposed, parts_of


class _Fuser:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.count = 0
        # Layers that the model shares stay shared.
        self._packed: WeakKeyDictionary[nn.Module, Packed] = WeakKeyDictionary()

    def visit(self, module: nn.Module) -> None:
        if is_bert_layer(module):
            self._fuse_bert(module)
        for name in list(module._modules):  # named_children() skips a child that appears twice
            child = module._modules[name]
            if child is None:
                continue
            if parts := parts_of(child):
                module._modules[name] = self._fuse(child, parts)
            else:
                self.visit(child)

    def _pack(self, layer: Any) -> Packed:
        if layer not in self._packed:
            self._packed[layer] = Packed(
                layer.weight, layer.bias, is_transposed(layer), self._settings
            )
        return self._packed[layer]

    def _make(self, activation: object, gate: Any, up: Any, down: Any) -> FusedFfn:
        packed_gate = None if gate is None else self._pack(gate)
        fused = FusedFfn(
            str(activation_of(activation)), packed_gate, self._pack(up), self._pack(down)
        )
        self.count += 1
        return fused

    def _fuse(self, module: nn.Module, parts: Parts) -> nn.Module:
        names = (parts.gate, parts.up, parts.down)
        layers = [name and getattr(module, name) for name in names]
        fused = self._make(getattr(module, parts.activation), *layers)
        for name, layer in zip(names, layers, strict=True):
            if name:
                fused.add_module(name, self._pack(layer))
        return fused.train(module.training)

    def _fuse_bert(self, layer: Any) -> None:
        first, second = layer.intermediate, layer.output
        fused = self._make(first.intermediate_act_fn, None, first.dense, second.dense)
        fused.add_module("dense", self._pack(first.dense))
        layer.intermediate = fused.train(first.training)
        second.dense = self._pack(second.dense).train(second.training)


def accelerate(
    model: nn.Module,
    *,
    precision: Literal["full", "fast"] = "full",
    quantize: Literal["q8_0", "q4_0"] | None = None,
) -> int:
    """Replaces the FFNs inside `model` with fused ones, and returns how many it replaced.

    It knows the GPT-2, BERT, RoBERTa, T5, Llama, Qwen and Gemma families, on the CPU, and leaves
    anything else as it is. The weights move into Sluice. The result is for inference only: the
    fused FFNs apply no dropout, and a backward pass through one raises RuntimeError.

    `quantize` rounds the weights to that GGUF format for good, in each layer whose inputs are a
    multiple of 32. `precision` is as in `sluice.Weights`; quantised weights are fast with "fast".
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is {type(model).__name__}; expected a torch.nn.Module")
    choose("precision", precision, dict.fromkeys(("full", "fast")))
    formats = {"q8_0": "Q8_0", "q4_0": "Q4_0"}
    format = None if quantize is None else choose("quantize", quantize, formats)
    fuser = _Fuser(Settings(precision, format))
    fuser.visit(model)
    return fuser.count
