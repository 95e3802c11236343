"""Transformer Engine's path to RoPE."""

from octile.pytorch._rotary import RotaryPositionEmbedding, apply_rotary_pos_emb

__all__ = ["RotaryPositionEmbedding", "apply_rotary_pos_emb"]
