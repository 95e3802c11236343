"""Functions of floats.

Where Triton takes the hardware's approximation, so do these. The rest are built here from FP32
arithmetic, since the hardware's logarithm, tangent and sine lose the digits that kernels rely on.
"""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from octile._jit import arithmetic
from octile._jit.dtypes import float32, int32, int64, promote
from octile._jit.ir import builder
from octile._jit.tensor import (
    Tile,
    as_tensor,
    converted,
    elementwise,
    method,
    reciprocal,
    reinterpreted,
    select,
    tensor,
)

_SIGN = -(2**31)


def _in_float32(function: Callable[..., Any]) -> Callable[..., Any]:
    """Widens the operands, and gives a float result their type."""

    @functools.wraps(function)
    def apply(*operands: Any, **named: Any) -> tensor:
        for name in "xyz"[len(operands) :]:
            if name not in named:
                break
            operands += (named.pop(name),)
        if named:
            raise TypeError(f"{function.__name__} has no parameter '{min(named)}'")
        kinds = [x.dtype for x in operands if isinstance(x, Tile)] or [float32]
        kind = functools.reduce(promote, kinds)
        if not kind.is_floating():
            raise TypeError(f"{function.__name__} takes floats, not {kind}")
        wide = [converted(x, float32) for x in operands]
        result: tensor = function(*wide)
        builder().note(function.__name__, [x.value for x in wide], result.value)
        return converted(result, kind) if result.dtype.is_floating() else result

    return apply


def _instruction(name: str) -> Callable[..., Any]:
    def apply(*operands: tensor) -> tensor:
        return elementwise(name, *operands)

    apply.__name__ = name
    return _in_float32(apply)


exp2, rsqrt, sqrt, sqrt_rn = map(_instruction, ("exp2", "rsqrt", "sqrt", "sqrt_rn"))
floor, rint, fma = map(_instruction, ("floor", "rint", "fma"))
fast_log2, fast_tanh, fast_sin, fast_cos = map(_instruction, ("log2", "tanh", "sin", "cos"))


