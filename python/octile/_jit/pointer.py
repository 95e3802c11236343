"""Pointers, each as a parameter of the kernel and a count of elements from it."""

from dataclasses import dataclass, replace
from typing import Any

from octile._jit import dtypes
from octile._jit.dtypes import int64
from octile._jit.ir import Parameter, builder
from octile._jit.tensor import Shape, Tile, as_tensor, constant, converted, emit, select, tensor


@dataclass(frozen=True, eq=False, repr=False)
class Pointer(Tile):
    """The scalar `base` is kept apart, so that a loop which advances a tile carries one number."""

    memory: Parameter
    base: tensor
    offsets: tensor | None = None  # None for a single pointer

    @classmethod
    def to_start(cls, memory: Parameter) -> "Pointer":
        return cls(memory, constant(0, int64))

    @classmethod
    def at(cls, memory: Parameter, index: tensor) -> "Pointer":
        return cls(memory, constant(0, int64), index) if index.shape else cls(memory, index)

    @classmethod
    def from_address(cls, address: tensor, element: dtypes.dtype) -> "Pointer":
        memory = builder().parameter("memory", None, element, pointer=True)
        memory.is_aligned = True  # since it is at 0
        return cls.at(memory, converted(address, int64) // element.itemsize)

    def __repr__(self) -> str:
        return f"pointer<{self.memory.element}>{list(self.shape) or ''}"

    @property
    def dtype(self) -> dtypes.pointer_type:
        return dtypes.pointer_type(self.memory.element)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        return () if self.offsets is None else self.offsets.shape

    @property
    def index(self) -> tensor:
        return self.base if self.offsets is None else as_tensor(self.offsets + self.base)

    def address(self) -> tensor:
        memory = self.memory
        distance: tensor = self.index * memory.element.itemsize
        if memory.slot is None:
            return distance
        start = builder().parameter(f"{memory.name}.address", memory.slot, int64, pointer=False)
        return as_tensor(emit(f"argument {start.name}", int64) + distance)

    def detached(self) -> "Pointer":
        """The same address, counted from 0, as pointers into several tensors can all be."""
        return Pointer.from_address(self.address(), self.memory.element)

    def retyped(self, element: dtypes.dtype) -> "Pointer":
        old = self.memory
        memory = builder().parameter(old.name, old.slot, element, pointer=True)
        memory.is_aligned = old.is_aligned
        if old.element.itemsize == element.itemsize:
            return replace(self, memory=memory)
        return Pointer.at(memory, self.index * old.element.itemsize // element.itemsize)

    def __add__(self, step: Any) -> "Pointer":
        if not _is_integer(step):
            raise TypeError(f"a pointer moves by an integer, not by {step!r}")
        step = converted(step, int64)
        if not step.shape:
            return replace(self, base=self.base + step)
        return replace(self, offsets=step if self.offsets is None else self.offsets + step)

    __radd__ = __add__

    def __sub__(self, step: Any) -> "Pointer":
        # A narrow or unsigned step would wrap if it were negated as it is.
        return self.__add__(-converted(step, int64) if _is_integer(step) else step)

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None else self.address() == _address_of(other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None else self.address() != _address_of(other)

    def __lt__(self, other: Any) -> Any:
        return self.address() < _address_of(other)

    def __le__(self, other: Any) -> Any:
        return self.address() <= _address_of(other)


def _is_integer(x: Any) -> bool:
    return x.dtype.is_int() if isinstance(x, tensor) else isinstance(x, int)


def _address_of(x: Any) -> Any:
    return x.address() if isinstance(x, Pointer) else x


def is_true(x: Any) -> tensor:
    """A pointer is, unless it is null."""
    return converted(_address_of(x), dtypes.int1)


def select_pointer(condition: Any, then: Any, otherwise: Any) -> Pointer:
    if getattr(then, "dtype", None) != getattr(otherwise, "dtype", None):
        raise TypeError(f"cannot choose between {then!r} and {otherwise!r}")
    if then.memory is not otherwise.memory:
        then, otherwise = then.detached(), otherwise.detached()
    return Pointer.at(then.memory, select(condition, then.index, otherwise.index))
