"""Writes the text form of tile IR, which compiler/ir/parser.cpp reads."""

import ast
import contextlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

from octile._jit.captures import Captures
from octile._jit.dtypes import dtype

VECTOR_BYTES = 16
_DEEPEST_FORMULA = 32  # a longer one would cost more to compute again than to move
_NAMES = re.compile(r"[%$]\d+")


@dataclass(frozen=True, eq=False)
class Value:
    """A value or a variable of the IR, where every tile has rows and columns."""

    name: str
    element: dtype
    shape: tuple[int, int]
    transpose: "Value | None" = None  # the value of which this one is the transpose

    def __str__(self) -> str:
        return self.name

    @property
    def type(self) -> str:
        return "{}[{}x{}]".format(self.element.ir_name, *self.shape)


@dataclass(eq=False)
class Parameter:
    """`slot` is the launch's argument that it comes from, or None for a pointer to address 0."""

    name: str
    slot: int | None
    element: dtype
    is_pointer: bool
    is_written: bool = False
    is_aligned: bool = False  # to VECTOR_BYTES
    # If positive it is a tensor, whose extents and then strides fill the slots that follow.
    rank: int = 0
    # The same memory, if it came in a descriptor that fits a tensor.
    as_tensor: "Parameter | None" = None

    @property
    def slots(self) -> range:
        return range(0) if self.slot is None else range(self.slot, self.slot + 1 + 2 * self.rank)

    def __str__(self) -> str:
        if not self.is_pointer:
            return f"scalar {self.name}: {self.element.ir_name}"
        kind = "inout" if self.is_written else "input"
        alignment = VECTOR_BYTES if self.is_aligned else self.element.itemsize
        extents = ", ".join("?" * self.rank) or "*"
        return f"{kind} {self.name}: {self.element.ir_name}[{extents}] align={alignment}"


class Formula(NamedTuple):
    """How a tile follows from scalars and from each element's own place."""

    function: str
    operands: Sequence[Value]
    depth: int


@dataclass(eq=False)
class Line:
    text: str
    where: str
    sets: Value | None = None
    is_needed: bool = True  # even if nothing reads what it sets
    regions: "tuple[Region, ...]" = ()
    prefix: str = ""  # which is left out if nothing reads what it sets


Region = list[Line]


