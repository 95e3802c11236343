"""Splits a launch's arguments into what a kernel is compiled for, and what it is given."""

import itertools
import math
import numbers
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from octile._jit import dtypes
from octile._jit.blocks import make_tensor_descriptor
from octile._jit.ir import VECTOR_BYTES, builder
from octile._jit.pointer import Pointer
from octile._jit.tensor import constant, converted, emit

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
_POINTEES = ELEMENTS | {torch.uint64: dtypes.uint64}  # which the IR alone would take for signed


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


# All that a kernel's code depends on, of one argument: a kind, and then its details. Every launch
# makes and hashes these, so they are plain tuples.
Form = tuple[Any, ...]

_INT32 = "number", dtypes.int32, dtypes.int32, False
_INT32_MULTIPLE = "number", dtypes.int32, dtypes.int32, True
_ONE = "one", dtypes.int32
_UNSPECIALIZED = {
    float: ("number", dtypes.float32, dtypes.float32, False),
    bool: ("number", dtypes.int1, dtypes.int1, False),
}
# Constants that are equal only if they give the same code.
_PLAIN = frozenset((int, bool, str, type(None), dtypes.dtype))


@dataclass(frozen=True, slots=True)
class Rule:
    """How a parameter takes its argument, and what the kernel may be specialised on."""

    annotation: str | None = None
    sees_one: bool = True
    sees_alignment: bool = True


def constant_form(value: Any) -> Form:
    value = dtypes.unwrap(value)
    if type(value) in _PLAIN:
        return "constant", type(value), value  # since 1 == True
    if type(value) is float:
        return "float", value.hex()  # since 0.0 == -0.0, and nan != nan
    if isinstance(value, tuple | list):
        return _tuple_form(value, list(map(constant_form, value)))
    if isinstance(value, torch.Tensor) or not isinstance(value, Hashable):
        raise TypeError(f"a constexpr cannot be a {type(value).__name__}")
    if isinstance(value, numbers.Real):
        return constant_form(int(value) if isinstance(value, numbers.Integral) else float(value))
    return "constant", type(value), value


def _tuple_form(value: Any, parts: list[Form]) -> Form:
    return "tuple", getattr(type(value), "_make", tuple), *parts


def add_forms(
    values: Iterable[Any],
    rules: Sequence[Rule],
    forms: list[Form],
    slots: list[Any],
    words: list[Any],
) -> None:
    """Each tensor and number goes to `slots` too, and to `words` as the kernel is given it."""
    for place, value in enumerate(values):
        rule, kind, word = rules[place], type(value), value
        annotation, sees_alignment = rule.annotation, rule.sees_alignment
        if annotation == "constexpr" or value is None:
            forms.append(("constant", kind, value) if kind in _PLAIN else constant_form(value))
            continue
        if kind is int and annotation is None and -(2**31) <= value < 2**31:
            if value % VECTOR_BYTES or not sees_alignment:
                forms.append(_ONE if value == 1 and rule.sees_one else _INT32)
            else:
                forms.append(_INT32_MULTIPLE)
        elif kind is torch.Tensor or isinstance(value, torch.Tensor):
            word = value.data_ptr()
            if not word and value.numel() and not value.is_meta:
                raise ValueError("it has no memory of its own, as when it is sharded")
            device = value.get_device() if word else value.device  # the number is quicker
            is_aligned = sees_alignment and not word % VECTOR_BYTES
            forms.append(("pointer", value.dtype, is_aligned, device))
        elif annotation is None and kind in _UNSPECIALIZED:
            forms.append(_UNSPECIALIZED[kind])
        elif isinstance(value, int | float | numbers.Real):
            word = int(value) if isinstance(value, int | numbers.Integral) else float(value)
            forms.append(_number_form(bool(word) if kind is bool else word, rule))
            if isinstance(word, int) and word >= 2**63:
                word -= 2**64  # since every integer is packed as signed
        else:
            forms.append(_compound_form(value, rule, slots, words))
            continue
        slots.append(value)
        words.append(word)


def _compound_form(value: Any, rule: Rule, slots: list[Any], words: list[Any]) -> Form:
    if isinstance(value, tuple | list):
        parts: list[Form] = []
        rule = rule if rule.annotation is None else replace(rule, annotation=None)
        add_forms(value, [rule] * len(value), parts, slots, words)
        return _tuple_form(value, parts)
    if isinstance(value, TensorDescriptor):
        whole = _compound_form((value.base, (*value.shape,), (*value.strides,)), rule, slots, words)
        return "descriptor", whole, tuple(value.block_shape), value.padding, _is_tensor(value)
    if hasattr(value, "data_ptr"):
        parts = []
        add_forms([_first_element(value)], [rule], parts, slots, words)
        return parts[0]
    return constant_form(value)


