"""Transformer Engine's path to Linear."""

from octile.pytorch._linear import Linear

__all__ = ["Linear"]