def _polynomial(x: tensor, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    return functools.reduce(lambda rest, term: fma(rest, x, term), reversed(coefficients))


def _rounded(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


# ---- Signs, rounding and division ----


def _with_sign(size: tensor, y: tensor) -> tensor:
    """`size` is not negative."""
    return reinterpreted(reinterpreted(size, int32) | reinterpreted(y, int32) & _SIGN, float32)


@_in_float32
def copysign(x: tensor, y: tensor) -> Any:
    return _with_sign(reinterpreted(reinterpreted(x, int32) & ~_SIGN, float32), y)


@_in_float32
def signbit(x: tensor) -> Any:
    return converted(reinterpreted(x, int32) < 0, int32)


@_in_float32
def isnan(x: tensor) -> Any:
    return x != x


@_in_float32
def isinf(x: tensor) -> Any:
    return arithmetic.abs(x) == math.inf


@_in_float32
def finitef(x: tensor) -> Any:
    return arithmetic.abs(x) < math.inf


@_in_float32
def ceil(x: tensor) -> Any:
    return -floor(-x)


@_in_float32
def trunc(x: tensor) -> Any:
    return copysign(floor(arithmetic.abs(x)), x)


@_in_float32
def round(x: tensor) -> Any:
    """Ties go away from zero."""
    whole = trunc(x)
    return select(arithmetic.abs(x - whole) >= 0.5, whole + copysign(1.0, x), whole)


def llrint(x: Any) -> tensor:
    return converted(rint(x), int64)


# A GPU may fuse a plain product with a sum, but leaves an `fma` as it is.


@_in_float32
def add_rn(x: tensor, y: tensor) -> Any:
    return fma(x, 1.0, y)


@_in_float32
def sub_rn(x: tensor, y: tensor) -> Any:
    return fma(y, -1.0, x)


@_in_float32
def mul_rn(x: tensor, y: tensor) -> Any:
    return fma(x, y, -0.0)


@_in_float32
def rcp_rn(x: tensor) -> Any:
    return div_rn(1.0, x)


@_in_float32
def div_rn(x: tensor, y: tensor) -> Any:
    return elementwise("div", x, y)


@_in_float32
def div_rz(x: tensor, y: tensor) -> Any:
    """The remainder's sign, which survives an underflow, says if the quotient was rounded up."""
    a, b = arithmetic.abs(x), arithmetic.abs(y)
    quotient = div_rn(x, y)
    rest = fma(-arithmetic.abs(quotient), b, a)
    bits = reinterpreted(quotient, int32) - select(isnan(rest), 0, signbit(rest))
    return reinterpreted(bits, float32)


def _significand_and_exponent(size: tensor) -> tuple[Any, Any]:
    """Both as integers. The exponent is biased, and a subnormal's is 1."""
    bits = reinterpreted(size, int32)
    exponent = arithmetic.maximum(bits >> 23, 1)
    return converted(bits - (exponent - 1 << 23), int64), exponent


@_in_float32
def fmod(x: tensor, y: tensor) -> Any:
    """Exact, by long division of the significands. Seven digits of 39 bits span every exponent."""
    a, b = arithmetic.abs(x), arithmetic.abs(y)
    (rest, high), (divisor, low) = map(_significand_and_exponent, (a, b))
    divisor = arithmetic.maximum(divisor, 1)
    for done in range(0, 7 * 39, 39):
        rest = (rest << arithmetic.clamp(high - low - done, 0, 39)) % divisor
    size = converted(rest, float32) * 2.0**-23 * reinterpreted(low << 23, float32)
    return select(finitef(x) & (b > 0), select(a < b, x, _with_sign(size, x)), math.nan)


def fdiv(x: Any, y: Any, ieee_rounding: bool = False) -> Any:
    return div_rn(x, y)


# ---- Exponentials and logarithms ----


@_in_float32
def exp(x: tensor) -> Any:
    return exp2(x * math.log2(math.e))


@_in_float32
def expm1(x: tensor) -> Any:
    series = x * _polynomial(x, [1 / math.factorial(n) for n in range(1, 10)])
    return select(arithmetic.abs(x) < 0.5, series, exp(x) - 1)


@method
def sigmoid(x: Any) -> Any:
    result = 1 / (1 + exp(-as_tensor(x)))
    # The chain rule would multiply infinity by zero.
    builder().note("sigmoid", [as_tensor(x).value], result.value)
    return result


def _logarithm(x: tensor, base: float) -> tensor:
    """Of m 2^e, with m between the roots of 1/2 and of 2, where ln m = 2 artanh((m-1) / (m+1))."""
    root_of_half = 0x3F3504F3
    is_subnormal = x < 2.0**-126
    bits = reinterpreted(select(is_subnormal, x * 2.0**23, x), int32)
    exponent = bits - root_of_half >> 23
    m = reinterpreted(bits - (exponent << 23), float32)
    ratio = (m - 1) * reciprocal(m + 1)
    series = ratio * _polynomial(ratio * ratio, [2 / n / math.log(base) for n in range(1, 11, 2)])
    whole = converted(exponent - select(is_subnormal, 23, 0), float32)
    is_ordinary = (x > 0) & (x < math.inf)
    return select(is_ordinary, fma(whole, math.log(2, base), series), elementwise("log2", x))


@_in_float32
def log(x: tensor) -> Any:
    return _logarithm(x, math.e)


@_in_float32
def fast_log(x: tensor) -> Any:
    return fast_log2(x) * math.log(2)


@_in_float32
def log2(x: tensor) -> Any:
    return _logarithm(x, 2)


@_in_float32
def log10(x: tensor) -> Any:
    return _logarithm(x, 10)


@_in_float32
def log1p(x: tensor) -> Any:
    """The quotient undoes the rounding of 1 + x."""
    total = 1 + x
    return select((total == 1) | (x == math.inf), x, log(total) * (x / (total - 1)))


@_in_float32
def pow(x: tensor, y: tensor) -> Any:
    size = arithmetic.abs(x)
    power = select((y == 0) | (size == 1), 1.0, exp2(y * log2(size)))
    is_whole = floor(y) == y
    signed = select(is_whole & (floor(y * 0.5) != y * 0.5), copysign(power, x), power)
    return select((x < 0) & finitef(x) & ~is_whole, math.nan, signed)


@_in_float32
def tanh(x: tensor) -> Any:
    """Near zero, where the other form cancels, a minimax fit with a relative error of 4e-8."""
    terms = 1, -0.333329466, 0.133207236, -0.0526717137, 0.0164373836
    size = arithmetic.abs(x)
    tail = fma(reciprocal(exp2(size * (2 / math.log(2))) + 1), -2.0, 1.0)
    return select(size < 0.55, x * _polynomial(x * x, terms), _with_sign(tail, x))


@_in_float32
def erf(x: tensor) -> Any:
    """Taylor's series below 1, and above it formula 7.1.26 of Abramowitz and Stegun."""
    scale = 2 / math.sqrt(math.pi)
    terms = [scale * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(11)]
    size = arithmetic.abs(x)
    t = reciprocal(1 + 0.3275911 * size)
    fit = 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429
    tail = _with_sign(1 - t * _polynomial(t, fit) * exp(-x * x), x)
    return select(size < 1, x * _polynomial(x * x, terms), tail)


# ---- Trigonometry ----


def _sine(x: tensor, quarter_turns: int) -> tensor:
    """Of x + quarter_turns pi / 2. Cody and Waite's reduction keeps every digit below 10^6."""
    turns = rint(x * (2 / math.pi))
    rest, quarter = x, math.pi / 2
    for _ in range(3):
        rest = fma(turns, -_rounded(quarter), rest)
        quarter -= _rounded(quarter)
    rest = arithmetic.clamp(rest, -1.0, 1.0, arithmetic.PropagateNan.ALL)
    square = rest * rest
    sine = rest * _polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in range(5)])
    cosine = _polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in range(6)])
    quadrant = converted(turns, int32) + quarter_turns
    value = select(quadrant & 1, cosine, sine)
    return select(quadrant & 2, -value, value)


