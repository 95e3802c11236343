"""Makes a PyTorch operator of any native function, with no code of that function's own.

The function takes its tensors and options by name, and also `training`, the recipe, `slots` and
`sink`. It replies with its results and, in training, with an Object, which the function "backward"
takes as `forward`, beside `d_y` and the same arguments. That replies with a gradient, or none, for
each of the leading inputs in turn. python/native/layers.cpp has such functions.

Both passes are recorded once for each shape, which tells what the results look like and what the
backward pass reads. That is all that a fake kernel and autograd need to know.

A tracer sees the operators of _library.py. An eager call replays the same recordings without the
dispatcher, which would take longer than they do.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import torch

from octile._native import needs_dispatch, refuse_tracing
from octile.pytorch._autocast import Fp8
from octile.pytorch._checkpoint import through_checkpoints
from octile.pytorch._derivatives import refuse_second_order, refuse_tangents
from octile.pytorch._library import dispatch
from octile.pytorch._passes import (
    Scaled,
    bind,
    history_tensor,
    leave_out_of_autograd,
    run_backward,
    run_forward,
)
from octile.pytorch._recording import Call
from octile.pytorch._scaling import Binding

# A list's entries are matrices, each as the tensors that are its consecutive rows, which share one
# gradient. The function gets all those tensors in one list, and none for an entry that is empty.
Input: TypeAlias = torch.Tensor | Sequence[Sequence[torch.Tensor]] | None


def flattened(inputs: Mapping[str, Input]) -> tuple[tuple[Any, ...], list[torch.Tensor]]:
    """A Call's `inputs`, and its tensors."""
    counts: list[tuple[str, int | tuple[int, ...]]] = []
    tensors: list[torch.Tensor] = []
    for name, value in inputs.items():
        if value is None:
            counts.append((name, 0))
        elif isinstance(value, torch.Tensor):
            counts.append((name, 1))
            tensors.append(value)
        else:
            counts.append((name, tuple([len(pieces) for pieces in value])))
            for pieces in value:
                tensors += pieces
    return tuple(counts), tensors


def run_operator(
    call: Call, tensors: list[torch.Tensor], fp8: Fp8 | None, products: Sequence[Scaled]
) -> Sequence[Any]:
    """The function's results, of which only the first has a gradient."""
    if needs_dispatch(tensors[0]):
        refuse_tangents(*tensors)
        return dispatch(call, tensors, fp8, products)
    return run_eagerly(call, tensors, fp8, products)


def run_eagerly(
    call: Call, tensors: list[torch.Tensor], fp8: Fp8 | None, products: Sequence[Scaled]
) -> Sequence[Any]:
    refuse_tangents(*tensors)
    bindings = through_checkpoints(bind(fp8, products, tensors[0].device)) if fp8 else []
    if call.training:
        return _Eager.apply(call, bindings, products, *tensors)  # type: ignore[no-any-return]
    return run_forward(call, tensors, bindings)[1]


class _Eager(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        call: Call,
        bindings: list[Binding],
        products: Sequence[Scaled],
        *tensors: torch.Tensor,
    ) -> tuple[torch.Tensor | None, ...]:
        recording, results, reserve = run_forward(call, tensors, bindings)
        ctx.state = recording, products, bindings
        history = history_tensor(recording.history) if bindings else None
        ctx.save_for_backward(reserve, history, *recording.to_save([*tensors, *results]))
        if len(results) > 1:
            leave_out_of_autograd(ctx, results[1:])
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, d_y: torch.Tensor, *unused: None) -> tuple[torch.Tensor | None, ...]:
        refuse_second_order()
        refuse_tracing()
        if d_y is None:
            return (None,) * len(ctx.needs_input_grad)
        reserve, history, *saved = ctx.saved_tensors
        recording, products, bindings = ctx.state
        if history is not None:
            recording = recording.with_history(history.item())
        gradients = run_backward(recording, d_y, saved, reserve, products, bindings)
        return None, None, None, *recording.by_input(gradients)
