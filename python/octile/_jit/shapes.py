"""Functions that make tiles, or move their elements."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from octile._jit import dtypes
from octile._jit.dtypes import int32, int64
from octile._jit.ir import Value, builder
from octile._jit.pointer import Pointer
from octile._jit.rematerialization import has_formula
from octile._jit.tensor import (
    Shape,
    as_tensor,
    broadcast,
    common_shape,
    constant,
    converted,
    emit,
    iota,
    matrix_of,
    method,
    picked,
    recomputed,
    select,
    tensor,
)


def _listed(values: tuple[Any, ...]) -> Shape:
    """Takes f(x, 2, 4) and f(x, (2, 4)) alike."""
    if len(values) == 1 and isinstance(values[0], tuple | list):
        values = tuple(values[0])
    return tuple(map(operator.index, values))


def checked_shape(*sizes: Any) -> Shape:
    shape = _listed(sizes)
    if any(size.bit_count() != 1 or size < 0 for size in shape):
        raise ValueError(f"each size of a tile is a power of two, but these are {list(shape)}")
    return shape


def checked_axis(axis: Any, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ValueError(f"a tensor of {rank} axes has no axis {operator.index(axis)}")
    return operator.index(axis) % rank


def _moves_pointers_too(function: Callable[..., tensor]) -> Callable[..., Any]:
    @functools.wraps(function)
    def apply(input: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(input, Pointer):
            return function(as_tensor(input), *arguments, **options)
        offsets = constant(0, int64) if input.offsets is None else input.offsets
        return replace(input, offsets=None) + function(offsets, *arguments, **options)

    return method(apply)


# ---- Making tiles ----


def program_id(axis: int) -> tensor:
    return emit(f"program_id {operator.index(axis)}", int32)


def num_programs(axis: int) -> tensor:
    return emit(f"program_count {operator.index(axis)}", int32)


def arange(start: int, end: int) -> tensor:
    start = operator.index(start)
    indices = iota(*checked_shape(operator.index(end) - start))
    return as_tensor(indices + start) if start else indices


def indices_along(axis: int, shape: Shape) -> tensor:
    """0, 1, 2... along one axis, ready to broadcast along the others."""
    sizes = [size if other == axis else 1 for other, size in enumerate(shape)]
    return as_tensor(reshape(arange(0, shape[axis]), sizes))


def full(shape: Any, value: Any, dtype: dtypes.dtype) -> tensor:
    scalar = converted(value, dtype)
    if scalar.numel != 1:
        raise ValueError(f"tl.full takes one value, not {scalar!r}")
    return broadcast(tensor(scalar.value, ()), checked_shape(shape))


def zeros(shape: Any, dtype: dtypes.dtype) -> tensor:
    return full(shape, 0, dtype)


def zeros_like(input: tensor) -> tensor:
    return zeros(input.shape, input.dtype)


# ---- Keeping the order of the elements ----


@_moves_pointers_too
def reshape(input: tensor, *sizes: Any, shape: Any = None, can_reorder: bool = False) -> tensor:
    shape = checked_shape(*sizes) if shape is None else checked_shape(shape)
    if math.prod(shape) != input.numel:
        raise ValueError(f"the shape {list(input.shape)} cannot become {list(shape)}")
    matrix = matrix_of(shape)
    if matrix == input.value.shape:
        return tensor(input.value, shape)
    if 1 in matrix and 1 in input.value.shape:
        return tensor(_transposed(input.value), shape)
    if has_formula(input.value):
        place, columns = iota(matrix[0], 1) * matrix[1] + iota(1, matrix[1]), input.value.shape[1]
        return recomputed(input, shape, place // columns, place % columns)
    return emit(f"reshape {input.value}", input.dtype, shape)


@method
def view(input: Any, *shape: Any) -> Any:
    return reshape(input, *shape)


@method
def ravel(x: Any, can_reorder: bool = False) -> Any:
    return reshape(x, x.numel)


@_moves_pointers_too
def expand_dims(input: tensor, axis: Any) -> tensor:
    axes = _listed((axis,))
    rank = len(input.shape) + len(axes)
    added = {checked_axis(axis, rank) for axis in axes}
    if len(added) != len(axes):
        raise ValueError(f"the axes {list(axes)} name one twice")
    sizes = iter(input.shape)
    return as_tensor(reshape(input, [1 if axis in added else next(sizes) for axis in range(rank)]))


@_moves_pointers_too
def broadcast_to(input: tensor, *sizes: Any, shape: Any = None) -> tensor:
    return broadcast(input, checked_shape(*sizes) if shape is None else checked_shape(shape))


def broadcast_both(input: Any, other: Any) -> tuple[Any, Any]:
    shape = common_shape(*(getattr(x, "shape", ()) for x in (input, other)))
    return broadcast_to(input, shape), broadcast_to(other, shape)


# ---- Changing it ----


def _transposed(value: Value) -> Value:
    if value.transpose is not None:
        return value.transpose
    rows, columns = value.shape
    turned = builder().apply("transpose", [value], value.element, (columns, rows))
    return replace(turned, transpose=value)


@_moves_pointers_too
def permute(input: tensor, *axes: Any, dims: Any = None) -> tensor:
    order = _listed(axes if dims is None else (dims,))
    rank = len(input.shape)
    if sorted(order) != list(range(rank)):
        raise ValueError(f"{list(order)} is no order of {rank} axes")
    shape = tuple(input.shape[axis] for axis in order)
    moved = [axis for axis in order if input.shape[axis] > 1]
    if moved == sorted(moved):
        return as_tensor(reshape(input, shape))
    if rank == 2:
        return tensor(_transposed(input.value), shape)
    return picked(input, shape, lambda at: [at[order.index(axis)] for axis in range(rank)])


@method
def trans(input: Any, *dims: Any) -> Any:
    """With no order given, it swaps the last two axes."""
    rank = len(input.shape)
    if not dims and rank < 2:
        raise ValueError(f"a transpose takes two axes or more, not {input!r}")
    return permute(input, *(dims or (*range(rank - 2), rank - 1, rank - 2)))


def picked_along(x: tensor, axis: int, source: Callable[[Any], Any]) -> tensor:
    """Along `axis`, element `i` becomes the one at `source(i)`."""
    return picked(x, x.shape, lambda at: [*at[:axis], source(at[axis]), *at[axis + 1 :]])


@method
def flip(x: tensor, dim: int | None = None) -> tensor:
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    return picked_along(x, axis, lambda i: x.shape[axis] - 1 - i)


@method
def gather(src: tensor, index: tensor, axis: int) -> tensor:
    axis = checked_axis(axis, len(src.shape))
    others = [shape[:axis] + shape[axis + 1 :] for shape in (src.shape, index.shape)]
    if others[0] != others[1] or len(src.shape) != len(index.shape) or not index.dtype.is_int():
        raise ValueError(f"{index!r} cannot index {src!r} along axis {axis}")
    places = tensor(converted(index, int32).value, index.value.shape)
    return picked(src, index.shape, lambda at: [*at[:axis], places, *at[axis + 1 :]])


@method
def split(a: tensor) -> tuple[tensor, tensor]:
    if a.shape[-1:] != (2,):
        raise ValueError(f"tl.split takes a last axis of size 2, not {a!r}")
    shape = a.shape[:-1]

    def half(which: int) -> tensor:
        return picked(a, shape, lambda at: [*at[: len(shape)], which])

    return half(0), half(1)


def join(a: Any, b: Any) -> tensor:
    a, b = broadcast_both(a, b)
    if a.dtype != b.dtype:
        raise TypeError(f"tl.join takes one type, not {a.dtype} and {b.dtype}")
    return select(arange(0, 2) == 0, expand_dims(a, -1), expand_dims(b, -1))


def interleave(a: Any, b: Any) -> Any:
    pairs = join(a, b)
    return reshape(pairs, *pairs.shape[:-2], math.prod(pairs.shape[-2:]))


def cat(input: tensor, other: tensor, can_reorder: bool = False) -> Any:
    if len(input.shape) != 1 or input.shape != other.shape:
        raise ValueError(f"tl.cat takes two vectors of one length, not {input!r} and {other!r}")
    return ravel(trans(join(input, other)))
