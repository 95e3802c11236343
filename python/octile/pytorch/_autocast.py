"""Which number formats a module runs in."""

import ast
import contextlib
import dataclasses
import functools
import threading
import warnings
from typing import Any, NamedTuple

import torch

from octile._native import device_of
from octile.common.recipe import (
    DelayedScaling,
    Float8BlockScaling,
    Float8CurrentScaling,
    Format,
    MMParams,
    MXFP8BlockScaling,
    NVFP4BlockScaling,
    Recipe,
)
from octile.pytorch import _region_log

# In the order of octile::Recipe::Scaling.
RECIPES = (
    DelayedScaling,
    Float8CurrentScaling,
    Float8BlockScaling,
    MXFP8BlockScaling,
    NVFP4BlockScaling,
)
# Each kind of recipe, with the fields after its format that tell one from another.
_KINDS = tuple(
    (kind, tuple(field.name for field in dataclasses.fields(kind)[1:] if field.compare))
    for kind in RECIPES
)


class Fp8(NamedTuple):
    # The recipe as text, which its owner cannot change, and which a graph can hold and guard on.
    key: str
    group: Any = None  # of the ranks that share their amaxes; None is all of them

    @property
    def recipe(self) -> Recipe:
        return _recipe_of(self.key)

    @property
    def is_delayed(self) -> bool:
        return self.key.startswith("('DelayedScaling'")

    @property
    def needs_seed(self) -> bool:
        return self.key.startswith("('NVFP4BlockScaling'")


def _key_of(recipe: Recipe) -> str:
    for kind, names in _KINDS:
        if isinstance(recipe, kind):
            recipe.__post_init__()  # since it may have been changed
            literals = [_literal(getattr(recipe, name)) for name in names]
            return repr((kind.__name__, recipe.fp8_format.name, *literals))
    raise TypeError(f"expected one of the recipes in octile.common.recipe, not {recipe!r}")


def _literal(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, MMParams):
        return (bool(value.use_split_accumulator),)
    return int(value) if value == int(value) else float(value)  # such as NumPy's numbers


@functools.cache
def _recipe_of(key: str) -> Recipe:
    name, format_name, *literals = ast.literal_eval(key)
    kind, names = next(entry for entry in _KINDS if entry[0].__name__ == name)
    values: Any = [MMParams(*v) if isinstance(v, tuple) and len(v) == 1 else v for v in literals]
    return kind(fp8_format=Format[format_name], **dict(zip(names, values, strict=True)))


_DEFAULT_KEY = _key_of(DelayedScaling())


class _State(threading.local):
    def __init__(self) -> None:
        self.regions: list[Region] = []  # the innermost is last


_state = _State()


class Region(contextlib.ContextDecorator):
    def __init__(
        self, fp8: Fp8 | None, is_replay: bool = False, calibration: Fp8 | None = None
    ) -> None:
        self.fp8, self.is_replay, self.calibration = fp8, is_replay, calibration
        self.calibrated: dict[Any, set[Any]] = {}  # the slots that have new amaxes, by their table

    def __enter__(self) -> None:
        _state.regions.append(self)
        _region_log.note(self.fp8)

    def __exit__(self, *exception: object) -> None:
        _state.regions.pop()
        _region_log.note(current_fp8())
        calibrated, self.calibrated = self.calibrated, {}
        if exception[0] is None:
            for table, slots in calibrated.items():
                table.update(slots)


_OUTSIDE = Region(None)


def autocast(
    enabled: bool = True,
    calibrating: bool = False,
    recipe: Recipe | None = None,
    amax_reduction_group: Any = None,
) -> Region:
    """Within this, the modules' matrix products take FP8 operands. The innermost one decides.

    With `calibrating`, delayed scaling takes its scales from this region's inputs and weights,
    even if FP8 is not enabled and there is no backward pass.
    """
    if isinstance(enabled, Recipe):
        raise TypeError("the first argument is `enabled`; pass the recipe by name")
    fp8 = Fp8(_DEFAULT_KEY if recipe is None else _key_of(recipe), amax_reduction_group)
    return Region(fp8 if enabled else None, calibration=fp8 if calibrating else None)


def fp8_autocast(
    enabled: bool = True,
    calibrating: bool = False,
    fp8_recipe: Recipe | None = None,
    fp8_group: Any = None,
) -> Region:
    """`autocast`, under its older names."""
    return autocast(enabled, calibrating, fp8_recipe, fp8_group)


def current_region() -> Region:
    return _state.regions[-1] if _state.regions else _OUTSIDE


def current_fp8() -> Fp8 | None:
    return current_region().fp8


def fp8_for_graph() -> Fp8 | None:
    """The same in a function that is being compiled, which may be a recomputation."""
    return _state.regions[-1].fp8 if _state.regions else _region_log.recalled


def is_unguided_recomputation() -> bool:
    """Whether a backward pass is running a forward pass again, outside the regions that it had."""
    is_backward = torch._C._current_graph_task_id() != -1
    return is_backward and not any(region.is_replay for region in _state.regions)


class Numerics(NamedTuple):
    fp8: Fp8 | None
    working: torch.dtype  # of the tensors that kernels exchange
    result: torch.dtype


@torch.compiler.assume_constant_result
def _has_fp8(device: torch.device) -> bool:
    if device.type == "meta":
        return True
    native = device_of(device)
    if native.emulates_fp8:
        warnings.warn(f"FP8 is emulated on {device}, and is no faster than BF16", stacklevel=1)
    return native.has_fp8


def is_autocast_enabled(x: torch.Tensor) -> bool:
    """PyTorch's own, for the device of `x`."""
    return not x.is_meta and torch.is_autocast_enabled("cuda" if x.is_cuda else "cpu")


def numerics_of(x: torch.Tensor, fp8: Fp8 | None = None) -> Numerics:
    device, dtype = x.device, x.dtype
    if dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise TypeError(f"expected an input of float32, bfloat16 or float16, not of {dtype}")
    if fp8 and not _has_fp8(device):
        warnings.warn(f"FP8 is off, since {device} lacks compute capability 8.9", stacklevel=1)
        fp8 = None
    if is_autocast_enabled(x):
        dtype = torch.get_autocast_dtype(device.type)
    is_wide = dtype == torch.float32 and not fp8
    return Numerics(fp8, torch.float32 if is_wide else torch.bfloat16, dtype)
