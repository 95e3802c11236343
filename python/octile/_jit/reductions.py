"""Reductions, scans and sorting."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from octile._jit import arithmetic, dtypes, elementary
from octile._jit.dtypes import int32, uint32, uint64
from octile._jit.shapes import (
    arange,
    checked_axis,
    checked_shape,
    flip,
    indices_along,
    permute,
    picked_along,
    ravel,
    reshape,
)
from octile._jit.tensor import (
    Shape,
    as_tensor,
    converted,
    emit,
    in_signed_order,
    method,
    picked,
    select,
    tensor,
)


class _Lines:
    """A shape seen as a matrix, in which `axis` runs along each row, or else down each column."""

    def __init__(self, shape: Shape, axis: Any) -> None:
        axis = checked_axis(axis, len(shape))
        self._shape = shape
        self._split = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        outer, self.length, inner = self._split
        self.axis = 0 if outer == 1 and inner > 1 else 1
        self._count = outer * inner
        self._is_permuted = outer > 1 and inner > 1

    def matrix_shape(self, length: int) -> Shape:
        return (length, self._count) if self.axis == 0 else (self._count, length)

    def matrix(self, x: tensor) -> tensor:
        if self._is_permuted:
            x = permute(reshape(x, self._split), 0, 2, 1)
        return as_tensor(reshape(x, self.matrix_shape(self.length)))

    def restored(self, matrix: tensor) -> tensor:
        if self._is_permuted:
            outer, length, inner = self._split
            matrix = permute(reshape(matrix, outer, inner, length), 0, 2, 1)
        return as_tensor(reshape(matrix, self._shape))


def _reduced_shape(shape: Shape, axis: Any, keep_dims: bool) -> Shape:
    gone = range(len(shape)) if axis is None else [checked_axis(axis, len(shape))]
    if keep_dims:
        return tuple(1 if i in gone else size for i, size in enumerate(shape))
    return tuple(size for i, size in enumerate(shape) if i not in gone)


def _reduce(combiner: str, x: tensor, axis: Any, keep_dims: bool) -> tensor:
    """The result is at least 32 bits wide."""
    wide = converted(x, x.dtype.widened)
    result: Shape = (1, 1)
    if axis is not None:
        lines = _Lines(x.shape, axis)
        wide, result = lines.matrix(wide), lines.matrix_shape(1)
    if wide.value.shape != result:
        wide = emit(f"reduce {combiner} {wide.value}", wide.dtype, result)
    return as_tensor(reshape(wide, _reduced_shape(x.shape, axis, keep_dims)))


def _summed_as(x: tensor, wanted: dtypes.dtype | None) -> tensor:
    if wanted is None and x.dtype.is_int() and x.dtype != x.dtype.widened:
        wanted = int32 if x.dtype.is_int_signed() else uint32
    return converted(x, wanted or x.dtype)


@method
def sum(input: Any, axis: Any = None, keep_dims: bool = False, dtype: Any = None) -> tensor:
    x = _summed_as(as_tensor(input), dtype)
    return converted(_reduce("add", x, axis, keep_dims), x.dtype)


def _bitwise(combiner: str, x: tensor, axis: Any, keep_dims: bool) -> tensor:
    if not x.dtype.is_int():
        raise TypeError(f"a reduction by {combiner} takes integers, not {x.dtype}")
    return converted(_reduce(combiner, x, axis, keep_dims), x.dtype)


@method
def xor_sum(input: tensor, axis: Any = None, keep_dims: bool = False) -> tensor:
    return _bitwise("xor", input, axis, keep_dims)


@method
def reduce_or(input: tensor, axis: Any, keep_dims: bool = False) -> tensor:
    return _bitwise("or", input, axis, keep_dims)


def _extreme(name: str, x: tensor, axis: Any, keep_dims: bool) -> tensor:
    if x.dtype == uint64:
        return converted(_reduce(name, in_signed_order(x), axis, keep_dims) ^ -(2**63), uint64)
    return _reduce(f"{name}_number" if x.dtype.is_floating() else name, x, axis, keep_dims)


def _with_index(name: str, x: tensor, axis: Any, keep_dims: bool) -> tuple[tensor, tensor]:
    """Of equal elements it names the first."""
    shape = _reduced_shape(x.shape, axis, keep_dims)
    x = arithmetic.without_bfloat16(x)
    x, axis = (ravel(x), 0) if axis is None else (x, checked_axis(axis, len(x.shape)))
    best = converted(_extreme(name, x, axis, keep_dims=True), x.dtype)
    candidates = select((x == best) | (best != best), indices_along(axis, x.shape), x.shape[axis])
    return reshape(best, shape), reshape(_reduce("min", candidates, axis, keep_dims=True), shape)


@method
def max(
    input: Any,
    axis: Any = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    return (_with_index if return_indices else _extreme)("max", as_tensor(input), axis, keep_dims)


@method
def min(
    input: Any,
    axis: Any = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    return (_with_index if return_indices else _extreme)("min", as_tensor(input), axis, keep_dims)


@method
def argmax(input: Any, axis: Any, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    return _with_index("max", as_tensor(input), axis, keep_dims)[1]


@method
def argmin(input: Any, axis: Any, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    return _with_index("min", as_tensor(input), axis, keep_dims)[1]


@method
def softmax(x: Any, dim: Any = None, keep_dims: bool = False, ieee_rounding: bool = False) -> Any:
    """As in Triton, only `keep_dims` lines the sums up with an axis other than the first."""
    dim = 0 if dim is None else dim
    powers = elementary.exp(x - max(x, dim, keep_dims=keep_dims))
    return powers / sum(powers, dim, keep_dims)


# ---- With a function of the kernel's own ----


def _several(input: Any) -> list[tensor]:
    tiles = [as_tensor(x) for x in (input if isinstance(input, tuple | list) else [input])]
    if len({x.shape for x in tiles}) != 1:
        raise ValueError(f"tensors that are combined together have one shape, unlike {tiles}")
    return tiles


def _combined(combine: Callable[..., Any], a: list[tensor], b: list[tensor]) -> list[tensor]:
    """Triton calls `combine` on scalars, and this on whole tiles, which gives the same."""
    given = combine(*a, *b)
    results = [as_tensor(x) for x in (given if isinstance(given, tuple | list) else [given])]
    if [x.type for x in results] != [x.type for x in a]:
        raise TypeError(f"the combining function must return {a}, but returns {results}")
    return results


def _chosen(condition: tensor, a: list[tensor], b: list[tensor]) -> list[tensor]:
    return [select(condition, *both) for both in zip(a, b, strict=True)]


@method
def reduce(input: Any, axis: Any, combine_fn: Callable[..., Any], keep_dims: bool = False) -> Any:
    tiles = _several(input)
    shape = _reduced_shape(tiles[0].shape, axis, keep_dims)
    if axis is None:
        tiles, axis = [ravel(x) for x in tiles], 0
    lines = _Lines(tiles[0].shape, axis)
    tiles = [lines.matrix(x) for x in tiles]

    def part(x: tensor, first: int, length: int) -> tensor:
        corner = f"{first}, 0" if lines.axis == 0 else f"0, {first}"
        return emit(f"slice {x.value} at {corner}", x.dtype, lines.matrix_shape(length))

    half = lines.length
    while half := half // 2:
        low, high = ([part(x, first, half) for x in tiles] for first in (0, half))
        tiles = _combined(combine_fn, low, high)
    results = tuple(reshape(x, shape) for x in tiles)
    return results if isinstance(input, tuple | list) else results[0]


@method
def associative_scan(
    input: Any, axis: Any, combine_fn: Callable[..., Any], reverse: bool = False
) -> Any:
    """Each round joins pairs of runs. Partners differ in one bit, which suits a GPU's shuffles."""
    tiles = totals = _several(input)
    shape = tiles[0].shape
    axis = checked_axis(axis, len(shape))
    index = indices_along(axis, shape)
    for power in range(shape[axis].bit_length() - 1):
        others = [picked_along(x, axis, functools.partial(operator.xor, 2**power)) for x in totals]
        is_later = (index >> power & 1) != int(reverse)
        tiles = _chosen(is_later, _combined(combine_fn, others, tiles), tiles)
        pair = _chosen(is_later, others, totals), _chosen(is_later, totals, others)
        totals = _combined(combine_fn, *pair)
    return tuple(tiles) if isinstance(input, tuple | list) else tiles[0]


