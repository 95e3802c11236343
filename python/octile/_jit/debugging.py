"""Prints, assertions and hints."""

from typing import Any

from octile._jit.dtypes import int1, uint64
from octile._jit.errors import lacking
from octile._jit.ir import builder, quoted
from octile._jit.pointer import Pointer
from octile._jit.tensor import Tile, as_tensor, converted


def static_print(*values: Any, sep: str = " ", end: str = "\n") -> None:
    print(*values, sep=sep, end=end)


def static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise AssertionError(f"a static assertion is false{': ' if msg else ''}{msg}")


def device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    if hex:
        raise lacking("device_print's `hex`")
    for value in args or (0,):
        shown = value.address() if isinstance(value, Pointer) else as_tensor(value)
        if shown.dtype == uint64:
            raise lacking("device_print of uint64")
        builder().act(f"print {quoted(prefix)}, {shown.value}")


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """As in Triton, it is checked only in a kernel that has `debug=True`."""
    if not builder().debug:
        return
    holds = converted(cond if isinstance(cond, Tile) else bool(cond), int1)
    if mask is not None:
        holds |= ~converted(mask, int1)
    builder().act(f"assert {holds.value}, {quoted(msg)}")


def debug_barrier() -> None:
    builder().act("sync")


def assume(cond: Any) -> None:
    """A promise, which Octile does not use."""


def multiple_of(input: Any, values: Any) -> Any:
    """A promise, which Octile does not use."""
    return input


max_contiguous = max_constancy = multiple_of
