"""The modules that take an FFN's place."""

from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import Tensor, nn

from .._context import default_context
from .._layers import Weights, ffn


class Packed(nn.Module):
    """Holds the only copy of a linear layer's weights, under the same state_dict keys.

    Its FusedFfn does the multiplying. BERT still calls the layer where it was, after the FFN, so
    that call passes its input through.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, transposed: bool) -> None:
        super().__init__()
        self._transposed = transposed
        self._pack(weight, bias)

    def _pack(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weights = Weights(weight.T if self._transposed else weight, bias)
        self._bias = None if bias is None else bias.detach().clone()

    def _tensors(self) -> dict[str, Tensor]:
        weight = self.weights.read()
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
        self._pack(cast(Tensor, plain.weight), getattr(plain, "bias", None))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Packed":
        """Behind to(), half(), cuda() and their kin."""
        probe = fn(torch.empty(0, dtype=self.weights.dtype, device="cpu"))
        if not probe.is_cpu or probe.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise RuntimeError(
                f"an FFN that Sluice has packed cannot become {probe.dtype} on {probe.device}; "
                "load its state_dict() into a fresh model instead"
            )
        if probe.dtype != self.weights.dtype:
            tensors = {name: fn(tensor) for name, tensor in self._tensors().items()}
            self._pack(tensors["weight"], tensors.get("bias"))
        return self


class _NoBackward(torch.autograd.Function):
    """Lets a model run outside no_grad(), and fails only if gradients are then asked for."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, run: Callable[[Tensor], Tensor]) -> Tensor:
        return run(x)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise RuntimeError(
            "Sluice is for inference and computes no gradients; "
            "to train, use a model that has not been through sluice.torch.accelerate"
        )


class FusedFfn(nn.Module):
    """One sluice.ffn call. Whoever makes it registers the layers where the state_dict had them."""

    def __init__(self, activation: str, gate: Packed | None, up: Packed, down: Packed) -> None:
        super().__init__()
        self.activation = activation
        self._layers = (gate, up, down)

    def _run(self, x: Tensor) -> Tensor:
        gate, up, down = self._layers
        return ffn(
            x,
            self.activation,
            gate=None if gate is None else gate.weights,
            up=up.weights,
            down=down.weights,
            # Not always that of x: a float16 T5 keeps this layer in float32, lest it overflow.
            out=x.new_empty((*x.shape[:-1], down.weights.shape[0]), dtype=down.weights.dtype),
            # The two share OpenMP's threads, which are restarted whenever their number changes.
            context=default_context(torch.get_num_threads()),
        )

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad and torch.is_grad_enabled():
            return _NoBackward.apply(x, self._run)  # type: ignore[no-any-return]
        return self._run(x)

    def extra_repr(self) -> str:
        return self.activation
