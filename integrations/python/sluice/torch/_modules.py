"""The forward passes of linear layers, and of the modules whose FFNs and attention use them."""

import threading
from typing import Any, NamedTuple

from torch import Tensor, is_autocast_enabled, is_grad_enabled, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import (
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
)

from . import _calls, _recurrences
from ._attention import Interceptor
from ._calls import Operand
from ._classes import Holder, describe
from ._gating import Gating
from ._pending import Pending, Tape, resolved
from ._references import Split, outputs_of
from ._steps import Step
from ._weight import operand_of

Path = tuple[str, ...]


class Fusion(NamedTuple):
    """An FFN that accelerate() saw a module's forward compute."""

    layers: tuple[Path, ...]  # in the order of their calls, so down is last
    between: tuple[tuple[Path, str], ...]  # other modules that see hidden values, and their classes
    steps: tuple[Step, ...]
    result: int  # the step that down reads
    gating: Gating
    split: Split


def is_watched(module: nn.Module) -> bool:
    """Whether a hook or a patch expects to see what goes into the module, and what comes out."""
    members = module.__dict__
    return bool(
        members["_forward_hooks"]
        or members["_forward_pre_hooks"]
        or members["_backward_hooks"]
        or members["_backward_pre_hooks"]
        or members.get("_compiled_call_impl")
        or "forward" in members
    )


def at(module: Any, path: Path) -> Any:
    for name in path:
        if module is not None:
            module = module._modules.get(name)
    return module


def intact_layers(owner: nn.Module, ffn: Fusion) -> list["Layer"] | None:
    """The FFN's layers, if they and the modules between them are still fit to be fused."""
    if _global_forward_hooks or _global_forward_pre_hooks:
        return None
    if _global_backward_hooks or _global_backward_pre_hooks:
        return None
    for path, kind in ffn.between:
        module = at(owner, path)
        if type(module).__name__ != kind or is_watched(module):
            return None
    layers = [at(owner, path) for path in ffn.layers]
    return (
        layers if all(isinstance(each, Layer) and not is_watched(each) for each in layers) else None
    )


def _version(x: Tensor) -> int:
    """How often it has been written to, where PyTorch counts that."""
    return 0 if is_dynamo_compiling() or x.is_inference() else x._version


class _Product:
    """A call of gate or up that has been put off."""

    def __init__(self, x: Tensor, layer: Operand) -> None:
        self.x, self.layer, self._version = x, layer, _version(x) + _version(layer[0])

    def unchanged_x(self) -> Tensor:
        if _version(self.x) + _version(self.layer[0]) != self._version:
            raise RuntimeError(
                "the model overwrote the input or a weight of a fused FFN before that FFN ended; "
                "call sluice.torch.restore() on the module that does"
            )
        return self.x

    def __call__(self) -> Tensor:
        return _calls.linear(self.unchanged_x(), self.layer)


class _FfnPass:
    """One FFN, during one call of its owner."""

    def __init__(self, ffn: Fusion, layers: list["Layer"]) -> None:
        self.ffn, self.layers = ffn, layers
        self.tape: Tape | None = None

    def call(self, module: "Layer", x: Any, layer: Operand) -> Any:
        if module is self.layers[-1]:
            return self._finish(x, layer)
        if type(x) is not Tensor:
            x = resolved(x)
        if self.tape is None:
            self.tape = Tape()
        elif not self.tape.is_open():
            return _calls.linear(x, layer)
        index = 0 if module is self.layers[0] else 1
        return self.tape.start(index, _Product(x, layer), x, outputs_of(*layer[:3]), layer[3])

    def _finish(self, hidden: Any, down: Operand) -> Any:
        ffn, tape, self.tape = self.ffn, self.tape, None
        products: Any = tape and tape.gives(hidden, ffn.steps, ffn.result) and tape.products
        if not products or products[0].x is not products[-1].x:
            return _calls.linear(resolved(hidden), down)
        layers = [*(product.layer for product in products), down]
        return _calls.ffn(products[0].unchanged_x(), layers, ffn.gating, ffn.split)


