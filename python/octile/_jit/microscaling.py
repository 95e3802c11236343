"""`tl.dot_scaled`, which widens its operands to 16 bits, as Triton does on Hopper."""

import math
from typing import Any

from octile._jit import arithmetic, dtypes
from octile._jit.dtypes import bfloat16, float16, float32, int32, uint8
from octile._jit.errors import lacking
from octile._jit.shapes import interleave, reshape, trans
from octile._jit.tensor import as_tensor, converted, reinterpreted, select, tensor

_FORMATS = {"e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5, "bf16": bfloat16, "fp16": float16}
_BLOCK = 32  # elements along K that share a scale


def _from_e2m1(packed: tensor) -> tensor:
    """Each byte gives two elements of the last axis, its low half first."""
    if packed.dtype != uint8:
        raise TypeError(f"e2m1 comes in pairs, as uint8, not {packed.dtype}")
    wide = converted(packed, int32)
    codes = interleave(wide & 15, wide >> 4)
    # In the same fields of an FP16, subnormals included, only the exponent's bias is wrong.
    bits = converted((codes & 8) << 12 | (codes & 7) << 9, dtypes.uint16)
    return as_tensor(converted(reinterpreted(bits, float16), float32) * 2.0**14)


def _from_e8m0(scale: tensor) -> tensor:
    if scale.dtype != uint8:
        raise lacking(f"tl.dot_scaled with scales of {scale.dtype}")
    power = reinterpreted(converted(scale, int32) << 23, float32)
    return select(scale == 255, math.nan, select(scale == 0, 2.0**-127, power))


def _widened(x: tensor, scale: Any, format: str, k_pack: bool, kind: dtypes.dtype) -> tensor:
    """K is the last axis of `x`."""
    if format == "e2m1":
        x = _from_e2m1(x) if k_pack else trans(_from_e2m1(trans(x)))
    elif format not in _FORMATS:
        raise ValueError(f"unknown format '{format}'")
    elif not k_pack:
        raise ValueError(f"{format} is not packed, so its k_pack cannot be false")
    elif x.dtype != _FORMATS[format] and not x.dtype.is_int():
        raise TypeError(f"{x!r} is not in the format {format}")
    else:
        x = reinterpreted(x, _FORMATS[format])
    if scale is None:
        return converted(x, kind)
    *rows, depth = x.shape
    if as_tensor(scale).shape != (*rows, depth // _BLOCK):
        raise ValueError(f"{rows} by {depth} takes a scale for each {_BLOCK} of K, not {scale!r}")
    factors = reshape(_from_e8m0(scale), *scale.shape, 1).broadcast_to(*scale.shape, _BLOCK)
    return converted(converted(x, float32) * reshape(factors, x.shape), kind)


def dot_scaled(
    lhs: Any,
    lhs_scale: Any,
    lhs_format: str,
    rhs: Any,
    rhs_scale: Any,
    rhs_format: str,
    acc: tensor | None = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtypes.dtype = float32,
) -> tensor:
    """`rhs` is K by N, but its scales are N by K / 32."""
    if out_dtype != float32:
        raise TypeError(f"tl.dot_scaled gives fp32, not {out_dtype}")
    kind = float16 if "fp16" in (lhs_format, rhs_format) else bfloat16
    a = _widened(as_tensor(lhs), lhs_scale, lhs_format, lhs_k_pack, kind)
    b = _widened(trans(as_tensor(rhs)), rhs_scale, rhs_format, rhs_k_pack, kind)
    return arithmetic.dot(a, trans(b), acc)
