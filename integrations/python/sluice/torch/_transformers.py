"""Sluice's entries in transformers' AttentionInterface.

"sdpa" is transformers' own function, except in the modules that layers="all" has taken. "sluice"
adds soft-caps and sinks to it. That name is a promise to the whole model, so it is checked at load.
"""

import contextlib
import inspect
import re
import sys
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor, nn

from . import _references
from ._attention import attend, leave

NAME = "sluice"
# Arguments that some models pass, which change the result, and which nothing here applies.
_REFUSED = ("head_mask", "indices", "block_indices", "sinks", "cache")
_EXTRAS = ("softcap", "s_aux", *_REFUSED)


@cache
def _source(kind: type) -> str:
    """The code of this model's file and of those that it derives from, where Python has it."""
    sources = []
    for name in dict.fromkeys(
        base.__module__ for base in kind.__mro__ if hasattr(base, "config_class")
    ):
        with contextlib.suppress(OSError, TypeError):
            if name != "transformers.modeling_utils":
                sources.append(inspect.getsource(sys.modules.get(name)))  # type: ignore[arg-type]
    return "".join(sources)


@cache
def why_refused(kind: Any) -> str | None:
    """Why such a model would misread the masks of "sdpa" under another name, or lose an argument.

    No class declares this. So it is read from the source, as transformers does for its own checks.
    """
    source = _source(kind)
    if "ALL_ATTENTION_FUNCTIONS" not in source:
        # A model that only joins others has no attention of its own, and they are checked.
        has_own = not source or re.search(r"class \w*Att(entio)?n|softmax\(", source)
        return "the model does not use transformers' AttentionInterface" if has_own else None
    # Soft-caps and sinks rule out "sdpa". Such a model's flash attention has the same causality.
    has_extras = kind._supports_flash_attn and re.search(r"\b(s_aux|softcap)=", source)
    if not kind._supports_sdpa and not has_extras:
        return 'the model does not support "sdpa"'
    if re.search(r'_attn_implementation (==|!=|in|not in) .*"sdpa"', source):
        return 'the model has code for "sdpa" alone'
    for call in re.findall(r"attention_interface\(\n.*?\n *\)\n", source, re.DOTALL):
        if refused := re.search(rf"\b({'|'.join(_REFUSED)})=", call):
            return f"the model's attention takes {refused[1]}"
    return None


def _forward(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    *,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    output_attentions: bool | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None] | None:
    """Reads its arguments as "sdpa" does, but repeats no K or V. None leaves the call to that."""
    if is_causal is None:
        is_causal = getattr(module, "is_causal", True)
    mask, causal = attention_mask, bool(is_causal and attention_mask is None and query.shape[2] > 1)
    if mask is not None and mask.shape[-1] > key.shape[2]:
        mask = mask[..., : key.shape[2]]
    if position_bias is not None or output_attentions:
        leave("output_attentions is set" if output_attentions else "each head has a position bias")
    elif not (module.training and torch.is_grad_enabled()):
        result = attend(query, key, value, mask, dropout, causal, scaling, softcap or 0.0, s_aux)
        if result is not None:
            return result, None
    if not softcap and s_aux is None and not output_attentions:
        return None
    if position_bias is not None:
        from transformers.integrations.sdpa_attention import create_position_bias_mask

        mask, causal = create_position_bias_mask(position_bias, mask, causal, query, key), False
    scale = query.shape[3] ** -0.5 if scaling is None else scaling
    weights = _references.probabilities(query, key, mask, s_aux, causal, scale, softcap or 0.0)
    weights = nn.functional.dropout(weights.to(value.dtype), dropout)
    return _references.average(weights, value).transpose(1, 2).contiguous(), weights


def register() -> None:
    try:
        from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
        from transformers.integrations.sdpa_attention import sdpa_attention_forward as stock
    except ImportError:  # a model of plain PyTorch needs none of this
        return

    def sdpa(module: nn.Module, query: Any, *args: Any, **kwargs: Any) -> Any:
        result: Any = None
        if getattr(module, "_sluice_attention_route", None) and isinstance(query, Tensor):
            kwargs.pop("output_attentions", None)  # as "sdpa" gives none
            extra = next((name for name in _EXTRAS if kwargs.get(name) is not None), None)
            result = leave(f"it has {extra}") if extra else _forward(module, query, *args, **kwargs)
        return result or stock(module, query, *args, **kwargs)

    def named(module: nn.Module, query: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(query, Tensor):  # accelerate() is looking for FFNs
            return query, None
        for name in _REFUSED:
            if kwargs.get(name) is not None:
                raise ValueError(f'attn_implementation="sluice" cannot apply {name}; use "eager"')
        result = _forward(module, query, *args, **kwargs)
        kwargs.pop("softcap", None)  # if it is still needed, it is 0
        return result or stock(module, query, *args, **kwargs)

    choose = PreTrainedModel.get_correct_attn_implementation

    @wraps(choose)
    def checked(model: Any, *args: Any, **kwargs: Any) -> str:
        """transformers has no other place where an implementation can refuse a model."""
        chosen = choose(model, *args, **kwargs)
        if chosen == NAME and (why := why_refused(model.__class__)):
            raise ValueError(
                f'attn_implementation="sluice" does not work for {type(model).__name__}, as {why}; '
                'leave it out, and use sluice.torch.accelerate(model, layers="all")'
            )
        return chosen

    PreTrainedModel.get_correct_attn_implementation = checked  # type: ignore[assignment,method-assign]
    if AttentionInterface()["sdpa"] is stock:  # type: ignore[no-untyped-call]
        vars(sdpa)["is_sluices"] = True
        AttentionInterface.register("sdpa", sdpa)
    AttentionInterface.register(NAME, named)
    AttentionMaskInterface.register(NAME, AttentionMaskInterface()["sdpa"])  # type: ignore[no-untyped-call]


def why_left(module: Any, kind: type | None) -> str | None:
    """Why a module that uses the interface does not reach Sluice, in a model of that class."""
    name = getattr(getattr(module, "config", None), "_attn_implementation", "sdpa")
    if "position_bias" in inspect.signature(module.forward).parameters:
        return "each head has a position bias of its own"
    if name not in ("sdpa", NAME):
        can_be_named = kind is not None and why_refused(kind) is None
        remedy = f'; load it with attn_implementation="{NAME}"' if can_be_named else ""
        return f"the model uses {name!r} attention{remedy}"
    function = sys.modules["transformers.modeling_utils"].ALL_ATTENTION_FUNCTIONS["sdpa"]
    if name == "sdpa" and not hasattr(function, "is_sluices"):
        return 'something else has replaced transformers\' "sdpa"'
    return None
