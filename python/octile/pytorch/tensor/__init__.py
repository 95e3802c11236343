"""The classes that clients test parameters against, to see whether they are held in FP8."""

from octile.pytorch.tensor._lacking import QuantizedTensor

__all__ = ["QuantizedTensor"]
