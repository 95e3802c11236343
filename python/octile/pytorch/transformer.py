"""Transformer Engine's path to TransformerLayer."""

from octile.pytorch._transformer import TransformerLayer

__all__ = ["TransformerLayer"]
