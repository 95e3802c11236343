"""Triton's `tl.core`: the names of `tl`, and a few more."""

from octile._jit.dtypes import constexpr, get_int_dtype
from octile._jit.dtypes import unwrap as _unwrap_if_constexpr
from octile._jit.errors import missing_from

__all__ = ["CONSTEXPR_0", "_unwrap_if_constexpr", "get_int_dtype"]

CONSTEXPR_0 = constexpr(0)

__getattr__ = missing_from("tl.core", shares="octile.language")
