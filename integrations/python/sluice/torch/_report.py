"""What runs on Sluice in a model as it is now, what does not, and why."""

import re
from collections import defaultdict
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy

from . import _attention
from ._classes import describe
from ._experts import Experts, intact_weights, is_mixture
from ._modules import Owner, at, intact_layers
from ._recognise import Survey, is_linear
from ._weight import PackedWeight


def notes(model: nn.Module) -> list[str]:
    """Where `quantize` has done less for the model than its user may think."""
    stores = [p.store for p in model.parameters() if isinstance(p, PackedWeight)]
    quantised = [store for store in stores if store.format]
    found = []
    if any(store.layout.precision == "full" for store in quantised):
        found.append('quantised weights are slow at precision="full"; pass precision="fast"')
    if odd := sum(store.format != store.layout.format for store in stores):
        found.append(f"layers whose inputs are no multiple of 32 are not quantised ({odd} here)")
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
            if intact_weights(module) is None:
                roles[module] = "unpacked for each call, as a part has been hooked or replaced"
    return roles


def _pattern(name: str) -> str:
    """The layers of a stack share one line."""
    return re.sub(r"(?<![^.])\d+(?=\.)", "*", name) or "(the model)"


def _weights(module: nn.Module) -> list[Any]:
    if is_linear(module):
        return [weight for weight in [module._parameters.get("weight")] if weight is not None]
    return [weight for weight in module.parameters(recurse=False) if weight.ndim == 3]


def _has_other_matrix(module: nn.Module) -> bool:
    """As a convolution has, or a router that multiplies by a parameter of its own."""
    own = module.named_parameters(recurse=False)
    has = any("weight" in name and not is_lazy(weight) and weight.ndim > 1 for name, weight in own)
    return has and not isinstance(module, nn.Embedding)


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
        packed = [weight.store for weight in weights if isinstance(weight, PackedWeight)]
        if packed:
            why = survey.unfused.get(module)
            role = roles.get(module) or (f"linear layer ({why})" if why else "linear layer")
            note = f"{role}, {' and '.join(dict.fromkeys(map(describe, packed)))}"
        elif module in in_ffn or (is_mixture(module) and module not in survey.unfit):
            note = "accelerate() would take it"
        else:
            why = survey.unfused.get(module, 'it is in no FFN; layers="all" takes it')
            note = survey.unfit.get(module, why)
        lines[bool(packed), note][_pattern(name)] += 1
        sizes[bool(packed)] += sum(weight.numel() for weight in weights if not is_lazy(weight))

    for name, each in _attention.models_in(model).items():
        why = _attention.why_left(each)
        taken = why is None and each.config._attn_implementation == _attention.NAME
        why = why or 'layers="all" takes it'
        lines[taken, "attention" if taken else f"attention: {why}"][_pattern(name)] += 1

    total = sum(sizes.values())
    if total == 0:
        return "The model has no linear layers."
    text = [f"Sluice holds {sizes[True] / total:.1%} of the {total:,} weights in linear layers."]
    for taken, title in (True, "On Sluice:"), (False, "Left to PyTorch:"):
        groups = [(note, names) for (side, note), names in lines.items() if side == taken]
        text += [title] if groups else []
        for note, names in groups:
            text.append(f"  {note}")
            text += [f"    {count:3} x {name}" for name, count in names.items()]
    return "\n".join(text + [f"Note: {note}." for note in notes(model)])