@_in_float32
def sin(x: tensor) -> Any:
    return _sine(x, 0)


@_in_float32
def cos(x: tensor) -> Any:
    return _sine(x, 1)


@_in_float32
def tan(x: tensor) -> Any:
    return _sine(x, 0) / _sine(x, 1)


@_in_float32
def atan2(x: tensor, y: tensor) -> Any:
    """The angle of the point (y, x). Symmetry brings it within pi / 8, for Taylor's series."""
    rise, run = arithmetic.abs(x), arithmetic.abs(y)
    is_steep = rise > run
    ratio = div_rn(select(is_steep, run, rise), select(is_steep, rise, run))
    ratio = select(rise == run, converted(rise > 0, float32), ratio)  # two zeros or infinities
    is_far = ratio > math.tan(math.pi / 8)
    t = select(is_far, (ratio - 1) * reciprocal(ratio + 1), ratio)
    angle = t * _polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(9)])
    angle = select(is_far, angle + math.pi / 4, angle)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return copysign(select(signbit(y), math.pi - angle, angle), x)


@_in_float32
def atan(x: tensor) -> Any:
    return atan2(x, 1.0)


@_in_float32
def asin(x: tensor) -> Any:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@_in_float32
def acos(x: tensor) -> Any:
    return atan2(sqrt((1 - x) * (1 + x)), x)


for _function in (ceil, cos, erf, exp, exp2, floor, log, log2, rsqrt, sin, sqrt, sqrt_rn):
    method(_function)
