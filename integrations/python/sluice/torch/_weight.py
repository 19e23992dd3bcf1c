"""A quantised parameter. PyTorch code can read it, and gets an exception if it writes to it."""

import warnings
import weakref
from typing import Any, NamedTuple, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor, is_grad_enabled, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .._convert import convert
from . import _calls, _pickles, _references
from ._calls import PLAIN, result_dtype
from ._references import BLOCKS, DTYPES, FAST, TRANSPOSED
from ._threads import context

aten: Any = torch.ops.aten

# More reads of one weight than inspecting it takes. So something reads it on each call.
_MANY_UNPACKINGS = 16
_REMEDY = (
    "a weight that Sluice has quantised cannot be written to, and has no storage to share; "
    "call sluice.torch.restore(model) first. To keep a merged LoRA, merge it before quantising"
)


def _refuse(*args: Any) -> NoReturn:
    raise RuntimeError(_REMEDY)


def why_unfit(tensor: Tensor) -> str | None:
    """Why Sluice cannot read these values."""
    if not tensor.is_cpu:
        return f"on {tensor.device}, not the CPU"
    if tensor.dtype not in DTYPES:
        return f"in {tensor.dtype}"
    if tensor.layout != torch.strided or tensor.numel() == 0:
        return "sparse or empty"
    return None


class ReadOnly(Tensor):
    """Values decoded from a quantised weight. A write to them would never reach it."""

    _decoded: Tensor

    @staticmethod
    def __new__(cls: Any, data: Tensor, requires_grad: bool = True) -> Any:
        """Libraries that move a parameter call its type, as if that were nn.Parameter."""
        return nn.Parameter(data, requires_grad)

    @staticmethod
    def of(values: Tensor) -> Tensor:
        if type(values) is not Tensor:
            return values  # PyTorch is tracing
        with torch.inference_mode(False):  # else it could not be a view of an ordinary tensor
            wrapped = Tensor._make_subclass(ReadOnly, values)
        wrapped._decoded = values
        return wrapped

    def unpacked(self) -> Tensor:
        return self._decoded

    data = property(Tensor.detach, _refuse)
    # These do not go through the dispatcher.
    apply_ = map_ = share_memory_ = _refuse  # type: ignore[assignment]

    def tolist(self) -> Any:
        return self.unpacked().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.unpacked().numpy()
        array.flags.writeable = False
        return array

    def __dlpack__(self, **options: Any) -> NoReturn:
        raise BufferError("a weight that Sluice has quantised cannot be shared; export its clone()")

    def __format__(self, spec: str) -> str:
        return format(self.unpacked(), spec) if self.ndim == 0 else super().__format__(spec)  # type: ignore[no-untyped-call]

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"{type(self).__name__}({self.unpacked()!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.unpacked().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.unpacked().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            return func.decompose(*args, **kwargs)
        for index, argument in enumerate(func._schema.arguments):
            if argument.alias_info is not None and argument.alias_info.is_write:
                target = args[index] if index < len(args) else kwargs.get(argument.name)
                if any(isinstance(each, ReadOnly) for each in tree_leaves(target)):
                    _refuse()
        if func in (aten.detach.default, aten.alias.default) and type(args[0]) is QuantisedWeight:
            return QuantisedWeight.wrap(args[0].blocks, args[0].facts)
        for each in tree_leaves((args, kwargs)):
            if type(each) is QuantisedWeight:
                each.count_unpacking(func)
        args, kwargs = tree_map_only(ReadOnly, lambda each: each.unpacked(), (args, kwargs))
        result = func(*args, **kwargs)
        return tree_map_only(Tensor, ReadOnly.of, result) if func.is_view else result


class Facts(NamedTuple):
    format: str
    dtype: torch.dtype  # the parameter's
    transposed: bool  # the parameter is [inputs, outputs]
    fast: bool


