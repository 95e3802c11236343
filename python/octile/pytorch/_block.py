"""The C++ TransformerLayer, on any module's parameters."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import torch

from octile.pytorch._autocast import Numerics
from octile.pytorch._dropout import new_seed
from octile.pytorch._layer import Part, run_layer
from octile.pytorch._weight_cache import Copies

# The first four are in the order of _mlp.py's table.
ACTIVATIONS = ("gelu_tanh", "relu", "squared_relu", "silu", "gelu")


class QkNorm(enum.IntEnum):
    NONE, PER_HEAD, ACROSS_HEADS = range(3)


class Block(NamedTuple):
    """What a block computes, as runtime/nn/block_spec.h describes it."""

    heads: int
    kv_heads: int
    head_size: int
    hidden: int
    activation: int  # among ACTIVATIONS
    gated: bool
    qkv_bias: bool
    projection_bias: bool
    mlp_bias: bool

    causal: bool = True
    window: int = 0
    softmax_scale: float = 0.0
    soft_cap: float = 0.0
    qk_norm: QkNorm = QkNorm.NONE
    qk_norm_epsilon: float = 0.0
    qk_norm_follows_rope: bool = False

    experts: int = 0
    top_k: int = 0
    normalizes_routing: bool = False

    pre_norm: bool = True
    post_norm: bool = False
    residual_scale: float = 1.0
    attention_dropout: float = 0.0
    hidden_dropout: float = 0.0


class Sequences(NamedTuple):
    """How the rows form sequences, as octile::Sequences says it."""

    batch: int
    length: int
    sequence_first: bool = False
    cu_seqlens: torch.Tensor | None = None
    query_spans: torch.Tensor | None = None
    key_spans: torch.Tensor | None = None
    positions: torch.Tensor | None = None


class Rope(NamedTuple):
    frequencies: torch.Tensor | None = None  # float32, in radians a position; None for no RoPE
    rope_scale: float = 1.0


_OPTIONS = Block._fields + Sequences._fields + Rope._fields  # PyTorch 2.6 cannot trace _asdict


def run_block(
    x: torch.Tensor,
    block: Block,
    parts: Sequence[Part],
    sequences: Sequences,
    rope: Rope,
    numerics: Numerics,
    cache: Copies | None = None,
    fast_accumulation: bool = False,
) -> torch.Tensor:
    """`parts` are those of these that it has: for attention, a norm, the QKV product, the QK norm's
    gains, the projection and a norm; and for the MLP, a norm, the router, two products and a norm.
    """
    drops_out = block.attention_dropout or block.hidden_dropout
    return run_layer(
        "transformer_layer",
        x,
        parts,
        numerics,
        cache,
        fast_accumulation,
        seeds=new_seed(x.device, count=3) if drops_out else None,
        **dict(zip(_OPTIONS, (*block, *sequences, *rope), strict=True)),
    )