def _first_element(buffer: Any) -> torch.Tensor:
    """Triton takes anything with `data_ptr` and `dtype`. Checks and tuning need its storage too."""
    storage = buffer.untyped_storage() if hasattr(buffer, "untyped_storage") else None
    if not isinstance(storage, torch.UntypedStorage):
        raise TypeError(f"Octile lacks pointers with no storage, such as a {type(buffer).__name__}")
    view = torch.empty(0, dtype=buffer.dtype, device=storage.device)
    if not (address := buffer.data_ptr()):
        return view
    offset, rest = divmod(address - storage.data_ptr(), view.element_size())
    if rest or not 0 <= offset < storage.nbytes() // view.element_size():
        raise ValueError("its address is not that of an element of its storage")
    return view.set_(storage, offset, (1,))


def _is_tensor(descriptor: TensorDescriptor) -> bool:
    """Whether the IR can take it as a tensor, which TMA can read."""
    base, shape, strides = descriptor.base, descriptor.shape, descriptor.strides
    if not isinstance(base, torch.Tensor) or not 2 <= len(shape) == len(strides) <= 4:
        return False
    size, bits, last = base.element_size(), base.data_ptr(), shape[-1] - 1
    for extent, stride in zip(shape, strides[:-1], strict=False):
        bits, last = bits | stride * size, last + (extent - 1) * stride
    return (
        strides[-1] == 1
        and not bits % VECTOR_BYTES
        and 0 < min(*shape, *strides) <= max(*shape, *strides) < 2**31
        and descriptor.padding != "nan"
        and math.prod(descriptor.block_shape[:-2]) == 1
        # The interpreter trusts a tensor's extents, but checks a pointer against its storage.
        and (
            base.is_cuda or (base.storage_offset() + last) * size < base.untyped_storage().nbytes()
        )
    )


def _number_form(value: dtypes.Number, rule: Rule) -> Form:
    if isinstance(value, bool):
        given = dtypes.int1
    elif isinstance(value, int):
        given = dtypes.type_of_number(value)
        given = dtypes.int64 if given == dtypes.uint32 else given
    else:
        given = dtypes.float32
    named = getattr(
        dtypes, "float32" if rule.annotation == "float" else rule.annotation or "", None
    )
    declared = named if isinstance(named, dtypes.dtype) else given
    is_integer = type(value) is int and declared.is_int()
    if is_integer and rule.sees_one and value == 1:
        return "one", declared
    is_multiple = is_integer and rule.sees_alignment and value % VECTOR_BYTES == 0
    return "number", given, declared, is_multiple


class Receiver:
    """Declares a kernel's parameters, in the order in which `add_forms` fills the slots."""

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._slots = itertools.count()

    def receive(self, name: str, form: Form) -> Any:
        match form:
            case "constant", _, value:
                return value
            case "float", digits:
                return float.fromhex(digits)
            case "tuple", make, *parts:
                return make([self.receive(f"{name}.{i}", part) for i, part in enumerate(parts)])
            case "descriptor", whole, block_shape, padding, is_tensor:
                base, shape, strides = self.receive(name, whole)
                if is_tensor:
                    base.memory.as_tensor = replace(
                        base.memory, name=name, is_aligned=True, rank=len(shape)
                    )
                    builder().parameters.append(base.memory.as_tensor)
                return make_tensor_descriptor(base, shape, strides, block_shape, padding)
            case "pointer", given, is_aligned, _:
                if given not in _POINTEES:
                    raise TypeError(f"{self._kernel}: '{name}': Octile lacks kernels on {given}")
                memory = builder().parameter(
                    name, next(self._slots), _POINTEES[given], pointer=True
                )
                memory.is_aligned = is_aligned
                return Pointer.to_start(memory)
            case "one", declared:
                next(self._slots)
                return constant(1, declared)
        _, given, declared, is_multiple = form
        parameter = builder().parameter(name, next(self._slots), given, pointer=False)
        number = emit(f"argument {parameter.name}", given)
        # This changes no bit, but shows the compiler which are zero.
        return converted(
            number & converted(-VECTOR_BYTES, given) if is_multiple else number, declared
        )
