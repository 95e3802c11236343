"""The older name of `quantization`."""

from octile.common.recipe import DelayedScaling, Format, Recipe
from octile.pytorch.quantization import (
    FP8GlobalStateManager,
    check_fp8_block_scaling_support,
    check_fp8_support,
    check_mxfp8_support,
    check_nvfp4_support,
    fp8_autocast,
    fp8_model_init,
    get_default_fp8_recipe,
)

__all__ = [
    "DelayedScaling",
    "FP8GlobalStateManager",
    "Format",
    "Recipe",
    "check_fp8_block_scaling_support",
    "check_fp8_support",
    "check_mxfp8_support",
    "check_nvfp4_support",
    "fp8_autocast",
    "fp8_model_init",
    "get_default_fp8_recipe",
]
