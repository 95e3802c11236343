"""Which recipe was in force when, for a compiled function that PyTorch's checkpointing runs again.

That happens in the backward pass, outside the regions that the forward pass had, and the guards of
the function's graphs must then find the recipe all the same. A guard can read an attribute but
cannot call a function, so `recalled` is an attribute that this module computes.
"""

from collections import deque
from typing import Any

import torch

# The number that autograd was to give its next node, and the Fp8 or None from then on.
_changes: deque[tuple[int, Any]] = deque(maxlen=4096)


def note(fp8: Any) -> None:
    if not torch.compiler.is_dynamo_compiling() and torch._C._current_graph_task_id() == -1:
        _changes.append((torch.autograd._get_sequence_nr(), fp8))


def __getattr__(name: str) -> Any:
    if name != "recalled":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    if (node := torch._C._current_autograd_node()) is None:
        return None
    number = node._sequence_nr()
    return next((fp8 for first, fp8 in reversed(tuple(_changes)) if first <= number), None)
