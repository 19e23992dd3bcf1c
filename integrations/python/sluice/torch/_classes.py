"""Gives a module more behaviour, while it stays the same object and an instance of its class."""

import weakref
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from . import _pickles
from ._store import Store, why_unfit
from ._weight import PackedWeight, fits


class Holder(nn.Module):
    """A module that may have packed parameters. It is mixed in ahead of the module's own class."""

    _sluice_stock: ClassVar[type[nn.Module]]
    _sluice_mixin: ClassVar[type["Holder"]]
    # The parameters that required grad before accelerate().
    _sluice_frozen: tuple[str, ...] = ()

    def _packed(self) -> dict[str, PackedWeight]:
        parameters: dict[str, Any] = self._parameters
        return {name: p for name, p in parameters.items() if isinstance(p, PackedWeight)}

    def extra_repr(self) -> str:
        forms = {describe(weight.store) for weight in self._packed().values()}
        return ", ".join(filter(None, [super().extra_repr(), *(f"sluice={f}" for f in forms)]))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if keep_vars:
            return
        for name, weight in self._packed().items():
            # Tied weights must share their storage, which is how save_pretrained knows them.
            saved = weight.store.saved_as if weight.is_whole else None
            if saved and saved[0] in destination and destination[saved[0]] is saved[1]():
                destination[prefix + name] = destination[saved[0]].detach()
            else:
                destination[prefix + name] = values = weight.unpacked()
                if weight.is_whole:
                    weight.store.saved_as = prefix + name, weakref.ref(values)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        packed = self._packed()
        super()._load_from_state_dict(*args, **kwargs)
        for name, old in packed.items():
            new = self._parameters[name]  # another tensor, after assign=True
            if type(new) is nn.Parameter and why_unfit(new) is None and fits(new, old.store):
                self._parameters[name] = PackedWeight.parameter(Store.of(new, old.store.layout))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Behind to(), half(), cuda() and their kin."""
        packed = self._packed()
        for weight in packed.values():
            probe = fn(torch.empty(1, dtype=weight.stored_dtype, device="cpu"))
            if why_unfit(probe) is not None:
                raise RuntimeError(
                    f"a layer that Sluice has packed cannot become {probe.dtype} on "
                    f"{probe.device}; call sluice.torch.restore(model) first"
                )
            if probe.dtype != weight.stored_dtype:
                weight.become(weight.store.converted(probe.dtype, weight.store.layout))
        self._parameters.update(dict.fromkeys(packed))
        try:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._parameters.update(packed)  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        if stock_class(self) is type(self):  # somebody has derived a class from ours
            return super().__reduce_ex__(protocol)
        state = self.__getstate__() if hasattr(self, "__getstate__") else vars(self)  # type: ignore[no-untyped-call]
        return *_pickles.reduced(_unpickle, self._sluice_stock, self._sluice_mixin), state


def describe(store: Store) -> str:
    form = store.format or str(store.dtype).removeprefix("torch.")
    return form + (" fast" if store.layout.precision == "fast" else "")


@cache
def _mixed(stock: type[nn.Module], mixin: type[Holder]) -> type[Holder]:
    members: dict[str, Any] = {
        "__module__": stock.__module__,
        "__qualname__": stock.__qualname__,
        "__doc__": stock.__doc__,
        "_sluice_stock": stock,
        "_sluice_mixin": mixin,
    }
    if (ours := getattr(mixin, "_sluice_forward", None)) is not None:

        @wraps(stock.forward)  # callers inspect its signature
        def forward(self: Holder, *args: Any, **kwargs: Any) -> Any:
            return ours(self, *args, **kwargs)

        members["forward"] = forward
    return type(stock.__name__, (mixin, stock), members)


def _unpickle(*classes: Any) -> nn.Module:
    return object.__new__(_mixed(*classes))


def stock_class(module: nn.Module) -> type[nn.Module]:
    kind: type[nn.Module] = vars(type(module)).get("_sluice_stock", type(module))
    return kind


def adopt(module: nn.Module, mixin: type[Holder]) -> None:
    if not isinstance(module, mixin):
        module.__class__ = _mixed(stock_class(module), mixin)  # type: ignore[arg-type]


def release(module: nn.Module) -> None:
    for name in [name for name in vars(module) if name.startswith("_sluice_")]:
        delattr(module, name)
    if stock_class(module) is not type(module):
        module.__class__ = stock_class(module)