class Builder:
    has_control_flow = True

    def __init__(self, *, debug: bool, fuses_products: bool = True) -> None:
        self.debug = debug
        self.fuses_products = fuses_products  # with the sums that take them
        self.where = ""
        self.parameters: list[Parameter] = []
        self.captures = Captures()
        self.formulas: dict[str, Formula] = {}  # by a value's name
        self._region: Region = []
        self._values, self._variables = itertools.count(), itertools.count()

    def locate(self, file: str, line: int) -> None:
        self.where = f"{os.path.basename(file)}:{line}"

    def parameter(self, name: str, slot: int | None, element: dtype, *, pointer: bool) -> Parameter:
        """The one that passes `slot` in this way, which is added if need be."""
        for known in self.parameters:
            if (known.slot, known.element, known.is_pointer) == (slot, element, pointer):
                return known
        _ = element.ir_name  # refuses a type that the IR lacks, while the line is known
        if any(known.name == name for known in self.parameters):
            name = f"{name}.{len(self.parameters)}"
        self.parameters.append(Parameter(name, slot, element, pointer))
        return self.parameters[-1]

    def fresh(self, element: dtype, shape: tuple[int, int] = (1, 1)) -> Value:
        return Value(f"%{next(self._values)}", element, shape)

    def compute(
        self, text: str, element: dtype, shape: tuple[int, int] = (1, 1), *, acts: bool = False
    ) -> Value:
        value = self.fresh(element, shape)
        self._region.append(Line(text, self.where, value, acts, (), f"{value}: {value.type} = "))
        return value

    def apply(
        self, function: str, operands: Sequence[Value], element: dtype, shape: tuple[int, int]
    ) -> Value:
        """An elementwise function, an iota or a transpose."""
        value = self.compute(f"{function} {', '.join(map(str, operands))}".rstrip(), element, shape)
        tiles = [x.name for x in operands if x.shape != (1, 1)]
        if shape != (1, 1) and all(name in self.formulas for name in tiles):
            depth = max((self.formulas[name].depth + 1 for name in tiles), default=0)
            if depth <= _DEEPEST_FORMULA:
                self.formulas[value.name] = Formula(function, operands, depth)
        return value

    def act(self, text: str, *regions: Region) -> None:
        self._region.append(Line(text, self.where, regions=regions))

    def variable(self, like: Value) -> Value:
        variable = Value(f"${next(self._variables)}", like.element, like.shape)
        text = f"variable {variable}: {variable.type}"
        self._region.append(Line(text, self.where, variable, is_needed=False))
        return variable

    def read(self, variable: Value) -> Value:
        return self.compute(variable.name, variable.element, variable.shape)

    def write(self, variable: Value, value: Value) -> None:
        self._region.append(Line(f"{variable} = {value}", self.where, variable, is_needed=False))

    @contextlib.contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        outer, self._region = self._region, region
        try:
            yield region
        finally:
            self._region = outer

    # A function of single elements has a use for these three.

    def adopt(self, value: Any, node: ast.expr) -> Any:
        """What code sees of the value of an expression."""
        return value

    def note(self, function: str, operands: Iterable[Value], result: Value) -> None:
        """Learns that `result` is an elementwise function, of the IR's or a composite one."""

    def is_rounded(self, value: Value) -> bool:
        """Whether it stems from a sum of products, and so has no last bit worth keeping."""
        return False

    def declarations(self) -> list[str]:
        return list(map(str, self.parameters))

    def finish(self, name: str, warps: int, stages: int | None = None) -> str:
        name = re.sub(r"^_*(?![A-Za-z_])", "kernel_", identifier(name))  # as PTX needs
        options = f"warps={warps} cluster=1 occupancy=0"
        # Other kernels are the same for any stages, and so share one entry of the cache.
        if stages and any(line.text.startswith("dot ") for line in _walk(self._region)):
            options += f" stages={stages}"
        head = f"kernel {name} {options} {{ // {self.where}"
        declarations = (f"  {line} // {self.where}" for line in self.declarations())
        body = _printed(self._region, self.names_in_use(), "  ")
        return "\n".join((head, *declarations, *body, "}\n"))

    def names_in_use(self) -> set[str]:
        """Those on which some effect depends. An atomic is far cheaper if its result is not one."""
        setters = defaultdict(list)
        for line in _walk(self._region):
            if line.sets is not None:
                setters[line.sets.name].append(line)
        used: set[str] = set()
        pending = [line for line in _walk(self._region) if line.is_needed]
        while pending:
            for name in set(_NAMES.findall(pending.pop().text)) - used:
                used.add(name)
                pending += setters[name]
        return used


def identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


def _walk(region: Region) -> Iterator[Line]:
    for line in region:
        yield line
        for inner in line.regions:
            yield from _walk(inner)


def _printed(region: Region, used: set[str], indent: str) -> Iterator[str]:
    for line in region:
        is_read = line.sets is not None and line.sets.name in used
        if not is_read and not line.is_needed:
            continue
        prefix, brace = line.prefix if is_read else "", " {" if line.regions else ""
        yield f"{indent}{prefix}{line.text}{brace} // {line.where}"
        for number, inner in enumerate(line.regions):
            if number and inner:
                yield f"{indent}}} else {{"
            yield from _printed(inner, used, indent + "  ")
        if line.regions:
            yield f"{indent}}}"


def quoted(text: str) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in text.encode())
    return f'"{"".join(plain)}"'


_current: ContextVar[Builder | None] = ContextVar("builder", default=None)


def builder() -> Builder:
    """That of the kernel which this thread is compiling."""
    current = _current.get()
    if current is None:
        raise RuntimeError("this can only be called in a kernel; launch one as kernel[grid](...)")
    return current


@contextlib.contextmanager
def building(new: Builder) -> Iterator[Builder]:
    token = _current.set(new)
    try:
        yield new
    finally:
        _current.reset(token)
