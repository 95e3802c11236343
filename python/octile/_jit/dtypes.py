"""Triton's types, and its rules for mixing them."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from octile._jit.errors import lacking

Number = bool | int | float


@dataclass(frozen=True, repr=False, eq=False)
class dtype:
    """There is one of each, which makes it quick to compare and to hash."""

    name: str
    primitive_bitwidth: int
    _ir_name: str | None  # None if a kernel cannot use it

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Its global name, so that a copy is the same object."""
        return next(name for name, value in globals().items() if value is self)

    @property
    def ir_name(self) -> str:
        if self._ir_name is None:
            raise lacking(f"the type {self.name}")
        return self._ir_name

    @property
    def itemsize(self) -> int:
        return max(self.primitive_bitwidth // 8, 1)

    @property
    def scalar(self) -> "dtype":
        return self

    @property
    def widened(self) -> "dtype":
        """The type in which the IR does this one's arithmetic."""
        if self.primitive_bitwidth >= 32:
            return self
        return float32 if self.is_floating() else int32

    def is_floating(self) -> bool:
        return not self.is_int()

    def is_int(self) -> bool:
        return "int" in self.name

    def is_int_unsigned(self) -> bool:
        return self.name.startswith("uint") or self.is_bool()

    def is_int_signed(self) -> bool:
        return self.is_int() and not self.is_int_unsigned()

    def is_bool(self) -> bool:
        return self == int1

    def is_fp8(self) -> bool:
        return self.name.startswith("fp8")

    def is_fp16(self) -> bool:
        return self == float16

    def is_bf16(self) -> bool:
        return self == bfloat16

    def is_fp32(self) -> bool:
        return self == float32

    def is_fp64(self) -> bool:
        return self == float64

    def is_ptr(self) -> bool:
        return False

    def is_block(self) -> bool:
        return False

    def __getattr__(self, name: str) -> Any:
        if name == "int_bitwidth" and self.is_int():
            return self.primitive_bitwidth
        if re.fullmatch(r"is_(u?int\d+|fp8e\w+)", name):
            return lambda: name == f"is_{self.name}"
        raise AttributeError(f"Octile lacks a type's '{name}'")

    def get_int_min_value(self) -> int:
        return -(1 << self.primitive_bitwidth - 1) if self.is_int_signed() else 0

    def get_int_max_value(self) -> int:
        return self.get_int_min_value() + (1 << self.primitive_bitwidth) - 1

    def holds(self, integer: int) -> bool:
        return self.get_int_min_value() <= integer <= self.get_int_max_value()


@dataclass(frozen=True)
class pointer_type:
    element_ty: dtype

    @property
    def scalar(self) -> "pointer_type":
        return self

    def is_ptr(self) -> bool:
        return True


@dataclass(frozen=True)
class block_type:
    element_ty: dtype | pointer_type
    shape: tuple[int, ...]

    @property
    def scalar(self) -> dtype | pointer_type:
        return self.element_ty

    def is_block(self) -> bool:
        return True


int1 = dtype("int1", 1, "bool")
int8 = dtype("int8", 8, "i8")
int16 = dtype("int16", 16, "i16")
int32 = dtype("int32", 32, "i32")
int64 = dtype("int64", 64, "i64")
uint8 = dtype("uint8", 8, "u8")
uint16 = dtype("uint16", 16, "u16")
uint32 = dtype("uint32", 32, "u32")
uint64 = dtype("uint64", 64, "i64")  # tensor.py does what depends on the sign
float8e4nv = dtype("fp8e4nv", 8, "e4m3")
float8e5 = dtype("fp8e5", 8, "e5m2")
float16 = dtype("fp16", 16, "f16")
bfloat16 = dtype("bf16", 16, "bf16")
float32 = dtype("fp32", 32, "f32")
# Libraries name these in tables that they build as they are imported.
float64 = dtype("fp64", 64, None)
float8e4b8 = dtype("fp8e4b8", 8, None)
float8e4b15 = dtype("fp8e4b15", 8, None)
float8e5b16 = dtype("fp8e5b16", 8, None)


def named(name: str) -> dtype:
    """`tl.dtype("uint8")`."""
    for kind in globals().values():
        if isinstance(kind, dtype) and kind.name == name:
            return kind
    raise ValueError(f"no type is named '{name}'")


def get_int_dtype(bitwidth: int, signed: bool) -> dtype:
    for kind in (int1, int8, int16, int32, int64, uint8, uint16, uint32, uint64):
        if (kind.primitive_bitwidth, kind.is_int_signed()) == (bitwidth, signed):
            return kind
    raise ValueError(f"no {'signed' if signed else 'unsigned'} integer has {bitwidth} bits")


def type_of_number(number: Number) -> dtype:
    if isinstance(number, bool):
        return int1
    if isinstance(number, float):
        return float32
    for kind in (int32, uint32, int64, uint64):
        if kind.holds(number):
            return kind
    raise ValueError(f"the number {number} does not fit in 64 bits")


def promote(a: dtype, b: dtype, *, divides: bool = False) -> dtype:
    """The type in which two tensors meet."""
    pair = {a, b}
    if a.is_int() and b.is_int():
        if divides and a.is_int_signed() != b.is_int_signed():
            raise TypeError(f"cannot divide {a} and {b}, which differ in sign; cast one")
        return max(a, b, key=lambda kind: (kind.primitive_bitwidth, kind.is_int_unsigned()))
    if float32 in pair or divides:
        return float32
    if a == b:
        return a
    if float16 in pair or (a.is_fp8() and b.is_fp8()):
        return float16
    if bfloat16 in pair:
        return float32
    raise TypeError(f"{a} and {b} have no common type; cast one")


def promote_with_number(kind: dtype, number: Number, *, divides: bool = False) -> dtype:
    """A Python number takes the tensor's type, unless it is of a higher kind."""
    own = type_of_number(number)
    if (own.is_floating(), not own.is_bool()) > (kind.is_floating(), not kind.is_bool()):
        return promote(kind, own, divides=divides)
    if kind.is_int() and not kind.holds(int(number)):
        raise ValueError(f"the number {number} is out of the range of {kind}; cast the tensor")
    return promote(kind, kind, divides=divides)


class constexpr:
    """Marks a parameter or a name whose value is known as the kernel compiles."""

    def __init__(self, value: Any) -> None:
        self.value: Any = unwrap(value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value!r}]"

    def __eq__(self, other: object) -> bool:
        return bool(self.value == unwrap(other))

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return int(self.value.__index__())

    def __float__(self) -> float:
        return float(self.value)

    def __neg__(self) -> "constexpr":
        return constexpr(-self.value)

    def __class_getitem__(cls, kind: Any) -> type:
        return cls


def _on_values(apply: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    return lambda a, b: constexpr(
        apply(unwrap(b), a.value) if reflected else apply(a.value, unwrap(b))
    )


# Modules compute one global constant from another.
for _name in ("lt", "le", "gt", "ge"):
    setattr(constexpr, f"__{_name}__", _on_values(getattr(operator, _name)))
for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
):
    _apply = getattr(operator, f"__{_name}__")
    setattr(constexpr, f"__{_name}__", _on_values(_apply))
    setattr(constexpr, f"__r{_name}__", _on_values(_apply, reflected=True))


def unwrap(value: Any) -> Any:
    return value.value if isinstance(value, constexpr) else value
