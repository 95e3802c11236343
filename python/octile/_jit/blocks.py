"""Block pointers and tensor descriptors, which become tiles of pointers and masks.

A descriptor that is given at launch becomes a tensor of the IR instead, where it can.

`load` and `store` take either kind. Their options about caches are hints, and are not used.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from octile._jit import dtypes
from octile._jit.dtypes import int32, int64
from octile._jit.ir import Parameter, builder
from octile._jit.memory import load_through, store_through, update_through
from octile._jit.pointer import Pointer
from octile._jit.shapes import checked_axis, checked_shape, indices_along
from octile._jit.structure import Compound
from octile._jit.tensor import Shape, as_tensor, broadcast, converted, emit, method, tensor


def _for_each_axis(values: Any, rank: int) -> list[tensor]:
    values = values if isinstance(values, tuple | list) else [values]
    if len(values) != rank:
        raise ValueError(f"expected one number for each of {rank} axes, not {len(values)}")
    return [as_tensor(x) for x in values]


def _wide(values: Any, rank: int) -> tuple[tensor, ...]:
    return tuple(tensor(converted(x, int64).value, ()) for x in _for_each_axis(values, rank))


def _place(whole: Parameter, offsets: Any) -> str:
    origin = _for_each_axis(offsets, whole.rank)
    if any(x.numel != 1 for x in origin):
        raise TypeError(f"a block's offsets are single integers, not {offsets!r}")
    return _indexed(whole, origin)


def _place_of_rows(whole: Parameter, rows: tensor, column: Any) -> str:
    return _indexed(whole, [rows, *_wide(column, 1)])


def _indexed(whole: Parameter, at: Sequence[tensor]) -> str:
    indices = (x if x.dtype == int32 else converted(x, int64) for x in at)
    return f"{whole.name}[{', '.join(str(x.value) for x in indices)}]"


def _padding(option: str) -> float:
    if option not in ("", "zero", "nan"):
        raise ValueError(f"unknown padding '{option}'")
    return math.nan if option == "nan" else 0


@dataclass(frozen=True, eq=False)
class tensor_descriptor(Compound):
    _base: Pointer  # hidden from kernels, since its memory may stand for a whole tensor of the IR
    shape: tuple[tensor, ...]
    strides: tuple[tensor, ...]
    block_type: dtypes.block_type
    padding: str

    @property
    def block_shape(self) -> Shape:
        return self.block_type.shape

    @property
    def dtype(self) -> dtypes.dtype:
        return self._base.memory.element

    def block_at(self, offsets: Any, checked: Sequence[int] | None = None) -> tuple[Pointer, Any]:
        """Its pointers, and a mask of those that are within the `checked` axes, or within all."""
        rank = len(self.shape)
        axes = range(rank) if checked is None else [checked_axis(axis, rank) for axis in checked]
        pointer, tests = self._base, []
        for axis, first in enumerate(_wide(offsets, rank)):
            indices = converted(indices_along(axis, self.block_shape), int64)
            pointer = pointer + first * self.strides[axis] + indices * self.strides[axis]
            if axis in axes:
                tests.append((indices >= -first) & (indices < self.shape[axis] - first))
        return pointer, functools.reduce(operator.and_, tests) if tests else None

    def load(self, offsets: Any) -> tensor:
        if whole := self._base.memory.as_tensor:
            return emit(f"load {_place(whole, offsets)}", self.dtype, self.block_shape)
        return load_through(*self.block_at(offsets), _padding(self.padding))

    def store(self, offsets: Any, value: Any) -> None:
        if whole := self._base.memory.as_tensor:
            return self._write("store", whole, offsets, value)
        pointer, mask = self.block_at(offsets)
        return store_through(pointer, value, mask)

    def atomic_add(self, offsets: Any, value: Any) -> None:
        if whole := self._base.memory.as_tensor:
            return self._write("atomic add", whole, offsets, value)
        pointer, mask = self.block_at(offsets)
        update_through("add", pointer, value, mask, "relaxed")
        return None

    def gather(self, x_offsets: Any, y_offset: Any) -> tensor:
        rows, shape = self._rows(x_offsets)
        if whole := self._base.memory.as_tensor:
            return emit(f"load {_place_of_rows(whole, rows, y_offset)}", self.dtype, shape)
        return load_through(*self._rows_at(rows, y_offset), _padding(self.padding))

    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        rows, shape = self._rows(x_offsets)
        block = broadcast(converted(value, self.dtype), shape)
        if whole := self._base.memory.as_tensor:
            whole.is_written = True
            return builder().act(f"store {block.value} to {_place_of_rows(whole, rows, y_offset)}")
        pointer, mask = self._rows_at(rows, y_offset)
        return store_through(pointer, block, mask)

    def _rows(self, offsets: Any) -> tuple[tensor, Shape]:
        """The rows' numbers as a column, and the shape of what they hold."""
        rows, block = as_tensor(offsets), list(self.block_shape)
        if block[:-1] != [1] or len(rows.shape) != 1 or not rows.dtype.is_int():
            raise TypeError(f"expected integers and a block of one row, not {rows!r} and {block}")
        return rows[:, None], (rows.numel, block[1])

    def _rows_at(self, rows: tensor, column: Any) -> tuple[Pointer, Any]:
        pointer, mask = self.block_at((0, column), checked=[1])
        rows = converted(rows, int64)
        return pointer + rows * self.strides[0], mask & (rows >= 0) & (rows < self.shape[0])

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Octile lacks a descriptor's '{name}'")

    def _write(self, operation: str, whole: Parameter, offsets: Any, value: Any) -> None:
        whole.is_written = True
        block = broadcast(converted(value, self.dtype), self.block_shape)
        builder().act(f"{operation} {block.value} to {_place(whole, offsets)}")


