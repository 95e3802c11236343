"""Splits a launch's arguments into what a kernel is compiled for, and what it is given."""

import numbers
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from octile._jit import dtypes
from octile._jit.blocks import make_tensor_descriptor
from octile._jit.ir import builder
from octile._jit.pointer import Pointer
from octile._jit.tensor import converted, emit

ELEMENTS = {
    torch.bool: dtypes.int1,
    torch.int8: dtypes.int8,
    torch.int16: dtypes.int16,
    torch.int32: dtypes.int32,
    torch.int64: dtypes.int64,
    torch.uint8: dtypes.uint8,
    torch.uint16: dtypes.uint16,
    torch.uint32: dtypes.uint32,
    torch.float8_e4m3fn: dtypes.float8e4nv,
    torch.float8_e5m2: dtypes.float8e5,
    torch.float16: dtypes.float16,
    torch.bfloat16: dtypes.bfloat16,
    torch.float32: dtypes.float32,
}


@dataclass
class TensorDescriptor:
    """A tensor that a kernel reads and writes a block at a time."""

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    padding: str = "zero"

    @classmethod
    def from_tensor(
        cls, tensor: Any, block_shape: Sequence[int], padding: str = "zero"
    ) -> "TensorDescriptor":
        return cls(tensor, tensor.shape, tensor.stride(), block_shape, padding)


class Form(NamedTuple):
    """All that a kernel's code depends on, of one argument."""

    kind: str
    detail: Any


# The commonest are made once, since every launch needs them.
_POINTERS = {given: Form("pointer", element) for given, element in ELEMENTS.items()}
_INT32 = Form("number", (dtypes.int32, dtypes.int32))


def constant_form(value: Any) -> Form:
    if type(value) is int:
        return Form("constant", (int, value))
    value = dtypes.unwrap(value)
    if isinstance(value, tuple | list):
        return _tuple_form(value, tuple(map(constant_form, value)))
    if isinstance(value, torch.Tensor) or not isinstance(value, Hashable):
        raise TypeError(f"a constexpr cannot be a {type(value).__name__}")
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if not isinstance(value, numbers.Integral):
            return Form("float", float(value).hex())  # since 0.0 == -0.0, and nan != nan
        value = int(value)
    return Form("constant", (type(value), value))  # since 1 == True


def _tuple_form(value: Any, parts: tuple[Form, ...]) -> Form:
    return Form("tuple", (getattr(type(value), "_make", tuple), parts))


def form_of(value: Any, annotation: str | None, slots: list[Any]) -> Form:
    """Appends the tensors and numbers in `value` to `slots`."""
    if annotation == "constexpr":
        return constant_form(value)
    if isinstance(value, torch.Tensor):
        if value.dtype not in _POINTERS:
            raise TypeError(f"Octile lacks kernels on {value.dtype}")
        slots.append(value)
        return _POINTERS[value.dtype]
    if annotation is None and type(value) is int and -(2**31) <= value < 2**31:
        slots.append(value)
        return _INT32
    if isinstance(value, int | float | numbers.Real):
        return _number_form(value, annotation, slots)
    if isinstance(value, tuple | list):
        return _tuple_form(value, tuple(form_of(part, None, slots) for part in value))
    if isinstance(value, TensorDescriptor):
        whole = form_of((value.base, tuple(value.shape), tuple(value.strides)), None, slots)
        return Form("descriptor", (whole, tuple(value.block_shape), value.padding))
    return constant_form(value)


def _number_form(value: Any, annotation: str | None, slots: list[Any]) -> Form:
    declared = getattr(dtypes, "float32" if annotation == "float" else annotation or "", None)
    if isinstance(value, bool):
        given = dtypes.int1
    elif isinstance(value, int | numbers.Integral):
        value = operator.index(value)
        if not -(2**63) <= value < 2**63:
            raise ValueError(f"{value} does not fit in int64")
        given = dtypes.int32 if -(2**31) <= value < 2**31 else dtypes.int64
    else:
        value, given = float(value), dtypes.float32
    slots.append(value)
    return Form("number", (given, declared if isinstance(declared, dtypes.dtype) else given))


class Receiver:
    """Declares a kernel's parameters, in the order in which `form_of` fills the slots."""

    def __init__(self) -> None:
        self._slots = 0

    def receive(self, name: str, form: Form) -> Any:
        kind, detail = form
        match kind:
            case "constant":
                return detail[1]
            case "float":
                return float.fromhex(detail)
            case "tuple":
                make, parts = detail
                return make([self.receive(f"{name}.{i}", part) for i, part in enumerate(parts)])
            case "descriptor":
                whole, block_shape, padding = detail
                base, shape, strides = self.receive(name, whole)
                return make_tensor_descriptor(base, shape, strides, block_shape, padding)
        slot, self._slots = self._slots, self._slots + 1
        if kind == "pointer":
            return Pointer.to_start(builder().parameter(name, slot, detail, pointer=True))
        given, declared = detail
        parameter = builder().parameter(name, slot, given, pointer=False)
        return converted(emit(f"argument {parameter.name}", given), declared)
