"""An operator's two passes on real tensors, with what they do to scaling state."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from octile.pytorch._autocast import Fp8
from octile.pytorch._recording import Call, Recording, recording_of
from octile.pytorch._scaling import Binding, Scaling

# A matrix product's state, and the product's number among those that share it.
Scaled = tuple[Scaling, int]


def bind(fp8: Fp8 | None, products: Sequence[Scaled], device: torch.device) -> list[Binding]:
    if not (fp8 and fp8.is_delayed):
        return []
    return [state.bind(fp8, device, number) for state, number in products]


def run_forward(
    call: Call, tensors: Sequence[torch.Tensor], bindings: list[Binding]
) -> tuple[Recording, list[Any], torch.Tensor | None]:
    """Gives the results and the reserve too."""
    slots: list[int] = []
    history = 0
    for binding in bindings:
        history |= binding.history << len(slots) // 2
        slots += binding.addresses
        if _is_in_backward():
            binding.slots.table.due.schedule()
    forms = tuple([(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors])
    recording = recording_of(call, forms, len(slots) // 2, history)
    return recording, *recording.forward(tensors, slots)


def run_backward(
    recording: Recording,
    d_y: torch.Tensor,
    saved: Sequence[torch.Tensor | None],
    reserve: torch.Tensor | None,
    products: Sequence[Scaled],
    bindings: list[Binding],
) -> list[torch.Tensor | None]:
    slots = [address for binding in bindings for address in binding.addresses]
    gradients = recording.backward(d_y, saved, reserve, slots)
    for state, _ in products:
        state.note_backward(is_delayed=bool(bindings))
    for binding in bindings:
        due = binding.slots.table.due
        due.slots.add(binding.slots)
        if _is_in_backward():
            due.schedule()
        else:  # a traced backward pass has no end to wait for
            due.update()
    return gradients


def _is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


@functools.cache
def history_tensor(history: int) -> torch.Tensor:
    """Is saved with a reserve, which checkpointing may replace by one made with another history."""
    return torch.tensor([history], device="cpu")


def leave_out_of_autograd(ctx: Any, results: Sequence[torch.Tensor | None]) -> None:
    ctx.mark_non_differentiable(*[result for result in results if result is not None])
    ctx.set_materialize_grads(False)
