"""What runs on Sluice in a model as it is now, what does not, and why."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy

from . import _attention, _recurrences, _transformers
from ._classes import Holder, describe, stock_class
from ._experts import Experts, is_mixture
from ._modules import Layer, Owner, at, intact_layers, is_watched
from ._recognise import Survey, is_linear, is_pretrained


def notes(model: nn.Module) -> list[str]:
    """Where Sluice does less for the model than its user may think."""
    holders = [module for module in model.modules() if isinstance(module, Holder)]
    found = []
    if any(each._quantised() and each._sluice_precision == "full" for each in holders):
        found.append('quantised weights are slow at precision="full"; pass precision="fast"')
    if odd := sum(each._sluice_unrounded for each in holders):
        found.append(f"layers whose inputs are no multiple of 32 are not quantised ({odd} here)")
    if any(each.training and not each._quantised() for each in holders if isinstance(each, Layer)):
        found.append("in training mode PyTorch runs float layers; call eval(), or use no_grad()")
    encoders = [each for each in holders if isinstance(each, nn.TransformerEncoderLayer)]
    if any(not each.linear1._quantised() for each in encoders if isinstance(each.linear1, Holder)):
        found.append(
            "where nn.TransformerEncoderLayer takes its own fast path, PyTorch runs it all"
        )
    return found


def _roles(model: nn.Module) -> dict[nn.Module, str]:
    """What each module of an FFN is a part of."""
    roles: dict[nn.Module, str] = {}
    for module in model.modules():
        if isinstance(module, Owner):
            for ffn in module._sluice_ffns:
                role = f"fused FFN ({ffn.gating[0]})"
                if intact_layers(module, ffn) is None:
                    role = "not fused, as a part of its FFN has been hooked or replaced"
                roles.update({at(module, path): role for path in ffn.layers})
        elif isinstance(module, Experts) and module._sluice_mixture is not None:
            roles[module] = f"experts ({module._sluice_mixture.gating[0]})"
            if any(map(is_watched, module.children())):
                roles[module] = "not fused, as its activation has been hooked"
    return roles


def _pattern(name: str) -> str:
    """The layers of a stack share one line."""
    return re.sub(r"(?<![^.])\d+(?=\.)", "*", name) or "(the model)"


def _weights(module: nn.Module) -> list[Any]:
    own = module.named_parameters(recurse=False)
    return [w for name, w in own if (name == "weight" if is_linear(module) else w.ndim == 3)]


def _has_other_matrix(module: nn.Module) -> bool:
    """As a convolution has, or a router that multiplies by a parameter of its own."""
    own = module.named_parameters(recurse=False)
    has = any("weight" in name and not is_lazy(weight) and weight.ndim > 1 for name, weight in own)
    return has and not isinstance(module, nn.Embedding)


def _attentions(model: nn.Module) -> Iterator[tuple[str, str | None]]:
    """Each attention module's name, and why Sluice does not run it."""
    kinds = {id(each.config): type(each) for each in model.modules() if is_pretrained(each)}
    for name, module in model.named_modules():
        route, config = _attention.route_of(module), getattr(module, "config", None)
        if route == _recurrences.ROUTE:
            continue
        if route is not None:
            why = (
                _transformers.why_left(module, kinds.get(id(config)))
                if route == "interface"
                else None
            )
            is_named = getattr(config, "_attn_implementation", None) == _transformers.NAME
            is_taken = is_named or getattr(module, "_sluice_attention_route", None)
            yield name, why or (None if is_taken else 'layers="all" takes it')
        elif "Attention" in type(module).__name__ and not any(
            "Attention" in type(child).__name__ for child in module.children()
        ):
            yield name, "its forward does not call scaled_dot_product_attention"


def _recurrent_layers(model: nn.Module) -> Iterator[tuple[str, str | None]]:
    """Likewise. In transformers, such a layer is known by its short convolution."""
    for name, module in model.named_modules():
        if getattr(module, "_sluice_attention_route", None) == _recurrences.ROUTE:
            yield name, _recurrences.why_left(module, stock_class(module))
        elif _attention.route_of(module) == _recurrences.ROUTE:
            yield name, 'layers="all" takes it'
        elif isinstance(getattr(module, "conv1d", None), nn.Conv1d) and hasattr(module, "A_log"):
            yield name, "its forward calls no function that Sluice knows; a newer transformers may"


def write(model: nn.Module, survey: Survey) -> str:
    roles = _roles(model)
    in_ffn = {at(owner, path) for owner, ffn in survey.ffns for path in ffn.layers}
    # Whether Sluice runs it, and how or why not; then how many modules match each pattern.
    lines: dict[tuple[bool, str], dict[str, int]] = defaultdict(lambda: defaultdict(int))
    sizes = {True: 0, False: 0}
    for name, module in model.named_modules():
        if not is_linear(module) and not is_mixture(module):
            if _has_other_matrix(module):
                lines[False, f"a {type(module).__name__} is no linear layer"][_pattern(name)] += 1
            continue
        weights = _weights(module)
        taken = isinstance(module, (Layer, Experts)) and module not in survey.unfit
        if taken:
            why = survey.unfused.get(module)
            role = roles.get(module) or (f"linear layer ({why})" if why else "linear layer")
            role = "router or adapter" if module in survey.unrounded else role
            note = f"{role}, {' and '.join(dict.fromkeys(describe(module, w) for w in weights))}"
        elif module in in_ffn or (is_mixture(module) and module not in survey.unfit):
            note = "accelerate() would take it"
        else:
            why = survey.unfused.get(module, 'it is in no FFN; layers="all" takes it')
            note = survey.unfit.get(module, why)
        lines[taken, note][_pattern(name)] += 1
        sizes[taken] += sum(weight.numel() for weight in weights if not is_lazy(weight))

    for kind, found in ("attention", _attentions(model)), ("recurrence", _recurrent_layers(model)):
        for name, why in found:
            lines[why is None, f"{kind}: {why}" if why else kind][_pattern(name)] += 1

    total = sum(sizes.values())
    if total == 0:
        return "The model has no linear layers."
    text = [f"Sluice runs {sizes[True] / total:.1%} of the {total:,} weights in linear layers."]
    for taken, title in (True, "On Sluice:"), (False, "Left to PyTorch:"):
        groups = [(note, names) for (side, note), names in lines.items() if side == taken]
        text += [title] if groups else []
        for note, names in groups:
            text.append(f"  {note}")
            text += [f"    {count:3} x {name}" for name, count in names.items()]
    return "\n".join(text + [f"Note: {note}." for note in notes(model)])
