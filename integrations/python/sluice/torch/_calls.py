"""Sends a call to its kernel, to its operator if something must see it, or to PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, is_grad_enabled, nn
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.library import custom_op, infer_schema

from . import _references
from ._gating import Gating
from ._threads import context

PLAIN = Tensor, nn.Parameter
_UNUSED = None, None, 0


# A layer as it is now: its weight, bias and form as in _references, the dtype of its result, and
# whether it is quantised although a backward pass would owe it a gradient. A named tuple would
# cost a small layer a tenth of its time.
Operand = tuple[Tensor, Tensor | None, int, torch.dtype, bool]


def result_dtype(usual: torch.dtype) -> torch.dtype:
    if _is_any_autocast_enabled() and torch.is_autocast_enabled("cpu"):  # the first is cheaper
        return torch.get_autocast_dtype("cpu")
    return usual


def is_transformed() -> bool:
    """Whether vmap, forward-mode AD or torch.jit.trace is at work. They know only PyTorch."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0 or _is_tracing()


def _remember(ctx: Any, inputs: Sequence[Any], output: object = None) -> None:
    ctx.constants = [None if isinstance(each, Tensor) else each for each in inputs]
    ctx.save_for_backward(*(each if isinstance(each, Tensor) else None for each in inputs))


def _gradients(reference: Callable[..., Tensor], ctx: Any, gradient: Tensor) -> tuple[Any, ...]:
    """PyTorch computes the call again, as it would for a checkpoint, and differentiates that."""
    given = [c if t is None else t for c, t in zip(ctx.constants, ctx.saved_tensors, strict=True)]
    wanted = {i: each for i, each in enumerate(given) if ctx.needs_input_grad[i]}

    def call(tensors: dict[int, Tensor]) -> Tensor:
        return reference(*(tensors.get(i, each) for i, each in enumerate(given)))

    (found,) = torch.func.vjp(call, wanted)[1](gradient)
    return tuple(found.get(i) for i in range(len(given)))


class _Recorded(torch.autograd.Function):
    """Takes a Call's arguments, and then the Call."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        _remember(ctx, arguments[:-1])
        ctx.call = arguments[-1]
        return ctx.call.kernel(*arguments[:-1])  # type: ignore[no-any-return]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return *_gradients(ctx.call.reference, ctx, gradient), None


class Call:
    def __init__(
        self, reference: Callable[..., Tensor], outline: Callable[..., Tensor], schema: str = ""
    ) -> None:
        """`outline` gives an empty result."""
        self.reference, self._method = reference, f"tensor_{reference.__name__}"
        self.operator = custom_op(
            f"sluice::{reference.__name__}",
            lambda *arguments: self.kernel(*arguments),
            mutates_args=(),
            schema=schema or infer_schema(reference, mutates_args=()),
        )
        self.operator.register_fake(outline)
        self.operator.register_autograd(
            lambda ctx, gradient: _gradients(reference, ctx, gradient), setup_context=_remember
        )

    def kernel(self, *arguments: Any) -> Tensor:
        result = getattr(context()._native, self._method)(*arguments)
        return self.reference(*arguments) if result is None else result

    def run(self, *arguments: Any) -> Any:
        """An operator costs ten times what a small layer does, so it is used only when needed."""
        if is_dynamo_compiling():
            return self.operator(*arguments)
        if is_transformed():
            return self.reference(*arguments)
        if _len_torch_dispatch_stack():
            return self.operator(*arguments)
        if type(arguments[0]) not in PLAIN:
            return self.reference(*arguments)
        if is_grad_enabled() and any(isinstance(a, Tensor) and a.requires_grad for a in arguments):
            return _Recorded.apply(*arguments, self)
        return self.kernel(*arguments)


def _layer_outline(down: int) -> Callable[..., Tensor]:
    """For a call whose last layer starts at that argument."""

    def outline(*arguments: Any) -> Tensor:
        x, outputs = arguments[0], _references.outputs_of(*arguments[down : down + 3])
        return x.new_empty((*x.shape[:-1], outputs), dtype=arguments[-1])  # type: ignore[no-any-return]

    return outline


def _attention_outline(query: Tensor, key: Tensor, value: Tensor, *rest: Any) -> Tensor:
    batch, heads, queries, _ = query.shape
    shape = key.shape[0] if batch == 1 else batch, queries, heads, value.shape[3]
    return query.new_empty(shape, dtype=rest[-1])


_FFN_SCHEMA = infer_schema(_references.ffn, mutates_args=())
_EXPERTS_SCHEMA = _FFN_SCHEMA.replace("Tensor x,", "Tensor x, Tensor chosen, Tensor shares,")
_linear = Call(_references.linear, _layer_outline(1))
_ffn = Call(_references.ffn, _layer_outline(7))
_experts = Call(_references.experts, _layer_outline(9), _EXPERTS_SCHEMA)
attention = Call(_references.attention, _attention_outline)


# torch.compile traces the backward pass in advance, so the refusal is an operator.
@custom_op("sluice::no_backward", mutates_args=())
def _no_backward(gradient: Tensor) -> Tensor:
    raise RuntimeError(
        "quantised weights cannot be trained; freeze them with requires_grad_(False), "
        "or call sluice.torch.restore(model) first"
    )


_no_backward.register_fake(torch.empty_like)
_ANCHOR = torch.zeros((), device="cpu", requires_grad=True)


class _Untrainable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor) -> Tensor:
        return torch.zeros_like(anchor)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _no_backward(gradient)


def guarded(result: Tensor, untrainable: bool) -> Tensor:
    """`result`, so that a backward pass raises rather than skip a weight."""
    if not untrainable:
        return result
    anchor = _ANCHOR if is_dynamo_compiling() else result.new_zeros((), requires_grad=True)
    return result.add(_Untrainable.apply(anchor))


def _is_plain() -> bool:
    """Whether nothing records, traces or transforms a call."""
    return not (
        is_dynamo_compiling()
        or is_grad_enabled()
        or _len_torch_dispatch_stack()
        or is_transformed()
    )


def linear(x: Tensor, layer: Operand) -> Tensor:
    weight, bias, form, dtype, untrainable = layer
    if _is_plain() and type(x) is Tensor:  # the commonest call of all, so it takes a short cut
        result: Tensor | None = context()._native.tensor_linear(x, weight, bias, form, dtype)
        return _references.linear(x, *layer[:4]) if result is None else result
    return guarded(_linear.run(x, weight, bias, form, dtype), untrainable)


def linear_group(x: Tensor, layers: Sequence[Operand]) -> list[Tensor] | None:
    """None, if something has to see the layers one by one."""
    arguments = [each for layer in layers for each in layer[:4]]
    return context()._native.tensor_linear_group(x, *arguments) if _is_plain() else None


def ffn(x: Tensor, layers: Sequence[Operand], gating: Gating, split: str, *routing: Tensor) -> Any:
    """With the experts that each token chose and their shares, the layers are stacks."""
    first, down = layers[0], layers[-1]
    second = layers[1][:3] if len(layers) == 3 else _UNUSED
    activation = _references.ENUMERATORS[gating[0]]
    # Not always x's dtype: a float16 T5 keeps down in float32. Experts ignore even autocast.
    call, dtype = (_experts, x.dtype) if routing else (_ffn, down[3])
    result = call.run(
        x, *routing, *first[:3], *second, *down[:3], activation, *gating[1:], split, dtype
    )
    return guarded(result, first[4] or layers[1][4] or down[4])
