"""Megatron-Core imports these whether or not it uses MXFP8."""

from octile.pytorch.tensor._lacking import MXFP8Quantizer, MXFP8Tensor

__all__ = ["MXFP8Quantizer", "MXFP8Tensor"]
