"""Forward-mode differentiation of a function of single elements."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from octile._jit import elementary
from octile._jit.control import Unusable
from octile._jit.dtypes import float32
from octile._jit.errors import CompilationError
from octile._jit.ir import Value, builder
from octile._jit.tensor import converted, reciprocal, select, tensor


class Application(NamedTuple):
    function: str
    operands: list[tensor]
    result: tensor
    where: str


# From the result and the operands, the partial derivative by each operand. What nothing reads of
# these is never printed.
_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "cast": lambda y, x: (1,),
    "neg": lambda y, x: (-1,),
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "mul": lambda y, a, b: (b, a),
    "div": lambda y, a, b: (reciprocal(b), -y * reciprocal(b)),
    "fma": lambda y, a, b, c: (b, a, 1),
    "reciprocal": lambda y, x: (-y * y,),
    "abs": lambda y, x: (_sign(x),),
    "copysign": lambda y, a, b: (_sign(a) * _sign(y), 0),
    "floor": lambda y, x: (0,),
    "rint": lambda y, x: (0,),
    "sqrt": lambda y, x: (0.5 * reciprocal(y),),
    "sqrt_rn": lambda y, x: (0.5 * reciprocal(y),),
    "rsqrt": lambda y, x: (-0.5 * y * y * y,),
    "exp2": lambda y, x: (y * math.log(2),),
    "expm1": lambda y, x: (y + 1,),
    "log": lambda y, x: (reciprocal(x),),
    "log2": lambda y, x: (reciprocal(x) * math.log2(math.e),),
    "log10": lambda y, x: (reciprocal(x) * math.log10(math.e),),
    "log1p": lambda y, x: (reciprocal(x + 1),),
    "pow": lambda y, a, b: (
        select(b == 0, 0.0, b * elementary.pow(a, b - 1)),
        select(a == 0, 0.0, y * elementary.log(a)),
    ),
    "tanh": lambda y, x: (1 - y * y,),
    "sigmoid": lambda y, x: (y - y * y,),
    "erf": lambda y, x: (elementary.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "sin": lambda y, x: (elementary.cos(x),),
    "cos": lambda y, x: (-elementary.sin(x),),
    "tan": lambda y, x: (1 + y * y,),
}
_EXTREMES = "min", "max", "min_number", "max_number"
# Their partial derivatives may be no number where the operand does not vary, as after a clamp.
_SINGULAR = "sqrt", "sqrt_rn", "rsqrt", "log", "log2", "log10", "log1p", "pow", "reciprocal", "div"


def derivative(result: tensor, by: tensor, applications: Iterable[Application]) -> Any:
    """A tensor, or a number. `applications` are all those that depend on `by`, in order."""
    tangents: dict[Value, Any] = {by.value: 1}
    code = builder()
    outer = code.where
    for application in applications:
        function, operands, y, code.where = application
        given = [tangents.get(x.value, 0) for x in operands]
        # A composite function comes after its parts, and overrules them if it has a rule.
        if function in _PARTIALS or y.value not in tangents:
            tangents[y.value] = _tangent(application, given) if y.dtype.is_floating() else 0
    code.where = outer
    if isinstance(tangent := tangents.get(result.value, 0), Unusable):
        raise CompilationError(tangent.reason)
    return tangent


def _tangent(application: Application, given: list[Any]) -> Any:
    function, operands, y, where = application
    if unknown := [tangent for tangent in given if isinstance(tangent, Unusable)]:
        return unknown[0]
    # These choose a side, and do not multiply the other by zero, since it may be no number.
    if function == "select":
        return select(operands[0], *(converted(tangent, float32) for tangent in given[1:]))
    if function in _EXTREMES:
        return _tangent(Application("select", [y == operands[0]], y, where), [0, *given])
    if function not in _PARTIALS:
        return Unusable(f"{where}: Octile lacks the derivative of a {function}")
    product = _guarded_product if function in _SINGULAR else _product
    terms = map(product, _PARTIALS[function](y, *operands), given)
    nonzero = [term for term in terms if not _is(term, 0)]
    return sum(nonzero[1:], nonzero[0]) if nonzero else 0


def _is(x: Any, number: int) -> bool:
    return not isinstance(x, tensor) and x == number


def _product(a: Any, b: Any) -> Any:
    if _is(a, 0) or _is(b, 0):
        return 0
    return b if _is(a, 1) else a if _is(b, 1) else a * b


def _guarded_product(partial: Any, tangent: Any) -> Any:
    product = _product(partial, tangent)
    is_known = not isinstance(tangent, tensor) or not isinstance(product, tensor)
    return product if is_known else select(tangent == 0, 0.0, product)


def _sign(x: tensor) -> tensor:
    return select(x == 0, 0.0, elementary.copysign(1.0, x))
