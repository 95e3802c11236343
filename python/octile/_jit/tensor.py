"""A tile of any rank, its conversions and its operators.

The IR holds it as a matrix, whose columns are the last axis and whose rows are all the others.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from octile._jit import dtypes
from octile._jit.dtypes import Number, float32, int1, int32, int64, uint64
from octile._jit.errors import lacking
from octile._jit.ir import Value, builder
from octile._jit.rematerialization import evaluated_at, has_formula

Shape = tuple[int, ...]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_methods: dict[str, Callable[..., Any]] = {}


def method(function: _Function) -> _Function:
    """Lets `function(x, ...)` be written `x.function(...)` too."""
    _methods[function.__name__] = function
    return function


class Tile:
    """What tensors of numbers and of pointers share."""

    dtype: Any
    shape: Shape

    @property
    def type(self) -> Any:
        return dtypes.block_type(self.dtype, self.shape) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self.trans()

    def to(self, *arguments: Any, **options: Any) -> Any:
        return self.cast(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name not in _methods:
            raise AttributeError(f"Octile lacks a tensor's '{name}'")
        return functools.partial(_methods[name], self)

    def __getitem__(self, index: Any) -> Any:
        sizes, shape = list(self.shape), []
        for part in index if isinstance(index, tuple) else (index,):
            is_colon = isinstance(part, slice) and part == slice(None)
            if part is None:
                shape.append(1)
            elif is_colon and sizes:
                shape.append(sizes.pop(0))
            elif not is_colon or self.shape:  # Triton lets a scalar take ':'
                raise TypeError("a tensor's index is None, or ':' for one of its axes")
        return self.reshape(shape + sizes)

    @classmethod
    def __torch_function__(cls, function: Any, *rest: Any, **named: Any) -> Any:
        raise TypeError(f"torch.{function.__name__} cannot run in a kernel; use tl or libdevice")

    def __iter__(self) -> Any:
        raise TypeError("a tensor cannot be unpacked or iterated over")

    def __bool__(self) -> bool:
        raise TypeError("this must be a constexpr, but is not known until the kernel runs")


def _operator(apply: Callable[[Any, Any], "tensor"]) -> tuple[Any, Any]:
    """The method, and its reflection."""

    def forward(a: Any, b: Any) -> Any:
        return apply(a, b) if isinstance(b, tensor | Number) else NotImplemented

    return forward, lambda a, b: apply(b, a)


def _arithmetic(function: str) -> Callable[[Any, Any], "tensor"]:
    return lambda a, b: elementwise(function, *unified(a, b))


def _of_integers(function: str, symbol: str) -> Callable[[Any, Any], "tensor"]:
    def apply(a: Any, b: Any) -> "tensor":
        a, b = unified(a, b, divides=function == "div")
        if not a.dtype.is_int():
            raise TypeError(f"{symbol} takes integers, not {a.dtype}")
        return elementwise(function, a, b)

    return apply


def _comparison(function: str, *, swapped: bool = False) -> Any:
    def compare(a: Any, b: Any) -> Any:
        if not isinstance(b, tensor | Number):
            return NotImplemented
        a, b = (converted(x, x.dtype.widened) for x in unified(a, as_tensor(b)))
        if a.dtype == uint64:
            a, b = in_signed_order(a), in_signed_order(b)
        return operation(function, int1, *((b, a) if swapped else (a, b)))

    return compare


def _divide(a: Any, b: Any) -> "tensor":
    x, y = (converted(side, float32) for side in unified(a, b, divides=True))
    if any(builder().is_rounded(side.value) for side in (x, y)):
        # An exact division branches, and between a GEMM's or attention's products would stall them.
        return elementwise("mul", x, reciprocal(y))
    if x.constant == 1 and y.numel > 1:
        return reciprocal(y)
    # A scalar's division is cheap either way, but a branch would part the code around it.
    is_shared = x.numel > y.numel or (y.numel == 1 and builder().has_control_flow)
    return _divide_without_branch(x, y) if is_shared else elementwise("div", x, y)


def _divide_without_branch(x: "tensor", y: "tensor") -> "tensor":
    """Three instructions for each of `x`, by a reciprocal in two parts.

    All but about one quotient in a million are correctly rounded, and exact ones are exact. The
    parts have one sign, so that zeros and infinities come out as they should.
    """
    size = elementwise("abs", y)
    # Or else the reciprocal would overflow, or its parts would be subnormal.
    scale = select(size < 2.0**-126, 2.0**24, select(size > 2.0**100, 2.0**-28, 1.0))
    divisor = y * scale
    rough = reciprocal(divisor)
    high = rough * (1 - 2.0**-20)
    low = elementwise("fma", -divisor, high, as_tensor(1.0)) * rough
    scaled = x * scale
    return elementwise("fma", scaled, high, scaled * select(low == low, low, rough))


def reciprocal(x: "tensor") -> "tensor":
    """Within one unit in the last place."""
    return constant(1 / x.constant, x.dtype) if x.constant else elementwise("reciprocal", x)


def _remainder(a: Any, b: Any) -> "tensor":
    """It has the sign of `a`, as in C."""
    a, b = unified(a, b, divides=True)
    if a.dtype.is_int():
        return elementwise("rem", a, b)
    x, y = elementwise("abs", a), elementwise("abs", b)
    rest = elementwise("fma", -elementwise("floor", elementwise("div", x, y)), y, x)
    rest = select(x < y, x, select(rest < 0, rest + y, rest))  # the quotient may have rounded up
    return select(a < 0, -rest, rest)


def _shift_right(a: Any, b: Any) -> "tensor":
    """The left operand alone decides whether the sign is copied."""
    left, right = unified(a, b)
    if not left.dtype.is_int():
        raise TypeError(f">> takes integers, not {left.dtype}")
    if isinstance(a, tensor) and a.dtype.is_int_signed() and left.dtype.is_int_unsigned():
        signed = (converted(x, int64 if left.dtype == uint64 else int32) for x in (a, right))
        return converted(elementwise("shift_right", *signed), left.dtype)
    return elementwise("shift_right", left, right)


class tensor(Tile):
    def __init__(self, value: Value, shape: Shape, constant: Number | None = None) -> None:
        self.value = value
        self.dtype: dtypes.dtype = value.element
        self.shape = shape
        self.constant = constant  # of a scalar that was made from a Python number

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}" if self.shape else str(self.dtype)

    def __index__(self) -> int:
        if not isinstance(self.constant, int):
            raise TypeError("this must be a constexpr, but is not known until the kernel runs")
        return int(self.constant)

    __add__, __radd__ = _operator(_arithmetic("add"))
    __sub__, __rsub__ = _operator(_arithmetic("sub"))
    __mul__, __rmul__ = _operator(_arithmetic("mul"))
    __truediv__, __rtruediv__ = _operator(_divide)
    __floordiv__, __rfloordiv__ = _operator(_of_integers("div", "//"))
    __mod__, __rmod__ = _operator(_remainder)
    __and__, __rand__ = _operator(_of_integers("and", "&"))
    __or__, __ror__ = _operator(_of_integers("or", "|"))
    __xor__, __rxor__ = _operator(_of_integers("xor", "^"))
    __lshift__, __rlshift__ = _operator(_of_integers("shift_left", "<<"))
    __rshift__, __rrshift__ = _operator(_shift_right)
    __eq__, __ne__ = _comparison("equal"), _comparison("not_equal")
    __lt__, __gt__ = _comparison("less"), _comparison("less", swapped=True)
    __le__, __ge__ = _comparison("less_equal"), _comparison("less_equal", swapped=True)

    def __pos__(self) -> "tensor":
        return self

    def __neg__(self) -> "tensor":
        return elementwise("neg", self)

    def __abs__(self) -> "tensor":
        return elementwise("abs", self)

    def __invert__(self) -> "tensor":
        if not self.dtype.is_int():
            raise TypeError(f"~ takes integers, not {self.dtype}")
        return elementwise("not", self)


def matrix_of(shape: Shape) -> tuple[int, int]:
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def emit(text: str, element: dtypes.dtype, shape: Shape = (), *, acts: bool = False) -> tensor:
    return tensor(builder().compute(text, element, matrix_of(shape), acts=acts), shape)


def iota(*shape: int) -> tensor:
    """0, 1, 2... along the one axis that is longer than 1."""
    return tensor(builder().apply("iota", (), int32, matrix_of(shape)), shape)


# ---- Conversions ----


def constant(number: Number, kind: dtypes.dtype) -> tensor:
    if kind.is_bool():
        return tensor(builder().compute(str(int(bool(number))), kind), (), bool(number))
    if kind.is_int() and number in (math.inf, -math.inf):
        number = kind.get_int_max_value() if number > 0 else kind.get_int_min_value()
    if kind != kind.widened:
        return converted(constant(number, kind.widened), kind)
    if kind.is_int() and not kind.holds(int(number)):
        return converted(as_tensor(number), kind)
    number = float(number) if kind.is_floating() else int(number)
    written = number - 2**64 if kind == uint64 and number >= 2**63 else number
    return tensor(builder().compute(repr(written), kind), (), number)


def as_tensor(x: Any) -> tensor:
    if isinstance(x, tensor):
        return x
    if not isinstance(x, Number):
        raise TypeError(f"expected a tensor of numbers, not {x!r}")
    if isinstance(x, float) and 0 < abs(x) < math.inf and not 2**-150 < abs(x) < 2**128 - 2**103:
        raise lacking(f"the type fp64, which the number {x} needs")
    return constant(x, dtypes.type_of_number(x))


def converted(x: Any, kind: dtypes.dtype) -> tensor:
    if not isinstance(kind, dtypes.dtype):
        raise TypeError(f"expected a type such as tl.float32, not {kind!r}")
    if isinstance(x, Number):
        return constant(x, kind)
    source: tensor = as_tensor(x)
    if source.dtype == kind:
        return source
    if kind.is_bool():
        return operation("not_equal", int1, *unified(converted(source, source.dtype.widened), 0))
    for step in (source.dtype, kind):
        if not step.is_bool() and step.widened not in (source.dtype, kind):
            return converted(converted(source, step.widened), kind)
    if {source.dtype, kind} == {uint64, float32}:
        return _float_of_uint64(source) if kind == float32 else _uint64_of_float(source)
    if {source.dtype, kind} == {uint64, int64}:
        return reinterpreted(source, kind)
    return operation("cast", kind, source)


def reinterpreted(x: tensor, kind: dtypes.dtype) -> tensor:
    if x.dtype == kind:
        return x
    if x.dtype.primitive_bitwidth != kind.primitive_bitwidth:
        raise TypeError(f"a bitcast keeps the size, so it cannot turn {x.dtype} into {kind}")
    if x.dtype.is_floating() and kind.is_floating():
        x = reinterpreted(x, dtypes.uint8 if kind.is_fp8() else dtypes.uint16)
    return operation("bitcast", kind, x)


def unified(a: Any, b: Any, *, divides: bool = False) -> tuple[tensor, tensor]:
    """Both, in the type in which they meet."""
    if isinstance(a, Number) == isinstance(b, Number):
        a, b = as_tensor(a), as_tensor(b)
        kind = dtypes.promote(a.dtype, b.dtype, divides=divides)
    else:
        tile, number = (b, a) if isinstance(a, Number) else (a, b)
        kind = dtypes.promote_with_number(as_tensor(tile).dtype, number, divides=divides)
    return converted(a, kind), converted(b, kind)


# ---- Elementwise operations ----


def operation(function: str, result: dtypes.dtype, *operands: tensor) -> tensor:
    """One elementwise operation of the IR."""
    shape = common_shape(*(x.shape for x in operands))
    values = [_fitted(x, shape) for x in operands]
    made = tensor(builder().apply(function, values, result, matrix_of(shape)), shape)
    builder().note(function, values, made.value)
    return made


def elementwise(function: str, *operands: tensor) -> tensor:
    """The same, on operands of one type, which may be too narrow for the IR's arithmetic."""
    kind = operands[0].dtype
    if kind.is_bool() and function in ("and", "or", "xor", "not"):
        return operation(function, kind, *operands)
    if kind == uint64 and function in _UNSIGNED:
        return as_tensor(_UNSIGNED[function](*operands))
    if function == "mul" and kind.widened == float32 and not builder().fuses_products:
        function, operands = "fma", (*operands, as_tensor(-0.0))
    wide = operation(function, kind.widened, *(converted(x, kind.widened) for x in operands))
    return converted(wide & 1 if kind.is_bool() else wide, kind)


