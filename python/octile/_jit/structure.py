"""Looks inside the values that a loop or a branch may change, down to their tensors."""

import dataclasses
from typing import Any

from octile._jit.dtypes import Number
from octile._jit.pointer import Pointer
from octile._jit.tensor import tensor

Path = tuple[Any, ...]


class Compound:
    """A dataclass whose fields may hold tensors."""


def _parts(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, Compound | Pointer):
        return vars(value)
    return None


def replaced(value: Any, new: dict[Path, Any], path: Path = ()) -> Any:
    """`value`, with what `new` has for any of its parts."""
    parts = _parts(value)
    if parts is None or path in new:
        return new.get(path, value)
    changed = {key: replaced(part, new, (*path, key)) for key, part in parts.items()}
    if not isinstance(value, tuple | list):
        return dataclasses.replace(value, **changed)
    return getattr(value, "_make", type(value))(changed.values())


def pointers_apart(a: Any, b: Any, path: Path = ()) -> list[Path]:
    """Where two values have pointers of one type, but into different tensors."""
    if isinstance(a, Pointer) and isinstance(b, Pointer):
        return [path] if a.memory is not b.memory and a.dtype == b.dtype else []
    ours, theirs = _parts(a) or {}, _parts(b) or {}
    shared = (key for key in ours if key in theirs)
    return [at for key in shared for at in pointers_apart(ours[key], theirs[key], (*path, key))]


def differences(a: Any, b: Any, path: Path = ()) -> dict[Path, tuple[Any, Any]]:
    """The leaves in which two values differ. Raises TypeError if no variable could hold both."""
    if a is b:
        return {}
    if isinstance(a, tensor | Number) and isinstance(b, tensor | Number):
        is_same_number = type(a) is type(b) and isinstance(a, Number) and repr(a) == repr(b)
        return {} if is_same_number else {path: (a, b)}
    if isinstance(a, Pointer) and isinstance(b, Pointer) and a.memory is not b.memory:
        raise TypeError(f"is {a!r} and also {b!r}")
    ours, theirs = _parts(a), _parts(b)
    if ours is None and type(a) is type(b) and a == b:
        return {}
    if ours is None or theirs is None or ours.keys() != theirs.keys():
        raise TypeError(f"is {a!r} and also {b!r}")
    found: dict[Path, tuple[Any, Any]] = {}
    for key, part in ours.items():
        found |= differences(part, theirs[key], (*path, key))
    return found


def leaf_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key] if isinstance(key, int) else getattr(value, key)
    return value
