"""Transformer Engine's path to GroupedLinear."""

from octile.pytorch._linear import GroupedLinear

__all__ = ["GroupedLinear"]