def select(condition: Any, then: Any, otherwise: Any) -> tensor:
    a, b = unified(then, otherwise)
    return operation("select", a.dtype, converted(condition, int1), a, b)


# ---- uint64, which the IR holds as i64 ----


def in_signed_order(x: tensor) -> tensor:
    """An int64 that compares as the uint64 does."""
    return as_tensor(converted(x, int64) ^ -(2**63))


def _logical_shift(x: tensor, count: tensor) -> Any:
    bits, places = converted(x, int64), converted(count, int64)
    sign_copies = converted(-(2**63), int64) >> places << 1
    return converted(bits >> places & ~sign_copies, uint64)


def _unsigned_quotient(a: tensor, b: tensor) -> Any:
    """Half of `a` fits a signed division, and twice that quotient is short by 1 at most."""
    half = converted(converted(a >> 1, int64) // converted(b, int64), uint64)
    rough = select(b >= 2**63, 0, half << 1)
    return rough + (a - rough * b >= b)


def _float_of_uint64(x: tensor) -> tensor:
    """The bit that halving drops is kept sticky, so that there is one rounding."""
    half = converted(converted(x >> 1 | x & 1, int64), float32)
    return select(x >= 2**63, half * 2, converted(converted(x, int64), float32))


def _uint64_of_float(x: tensor) -> tensor:
    high = converted(x - 2.0**63, int64) ^ -(2**63)
    return converted(select(x >= 2.0**63, high, select(x > 0, converted(x, int64), 0)), uint64)


_UNSIGNED: dict[str, Callable[..., Any]] = {
    "abs": lambda x: x,
    "min": lambda a, b: select(a < b, a, b),
    "max": lambda a, b: select(a < b, b, a),
    "shift_right": _logical_shift,
    "div": _unsigned_quotient,
    "rem": lambda a, b: a - a // b * b,
}


# ---- Broadcasting ----


def common_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    axes = list(zip(*(_with_rank(shape, rank) for shape in shapes), strict=True))
    if any(len(set(sizes) - {1}) > 1 for sizes in axes):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"the shapes {listed} do not broadcast")
    return tuple(map(max, axes))