@method
def cumsum(input: Any, axis: Any = 0, reverse: bool = False, dtype: Any = None) -> tensor:
    if reverse:
        return flip(cumsum(flip(input, axis), axis, dtype=dtype), axis)
    x = _summed_as(arithmetic.without_bfloat16(input), dtype)
    lines = _Lines(x.shape, axis)
    wide = lines.matrix(converted(x, x.dtype.widened))
    sums = emit(f"scan {wide.value} along {lines.axis}", wide.dtype, wide.shape)
    return converted(lines.restored(sums), x.dtype)


@method
def cumprod(input: Any, axis: Any = 0, reverse: bool = False) -> Any:
    return associative_scan(arithmetic.without_bfloat16(input), axis, operator.mul, reverse)


@method
def sort(x: tensor, dim: Any = None, descending: bool = False) -> tensor:
    """Batcher's bitonic sort."""
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    index = indices_along(axis, x.shape)
    for stage in range(1, x.shape[axis].bit_length()):
        falls = (index >> stage & 1) != int(descending)
        for bit in reversed(range(stage)):
            partner = picked_along(x, axis, functools.partial(operator.xor, 1 << bit))
            wants_greater = ((index >> bit & 1) != 0) ^ falls
            x = select(select(wants_greater, partner > x, partner < x), partner, x)
    return x


def topk(x: tensor, k: int, dim: Any = None, descending: bool = True) -> tensor:
    axis = checked_axis(-1 if dim is None else dim, len(x.shape))
    if operator.index(k) > x.shape[axis]:
        raise ValueError(f"{x!r} has fewer than {operator.index(k)} elements along axis {axis}")
    shape = checked_shape(*x.shape[:axis], k, *x.shape[axis + 1 :])
    return picked(sort(x, axis, descending), shape, lambda at: at)


@method
def histogram(input: tensor, num_bins: int, mask: Any = None) -> tensor:
    """It compares every element with every bin."""
    if len(input.shape) != 1 or not input.dtype.is_int():
        raise TypeError(f"tl.histogram takes a vector of integers, not {input!r}")
    hits = input[None, :] == arange(0, num_bins)[:, None]
    return sum(hits if mask is None else hits & converted(mask, dtypes.int1), 1, dtype=int32)
