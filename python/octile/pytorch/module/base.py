"""Transformer Engine's path to the base of the modules that hold scaling state."""

from octile.pytorch._module import Module as TransformerEngineBaseModule

__all__ = ["TransformerEngineBaseModule"]
