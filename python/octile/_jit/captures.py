"""What code has read from outside its functions. If any of it changes, the code is stale."""

from collections.abc import Callable
from types import BuiltinMethodType, MethodType
from typing import Any

from octile._jit.dtypes import Number

Getter = Callable[[Any, str], Any]


class Captures:
    def __init__(self) -> None:
        self._reads: dict[tuple[int, str], tuple[Getter, Any, str, Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._reads)

    def add(self, get: Getter, owner: Any, name: str, value: Any) -> None:
        """`get(owner, name)` has given `value`."""
        self._reads[id(owner), name] = get, owner, name, _contents(value)

    def are_current(self) -> bool:
        try:
            for get, owner, name, then in self._reads.values():
                now = get(owner, name)
                if now is not then and not _is_same(_contents(now), then):
                    return False
        except (AttributeError, NameError):
            return False
        return True


def _contents(value: Any) -> Any:
    """Containers become tuples, which no later change reaches."""
    if isinstance(value, tuple | list | set | dict):
        return tuple(map(_contents, value.items() if isinstance(value, dict) else value))
    return value


def _is_same(a: Any, b: Any) -> bool:
    """A property or a method is made afresh. By repr, 1 is not 1.0, and 0.0 is not -0.0."""
    if a is b:
        return True
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(_is_same, a, b))
    if isinstance(a, MethodType | BuiltinMethodType):
        return bool(a == b)
    return isinstance(a, Number | str) and repr(a) == repr(b)
