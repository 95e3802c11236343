"""Dropout's seeds, and dropout with a residual."""

from collections.abc import Callable
from typing import Any

import torch

from octile._native import device_of, empty_aligned, rows_of
from octile.pytorch._definition import define_operator


def require_rate(name: str, rate: float) -> float:
    if not 0 <= rate <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {rate}")
    return float(rate)


def new_seed(device: torch.device, count: int = 1) -> torch.Tensor:
    """PyTorch's generator gives a recomputation the same one, and a graph's replay a new one."""
    return torch.randint(-(2**31), 2**31 - 1, (2 * count,), dtype=torch.int32, device=device)


def add_dropped(residual: torch.Tensor, x: torch.Tensor, rate: float) -> torch.Tensor:
    """residual + dropout(x)."""
    if rate == 0:
        return residual + x
    return _dropout(x.to(residual.dtype), residual, new_seed(x.device), float(rate))


def _drop(
    x: torch.Tensor, residual: torch.Tensor | None, seed: torch.Tensor, rate: float
) -> torch.Tensor:
    rows = rows_of(x)
    y = empty_aligned(rows)
    device_of(x.device).call(
        "dropout",
        x=rows,
        residual=None if residual is None else rows_of(residual),
        y=y,
        dropout_rate=rate,
        dropout_seed=seed,
    )
    return y.contiguous().view(x.shape).detach()  # a view could not be changed in place


def _save(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    _, _, seed, ctx.rate = inputs
    ctx.save_for_backward(seed)


def _differentiate(ctx: Any, d_y: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    d_x = _dropout(d_y, None, *ctx.saved_tensors, ctx.rate)
    return d_x, d_y if ctx.needs_input_grad[1] else None, None, None


_dropout: Callable[..., torch.Tensor] = define_operator(
    "dropout(Tensor x, Tensor? residual, Tensor seed, float rate) -> Tensor",
    *(_drop, lambda x, *_: x.new_empty(x.shape), _save, _differentiate),
)
