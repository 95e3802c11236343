"""Transformer Engine's path to the KV cache."""

from octile.pytorch._inference import InferenceParams

__all__ = ["InferenceParams"]
