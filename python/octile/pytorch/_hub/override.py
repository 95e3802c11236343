"""Gives a module another forward(), and leaves it the same in every other way."""

import functools
import inspect
from typing import Any, ClassVar

import torch

from octile.pytorch._hub.families import Family, family_of
from octile.pytorch._module import Module


class Override(torch.nn.Module):
    """A mixin, whose super().forward() is the stock class's."""

    _PRODUCTS: ClassVar[int] = 0  # that have scaling state

    _stock: ClassVar[type[torch.nn.Module]]
    _family: ClassVar[Family]
    _argument_names: ClassVar[tuple[str, ...]]
    _octile: Module  # holds that state, and is no child, so that no key is added to the state_dict

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._start()

    @classmethod
    def apply_to(cls, module: torch.nn.Module) -> None:
        if not isinstance(module, Override):
            kinds: tuple[type, type] = cls, type(module)
            module.__class__ = _subclass(*kinds)
            Override._start(module)

    def _start(self) -> None:
        object.__setattr__(self, "_octile", Module(self._PRODUCTS))

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self._argument_names, args, strict=False), **kwargs)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Scales that suited the old weights may saturate the new.
        if self._PRODUCTS and any(key.startswith(prefix) for key in state):
            self._octile._scaling.forget()
        super()._load_from_state_dict(state, prefix, *rest)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle would look the class up by its name, and find the stock one."""
        override = next(kind for kind in type(self).__mro__ if Override in kind.__bases__)
        return _new, (override, self._stock), *super().__reduce_ex__(2)[2:]


def _new(override: type, stock: type) -> Override:
    return object.__new__(_subclass(override, stock))


@functools.cache
def _subclass(override: type[Override], stock: type[torch.nn.Module]) -> type[Override]:
    """It has the stock names and signature, by which libraries and checkpoints know a model."""

    @functools.wraps(stock.forward)
    def forward(self: Override, *args: Any, **kwargs: Any) -> Any:
        return override.forward(self, *args, **kwargs)

    members = {
        "__module__": stock.__module__,
        "__doc__": stock.__doc__,
        "forward": forward,
        "_stock": stock,
        "_family": family_of(stock),
        "_argument_names": tuple(inspect.signature(stock.forward).parameters)[1:],
    }
    return type(stock.__name__, (override, stock), members)
