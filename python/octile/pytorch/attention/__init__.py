"""Transformer Engine's path to the attention modules."""

from octile.pytorch._attention import DotProductAttention
from octile.pytorch._inference import InferenceParams
from octile.pytorch._multihead import MultiheadAttention
from octile.pytorch._rotary import RotaryPositionEmbedding
from octile.pytorch.attention import inference, rope

__all__ = [
    "DotProductAttention",
    "InferenceParams",
    "MultiheadAttention",
    "RotaryPositionEmbedding",
    "inference",
    "rope",
]
