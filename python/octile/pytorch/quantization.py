"""Which recipes can run, and which is in force."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch

from octile._native import device_of
from octile.common.recipe import DelayedScaling, Recipe
from octile.pytorch._autocast import _state, autocast, current_region, fp8_autocast
from octile.pytorch._module import holds_fp8_weights
from octile.pytorch._scaling import close_tables

__all__ = [
    "FP8GlobalStateManager",
    "autocast",
    "check_fp8_block_scaling_support",
    "check_fp8_support",
    "check_mxfp8_support",
    "check_nvfp4_support",
    "fp8_autocast",
    "fp8_model_init",
    "get_default_fp8_recipe",
    "get_default_recipe",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "quantized_model_init",
]

_Support: TypeAlias = tuple[bool, str]  # whether something runs, and if not, why


def check_fp8_support() -> _Support:
    """On the current GPU, or on the interpreter if there is none."""
    name = f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_available() else "cpu"
    if device_of(torch.device(name)).has_fp8:
        return True, ""
    return False, "FP8 needs compute capability 8.9"


def check_fp8_block_scaling_support() -> _Support:
    return check_fp8_support()


def check_mxfp8_support() -> _Support:
    return check_fp8_support()


def check_nvfp4_support() -> _Support:
    return check_fp8_support()


def _answer(support: _Support, return_reason: bool) -> bool | _Support:
    return support if return_reason else support[0]


def is_fp8_available(return_reason: bool = False) -> bool | _Support:
    return _answer(check_fp8_support(), return_reason)


def is_fp8_block_scaling_available(return_reason: bool = False) -> bool | _Support:
    return _answer(check_fp8_block_scaling_support(), return_reason)


def is_mxfp8_available(return_reason: bool = False) -> bool | _Support:
    return _answer(check_mxfp8_support(), return_reason)


def is_nvfp4_available(return_reason: bool = False) -> bool | _Support:
    return _answer(check_nvfp4_support(), return_reason)


def get_default_recipe() -> Recipe:
    """What `autocast` uses when it is given none."""
    return DelayedScaling()


get_default_fp8_recipe = get_default_recipe


@contextlib.contextmanager
def quantized_model_init(
    enabled: bool = True,
    recipe: Recipe | None = None,
    preserve_high_precision_init_val: bool = False,
) -> Iterator[None]:
    """Modules made within this and `torch.no_grad` hold their weights in FP8 alone, frozen."""
    if enabled and preserve_high_precision_init_val:
        raise NotImplementedError(
            "quantized_model_init: Octile lacks preserve_high_precision_init_val, since it does "
            "not train weights that are held in FP8 alone"
        )
    if enabled and recipe is not None and not recipe.float8_per_tensor_scaling():
        raise NotImplementedError("quantized_model_init: Octile lacks weights with block scales")
    outer = holds_fp8_weights.set(enabled)
    try:
        yield
    finally:
        holds_fp8_weights.reset(outer)


fp8_model_init = quantized_model_init


class _QuantizationState:
    @property
    def autocast_depth(self) -> int:
        return len(_state.regions)


class FP8GlobalStateManager:
    """Answers for the calling thread's innermost `autocast`."""

    quantization_state = _QuantizationState()

    is_fp8_available = staticmethod(check_fp8_support)
    is_fp8_block_scaling_available = staticmethod(check_fp8_block_scaling_support)
    is_mxfp8_available = staticmethod(check_mxfp8_support)
    is_nvfp4_available = staticmethod(check_nvfp4_support)

    @staticmethod
    def is_fp8_enabled() -> bool:
        return current_region().fp8 is not None

    @staticmethod
    def is_fp8_calibration() -> bool:
        return current_region().calibration is not None

    @staticmethod
    def with_fp8_parameters() -> bool:
        return holds_fp8_weights.get()

    @staticmethod
    def with_high_precision_init_val() -> bool:
        return False  # as quantized_model_init refuses it

    @staticmethod
    def reset() -> None:
        """Lets go of the process groups that this thread's `autocast`s were given.

        Modules keep their scales, and the groups that those are reduced over.
        """
        close_tables()

    @staticmethod
    def get_fp8_recipe() -> Recipe:
        region = current_region()
        fp8 = region.fp8 or region.calibration
        return fp8.recipe if fp8 else get_default_recipe()

    @staticmethod
    def get_fp8_group() -> Any:
        region = current_region()
        fp8 = region.fp8 or region.calibration
        return fp8.group if fp8 else None
