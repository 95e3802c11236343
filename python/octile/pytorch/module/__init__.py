"""Transformer Engine's paths to the modules."""

from octile.pytorch._linear import GroupedLinear, LayerNormLinear, Linear
from octile.pytorch._mlp import LayerNormMLP
from octile.pytorch._norm import LayerNorm, RMSNorm
from octile.pytorch._padding import Fp8Padding, Fp8Unpadding
from octile.pytorch.module import (
    base,
    fp8_padding,
    fp8_unpadding,
    grouped_linear,
    layernorm,
    layernorm_linear,
    layernorm_mlp,
    linear,
    rmsnorm,
)

__all__ = [
    "Fp8Padding",
    "Fp8Unpadding",
    "GroupedLinear",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "RMSNorm",
    "base",
    "fp8_padding",
    "fp8_unpadding",
    "grouped_linear",
    "layernorm",
    "layernorm_linear",
    "layernorm_mlp",
    "linear",
    "rmsnorm",
]
