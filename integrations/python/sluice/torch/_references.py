"""What each of Sluice's calls computes, in plain PyTorch.

These give the gradients, and the results for tensors that Sluice cannot read. Their signatures are
also those of the operators, and of the functions in tensor_calls.h. A layer is three arguments: its
weight, its bias, and a form, which is a sum of the constants below.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _native
from .._activations import enumerator
from .._convert import convert
from ._threads import context

DTYPES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
BLOCK_VALUES = 32  # in Q8_0 and Q4_0

TRANSPOSED = 1  # the weight is [inputs, outputs]
FAST = 2  # at fast precision
_FORMATS = {name.lower(): (code, size) for name, code, _, size, _ in _native.formats()}
# The weight is the bytes of blocks in that format, with a row for each output.
BLOCKS = {name: _FORMATS[name][0] << 2 for name in ("q8_0", "q4_0")}

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": torch.relu,
    "relu2": lambda x: torch.relu(x).square(),
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
ENUMERATORS = {name: enumerator(name) for name in ACTIVATIONS}
_FUNCTIONS = {ENUMERATORS[name]: function for name, function in ACTIVATIONS.items()}

Split = Literal["none", "halves", "alternate"]  # how one layer's outputs divide into gate and up


def sides_of(product: Tensor, split: str) -> list[Tensor]:
    if split == "alternate":
        return [product[..., 0::2], product[..., 1::2]]
    return list(product.chunk(2, -1)) if split == "halves" else [product]


def format_of(form: int) -> str | None:
    return next((name for name, bits in BLOCKS.items() if bits == form & ~3), None)


def inputs_in(row_bytes: int, format: str) -> int:
    return row_bytes // _FORMATS[format][1] * BLOCK_VALUES


@torch.library.custom_op("sluice::unpack", mutates_args=())
def unpack(blocks: Tensor, format: str, dtype: torch.dtype) -> Tensor:
    values: Tensor = convert(blocks, DTYPES[dtype], format=format, context=context())
    return values


@unpack.register_fake
def _unpacked_outline(blocks: Tensor, format: str, dtype: torch.dtype) -> Tensor:
    return blocks.new_empty((*blocks.shape[:-1], inputs_in(blocks.shape[-1], format)), dtype=dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, form: int, dtype: torch.dtype) -> Tensor:
    if format := format_of(form):
        weight = unpack(weight, format, dtype)
    matrix = weight.mT if form & TRANSPOSED else weight
    x = x.to(dtype) if x.dtype in DTYPES else x
    return F.linear(x, matrix.to(dtype), None if bias is None else bias.to(dtype))


def ffn(
    x: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    first_form: int,
    second: Tensor | None,
    second_bias: Tensor | None,
    second_form: int,
    down: Tensor,
    down_bias: Tensor | None,
    down_form: int,
    activation: int,
    limit: float,
    up_offset: float,
    up_first: bool,
    split: str,
    dtype: torch.dtype,
) -> Tensor:
    sides = sides_of(linear(x, first, first_bias, first_form, dtype), split)
    if second is not None:
        sides.append(linear(x, second, second_bias, second_form, dtype))
    gate, *ups = sides[::-1] if up_first else sides
    hidden = _FUNCTIONS[activation](gate.clamp(max=limit) if limit else gate)
    for up in ups:
        up = up.clamp(-limit, limit) if limit else up
        hidden = hidden * (up + up_offset if up_offset else up)
    return linear(hidden, down, down_bias, down_form, dtype)


def experts(x: Tensor, chosen: Tensor, shares: Tensor, *rest: Any) -> Tensor:
    """`rest` is as for `ffn`, with a matrix and a bias for each expert."""
    stacks = [each.unbind() if isinstance(each, Tensor) else each for each in rest]
    total = x.new_zeros(len(x), outputs_of(*rest[6:9]))
    for expert in (e for e in range(len(rest[0])) if (chosen == e).any()):
        tokens, slots = torch.where(chosen == expert)
        own: Any = [each[expert] if isinstance(each, tuple) else each for each in stacks]
        share = ffn(x[tokens], *own) * shares[tokens, slots, None]
        total = total.index_add(0, tokens, share.to(total.dtype))
    return total


def outputs_of(weight: Tensor, bias: Tensor | None, form: int) -> int:
    return weight.shape[-1 if form & TRANSPOSED else -2]


def probabilities(
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float,
    softcap: float,
) -> Tensor:
    logits = scale * query @ key.repeat_interleave(query.shape[1] // key.shape[1], 1).mT
    if softcap:
        logits = softcap * torch.tanh(logits / softcap)
    if causal:
        mask = torch.ones(logits.shape[-2:], dtype=torch.bool, device=logits.device).tril()
    if mask is not None:  # a query that sees no key must not give NaN
        hidden = torch.finfo(logits.dtype).min
        masked = torch.where(mask, logits, hidden) if mask.dtype is torch.bool else logits + mask
        logits = masked.clamp(min=hidden)
    if sinks is not None:
        logits = torch.cat([logits, sinks.view(-1, 1, 1).expand(*logits.shape[:-1], 1)], -1)
    wide = torch.promote_types(logits.dtype, torch.float32)
    return logits.softmax(-1, dtype=wide)[..., : key.shape[2]]


def average(weights: Tensor, value: Tensor) -> Tensor:
    return weights.to(value.dtype) @ value.repeat_interleave(weights.shape[1] // value.shape[1], 1)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    causal: bool,
    scale: float,
    softcap: float,
    dtype: torch.dtype,
) -> Tensor:
    """From [batch, heads, tokens, size] to [batch, tokens, heads, size]. The heads share `mask`."""
    query, key, value = (each.to(dtype) for each in (query, key, value))
    if softcap or sinks is not None:
        result = average(probabilities(query, key, mask, sinks, causal, scale, softcap), value)
    else:
        result = F.scaled_dot_product_attention(
            query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=True
        )
    return result.transpose(1, 2).contiguous()
