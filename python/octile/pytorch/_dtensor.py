"""A Linear on DTensors, as `parallelize_module` leaves them: each rank multiplies its own parts."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import torch

LocalLinear: TypeAlias = Callable[[torch.Tensor, torch.Tensor, torch.Tensor | None], torch.Tensor]


def is_dtensor(x: torch.Tensor) -> bool:
    return type(x) is not torch.Tensor and hasattr(x, "placements")


class _Plan(NamedTuple):
    """The placements along one axis of the mesh."""

    x: Any
    d_x: Any
    d_parameters: Any
    y: Any


def _plan(x: Any, weight: Any, last_axis: int) -> _Plan:
    from torch.distributed.tensor import Partial, Replicate, Shard  # which is slow to import

    if weight == Shard(0):
        return _Plan(Replicate(), Partial(), weight, Shard(last_axis))
    if weight == Shard(1):
        return _Plan(Shard(last_axis), Shard(last_axis), weight, Partial())
    if not weight.is_replicate():
        raise NotImplementedError(f"Octile lacks a Linear whose weight is placed as {weight!r}")
    if x.is_shard() and x.dim != last_axis:  # each rank has tokens of its own
        return _Plan(x, x, Partial(), x)
    return _Plan(weight, weight, weight, weight)


def distributed_linear(linear: LocalLinear, x: Any, weight: Any, bias: Any) -> torch.Tensor:
    if not is_dtensor(weight) or weight.device_mesh != x.device_mesh:
        raise ValueError("the input is a DTensor, so the weight must be one on the same mesh")
    pairs = zip(x.placements, weight.placements, strict=True)
    plan = _Plan(*zip(*[_plan(*pair, x.dim() - 1) for pair in pairs], strict=True))
    # Parts of a sum must not each get the bias.
    is_fused = (
        bias is not None
        and bias.placements == weight.placements
        and not any(placement.is_partial() for placement in plan.y)
    )
    part = linear(
        x.redistribute(placements=plan.x).to_local(grad_placements=plan.d_x),
        weight.to_local(grad_placements=plan.d_parameters),
        bias.to_local(grad_placements=plan.d_parameters) if is_fused else None,
    )
    whole = torch.empty(*x.shape[:-1], len(weight), device="meta")  # since shards may be uneven
    y = type(x).from_local(part, x.device_mesh, plan.y, shape=whole.shape, stride=whole.stride())
    return y if bias is None or is_fused else y + bias.to(y.dtype)
