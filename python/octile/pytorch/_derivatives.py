"""Autograd cannot see into a backward pass that runs kernels."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Gradients = TypeVar("_Gradients")


def first_order_only(
    backward: Callable[[Any, torch.Tensor], _Gradients],
) -> Callable[[Any, torch.Tensor], _Gradients]:
    """PyTorch's once_differentiable would let a penalty on a gradient pass for a constant."""

    @functools.wraps(backward)
    def checked(ctx: Any, d_y: torch.Tensor) -> _Gradients:
        if torch.is_grad_enabled():
            raise NotImplementedError("Octile lacks second derivatives, and so create_graph=True")
        return backward(ctx, d_y)

    return checked
