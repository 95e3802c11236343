"""The part of Triton's `libdevice` that Octile has."""

from octile._jit.arithmetic import abs
from octile._jit.elementary import (
    acos,
    asin,
    atan,
    atan2,
    ceil,
    copysign,
    cos,
    div_rn,
    div_rz,
    erf,
    exp,
    exp2,
    expm1,
    finitef,
    floor,
    fma,
    fmod,
    isinf,
    isnan,
    llrint,
    log,
    log1p,
    log2,
    log10,
    pow,
    rint,
    round,
    rsqrt,
    signbit,
    sin,
    sqrt,
    sqrt_rn,
    tan,
    tanh,
    trunc,
)
from octile._jit.elementary import div_rn as fast_dividef
from octile._jit.elementary import exp as fast_expf
from octile._jit.elementary import fast_cos as fast_cosf
from octile._jit.elementary import fast_log as fast_logf
from octile._jit.elementary import fast_log2 as fast_log2f
from octile._jit.elementary import fast_sin as fast_sinf
from octile._jit.elementary import fast_tanh as fast_tanhf
from octile._jit.elementary import finitef as isfinited
from octile._jit.elementary import rint as nearbyint
from octile._jit.errors import missing_from

__all__ = [
    "abs",
    "acos",
    "asin",
    "atan",
    "atan2",
    "ceil",
    "copysign",
    "cos",
    "div_rn",
    "div_rz",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "fast_cosf",
    "fast_dividef",
    "fast_expf",
    "fast_log2f",
    "fast_logf",
    "fast_sinf",
    "fast_tanhf",
    "finitef",
    "floor",
    "fma",
    "fmod",
    "isfinited",
    "isinf",
    "isnan",
    "llrint",
    "log",
    "log1p",
    "log2",
    "log10",
    "nearbyint",
    "pow",
    "rint",
    "round",
    "rsqrt",
    "signbit",
    "sin",
    "sqrt",
    "sqrt_rn",
    "tan",
    "tanh",
    "trunc",
]

__getattr__ = missing_from("libdevice")
