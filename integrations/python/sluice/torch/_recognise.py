"""Finds the FFNs of a model by what its modules compute, and says why other layers are in none."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from . import _experts
from ._classes import stock_class
from ._gating import identify
from ._modules import Fusion, Owner, Path, at, is_watched
from ._steps import Step, essence, renumbered
from ._trial import Call, Trial, not_followed, try_out
from ._weight import QuantisedWeight, why_unfit

# How far below its owner an FFN's layer may be. BERT's are at 2, and diffusers' GEGLU at 3.
_DEPTH = 3
_NO_ACTIVATION = "what lies between the layers is not one of Sluice's activations"


def _transformers_class(module: str, name: str) -> Any:
    """An empty tuple, of which nothing is an instance, if that module has not been imported."""
    return getattr(sys.modules.get(f"transformers.{module}"), name, ())


def _conv1d() -> Any:
    return _transformers_class("pytorch_utils", "Conv1D")


def is_pretrained(module: nn.Module) -> bool:
    return isinstance(module, _transformers_class("modeling_utils", "PreTrainedModel"))


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, (nn.Linear, _conv1d()))


def why_not_parameter(weight: Tensor | None) -> str | None:
    if weight is None:
        return "its weight is computed, as by pruning or a parametrization"
    if type(weight) not in (nn.Parameter, QuantisedWeight):
        return f"its weight is a {type(weight).__name__}"
    why = why_unfit(weight)
    return why and f"its weight is {why}"


def why_not_layer(layer: nn.Module) -> str | None:
    """Why Sluice cannot take a module for which is_linear holds."""
    base = nn.Linear if isinstance(layer, nn.Linear) else _conv1d()
    if why := why_not_parameter(layer._parameters.get("weight")):
        return why
    if stock_class(layer).forward is not base.forward or "forward" in vars(layer):
        return "it has a forward of its own"
    return None if "bias" in layer._parameters else "its bias is not a parameter"


def _overrides_forward(module: nn.Module) -> bool:
    classes = [kind for kind in stock_class(module).__mro__ if "forward" in vars(kind)]
    containers = nn.Module, nn.Sequential
    return sum(kind not in containers for kind in classes) > 1


def _own_steps(trial: Trial, roots: frozenset[int], read: int) -> tuple[list[Step], int]:
    """The steps that depend on `roots`, as if they had a tape to themselves."""
    steps: list[Step] = []
    numbers: dict[int, int] = {}
    for index, step in enumerate(trial.steps):
        if trial.roots[index] <= roots:
            numbers[index] = len(steps)
            layer: Step = "layer", (sorted(roots).index(index) if index in roots else 0,), ()
            steps.append(layer if index in roots else renumbered(step, numbers))
    return steps, numbers[read]


def _judge(owner: nn.Module, trial: Trial, end: int, read: int) -> Fusion | str:
    """The FFN that ends with the layer at step `end`, which reads step `read`; or why not."""
    roots = trial.roots[read]
    firsts = [trial.calls[root] for root in sorted(roots)]
    paths = (*(call.path for call in firsts), trial.calls[end].path)
    others = [c.read for step, c in trial.calls.items() if step != end and c.read is not None]
    others += [i for i, own in enumerate(trial.roots) if i > end or not own <= roots]
    if roots & trial.escaped or any(trial.roots[index] & roots for index in others):
        return "something else uses the hidden values"
    if len(firsts) > 2 or firsts[0].x is not firsts[-1].x or len(set(paths)) < len(paths):
        return "the layers are not a gate and an up of one input"
    if roots & trial.spoilt:
        return "the input is overwritten before the FFN ends"
    steps = essence(*_own_steps(trial, roots, read))
    found = steps and identify(*steps, tuple(call.outputs for call in firsts))
    if not steps or not found:
        return _NO_ACTIVATION

    between = [path for path, seen in trial.seen_by.items() if seen & roots]
    for path in (*paths, *between):
        if is_watched(at(owner, path)):
            return f"{'.'.join(path)} is hooked or patched"
    if "forward" in vars(owner):
        return "the forward around it is patched"
    if _overrides_forward(owner) and trial.returned != end:
        return f"{type(owner).__name__} is a subclass that does more than the FFN"
    kinds = tuple((path, type(at(owner, path)).__name__) for path in between)
    return Fusion(paths, kinds, *steps, *found)


def _safely(recognise: Callable[..., Any], module: nn.Module, *arguments: Any) -> Any:
    """Recognising runs the model's own steps on made-up values, so it can meet any exception."""
    try:
        return recognise(module, *arguments)
    except Exception as error:
        return not_followed(module, error)


