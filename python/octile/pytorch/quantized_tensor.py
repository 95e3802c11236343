"""Transformer Engine's other path to `tensor.QuantizedTensor`."""

from octile.pytorch.tensor import QuantizedTensor

__all__ = ["QuantizedTensor"]
