"""Dropout's seeds, and dropout with a residual."""

from typing import Any

import torch

from octile.pytorch._derivatives import first_order_only
from octile.pytorch._native import device_of, empty_aligned, rows_of


def require_rate(name: str, rate: float) -> float:
    if not 0 <= rate <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {rate}")
    return float(rate)


def new_seed(device: torch.device) -> torch.Tensor:
    """PyTorch's generator gives a recomputation the same one, and a graph's replay a new one."""
    return torch.randint(-(2**31), 2**31 - 1, (2,), dtype=torch.int32, device=device)


def add_dropped(residual: torch.Tensor, x: torch.Tensor, rate: float) -> torch.Tensor:
    """residual + dropout(x)."""
    if rate == 0:
        return residual + x
    return _AddDropped.apply(residual, x.to(residual.dtype), rate)


def _drop(
    x: torch.Tensor, rate: float, seed: torch.Tensor, residual: torch.Tensor | None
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


class _AddDropped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, residual: torch.Tensor, x: torch.Tensor, rate: float) -> torch.Tensor:
        ctx.rate, ctx.seed = rate, new_seed(x.device)
        return _drop(x, rate, ctx.seed, residual)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, d_y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        return d_y, _drop(d_y, ctx.rate, ctx.seed, None), None
