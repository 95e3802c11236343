"""Loops and branches that run on the device. What they assign is carried in the IR's variables."""

import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from octile._jit import dtypes
from octile._jit.dtypes import int32
from octile._jit.ir import Region, Value, builder
from octile._jit.pointer import is_true
from octile._jit.structure import Path, differences, leaf_at, pointers_apart, replaced
from octile._jit.tensor import as_tensor, converted, select, tensor

Names = dict[str, Any]


@dataclass(frozen=True)
class Unusable:
    """Stands for a name that has no one value. That is an error only if the name is read."""

    reason: str


def stage_count(num_stages: Any) -> int | None:
    count = dtypes.unwrap(num_stages)
    if count is None:
        return None
    if not isinstance(count, numbers.Integral) or not 0 <= int(count) < 2**31:
        raise ValueError(f"num_stages is a count, not {count!r}")
    return max(int(count), 1)


class Range:
    """`tl.range`. Its options say how to schedule the loop, and only `num_stages` is used."""

    def __init__(
        self,
        arg1: Any,
        arg2: Any = None,
        step: Any = None,
        num_stages: Any = None,
        loop_unroll_factor: Any = None,
        disallow_acc_multi_buffer: Any = False,
        flatten: Any = False,
        warp_specialize: Any = False,
        disable_licm: Any = False,
    ) -> None:
        self.start: Any = 0 if arg2 is None else arg1
        self.end: Any = arg1 if arg2 is None else arg2
        self.step = 1 if step is None else step
        self.stages = stage_count(num_stages)


def static_range(arg1: Any, arg2: Any = None, step: Any = None) -> range:
    """A loop that is unrolled, and whose index is a constexpr."""
    bounds = Range(arg1, arg2, step)
    return range(bounds.start, bounds.end, bounds.step)


def truth(condition: Any) -> Value:
    test = is_true(condition)
    if test.numel != 1:
        raise TypeError(f"a condition is one value, not {condition!r}; use tl.where on tiles")
    return test.value


def _alike(a: Any, b: Any) -> tuple[tensor, tensor]:
    a, b = as_tensor(a), as_tensor(b)
    if a.type != b.type:
        raise TypeError(f"is {a!r} and also {b!r}")
    return a, b


def _with_leaves(names: Names, leaves: dict[Path, Any]) -> Names:
    changed = {path[0] for path in leaves}
    return names | {name: replaced(names[name], leaves, (name,)) for name in changed}


def _leaf(names: Names, path: Path) -> Any:
    return leaf_at(names[path[0]], path[1:])


def _pointers_apart(a: Names, b: Names) -> list[Path]:
    return [path for name in a for path in pointers_apart(a[name], b.get(name), (name,))]


def _detached(names: Names, pointers: list[Path]) -> Names:
    return _with_leaves(names, {path: _leaf(names, path).detached() for path in pointers})


def branch(condition: Any, then: Callable[[], Names], otherwise: Callable[[], Names]) -> Names:
    """Each side returns the names as it leaves them, and this returns them as both do."""
    code = builder()
    test, where = truth(condition), code.where
    if not code.has_control_flow:  # and so no side effects either
        merged, leaves = _merged(then(), otherwise())
        return _with_leaves(merged, {at: select(condition, *both) for at, both in leaves.items()})

    regions: tuple[Region, Region] = [], []
    with code.inside(regions[0]):
        first = dict(then())
    with code.inside(regions[1]):
        second = dict(otherwise())
        code.where = where
        apart = _pointers_apart(first, second)
        second = _detached(second, apart)
    with code.inside(regions[0]):
        first = _detached(first, apart)

    merged, leaves = _merged(first, second)
    variables = {path: (code.variable(both[0].value), both[0]) for path, both in leaves.items()}
    for side, region in enumerate(regions):
        with code.inside(region):
            for path, (variable, _) in variables.items():
                code.write(variable, leaves[path][side].value)
    code.act(f"if {test}", *regions)
    return _with_leaves(merged, _read(variables))


