"""Compiles a function of single elements, whose body is then spliced into one of Octile's kernels.

That is straight-line IR on scalars, which compiler/ir/splice.h describes. Both sides of an `if` are
computed, and one is selected.
"""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from octile._jit.arguments import ELEMENTS
from octile._jit.derivative import Application
from octile._jit.dtypes import dtype, int32, int64
from octile._jit.errors import lacking
from octile._jit.ir import Builder, Parameter, Region, Value, identifier
from octile._jit.tensor import as_tensor, converted, emit, select, tensor
from octile._native import DTYPES

_MOST_AXES = 4
# What a user has written, by the first word of its IR.
_CONSTRUCTS = {
    "program_id": "tl.program_id",
    "program_count": "tl.num_programs",
    "for": "a loop that is no tl.static_range",
    "while": "`while`",
    "sync": "tl.debug_barrier",
}


class ElementBuilder(Builder):
    """`role` is what messages call the function, and starts the names of its tensors."""

    has_control_flow = False

    def __init__(self, role: str, *, takes_tensors: bool) -> None:
        super().__init__(debug=False)
        self.tensors: dict[str, torch.Tensor] = {}
        self.applications: list[Application] = []  # of what stems from the rounded argument
        self._role, self._takes_tensors = role, takes_tensors
        self._declarations: list[str] = []
        self._rounded: set[Value] = set()
        self._arguments: set[Value] = set()

    def argument(self, name: str, element: dtype, *, is_rounded: bool = False) -> tensor:
        self._declarations.append(f"scalar {name}: {element.ir_name}")
        argument = emit(f"argument {name}", element)
        self._arguments.add(argument.value)
        if is_rounded:
            self._rounded.add(argument.value)
        return argument

    def result(self, name: str, value: tensor) -> None:
        self._declare("output", name, value.dtype, rank=1)
        super().act(f"store {value.value} to {name}[{as_tensor(0).value}]")

    def is_position(self, index: tensor) -> bool:
        return index.value in self._arguments

    def declarations(self) -> list[str]:
        return self._declarations

    def adopt(self, value: Any, node: ast.expr) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        expression = ast.unparse(node)
        if not self._takes_tensors:
            raise TypeError(f"{self._role} cannot capture '{expression}'; pass it as an operand")
        if value.dtype not in DTYPES or value.dim() > _MOST_AXES:
            raise self._lacking(f"tensors of {value.dtype} with {value.dim()} axes")
        name = next((name for name, known in self.tensors.items() if known is value), None)
        if name is None:
            name = f"{self._role}.{len(self.tensors)}.{identifier(expression)}"
            self.tensors[name] = value
            self._declare("input", name, ELEMENTS[value.dtype], max(value.dim(), 1))
        table = CapturedTensor(self, name, ELEMENTS[value.dtype], max(value.dim(), 1))
        return table if value.dim() else table[0]

    def note(self, function: str, operands: Iterable[Value], result: Value) -> None:
        if any(map(self.is_rounded, operands := list(operands))):
            self._rounded.add(result)
            scalars = [tensor(operand, ()) for operand in operands]
            self.applications.append(Application(function, scalars, tensor(result, ()), self.where))

    def is_rounded(self, value: Value) -> bool:
        return value in self._rounded

    def parameter(self, name: str, slot: int | None, element: dtype, *, pointer: bool) -> Parameter:
        raise self._lacking("pointers")

    def compute(
        self, text: str, element: dtype, shape: tuple[int, int] = (1, 1), *, acts: bool = False
    ) -> Value:
        if shape != (1, 1) or text == "iota":
            raise self._lacking("tiles")
        if (word := text.split()[0]) in _CONSTRUCTS:
            raise self._lacking(_CONSTRUCTS[word])
        return super().compute(text, element, shape, acts=acts)

    def act(self, text: str, *regions: Region) -> None:
        word = text.split()[0]
        raise self._lacking(_CONSTRUCTS.get(word, word))

    def _declare(self, kind: str, name: str, element: dtype, rank: int) -> None:
        extents = ", ".join("?" * rank)
        declaration = f"{kind} {name}: {element.ir_name}[{extents}] align={element.itemsize}"
        self._declarations.append(declaration)

    def _lacking(self, what: str) -> NotImplementedError:
        return lacking(f"{what} in {self._role}, which is a function of single elements")


@dataclass(frozen=True)
class CapturedTensor:
    """An element is loaded once every axis has its index."""

    code: ElementBuilder
    name: str
    dtype: dtype
    rank: int
    indices: tuple[tensor, ...] = ()

    def __repr__(self) -> str:
        return f"a tensor that needs {self.rank - len(self.indices)} more indices"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Octile lacks a captured tensor's '{name}'")

    def __bool__(self) -> bool:
        raise TypeError(f"expected a condition, not {self!r}")

    def __eq__(self, other: object) -> bool:
        raise TypeError(f"cannot compare {self!r}")

    @property
    def shape(self) -> tuple[tensor, ...]:
        axes = range(len(self.indices), self.rank)
        return tuple(emit(f"extent {self.name}, {axis}", int32) for axis in axes)

    def __getitem__(self, index: Any) -> Any:
        given = index if isinstance(index, tuple) else (index,)
        if len(given) > len(extents := self.shape):
            raise IndexError(f"{len(given)} indices are too many for {self!r}")
        indices = *self.indices, *map(self._wrapped, given, extents)
        if len(indices) < self.rank:
            return CapturedTensor(self.code, self.name, self.dtype, self.rank, indices)
        return emit(f"load {self.name}[{', '.join(str(x.value) for x in indices)}]", self.dtype)

    def _wrapped(self, index: Any, extent: tensor) -> tensor:
        """A negative index counts from the end, as in PyTorch."""
        if not isinstance(index, tensor | int) or as_tensor(index).dtype.is_floating():
            raise TypeError(f"an index is an integer, not {index!r}")
        place = as_tensor(index)
        if place.dtype.is_bool():
            raise TypeError("an index is an integer, not a condition")
        if self.code.is_position(place):
            return place
        place = converted(place, int32 if place.dtype.widened == int32 else int64)
        return select(place < 0, place + extent, place)
