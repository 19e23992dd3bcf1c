"""attn_implementation="sluice", for transformers."""

import contextlib
import inspect
import logging
import re
import sys
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from . import _calls
from ._recognise import is_pretrained
from ._store import why_unfit
from ._unknown import Unknown

NAME = "sluice"
# Arguments that some models pass, which change the result, and which nothing here applies.
_REFUSED = ("head_mask", "indices", "block_indices", "sinks", "cache")


@cache
def _say_left(why: str) -> None:
    logging.getLogger("sluice.torch").warning("attention runs in PyTorch, as %s", why)


def _in_pytorch(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float,
    softcap: float,
    dropout: float,
) -> tuple[Tensor, Tensor]:
    """The same attention, step by step, and its probabilities."""
    group = query.shape[1] // key.shape[1]
    logits = scale * query @ key.repeat_interleave(group, 1).mT
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    if causal:
        mask = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril()
    if mask is not None:
        hidden = torch.finfo(logits.dtype).min
        logits = torch.where(mask, logits, hidden) if mask.dtype is torch.bool else logits + mask
    if sinks is not None:
        logits = torch.cat([logits, sinks.view(-1, 1, 1).expand(*logits.shape[:-1], 1)], -1)
    wide = torch.promote_types(logits.dtype, torch.float32)
    weights = logits.softmax(-1, dtype=wide)[..., : key.shape[2]].to(value.dtype)
    weights = nn.functional.dropout(weights, dropout)
    return (weights @ value.repeat_interleave(group, 1)).transpose(1, 2).contiguous(), weights


def forward(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    """Takes the masks of "sdpa", and gives them the same meaning."""
    if isinstance(query, Unknown):  # accelerate() is looking for FFNs
        return query, None
    for name in _REFUSED:
        if kwargs.get(name) is not None:
            raise ValueError(f'attn_implementation="sluice" cannot apply {name}; use "eager"')
    queries, mask = query.shape[2], attention_mask
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    causal = bool(is_causal and mask is None and queries > 1)
    scale = float(query.shape[3] ** -0.5 if scaling is None else scaling)

    why = why_unfit(query)
    if why is not None:
        why = f"its query is {why}"
    elif dropout or kwargs.get("output_attentions"):
        why = "it has dropout" if dropout else "output_attentions is set"
    elif position_bias is not None or (mask is not None and mask.ndim > 2 and mask.shape[-3] > 1):
        why = "each head has a mask or a position bias of its own"
    elif scale == 0 or (causal and key.shape[2] < queries):
        why = "its scale is 0, or it has fewer keys than causal queries"
    if mask is not None:
        mask = mask[..., : key.shape[2]]
    if why is None:
        if causal and key.shape[2] > queries:  # the rest of a static cache is still empty
            key, value = key[:, :, :queries], value[:, :, :queries]
        return _calls.attention(query, key, value, mask, s_aux, causal, scale, softcap or 0.0), None

    if not torch.compiler.is_compiling():
        _say_left(why)
    if not softcap and s_aux is None and not kwargs.get("output_attentions"):
        from transformers.integrations.sdpa_attention import sdpa_attention_forward

        biased: dict[str, Any] = {} if position_bias is None else {"position_bias": position_bias}
        return sdpa_attention_forward(
            module, query, key, value, mask, dropout, scaling, is_causal, **biased
        )
    if position_bias is not None:
        from transformers.integrations.sdpa_attention import create_position_bias_mask

        mask, causal = create_position_bias_mask(position_bias, mask, causal, query, key), False
    return _in_pytorch(query, key, value, mask, s_aux, causal, scale, softcap or 0.0, dropout)


@cache
def _source(kind: type) -> str:
    """The code of the models that have this class of configuration, or "" if it is not found."""
    for base in kind.__mro__:
        module = sys.modules.get(base.__module__.replace("configuration_", "modeling_"))
        with contextlib.suppress(OSError, TypeError):
            if module and "def forward(" in (source := inspect.getsource(module)):
                return "" if module.__name__ == "transformers.modeling_utils" else source
    return ""


@cache
def _why_unsafe(kind: type) -> str | None:
    """Why such models would misread the masks of "sdpa" under another name, or lose an argument.

    No class declares this. So it is read from the source, as transformers does for its own checks.
    """
    source = _source(kind)
    if re.search(r"class \w*Attention", source) and "ALL_ATTENTION_FUNCTIONS" not in source:
        return "the model does not use transformers' AttentionInterface"
    if re.search(r'_attn_implementation (==|!=|in|not in) .*"sdpa"', source):
        return "the model has code for sdpa alone"
    for call in re.findall(r"attention_interface\(\n.*?\n *\)\n", source, re.DOTALL):
        if refused := re.search(rf"\b({'|'.join(_REFUSED)})=", call):
            return f"the model's attention takes {refused[1]}"
    return None


def register() -> None:
    try:
        from transformers import AttentionInterface, AttentionMaskInterface
    except ImportError:  # a model of plain PyTorch needs none of this
        return
    sdpa_mask = AttentionMaskInterface()["sdpa"]  # type: ignore[no-untyped-call]

    def mask(*args: Any, **kwargs: Any) -> Any:
        kind: type = type(kwargs.get("config"))
        if not torch.compiler.is_compiling() and (why := _why_unsafe(kind)):
            raise ValueError(f'attn_implementation="sluice" does not work here, as {why}')
        return sdpa_mask(*args, **kwargs)

    AttentionInterface.register(NAME, forward)
    AttentionMaskInterface.register(NAME, mask)


def models_in(model: nn.Module) -> dict[str, Any]:
    """The outermost transformers model for each configuration, by name."""
    found: dict[int, tuple[str, Any]] = {}
    for name, module in model.named_modules():
        if is_pretrained(module):
            found.setdefault(id(module.config), (name, module))
    return dict(found.values())


def why_left(model: Any) -> str | None:
    kind: type = type(model.config)
    if why := why_unfit(next(model.parameters(), torch.empty(0))):
        return f"the model is {why}"
    if why := _why_unsafe(kind):
        return why
    if "ALL_ATTENTION_FUNCTIONS" not in _source(kind):
        return "the model has no attention of its own that Sluice can see"
    if "position_bias=" in _source(kind):
        return "each head has a position bias of its own"
    if model.config._attn_implementation == NAME:
        return None
    if model.config._attn_implementation not in ("eager", "sdpa"):
        return f"the model was given {model.config._attn_implementation!r}"
    # Soft-caps and sinks rule out sdpa, but a model that runs on both of the others runs here too.
    fits = model._supports_sdpa or (model._supports_flex_attn and model._supports_flash_attn)
    return (
        None if fits and not model.config.output_attentions else "the model needs eager attention"
    )


def turn_on(model: nn.Module) -> bool:
    """Whether that changed anything. set_attn_implementation would also reach unfit submodels."""
    changed = False
    for each in models_in(model).values():
        if each.config._attn_implementation != NAME and why_left(each) is None:
            each._sluice_attention = each.config._attn_implementation
            each.config._attn_implementation_internal = NAME
            changed = True
    return changed


def turn_off(model: nn.Module) -> None:
    for each in models_in(model).values():
        if "_sluice_attention" in vars(each) and each.config._attn_implementation == NAME:
            each.config._attn_implementation_internal = each._sluice_attention
