"""Transformer Engine's PyTorch interface on Octile's layers. See docs/pytorch.md."""

from octile.pytorch._attention import DotProductAttention
from octile.pytorch._autocast import autocast, fp8_autocast
from octile.pytorch._checkpoint import checkpoint
from octile.pytorch._convert import convert_linears
from octile.pytorch._foreign import load_function
from octile.pytorch._linear import GroupedLinear, LayerNormLinear, Linear
from octile.pytorch._mlp import LayerNormMLP
from octile.pytorch._moe import (
    moe_permute,
    moe_permute_and_pad_with_probs,
    moe_permute_with_probs,
    moe_sort_chunks_by_index,
    moe_sort_chunks_by_index_with_probs,
    moe_unpermute,
)
from octile.pytorch._multihead import MultiheadAttention
from octile.pytorch._norm import LayerNorm, RMSNorm
from octile.pytorch._rotary import RotaryPositionEmbedding
from octile.pytorch._transformer import TransformerLayer

__all__ = [
    "DotProductAttention",
    "GroupedLinear",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "MultiheadAttention",
    "RMSNorm",
    "RotaryPositionEmbedding",
    "TransformerLayer",
    "autocast",
    "checkpoint",
    "convert_linears",
    "fp8_autocast",
    "load_function",
    "moe_permute",
    "moe_permute_and_pad_with_probs",
    "moe_permute_with_probs",
    "moe_sort_chunks_by_index",
    "moe_sort_chunks_by_index_with_probs",
    "moe_unpermute",
]
