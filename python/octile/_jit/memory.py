"""Loads, stores and atomics through tiles of pointers."""

from collections.abc import Callable
from typing import Any

from octile._jit.dtypes import int1, uint64
from octile._jit.errors import lacking
from octile._jit.ir import builder
from octile._jit.pointer import Pointer
from octile._jit.tensor import (
    Shape,
    as_tensor,
    broadcast,
    common_shape,
    converted,
    emit,
    method,
    select,
    tensor,
)


def _checked(pointer: Any) -> Pointer:
    if not isinstance(pointer, Pointer):
        raise TypeError(f"expected a pointer, not {pointer!r}")
    return pointer


def _place(pointer: Pointer, mask: Any, *values: Any) -> tuple[str, Shape]:
    """The text of an access, and its shape. A tile of pointers broadcasts, but one does not."""
    others = [as_tensor(x).shape for x in (mask, *values) if x is not None]
    shape = common_shape(pointer.shape, *others)
    if not pointer.shape and any(size > 1 for size in shape):
        raise ValueError(f"a single pointer takes no mask or value of shape {list(shape)}")
    condition = "" if mask is None else f" if {broadcast(converted(mask, int1), shape).value}"
    index = broadcast(pointer.index, shape)
    return f"{pointer.memory.name}[{index.value}]{condition} in_bounds", shape


def load_through(pointer: Any, mask: Any, other: Any, *, volatile: bool = False) -> tensor:
    if mask is None and other is not None:
        raise ValueError("`other` is for where `mask` is false, and there is no mask")
    element = _checked(pointer).memory.element
    if volatile and element == element.widened:
        # An exchange that changes nothing passes the caches, and gives every warp the same value.
        loaded = update_through("exchange", pointer, 0, mask, "relaxed", expected=0)
    elif volatile and pointer.numel == 1:  # which may steer a loop, so the warps must agree on it
        raise lacking(f"volatile loads of a single {element}")
    else:
        if volatile:  # no exchange is so narrow, but a load after a fence is fresh too
            pointer.memory.is_written = True
            builder().act("fence")
        place, shape = _place(pointer, mask, other)
        loaded = emit(f"load {place}", element, shape)
    if other is None or repr(other) in ("0", "0.0", "False"):  # which the IR gives anyway
        return loaded
    return select(mask, loaded, converted(other, element))


def store_through(pointer: Any, value: Any, mask: Any) -> None:
    memory = _checked(pointer).memory
    memory.is_written = True
    place, shape = _place(pointer, mask, value)
    builder().act(f"store {broadcast(converted(value, memory.element), shape).value} to {place}")


def update_through(
    combiner: str, pointer: Any, value: Any, mask: Any, sem: str | None, expected: Any = None
) -> tensor:
    sem = sem or "acq_rel"
    if sem not in ("acquire", "release", "acq_rel", "relaxed"):
        raise ValueError(f"unknown memory order '{sem}'")
    memory = _checked(pointer).memory
    if memory.element == uint64 and combiner in ("min", "max"):
        raise lacking(f"atomic {combiner} of uint64")
    memory.is_written = True
    place, shape = _place(pointer, mask, value, expected)

    def operand(x: Any) -> Any:
        return broadcast(converted(x, memory.element), shape).value

    text = f"atomic {combiner} {operand(value)} to {place}"
    if expected is not None:
        text += f" expecting {operand(expected)}"
    if sem in ("release", "acq_rel"):
        builder().act("fence")
    old = emit(text, memory.element, shape, acts=True)
    if sem in ("acquire", "acq_rel"):
        builder().act("fence")
    return old


def _check_scope(scope: str | None) -> None:
    if scope not in (None, "gpu", "cta"):
        raise lacking(f"atomics of scope '{scope}'")


def _atomic(name: str, combiner: str) -> Callable[..., tensor]:
    def update(
        pointer: Any, val: Any, mask: Any = None, sem: str | None = None, scope: str | None = None
    ) -> tensor:
        _check_scope(scope)
        return update_through(combiner, pointer, val, mask, sem)

    update.__name__ = update.__qualname__ = name
    return method(update)


atomic_add = _atomic("atomic_add", "add")
atomic_min = _atomic("atomic_min", "min")
atomic_max = _atomic("atomic_max", "max")
atomic_and = _atomic("atomic_and", "and")
atomic_or = _atomic("atomic_or", "or")
atomic_xor = _atomic("atomic_xor", "xor")
atomic_xchg = _atomic("atomic_xchg", "exchange")


@method
def atomic_cas(
    pointer: Any, cmp: Any, val: Any, sem: str | None = None, scope: str | None = None
) -> tensor:
    _check_scope(scope)
    return update_through("exchange", pointer, val, None, sem, expected=cmp)
