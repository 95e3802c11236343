"""Transformer Engine's path to checkpointing and its random states."""

import contextlib

from octile.pytorch._checkpoint import checkpoint
from octile.pytorch._rng import CudaRNGStatesTracker

__all__ = ["CudaRNGStatesTracker", "activation_recompute_forward", "checkpoint"]


def activation_recompute_forward(
    activation_recompute: bool = False, recompute_phase: bool = False
) -> contextlib.AbstractContextManager[None]:
    """Marks the passes of a client's own checkpointing, which Octile's modules need not be told:
    one that runs within a backward pass recalls the recipe that it had."""
    return contextlib.nullcontext()
