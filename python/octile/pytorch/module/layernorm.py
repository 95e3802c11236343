"""Transformer Engine's path to LayerNorm."""

from octile.pytorch._norm import LayerNorm

__all__ = ["LayerNorm"]
