"""Autograd cannot see into a backward pass that runs kernels."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

_Gradients = TypeVar("_Gradients")


def refuse_second_order() -> None:
    """PyTorch's once_differentiable would let a penalty on a gradient pass for a constant."""
    if torch.is_grad_enabled():
        raise NotImplementedError("Octile lacks second derivatives, and so create_graph=True")


def first_order_only(backward: Callable[..., _Gradients]) -> Callable[..., _Gradients]:
    @functools.wraps(backward)
    def checked(ctx: Any, *gradients: Any) -> _Gradients:
        refuse_second_order()
        return backward(ctx, *gradients)

    return checked


def refuse_tangents(*arguments: Any) -> None:
    """For a call outside any autograd.Function, which would drop them."""
    if forward_ad._current_level >= 0 and any(
        torch.is_tensor(x) and forward_ad.unpack_dual(x).tangent is not None for x in arguments
    ):
        raise NotImplementedError("Octile lacks forward-mode derivatives")
