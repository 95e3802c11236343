"""Transformer Engine's path to Fp8Unpadding."""

from octile.pytorch._padding import Fp8Unpadding

__all__ = ["Fp8Unpadding"]
