"""A parameter whose values live in Sluice, and which PyTorch code can still read and write."""

import secrets
import warnings
from collections.abc import Callable
from dataclasses import astuple
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from . import _calls, _operators, _pickles
from ._store import Layout, Store, find, why_unfit

aten: Any = torch.ops.aten

# More reads of one weight than inspecting or editing it takes. So something reads it on each call.
_MANY_UNPACKINGS = 16

Geometry = tuple[tuple[int, ...], tuple[int, ...], int]  # sizes, strides and offset
Facts = tuple[tuple[int, ...], torch.dtype, Layout]  # of a Store


def _dense(shape: tuple[int, ...]) -> Geometry:
    return shape, (shape[-2] * shape[-1], shape[-1], 1)[-len(shape) :], 0


def _geometry(tensor: Tensor) -> Geometry:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


class PackedWeight(Tensor):
    """The parameter in a Store, or a view of it.

    Linear layers and embeddings read it in place. Any other operator unpacks it, and packs it again
    if it wrote to it. So whatever works on a tensor gives the right answer, only more slowly.
    """

    store: Store  # absent while PyTorch traces with fake tensors
    handle: Tensor

    @staticmethod
    def __new__(cls: Any, data: Tensor, requires_grad: bool = True) -> Any:
        """Libraries that move a parameter call its type, as if that were nn.Parameter."""
        return nn.Parameter(data, requires_grad)

    @classmethod
    def _wrap(cls, handle: Tensor, facts: Facts, geometry: Geometry) -> "PackedWeight":
        with torch.inference_mode(False):  # else it could not be a view of an ordinary tensor
            weight: PackedWeight = Tensor._make_wrapper_subclass(
                cls, *geometry, dtype=facts[1], device=handle.device
            )
        weight._describe(handle, facts, geometry)
        return weight

    def _describe(self, handle: Tensor, facts: Facts, geometry: Geometry) -> None:
        self.handle, self.facts, self.geometry = handle, facts, geometry
        shape, self.stored_dtype, layout = facts
        self.outputs, self.inputs = shape[:-3:-1] if layout.transposed else shape[-2:]
        self.split_of_outputs, self.is_table = layout.split, layout.table
        self.is_whole = geometry == _dense(shape)
        self.is_flipped = geometry == (shape[::-1], (1, shape[-1]), 0)
        # Which kind of layer can multiply by it as it is.
        self.serves = None
        if len(shape) == 2 and (self.is_whole or self.is_flipped):
            self.serves = "linear" if layout.transposed == self.is_flipped else "conv1d"

    @classmethod
    def of(cls, store: Store, geometry: Geometry | None = None) -> "PackedWeight":
        facts = store.shape, store.dtype, store.layout
        weight = cls._wrap(store.handle, facts, geometry or _dense(store.shape))
        weight.store = store
        return weight

    @classmethod
    def parameter(cls, store: Store) -> nn.Parameter:
        return nn.Parameter(cls.of(store), requires_grad=False)

    def _view(self, geometry: Geometry) -> "PackedWeight":
        view = PackedWeight._wrap(self.handle, self.facts, geometry)
        if hasattr(self, "store"):
            view.store = self.store
        return view

    def unpacked(self) -> Tensor:
        """The values, as a new plain tensor."""
        return self.store.read().as_strided(*self.geometry)

    def become(self, store: Store) -> None:
        """Moves to another store, and stays the object that the modules hold."""
        other = PackedWeight.of(store)
        with torch._C.DisableTorchFunctionSubclass():
            vars(torch._C.TensorBase)["data"].__set__(self, other)
        vars(self).update(vars(other))

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, values: Tensor) -> None:
        if isinstance(values, PackedWeight):
            if values.is_whole and values.store.layout == self.store.layout:
                return self.become(values.store)
            values = values.unpacked()
        why = why_unfit(values)
        if why is None and not fits(values, self.store):
            why = f"of shape {tuple(values.shape)}"
        if why is not None:
            raise RuntimeError(
                f"a weight that Sluice has packed cannot take data that is {why}; "
                "assign a new nn.Parameter, or call sluice.torch.restore(model) first"
            )
        self.become(Store.of(values, self.store.layout))

    def tolist(self) -> Any:
        return self.unpacked().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        array = self.unpacked().numpy()
        array.flags.writeable = False  # a write would be lost
        return array

    def __dlpack__(self, **options: Any) -> NoReturn:
        raise BufferError(
            "a weight that Sluice has packed has no memory to share; export its clone()"
        )

    def __format__(self, spec: str) -> str:
        return format(self.unpacked(), spec) if self.ndim == 0 else super().__format__(spec)  # type: ignore[no-untyped-call]

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        if hasattr(self, "store") and not torch._C._len_torch_dispatch_stack():
            return f"PackedWeight({self.unpacked()!r})"
        return f"PackedWeight(size={self.geometry[0]}, dtype={self.stored_dtype})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        if id(self.store) not in memo:
            memo[id(self.store)] = self.store.duplicate()
        return _like(PackedWeight.of(memo[id(self.store)], self.geometry), *self._flags())

    def __reduce_ex__(self, protocol: Any) -> Any:
        if not isinstance(self, nn.Parameter):
            return self.unpacked().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]
        store = self.store
        stored = store.shape, store.dtype, astuple(store.layout), store.dump()
        number = secrets.randbits(62)
        witness = number, torch.tensor(number, device="cpu")
        return _pickles.reduced(_unpickle, witness, stored, self.geometry, self.requires_grad)

    def _flags(self) -> tuple[bool, bool]:
        return isinstance(self, nn.Parameter), self.requires_grad

    # How torch.compile and torch.export take it apart.
    def __tensor_flatten__(self) -> tuple[list[str], tuple[Facts, Geometry]]:
        return ["handle"], (self.facts, self.geometry)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], rest: Any, *_: Any) -> "PackedWeight":
        handle = inner["handle"]
        weight = PackedWeight._wrap(handle, *rest)
        if type(handle) is Tensor and handle.is_cpu and not torch._is_functional_tensor(handle):
            weight.store = find(handle)
        return weight

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = None
        if func is F.linear:
            result = _linear(*args, **kwargs)
        elif func is F.embedding:
            result = _embedding(*args, **kwargs)
        if result is not None:
            return result
        if any(hasattr(kind, "is_pending") for kind in types):
            return NotImplemented  # the other operand has no values yet, and goes first
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            return func.decompose(*args, **kwargs)
        if torch.Tag.inplace_view in func.tags:
            raise RuntimeError(
                f"{func} cannot reshape a weight that Sluice has packed; "
                "call sluice.torch.restore(model) first"
            )
        if func.is_view and func is not aten.view.dtype:
            return _views(func, args, kwargs)
        if func in (aten.mm.default, aten.addmm.default) and not kwargs:
            *bias, x, weight = args
            simple = not isinstance(x, cls) and all(each.ndim == 1 for each in bias)
            if simple and isinstance(weight, cls) and weight.serves == "conv1d":
                return _calls.linear(x, weight, bias[0] if bias else None)
        return _on_unpacked(func, args, kwargs)


