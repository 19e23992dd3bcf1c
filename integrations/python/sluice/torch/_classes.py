"""Gives a module more behaviour, while it stays the same object and an instance of its class."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from . import _pickles
from ._weight import QuantisedWeight, become, encode, parameter_of, why_unfit


class Holder(nn.Module):
    """A module whose weights may be quantised. It is mixed in ahead of the module's own class."""

    _sluice_stock: ClassVar[type[nn.Module]]
    _sluice_mixin: ClassVar[type["Holder"]]
    _sluice_precision: str | None = None  # once it has been chosen
    _sluice_unrounded = False  # its inputs did not fit the format that was asked for

    def _quantised(self) -> dict[str, Any]:
        return {name: p for name, p in self._parameters.items() if type(p) is QuantisedWeight}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, weight in {} if keep_vars else self._quantised().items():
            weight.save(destination, prefix + name)

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """PyTorch loads and checks plain parameters, which are then quantised."""
        loaded = {name: w for name, w in self._quantised().items() if prefix + name in state_dict}
        self._parameters.update({name: nn.Parameter(w.unpacked()) for name, w in loaded.items()})
        try:
            super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
            for name, weight in loaded.items():
                weight.blocks.copy_(encode(self.get_parameter(name), weight.facts))
        finally:
            self._parameters.update(loaded)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Behind to(), half(), cuda(), share_memory() and their kin."""
        quantised = self._quantised()
        for weight in quantised.values():
            probe = fn(torch.empty(1, dtype=weight.dtype, device="cpu"))
            if why_unfit(probe) is not None:
                raise RuntimeError(
                    f"a layer that Sluice has quantised cannot become {probe.dtype} on "
                    f"{probe.device}; call sluice.torch.restore(model) first"
                )
            if probe.is_shared():  # type: ignore[no-untyped-call]
                weight.blocks.share_memory_()
            if probe.dtype != weight.dtype:
                facts = weight.facts._replace(dtype=probe.dtype)
                become(weight, parameter_of(weight.blocks, facts, weight.requires_grad))
        self._parameters.update(dict.fromkeys(quantised))
        try:
            return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._parameters.update(quantised)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if stock_class(self) is type(self):  # somebody has derived a class from ours
            return super().__reduce_ex__(protocol)
        state = self.__getstate__()  # type: ignore[no-untyped-call]
        return *_pickles.reduced(new_module, self._sluice_stock, self._sluice_mixin), state


def describe(module: Any, weight: Any) -> str:
    """The format and the precision in which a Holder reads that weight."""
    is_quantised = type(weight) is QuantisedWeight
    form = weight.format if is_quantised else str(weight.dtype).removeprefix("torch.")
    return f"{form} fast" if module._sluice_precision == "fast" else form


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


def new_module(*classes: Any) -> nn.Module:
    return object.__new__(_mixed(*classes))


def stock_class(module: nn.Module) -> type[nn.Module]:
    kind: type[nn.Module] = vars(type(module)).get("_sluice_stock", type(module))
    return kind


def adopt(module: nn.Module, mixin: type[Holder]) -> bool:
    """Whether that changed it."""
    if is_new := not isinstance(module, mixin):
        module.__class__ = _mixed(stock_class(module), mixin)  # type: ignore[arg-type]
    return is_new


def release(module: nn.Module) -> None:
    for name in [name for name in vars(module) if name.startswith("_sluice_")]:
        delattr(module, name)
    if stock_class(module) is not type(module):
        module.__class__ = stock_class(module)
