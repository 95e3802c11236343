"""Transformer Engine's path to Fp8Padding."""

from octile.pytorch._padding import Fp8Padding

__all__ = ["Fp8Padding"]
