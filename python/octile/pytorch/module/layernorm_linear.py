"""Transformer Engine's path to LayerNormLinear."""

from octile.pytorch._linear import LayerNormLinear

__all__ = ["LayerNormLinear"]
