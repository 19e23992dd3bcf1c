"""The forward passes of linear layers, and of the modules whose FFNs are made of them."""

import threading
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import (
    _global_backward_hooks,
    _global_backward_pre_hooks,
    _global_forward_hooks,
    _global_forward_pre_hooks,
)

from . import _calls
from ._classes import Holder
from ._gating import Gating
from ._pending import Pending, Tape, resolved
from ._steps import Step
from ._store import Split
from ._weight import PackedWeight

Path = tuple[str, ...]


class Ffn(NamedTuple):
    """What accelerate() saw a module's forward do."""

    layers: tuple[Path, ...]  # in the order of their calls, so down is last
    between: tuple[tuple[Path, str], ...]  # other modules that see hidden values, and their classes
    steps: tuple[Step, ...]
    result: int  # the step that down reads
    gating: Gating
    split: Split
    is_returned: bool  # the forward ends with it, but for dropout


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


def intact_layers(owner: nn.Module, ffn: Ffn) -> list["Layer"] | None:
    """The FFN's layers, if they and the modules between them are still fit to be fused."""
    if _global_forward_hooks or _global_forward_pre_hooks:
        return None
    if _global_backward_hooks or _global_backward_pre_hooks:
        return None
    for path, kind in ffn.between:
        module = at(owner, path)
        if type(module).__name__ != kind or is_watched(module):
            return None
    layers: list[Layer] = []
    split = ffn.split
    for path in ffn.layers:
        layer = at(owner, path)
        if not isinstance(layer, Layer) or is_watched(layer):
            return None
        weight = layer._parameters.get("weight")
        if type(weight) is not PackedWeight or weight.split_of_outputs != split:
            return None
        layers.append(layer)
        split = "none"
    return layers


def _version(x: Tensor) -> int:
    """How often it has been written to, where PyTorch counts that."""
    return 0 if is_dynamo_compiling() or x.is_inference() else x._version


class _Product:
    """A call of gate or up that has been put off."""

    def __init__(self, x: Tensor, weight: PackedWeight, bias: Tensor | None) -> None:
        self.x, self.weight, self.bias, self._version = x, weight, bias, _version(x)

    def unchanged_x(self) -> Tensor:
        if _version(self.x) != self._version:
            raise RuntimeError(
                "the model overwrote the input of a fused FFN before that FFN ended; "
                "call sluice.torch.restore() on the module that does"
            )
        return self.x

    def __call__(self) -> Tensor:
        return _calls.linear(self.unchanged_x(), self.weight, self.bias)


class _Pass:
    """One FFN, during one call of its owner."""

    def __init__(self, ffn: Ffn, layers: list["Layer"], training: bool) -> None:
        self.ffn, self.layers, self.training = ffn, layers, training
        self.tape: Tape | None = None

    def start(self, index: int, x: Any, weight: PackedWeight, bias: Tensor | None) -> Any:
        """The call of gate or up."""
        if type(x) is not Tensor:
            _calls.check_tensor(x := resolved(x))
        if self.tape is None:
            self.tape = Tape()
        elif self.tape.values is not None:
            return _calls.linear(x, weight, bias)
        dtype = _calls.result_dtype(weight.stored_dtype)
        return self.tape.start(index, _Product(x, weight, bias), x, weight.outputs, dtype)

    def finish(self, hidden: Any, weight: PackedWeight, bias: Tensor | None) -> Any:
        """The call of down."""
        ffn, tape, self.tape = self.ffn, self.tape, None
        if tape is None or not tape.gives(hidden, ffn.steps, ffn.result):
            return _calls.linear(resolved(hidden), weight, bias)
        products: Any = tape.products
        first, last = products[0], products[-1]
        if first.x is not last.x:
            return _calls.linear(resolved(hidden), weight, bias)
        if first is last:
            weights, biases = [first.weight, weight], [first.bias, bias]
        else:
            weights, biases = [first.weight, last.weight, weight], [first.bias, last.bias, bias]
        y = _calls.ffn(first.unchanged_x(), weights, biases, ffn.gating)
        if self.training and ffn.is_returned:  # a dropout may follow, which Owner leaves out
            return Tape().start(-1, lambda: y, y, weight.outputs, y.dtype)
        return y


class _Current(threading.local):
    def __init__(self) -> None:
        self.passes: list[_Pass] = []


_current = _Current()


class Layer(Holder):
    """An nn.Linear. It is the stock one whenever its weight is not packed."""

    _sluice_kind = "linear"

    def forward(self, input: Tensor) -> Any:
        parameters = self._parameters
        weight = parameters.get("weight")
        if (
            type(weight) is not PackedWeight
            or weight.serves != self._sluice_kind
            or "bias" not in parameters
        ):
            return self._sluice_stock.forward(self, resolved(input))
        bias = parameters["bias"]
        for each in _current.passes:
            if self in each.layers:
                if self is each.layers[-1]:
                    return each.finish(input, weight, bias)
                return each.start(0 if self is each.layers[0] else 1, input, weight, bias)
        return _calls.linear(input if type(input) is Tensor else resolved(input), weight, bias)


class TransposedLayer(Layer):
    """The Conv1D of GPT-2, which is a linear layer with an [inputs, outputs] weight."""

    _sluice_kind = "conv1d"

    def forward(self, x: Tensor) -> Any:
        return Layer.forward(self, x)

    def __repr__(self) -> str:
        """Conv1D's own leaves out extra_repr."""
        stock, ours = self._sluice_stock.__repr__(self), self.extra_repr()
        return f"{stock.removesuffix(')')}, {ours})" if ours and ours not in stock else stock


class Owner(Holder):
    """A module whose forward computes FFNs. Only within that do their layers put off their work."""

    _sluice_ffns: tuple[Ffn, ...] = ()

    def _sluice_forward(self, *args: Any, **kwargs: Any) -> Any:
        passes = []
        for ffn in self._sluice_ffns:
            layers = intact_layers(self, ffn)
            if layers is not None:
                passes.append(_Pass(ffn, layers, self.training))
        outer = _current.passes
        _current.passes = passes
        try:
            result = self._sluice_stock.forward(self, *args, **kwargs)
        finally:
            _current.passes = outer
        if type(result) is Tensor:
            return result
        # A fused FFN applies no dropout, even where that is all that its module does after it.
        if isinstance(result, Pending) and result._tape.gives(result, (("layer", (-1,), ()),), 0):
            return result._tape.products[0]().to(result.dtype)
        return resolved(result)
