"""Casts, choices and products."""

import enum
import math
from typing import Any

from octile._jit import dtypes
from octile._jit.dtypes import float32, int32, int64, pointer_type, uint32
from octile._jit.errors import lacking
from octile._jit.pointer import Pointer, is_true, select_pointer
from octile._jit.tensor import (
    Tile,
    as_tensor,
    converted,
    elementwise,
    emit,
    iota,
    method,
    reinterpreted,
    select,
    tensor,
    unified,
)


class PropagateNan(enum.Enum):
    NONE = enum.auto()
    ALL = enum.auto()


@method
def cast(
    input: Any, dtype: Any, fp_downcast_rounding: str | None = None, bitcast: bool = False
) -> Any:
    if fp_downcast_rounding not in (None, "rtne"):
        raise lacking(f"the rounding '{fp_downcast_rounding}'")
    kind = getattr(dtype, "scalar", dtype)
    if isinstance(kind, pointer_type):
        if isinstance(input, Pointer):
            return input.retyped(kind.element_ty)
        if not as_tensor(input).dtype.is_int():
            raise TypeError(f"{input!r} is no address")
        return Pointer.from_address(as_tensor(input), kind.element_ty)
    x = input.address() if isinstance(input, Pointer) else as_tensor(input)
    return reinterpreted(x, kind) if bitcast else converted(x, kind)


def where(condition: Any, x: Any, y: Any) -> Any:
    if isinstance(x, Pointer) or isinstance(y, Pointer):
        return select_pointer(condition, x, y)
    return select(condition, x, y)


def _extreme(function: str, x: Any, y: Any, propagate_nan: PropagateNan) -> tensor:
    a, b = unified(without_bfloat16(x), without_bfloat16(y))
    skips_nan = a.dtype.is_floating() and propagate_nan != PropagateNan.ALL
    return elementwise(f"{function}_number" if skips_nan else function, a, b)


def without_bfloat16(x: Any) -> tensor:
    return converted(x, float32) if as_tensor(x).dtype.is_bf16() else as_tensor(x)


def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return _extreme("min", x, y, propagate_nan)


def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return _extreme("max", x, y, propagate_nan)


def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    return minimum(maximum(x, min, propagate_nan), max, propagate_nan)


def add(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return x + y


def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return x - y


def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> Any:
    return x * y


@method
def logical_and(x: Any, y: Any) -> Any:
    return is_true(x) & is_true(y)


@method
def logical_or(x: Any, y: Any) -> Any:
    return is_true(x) | is_true(y)


@method
def abs(x: Any) -> tensor:
    return elementwise("abs", as_tensor(x))


@method
def cdiv(x: Any, div: Any) -> Any:
    """The quotient, rounded up. It serves on the host too."""
    x, div = dtypes.unwrap(x), dtypes.unwrap(div)
    return (x + (div - 1)) // div


def next_power_of_2(n: int) -> int:
    """The least power of two that is `n` or more, but 0 for 0."""
    if isinstance(n, Tile):
        raise TypeError("next_power_of_2 takes a constexpr")
    return 1 << (int(n) - 1).bit_length() if int(n) > 0 else 0


def umulhi(x: Any, y: Any) -> tensor:
    a, b = unified(x, y)
    if a.dtype not in (int32, uint32):
        raise lacking(f"umulhi of {a.dtype}")
    a64, b64 = (converted(converted(word, uint32), int64) for word in (a, b))
    return converted(a64 * b64 >> 32, a.dtype)


def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> tuple[Any, Any]:
    """Renumbers a grid so that it runs down the columns of each group of `size_g` rows."""
    number, group_size = i * size_j + j, size_g * size_j
    first_row = number // group_size * size_g
    rows = minimum(size_i - first_row, size_g)
    return first_row + number % group_size % rows, number % group_size // rows


def _products(a: tensor, b: tensor, *, fast: bool) -> tensor:
    """The IR multiplies one pair of matrices at a time."""
    batch, (m, k), n = math.prod(a.shape[:-2]), a.shape[-2:], b.shape[-1]
    shape, kind = (*a.shape[:-1], n), int32 if a.dtype.is_int() else float32
    if batch == 1:
        return emit(f"dot {a.value}, {b.value}{' fast' if fast else ''}", kind, shape)
    which, result = iota(batch, 1, 1), converted(0, kind)
    for i in range(batch):
        left = emit(f"slice {a.value} at {i * m}, 0", a.dtype, (m, k))
        right = emit(f"slice {b.value} at {i * k}, 0", b.dtype, (k, n))
        result = select(which == i, _products(left, right, fast=fast), result)
    return tensor(result.value, shape)


def dot(
    input: tensor,
    other: tensor,
    acc: tensor | None = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtypes.dtype = float32,
) -> tensor:
    """On a GPU, FP32 operands are cut to TF32 unless an option asks for more. FP8 products that
    are added to `acc` stay in Hopper's short accumulator, unless `max_num_imprecise_acc` is given.
    """
    a, b = as_tensor(input), as_tensor(other)
    if len(a.shape) < 2 or a.shape[:-2] + a.shape[-1:] != b.shape[:-1]:
        raise ValueError(f"tl.dot takes [..., M, K] by [..., K, N], not {a!r} by {b!r}")
    if a.dtype != b.dtype and not (a.dtype.is_fp8() and b.dtype.is_fp8()):
        raise TypeError(f"tl.dot takes one type, not {a.dtype} and {b.dtype}")
    if a.dtype in (float32, dtypes.bfloat16):
        out_dtype = float32
    if a.dtype.is_int():
        if a.dtype != dtypes.int8:
            raise lacking(f"tl.dot of {a.dtype}")
        out_dtype = int32

    precision = (input_precision or ("ieee" if allow_tf32 is False else "tf32")).lower()
    if precision not in ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6"):
        raise ValueError(f"unknown input_precision '{input_precision}'")
    is_tf32 = a.dtype == float32 and precision == "tf32"
    is_imprecise = a.dtype.is_fp8() and acc is not None and max_num_imprecise_acc is None
    product = _products(a, b, fast=is_tf32 or is_imprecise)
    if acc is None:
        return converted(product, out_dtype)
    if acc.shape != product.shape:
        raise ValueError(f"the accumulator is {acc!r}, but the product is {list(product.shape)}")
    return converted(acc + converted(product, acc.dtype.widened), acc.dtype)
