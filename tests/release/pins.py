"""A pin is the part of a JSON value that later versions must keep: its fields, and their types or
values. Fields may be added."""

import math
from collections.abc import Collection, Iterator
from typing import Any

TYPES: dict[str, tuple[type, ...]] = {
    "<boolean>": (bool,),
    "<integer>": (int,),
    "<number>": (float, int),
    "<string>": (str,),
    "<list>": (list,),
}
ANYTHING = "<anything>"


def pin(value: Any, results: Collection[str]) -> Any:
    """Keeps the values of the fields named in `results`, and only the types of the others."""
    if isinstance(value, dict):
        return {key: v if key in results else pin(v, results) for key, v in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return {"<each>": pin(value[0], results)}
    return next((name for name, types in TYPES.items() if type(value) is types[0]), ANYTHING)


def differences(pinned: Any, value: Any, tolerance: float, path: str = "") -> Iterator[str]:
    """The tolerance is relative, or absolute below 1. It is for losses and what follows them."""
    if isinstance(pinned, dict) and "<each>" in pinned and isinstance(value, list) and value:
        yield from differences(pinned["<each>"], value[0], tolerance, f"{path}[0]")
    elif isinstance(pinned, dict) and isinstance(value, dict):
        for key, inner in pinned.items():
            if key in value:
                yield from differences(inner, value[key], tolerance, f"{path}.{key}")
            else:
                yield f"{path}.{key} is gone"
    elif not matches(pinned, value, tolerance, path):
        yield f"{path} is {value!r:.200}, and was {pinned!r:.200}"


def matches(pinned: Any, value: Any, tolerance: float, path: str) -> bool:
    if isinstance(pinned, str) and pinned in TYPES:
        return type(value) in TYPES[pinned]
    if isinstance(pinned, float) and type(value) in TYPES["<number>"]:
        if path.endswith("loss"):
            return math.isclose(value, pinned, rel_tol=tolerance, abs_tol=tolerance)
        if path.endswith("perplexity"):
            return matches(math.log(pinned), math.log(value), tolerance, "loss")
        # A scale follows one extreme element, which a rounding can move by a step of FP8.
        return math.isclose(value, pinned, rel_tol=0.15 if path.endswith(".scale") else 1e-6)
    return pinned in (ANYTHING, value)


def unlikeness(found: list[str]) -> tuple[int, int]:
    return sum(difference.endswith(" is gone") for difference in found), len(found)


def line_differences(pinned: list[Any], lines: list[Any], tolerance: float) -> Iterator[str]:
    """Lines may be added too, so each pin is held against the line that is most like it."""
    for one in pinned:
        found = (list(differences(one, line, tolerance)) for line in lines)
        yield from min(found, key=unlikeness, default=["there are no lines"])