def fits(values: Tensor, store: Store) -> bool:
    """Whether `values` can be laid out as `store` is."""
    if values.ndim != len(store.shape):
        return False
    return store.layout.split == "none" or values.shape[-2 + store.layout.transposed] % 2 == 0


def _like(weight: Tensor, is_parameter: bool, requires_grad: bool) -> Tensor:
    if is_parameter:
        return nn.Parameter(weight, requires_grad)
    return weight.requires_grad_(requires_grad)


def _unpickle(
    witness: tuple[int, Tensor], stored: Any, geometry: Geometry, requires_grad: bool
) -> Tensor:
    # torch.load's old format fills in tensors at the end, which is too late for packing them.
    number, tensor = witness
    if not tensor.is_cpu or int(tensor) != number:
        raise RuntimeError(
            "an accelerated model loads only onto the CPU, and not from torch.save's old format"
        )
    shape, dtype, layout, encoded = stored
    store = Store(shape, dtype, Layout(*layout))
    store.load(encoded)
    return nn.Parameter(PackedWeight.of(store, geometry), requires_grad)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    simple = not isinstance(input, PackedWeight) and not hasattr(type(input), "is_pending")
    if not (simple and isinstance(weight, PackedWeight) and weight.serves == "linear"):
        return None
    if bias is not None and bias.shape != (weight.outputs,):
        return None
    return _calls.linear(input, weight, bias)


def _embedding(input: Tensor, weight: Tensor, **options: Any) -> Tensor | None:
    if isinstance(weight, PackedWeight) and weight.is_table and weight.is_whole:
        return _calls.embedding(input, weight) if options.get("max_norm") is None else None
    return None


def _views(func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A view shares the store, so that a write through it is not lost."""
    weight: PackedWeight = args[0]
    if func in (aten.detach.default, aten.alias.default):
        return weight._view(weight.geometry)
    outline = torch.empty(weight.facts[0], dtype=weight.stored_dtype, device="meta")
    views = func(outline.as_strided(*weight.geometry), *args[1:], **kwargs)
    return tree_map_only(Tensor, lambda view: weight._view(_geometry(view)), views)


def _on_unpacked(func: Any, args: Any, kwargs: Any) -> Any:
    wholes: dict[int, Tensor] = {}
    originals: dict[int, PackedWeight] = {}
    overwritten = func is aten.copy_.default and args[1] is not args[0]

    def unpack(weight: PackedWeight) -> Tensor:
        if id(weight.handle) not in wholes:
            if overwritten and weight is args[0] and weight.is_whole and type(args[1]) is Tensor:
                whole = torch.empty(weight.facts[0], dtype=weight.stored_dtype, device="cpu")
            else:
                whole = _operators.unpack(weight.handle, *weight.facts[:2])
                _count_unpacking(weight, func)
            wholes[id(weight.handle)] = whole
        view = wholes[id(weight.handle)].as_strided(*weight.geometry)
        originals[id(view)] = weight
        return view

    plain_args, plain_kwargs = tree_map_only(PackedWeight, unpack, (args, kwargs))
    result = func(*plain_args, **plain_kwargs)
    for index, argument in enumerate(func._schema.arguments):
        if argument.alias_info is not None and argument.alias_info.is_write:
            for target in tree_leaves(args[index] if index < len(args) else kwargs[argument.name]):
                if isinstance(target, PackedWeight):
                    target.store.write(wholes[id(target.handle)])
    return tree_map_only(Tensor, lambda tensor: originals.get(id(tensor), tensor), result)


def _count_unpacking(weight: PackedWeight, func: Any) -> None:
    if not hasattr(weight, "store"):
        return
    weight.store.unpackings += 1
    if weight.store.unpackings == _MANY_UNPACKINGS:
        warnings.warn(
            f"a {weight.store.shape} weight that Sluice packed has been unpacked "
            f"{_MANY_UNPACKINGS} times, last for {func}, which is slow; "
            "call sluice.torch.restore() on the module that holds it",
            RuntimeWarning,
            stacklevel=2,
        )
