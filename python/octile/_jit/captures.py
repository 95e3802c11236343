"""What compiled code has read from outside its functions, and must be compiled again without."""

from collections.abc import Callable, Hashable
from types import BuiltinMethodType, MethodType
from typing import Any

from octile._jit.dtypes import Number


class Captures:
    def __init__(self) -> None:
        self._reads: dict[Hashable, tuple[Callable[[], Any], Any]] = {}

    def add(self, owner: Any, part: Hashable, read: Callable[[], Any], value: Any) -> None:
        """`read` has given `value`, and keeps `owner` alive."""
        self._reads[id(owner), part] = read, value

    def are_current(self) -> bool:
        try:
            return all(_is_same(read(), value) for read, value in self._reads.values())
        except (AttributeError, LookupError, NameError):
            return False


def _is_same(a: Any, b: Any) -> bool:
    """A property or a method is made afresh. By repr, 1 is not 1.0, and 0.0 is not -0.0."""
    if a is b:
        return True
    if isinstance(a, MethodType | BuiltinMethodType):
        return bool(a == b)
    if isinstance(a, tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return isinstance(a, Number | str) and repr(a) == repr(b)