def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    if not isinstance(base, Pointer) or base.shape:
        raise TypeError(f"the base must be one pointer, not {base!r}")
    block = dtypes.block_type(base.memory.element, checked_shape(block_shape))
    rank = len(block.shape)
    return tensor_descriptor(base, _wide(shape, rank), _wide(strides, rank), block, padding_option)


@dataclass(frozen=True, eq=False)
class BlockPointer(Compound):
    whole: tensor_descriptor
    offsets: tuple[tensor, ...]

    @property
    def dtype(self) -> dtypes.pointer_type:
        return dtypes.pointer_type(self.whole.dtype)

    type = dtype

    def advance(self, offsets: Any) -> "BlockPointer":
        steps = _wide(offsets, len(self.offsets))
        return replace(self, offsets=tuple(map(operator.add, self.offsets, steps)))

    def block(self, boundary_check: Any) -> tuple[Pointer, Any]:
        is_one_axis = isinstance(boundary_check, int)
        return self.whole.block_at(
            self.offsets, [boundary_check] if is_one_axis else boundary_check or ()
        )


def make_block_ptr(
    base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any
) -> BlockPointer:
    whole = make_tensor_descriptor(base, shape, strides, block_shape)
    return BlockPointer(whole, _wide(offsets, len(whole.shape)))


def advance(base: BlockPointer, offsets: Any) -> BlockPointer:
    return base.advance(offsets)


@method
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str = "",
    eviction_policy: str = "",
    volatile: bool = False,
) -> tensor:
    if isinstance(pointer, BlockPointer):
        if mask is not None or other is not None:
            raise ValueError("a block pointer takes `boundary_check`, and no mask")
        pointer, mask = pointer.block(boundary_check)
        other = None if mask is None else _padding(padding_option)
    return load_through(pointer, mask, other, volatile=volatile or cache_modifier == ".cv")


@method
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str = "",
    eviction_policy: str = "",
) -> None:
    if isinstance(pointer, BlockPointer):
        if mask is not None:
            raise ValueError("a block pointer takes `boundary_check`, and no mask")
        pointer, mask = pointer.block(boundary_check)
    store_through(pointer, value, mask)