class _AttentionPass:
    """Q, K and V, during one call of an attention module.

    When the first layer is called, it also computes those that had the same input last time. Each
    is still called, and gets that result only if its input is the same now.
    """

    x: Tensor | None = None

    def __init__(self, expected: tuple["Layer", ...]) -> None:
        self._expected = expected
        self.group: list[Layer] = []
        self._ready: dict[Layer, Tensor] = {}

    def result_for(self, module: "Layer", x: Tensor) -> Tensor | None:
        if self.x is None:
            return self._start(module, x)
        if x is not self.x or module in self.group:
            return None
        self.group.append(module)
        result = self._ready.get(module)
        if result is None or self._modes != (is_grad_enabled(), is_autocast_enabled("cpu")):
            return None
        unchanged = x._version == self._was if type(self._was) is int else x.equal(self._was)
        return result if unchanged else None

    def _start(self, first: "Layer", x: Tensor) -> Tensor | None:
        self.x, expected = x, self._expected
        self.group.append(first)
        if len(expected) < 2 or first is not expected[0] or any(map(is_watched, expected)):
            return None
        layers: list[Any] = [isinstance(each, Layer) and each._sluice_layer() for each in expected]
        results = _calls.linear_group(x, layers) if all(layers) else None
        if results is None:
            return None
        self._ready = dict(zip(expected, results, strict=True))
        self._modes = is_grad_enabled(), is_autocast_enabled("cpu")
        # Nothing counts the writes to a tensor of inference mode.
        self._was: Any = x.clone() if x.is_inference() else x._version
        return results[0]


class _Current(threading.local):
    def __init__(self) -> None:
        self.passes: tuple[list[_FfnPass], _AttentionPass | None] = [], None


_current = _Current()


class Layer(Holder):
    """An nn.Linear. It is the stock one whenever Sluice cannot read its weight."""

    _sluice_transposed = False

    def _sluice_layer(self) -> Operand | None:
        parameters = self._parameters
        if "bias" not in parameters:
            return None
        return operand_of(
            self, parameters.get("weight"), parameters["bias"], self._sluice_transposed
        )

    def forward(self, input: Tensor) -> Any:
        ffns, attention = _current.passes
        if attention is not None and type(input) is Tensor:
            result = attention.result_for(self, input)
            if result is not None:
                return result
        layer = self._sluice_layer()
        if layer is None or (
            type(input) is not Tensor and not isinstance(input, (Tensor, Pending))
        ):
            return self._sluice_stock.forward(self, resolved(input))
        for each in ffns:
            if self in each.layers:
                return each.call(self, input, layer)
        return _calls.linear(input if type(input) is Tensor else resolved(input), layer)

    def extra_repr(self) -> str:
        weight = self._parameters.get("weight")
        ours = "" if weight is None else f"sluice={describe(self, weight)}"
        return ", ".join(filter(None, [super().extra_repr(), ours]))


class TransposedLayer(Layer):
    """The Conv1D of GPT-2, which is a linear layer with an [inputs, outputs] weight."""

    _sluice_transposed = True

    def forward(self, x: Tensor) -> Any:
        return Layer.forward(self, x)

    def __repr__(self) -> str:
        """Conv1D's own leaves out extra_repr."""
        stock, ours = self._sluice_stock.__repr__(self), self.extra_repr()
        return stock if ours in stock else f"{stock.removesuffix(')')}, {ours})"


class Owner(Holder):
    """A module with FFNs, attention or a recurrence. Its layers share work only in its forward."""

    _sluice_ffns: tuple[Fusion, ...] = ()
    _sluice_attention_route: str | None = None
    _sluice_group: tuple[Layer, ...] = ()  # the layers that last had the same input

    def _sluice_forward(self, *args: Any, **kwargs: Any) -> Any:
        trains = self.training and is_grad_enabled()
        found = [(ffn, intact_layers(self, ffn)) for ffn in self._sluice_ffns if not trains]
        passes = [_FfnPass(ffn, layers) for ffn, layers in found if layers is not None]
        route = self._sluice_attention_route
        groups = route is not None and not is_dynamo_compiling() and not is_grad_enabled()
        attention = _AttentionPass(self._sluice_group) if groups else None
        outer = _current.passes
        _current.passes = passes, attention
        try:
            if route == "direct" and not trains:
                with Interceptor():
                    result = self._sluice_stock.forward(self, *args, **kwargs)
            elif route == _recurrences.ROUTE and not is_dynamo_compiling():
                with _recurrences.accelerated(self._sluice_stock):
                    result = self._sluice_stock.forward(self, *args, **kwargs)
            else:
                result = self._sluice_stock.forward(self, *args, **kwargs)
        finally:
            _current.passes = outer
        if attention is not None:
            vars(self)["_sluice_group"] = tuple(attention.group)
        return resolved(result) if self._sluice_ffns and type(result) is not Tensor else result