def broadcast(x: tensor, shape: Shape) -> tensor:
    if common_shape(x.shape, shape) != shape:
        raise ValueError(f"the shape {list(x.shape)} does not broadcast to {list(shape)}")
    return _spread(_fitted(x, shape), shape)


def _spread(value: Value, shape: Shape) -> tensor:
    if value.shape != matrix_of(shape):
        value = builder().apply("broadcast", [value], value.element, matrix_of(shape))
    return tensor(value, shape)


def recomputed(x: tensor, shape: Shape, row: tensor, column: tensor) -> tensor:
    """From `x`, which has a formula, the elements at those places in its matrix."""
    return _spread(evaluated_at(x.value, row.value, column.value), shape)


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _fitted(x: tensor, shape: Shape) -> Value:
    """The IR repeats one row or one column by itself, but not a group of rows."""
    own = _with_rank(x.shape, len(shape))
    if x.value.shape[0] in (1, matrix_of(shape)[0]):
        return x.value
    wider = shape[:-1] + own[-1:]

    def source(at: list[Any]) -> list[Any]:
        return [0 if size == 1 else index for size, index in zip(own, at, strict=True)]

    if not has_formula(x.value):
        return picked(tensor(x.value, own), wider, source).value
    *leading, column = source(_indices(wider))
    return recomputed(x, wider, _flattened(leading, own[:-1]), as_tensor(column)).value


def _indices(shape: Shape) -> list[tensor]:
    """Of each element along each axis, as matrices."""
    rows, columns = matrix_of(shape)
    row = iota(rows, 1)
    at = [row // math.prod(shape[axis + 1 : -1]) % size for axis, size in enumerate(shape[:-1])]
    return [*at, iota(1, columns)]


def _flattened(indices: Sequence[Any], shape: Shape) -> tensor:
    place = as_tensor(0)
    for size, index in zip(shape, indices, strict=True):
        place = place * size + index
    return place


def picked(x: tensor, shape: Shape, source: Callable[[list[Any]], Sequence[Any]]) -> tensor:
    """A tensor whose element at each list of indices is that of `x` at `source(indices)`."""
    places = broadcast(_flattened(source(_indices(shape)), x.shape), matrix_of(shape))
    return emit(f"gather {x.value} at {places.value}", x.dtype, shape)
