"""Transformer Engine's path to LayerNormMLP."""

from octile.pytorch._mlp import LayerNormMLP

__all__ = ["LayerNormMLP"]
