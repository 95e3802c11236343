"""What libraries take from Triton's `tl.core`."""

from octile._jit.dtypes import constexpr, dtype, get_int_dtype
from octile._jit.errors import missing_from
from octile._jit.tensor import Tile as tensor

__all__ = ["CONSTEXPR_0", "constexpr", "dtype", "get_int_dtype", "tensor"]

CONSTEXPR_0 = constexpr(0)

__getattr__ = missing_from("tl.core")
