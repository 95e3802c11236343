"""Which number formats a module runs in."""

import contextlib
import threading
import warnings
from typing import Any, NamedTuple

import torch

from octile.common._options import require_defaults
from octile.common.recipe import DelayedScaling, Float8BlockScaling, Float8CurrentScaling, Recipe
from octile.pytorch._native import device_of


class Fp8(NamedTuple):
    recipe: Recipe
    group: Any  # of the ranks that share their amaxes; None is all of them


class _State(threading.local):
    def __init__(self) -> None:
        self.regions: list[Region] = []  # the innermost is last


_state = _State()


class Region(contextlib.ContextDecorator):
    def __init__(self, fp8: Fp8 | None, is_replay: bool = False) -> None:
        self.fp8, self.is_replay = fp8, is_replay

    @torch.compiler.disable
    def __enter__(self) -> None:
        _state.regions.append(self)

    @torch.compiler.disable
    def __exit__(self, *exception: object) -> None:
        _state.regions.pop()


def autocast(
    enabled: bool = True,
    calibrating: bool = False,
    recipe: Recipe | None = None,
    amax_reduction_group: Any = None,
) -> Region:
    """Within this, the modules' matrix products take FP8 operands. The innermost one decides."""
    require_defaults("autocast", {"calibrating": calibrating})
    if isinstance(enabled, Recipe):
        raise TypeError("the first argument is `enabled`; pass the recipe by name")
    if not isinstance(recipe, DelayedScaling | Float8CurrentScaling | Float8BlockScaling | None):
        raise TypeError(f"expected one of the recipes in octile.common.recipe, not {recipe!r}")
    return Region(Fp8(recipe or DelayedScaling(), amax_reduction_group) if enabled else None)


def fp8_autocast(
    enabled: bool = True,
    calibrating: bool = False,
    fp8_recipe: Recipe | None = None,
    fp8_group: Any = None,
) -> Region:
    """`autocast`, under its older names."""
    return autocast(enabled, calibrating, fp8_recipe, fp8_group)


def current_fp8() -> Fp8 | None:
    return _state.regions[-1].fp8 if _state.regions else None


def is_unguided_recomputation() -> bool:
    """Whether a backward pass is running a forward pass again, outside the regions that it had."""
    is_backward = torch._C._current_graph_task_id() != -1
    return is_backward and not any(region.is_replay for region in _state.regions)


class Numerics(NamedTuple):
    fp8: Fp8 | None
    working: torch.dtype  # of the tensors that kernels exchange
    result: torch.dtype


def numerics_of(x: torch.Tensor, fp8: Fp8 | None = None) -> Numerics:
    device, dtype = x.device, x.dtype
    if dtype not in (torch.float32, torch.bfloat16, torch.float16):
        raise TypeError(f"expected an input of float32, bfloat16 or float16, not of {dtype}")
    native = device_of(device)
    if fp8 and not native.has_fp8:
        warnings.warn(f"FP8 is off, since {device} lacks compute capability 8.9", stacklevel=1)
        fp8 = None
    if torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
    is_wide = dtype == torch.float32 and not fp8
    return Numerics(fp8, torch.float32 if is_wide else torch.bfloat16, dtype)
