"""The modules that take an FFN's place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from .._layers import Weights
from ._operator import fused_ffn, handle_of


@dataclass(frozen=True)
class Settings:
    precision: Literal["full", "fast"]
    quantize: str | None  # the name of a GGUF type


class Packed(nn.Module):
    """Holds the only copy of a linear layer's weights, under the same state_dict keys.

    Its FusedFfn does the multiplying. BERT still calls the layer where it was, after the FFN, so
    that call passes its input through.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, transposed: bool, settings: Settings
    ) -> None:
        super().__init__()
        self._settings = settings
        self._transposed = transposed
        self._pack(weight, bias)

    def _pack(self, weight: Tensor, bias: Tensor | None) -> None:
        matrix: Any = weight.T if self._transposed else weight
        format = self._settings.quantize if matrix.shape[1] % 32 == 0 else None
        if format is not None:
            import gguf

            floats = matrix.detach().float().contiguous().numpy()
            matrix = gguf.quantize(floats, gguf.GGMLQuantizationType[format])
        self.weights = Weights(matrix, bias, format=format, precision=self._settings.precision)
        self.handle = handle_of(self.weights)
        self.outputs = self.weights.shape[0]
        self.dtype = weight.dtype
        self._bias = None if bias is None else bias.detach().clone()

    def _tensors(self) -> dict[str, Tensor]:
        weight = self.weights.read()
        if self.weights.format is not None:
            import gguf

            floats = gguf.dequantize(weight, gguf.GGMLQuantizationType[self.weights.format.upper()])
            weight = torch.from_numpy(floats).to(self.dtype)
        tensors = {"weight": weight.T.contiguous() if self._transposed else weight}
        return tensors if self._bias is None else {**tensors, "bias": self._bias.clone()}

    def forward(self, x: Tensor) -> Tensor:
        return x

    def extra_repr(self) -> str:
        return repr(self.weights)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *_: object) -> None:
        destination.update({prefix + name: tensor for name, tensor in self._tensors().items()})

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # A plain module loads them, so that PyTorch checks keys and shapes as it always does.
        plain = nn.Module()
        for name, tensor in self._tensors().items():
            plain.register_buffer(name, tensor)
        plain._load_from_state_dict(state, prefix, *rest)
        if prefix + "weight" in state or prefix + "bias" in state:
            self._pack(cast(Tensor, plain.weight), getattr(plain, "bias", None))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Packed":
        """Behind to(), half(), cuda() and their kin."""
        probe = fn(torch.empty(0, dtype=self.dtype, device="cpu"))
        if not probe.is_cpu or probe.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise RuntimeError(
                f"an FFN that Sluice has packed cannot become {probe.dtype} on {probe.device}; "
                "load its state_dict() into a fresh model instead"
            )
        if probe.dtype != self.dtype:
            tensors = {name: fn(tensor) for name, tensor in self._tensors().items()}
            self._pack(tensors["weight"], tensors.get("bias"))
        return self


class FusedFfn(nn.Module):
    """One sluice.ffn call. Whoever makes it registers the layers where the state_dict had them."""

    def __init__(self, activation: str, gate: Packed | None, up: Packed, down: Packed) -> None:
        super().__init__()
        self.activation = activation
        self._layers = (gate, up, down)

    def forward(self, x: Tensor) -> Tensor:
        gate, up, down = self._layers
        return fused_ffn(
            x,
            self.activation,
            None if gate is None else gate.handle,
            up.handle,
            down.handle,
            down.outputs,
            down.dtype,  # not always that of x: a float16 T5 keeps this layer in float32
        )

    def extra_repr(self) -> str:
        return self.activation