class QuantisedWeight(ReadOnly):
    """Linear layers, experts and embeddings read its blocks. Any other operator unpacks it."""

    blocks: Tensor  # a row of bytes for each output
    # Its Facts. torch.compile can read a tensor's attributes only if they are simple values.
    format: str
    stored_dtype: torch.dtype
    transposed: bool
    fast: bool
    _saved_as: Any = None  # its last key in a state_dict, and a weak reference to the values

    @staticmethod
    def wrap(blocks: Tensor, facts: Facts) -> "QuantisedWeight":
        *count, outputs, row_bytes = blocks.shape
        sizes = outputs, _references.inputs_in(row_bytes, facts.format)
        shape = *count, *(sizes[::-1] if facts.transposed else sizes)
        with torch.inference_mode(False):
            weight: QuantisedWeight = Tensor._make_wrapper_subclass(
                QuantisedWeight, shape, dtype=facts.dtype, device=blocks.device
            )
        if type(blocks) is Tensor:  # a reader of the storage would follow a null pointer
            torch._C._set_storage_data_ptr_access_error_msg(
                weight.untyped_storage()._cdata, _REMEDY
            )
        weight.blocks = blocks
        weight.format, weight.stored_dtype, weight.transposed, weight.fast = facts
        return weight

    @property
    def facts(self) -> Facts:
        return Facts(self.format, self.stored_dtype, self.transposed, self.fast)

    def unpacked(self) -> Tensor:
        with torch.inference_mode(False):
            rows: Tensor = _references.unpack(self.blocks, self.format, self.stored_dtype)
            return rows.mT.contiguous() if self.transposed else rows

    def save(self, state_dict: Any, key: str) -> None:
        """Tied weights must share their values, which is how save_pretrained knows them."""
        earlier = self._saved_as and state_dict.get(self._saved_as[0])
        is_tied = earlier is not None and earlier is self._saved_as[1]()
        state_dict[key] = ReadOnly.of((earlier if is_tied else self).unpacked())
        self._saved_as = key, weakref.ref(state_dict[key])

    def count_unpacking(self, func: object) -> None:
        counts = vars(self.blocks)  # which its aliases share
        counts["unpackings"] = counts.get("unpackings", 0) + 1
        if counts["unpackings"] == _MANY_UNPACKINGS:
            warnings.warn(
                f"a {tuple(self.shape)} weight that Sluice quantised has been unpacked "
                f"{_MANY_UNPACKINGS} times, last for {func}, which is slow; "
                "call sluice.torch.restore() on the module that holds it",
                RuntimeWarning,
                stacklevel=2,
            )

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        if type(self.blocks) is Tensor and not torch._C._len_torch_dispatch_stack():
            return super().__repr__()
        return f"QuantisedWeight({self.facts})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if not isinstance(self, nn.Parameter):
            return self.unpacked()
        with torch.inference_mode(False):
            return parameter_of(self.blocks.clone(), self.facts, self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not isinstance(self, nn.Parameter):
            return super().__reduce_ex__(protocol)
        blocks = self.blocks.detach()  # without its count
        return _pickles.reduced(parameter_of, blocks, tuple(self.facts), self.requires_grad)

    # How torch.compile and torch.export take it apart.
    def __tensor_flatten__(self) -> tuple[list[str], Facts]:
        return ["blocks"], self.facts

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], facts: Facts, *_: Any) -> Tensor:
        return QuantisedWeight.wrap(inner["blocks"], facts)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if any(hasattr(kind, "is_pending") for kind in types):
            return NotImplemented  # the other operand has no values yet, and goes first
        if func is F.linear or func is F.embedding:
            result = (_linear if func is F.linear else _embedding)(*args, **kwargs)
            if result is not None:
                return result
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)


# Not a method, which torch.compile would put in its graph.
def _operand(weight: QuantisedWeight, bias: Tensor | None) -> _calls.Operand:
    form, dtype = BLOCKS[weight.format] + FAST * weight.fast, result_dtype(weight.stored_dtype)
    return weight.blocks, bias, form, dtype, is_grad_enabled() and weight.requires_grad


def _has_rows(weight: Any) -> bool:
    return type(weight) is QuantisedWeight and not weight.transposed


def _linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Tensor | None:
    return _calls.linear(input, _operand(weight, bias)) if _has_rows(weight) else None


def _embedding(input: Tensor, weight: Any, **options: Any) -> Tensor | None:
    if not _has_rows(weight) or options.get("max_norm") is not None:
        return None
    rows = _references.unpack(torch.embedding(weight.blocks, input), weight.format, weight.dtype)
    return _calls.guarded(rows, is_grad_enabled() and weight.requires_grad)


def parameter_of(blocks: Tensor, facts: Any, requires_grad: bool) -> nn.Parameter:
    return nn.Parameter(QuantisedWeight.wrap(blocks, Facts(*facts)), requires_grad)


def encode(values: Tensor, facts: Facts) -> Tensor:
    values = values.unpacked() if isinstance(values, ReadOnly) else values.detach()
    rows = values.mT if facts.transposed else values
    blocks: Tensor = convert(rows, facts.format, context=context())
    return blocks


def become(parameter: Any, other: Any) -> None:
    """Turns one parameter into another in place, so that its ties and its optimizer follow.

    torch.utils.swap_tensors would refuse while the graph of an earlier forward pass is alive.
    """
    ours = *QuantisedWeight.__annotations__, "_decoded", "_is_param"
    kept = {name: value for name, value in vars(parameter).items() if name not in ours}
    torch._C._swap_tensor_impl(parameter, other)
    parameter.__class__, other.__class__ = type(other), type(parameter)
    parameter.__dict__, other.__dict__ = kept | vars(other), vars(parameter)
    for hooks in "_backward_hooks", "_post_accumulate_grad_hooks":  # attaches them anew
        if getattr(parameter, hooks) is not None:
            setattr(parameter, hooks, getattr(parameter, hooks))


def operand_of(
    module: Any, weight: Any, bias: Tensor | None, transposed: bool
) -> _calls.Operand | None:
    """None if PyTorch should run the layer. It trains floats faster by itself."""
    if type(weight) is QuantisedWeight:
        return _operand(weight, bias) if weight.transposed == transposed else None
    if type(weight) not in PLAIN or not weight.is_cpu or (module.training and is_grad_enabled()):
        return None
    dtype, form = (
        weight.dtype,
        TRANSPOSED * transposed + FAST * (module._sluice_precision == "fast"),
    )
    return (weight, bias, form, result_dtype(dtype), False) if dtype in DTYPES else None
