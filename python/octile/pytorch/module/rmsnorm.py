"""Transformer Engine's path to RMSNorm."""

from octile.pytorch._norm import RMSNorm

__all__ = ["RMSNorm"]