def _lookalike(trial: Trial, end: int) -> list[Call]:
    """The calls up to step `end`, if they have an FFN's shapes. It only serves the report."""
    down = trial.calls[end]
    shapes = (down.outputs, down.inputs), (down.outputs, 2 * down.inputs)
    earlier = [call for step, call in trial.calls.items() if step < end]
    firsts = [call for call in earlier if (call.inputs, call.outputs) in shapes]
    fits = len(firsts) in (1, 2) and firsts[-1] is earlier[-1] and down.inputs > down.outputs
    return [*firsts, down] if fits else []


class Survey:
    """All that accelerate() could take in a model. Making one changes nothing."""

    def __init__(self, model: nn.Module, heads: bool) -> None:
        self._heads = heads
        self.ffns: list[tuple[nn.Module, Fusion]] = []
        self.mixtures: list[tuple[nn.Module, _experts.Mixture]] = []
        self.unfit: dict[nn.Module, str] = {}  # what Sluice cannot run at all
        self.unfused: dict[nn.Module, str] = {}  # layers that are almost an FFN
        self.layers: list[nn.Module] = []
        self.unrounded = {
            part for module in model.modules() for part in _experts.routers_in(module)
        }
        for module in model.modules():  # PEFT's adapters are small, and may be in training
            for name in set(getattr(module, "adapter_layer_names", ())) & set(module._modules):
                self.unrounded.update(module.get_submodule(name).modules())
        self._settled: set[nn.Module] = set()
        self._followed: set[nn.Module] = set()  # layers that some trial has called
        self._visited: set[nn.Module] = set()
        self._visit(model)

    def _visit(self, module: nn.Module) -> None:
        """Children go first, so that an FFN belongs to the innermost module that computes it."""
        if module in self._visited:
            return
        self._visited.add(module)
        for child in module.children():
            self._visit(child)
        if is_linear(module):
            if why := why_not_layer(module):
                self.unfit[module] = why
            else:
                self.layers.append(module)
        elif _experts.is_mixture(module):
            self._visit_mixture(module)
        elif stock_class(module).forward is not nn.Module.forward and not is_pretrained(module):
            self._visit_owner(module)

    def _visit_mixture(self, module: nn.Module) -> None:
        found: Any = why_not_parameter(module._parameters["down_proj"]) or _safely(
            _experts.recognise, module
        )
        if not isinstance(found, str):
            found = why_not_parameter(module._parameters[found.names[0]]) or found
        if isinstance(found, str):
            self.unfit[module] = found
        else:
            self.mixtures.append((module, found))

    def _free_layers(self, module: nn.Module, path: Path = ()) -> Iterator[Path]:
        for name, child in module._modules.items():
            if child is None or child in self.unfit or child in self._settled:
                continue
            if is_linear(child):
                yield (*path, name)
            elif len(path) + 1 < _DEPTH:
                yield from self._free_layers(child, (*path, name))

    def _visit_owner(self, owner: nn.Module) -> None:
        paths = set(self._free_layers(owner))
        if len(paths) < 2:
            return
        trial = try_out(owner, paths)
        if isinstance(trial, str):
            for layer in {at(owner, path) for path in paths} - self._followed:
                self.unfused.setdefault(layer, trial)
            return
        self._followed.update(at(owner, call.path) for call in trial.calls.values())
        refused: set[nn.Module] = set()
        for end, down in trial.calls.items():
            if down.read is None:
                for call in _lookalike(trial, end):
                    self.unfused.setdefault(at(owner, call.path), _NO_ACTIVATION)
                continue
            calls = [*(trial.calls[root] for root in sorted(trial.roots[down.read])), down]
            layers = [at(owner, call.path) for call in calls]
            if self._settled.intersection(layers):
                continue
            found = _safely(_judge, owner, trial, end, down.read)
            from_transformers = stock_class(owner).__module__.startswith("transformers.")
            is_head = from_transformers and calls[0].inputs != down.outputs
            if is_head and not (self._heads or isinstance(owner, Owner) or isinstance(found, str)):
                found = 'it is a head or a projector, which only layers="all" takes'
            if isinstance(found, str):
                self.unfused.update(dict.fromkeys(layers, found))
                refused.update(layers)
            else:
                self.ffns.append((owner, found))
                self._settled.update(layers)
                for layer in layers:  # an inner module may have seen only a part of it
                    self.unfused.pop(layer, None)
        # A module further out would only meet the same obstacles, or miss those of this one.
        self._settled |= refused