def _merged(first: Names, second: Names) -> tuple[Names, dict[Path, tuple[tensor, tensor]]]:
    """The names after both sides of a branch, and the leaves in which those sides differ."""
    one_sided = Unusable("is assigned on only one side of an `if`")
    merged: Names = dict.fromkeys([*first, *second], one_sided)
    leaves: dict[Path, tuple[tensor, tensor]] = {}
    for name in (name for name in first if name in second):
        pair = [first[name], second[name]]
        try:
            found = differences(pair[0], pair[1], (name,))
            leaves |= {path: _alike(*both) for path, both in found.items()}
            merged[name] = pair[0]
        except TypeError as error:
            known = [x for x in pair if isinstance(x, Unusable)]
            merged[name] = known[0] if known else Unusable(f"{error}, on the two sides of an `if`")
    return merged, leaves


def _read(variables: dict[Path, tuple[Value, tensor]]) -> dict[Path, tensor]:
    read = builder().read
    return {path: tensor(read(held), like.shape) for path, (held, like) in variables.items()}


def _loop(header: str, names: Names, turn: Callable[[Names], Names]) -> Names:
    """Builds the body again for as long as it changes something that is not yet carried."""
    code = builder()
    where = code.where
    variables: dict[Path, tuple[Value, tensor]] = {}
    while True:
        with code.inside([]) as body:
            before = _with_leaves(names, _read(variables))
            after = turn(dict(before))
            code.where = where
            apart = _pointers_apart(before, after)
            after = _detached(after, apart)
            attached = [path for path in apart if _leaf(before, path).memory.slot is not None]
            changes = {} if attached else _changes(before, after)
            for path, (variable, _) in variables.items():
                if path in changes:
                    code.write(variable, changes[path].value)
        if attached:  # pointers that leave their tensor, and so must enter the loop as addresses
            names, variables = _detached(names, attached), {}
            continue
        fresh = [path for path in changes if path not in variables]
        if not fresh:
            break
        for path in fresh:
            initial = as_tensor(_leaf(names, path))
            variables[path] = code.variable(initial.value), initial
            code.write(variables[path][0], initial.value)
    code.act(header, body)
    inner = dict.fromkeys(after, Unusable("is first assigned in a loop, and ends with it"))
    return inner | _with_leaves(names, _read(variables))


def _changes(before: Names, after: Names) -> dict[Path, tensor]:
    changes = {}
    for name, old in before.items():
        if isinstance(old, Unusable):
            continue
        try:
            if isinstance(after[name], Unusable):
                raise TypeError(after[name].reason)
            for path, both in differences(old, after[name], (name,)).items():
                changes[path] = _alike(*both)[1]
        except TypeError as error:
            raise TypeError(f"a loop keeps the type of '{name}', which {error}") from None
    return changes


def for_loop(bounds: Range, names: Names, turn: Callable[[Names, tensor], Names]) -> Names:
    start, end, step = map(as_tensor, (bounds.start, bounds.end, bounds.step))
    if not all(x.dtype.is_int() and x.numel == 1 for x in (start, end, step)):
        raise TypeError(f"a range takes single integers, not {start!r}, {end!r} and {step!r}")
    if step.constant == 0:
        raise ValueError("a range's step cannot be zero")
    falls = step.constant is not None and step.constant < 0
    kind = dtypes.promote(dtypes.promote(start.dtype, end.dtype), step.dtype)
    start, end, step = (tensor(converted(x, kind).value, ()) for x in (start, end, step))

    counter = tensor(builder().fresh(int32), ())
    counts_turns = kind != int32 or falls  # since the IR's loops rise, and in i32
    limits = start, end, step
    if counts_turns:
        low, high, stride = (end, start, -step) if falls else limits
        turns = select(low < high, (high - low - 1) // stride + 1, 0)
        limits = as_tensor(0), converted(turns, int32), as_tensor(1)

    def body(names: Names) -> Names:
        return turn(names, start + converted(counter, kind) * step if counts_turns else counter)

    header = "for {} from {} below {} by {}".format(counter.value, *(x.value for x in limits))
    return _loop(f"{header} stages={bounds.stages}" if bounds.stages else header, names, body)


def while_loop(
    condition: Callable[[Names], Any], names: Names, turn: Callable[[Names], Names]
) -> Names:
    code = builder()
    first = truth(condition(names))
    goes_on = code.variable(first)
    code.write(goes_on, first)

    def body(names: Names) -> Names:
        names = turn(names)
        code.write(goes_on, truth(condition(names)))
        return names

    return _loop(f"while {goes_on}", names, body)
