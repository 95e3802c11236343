"""Octile's GEMM, with an epilogue in Python."""

import functools
from typing import Any

import torch
from torch import Tensor

from octile._jit.arguments import ELEMENTS
from octile._jit.spliced import Epilogue
from octile._native import aligned, device_of, empty_aligned, outside_tracers, rows_of
from octile.pytorch._derivatives import refuse_tangents

_FP8 = torch.float8_e4m3fn, torch.float8_e5m2


@torch.compiler.disable
def linear_with_epilogue(
    x: Tensor,
    weight: Tensor,
    epilogue: Any,
    *operands: Tensor | float,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`epilogue(x @ weight.T, *operands)`, element by element and in FP32. It has no gradient.

    Each operand is a number, or a tensor that broadcasts to the result. `x` and `weight` may be
    FP8, and their scales are then operands like any other. The result has the type of `x`, or for
    FP8 is BF16.
    """
    tensors = [given for given in (x, weight, *operands) if isinstance(given, Tensor)]
    refuse_tangents(*tensors)
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        raise NotImplementedError("Octile lacks an epilogue's gradient; use torch.no_grad()")
    if x.dim() == 0 or weight.dim() != 2 or x.shape[-1] != weight.shape[1] or not weight.numel():
        raise ValueError(
            f"expected [..., K] and [N, K], not {list(x.shape)} and {list(weight.shape)}"
        )
    shape = torch.Size((*x.shape[:-1], len(weight)))
    sides = {f"operand_{i}": _operand(operand, shape) for i, operand in enumerate(operands, 1)}
    step = Epilogue.of(epilogue, *(f"{kind}.{name}" for name, (kind, _) in sides.items()))

    dtype = out_dtype or (torch.bfloat16 if x.dtype in _FP8 else x.dtype)
    y = empty_aligned(x.new_empty((), dtype=dtype).expand(shape[:-1].numel(), len(weight)))
    if y.numel():
        device_of(x.device).call(
            "linear_with_step",
            step=step.native.address,
            x=rows_of(x),
            weight=aligned(weight),
            y=y,
            one=_one_on(x.device),
            **{name: value for name, (_, value) in sides.items()},
        )
    return y.view(shape).contiguous()


def _one_on(device: torch.device) -> Tensor:
    # What is made during a capture is filled only when the graph replays.
    if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        return torch.ones(1, dtype=torch.float32, device=device)
    return _kept_one_on(device)


@functools.cache
def _kept_one_on(device: torch.device) -> Tensor:
    with outside_tracers():
        return torch.ones(1, dtype=torch.float32, device=device)


def _operand(operand: Any, shape: torch.Size) -> tuple[str, Tensor | float]:
    """Its kind, as ops::parse_step reads it, and the form in which a GEMM takes that kind."""
    if isinstance(operand, int | float):
        return "scalar", float(operand)
    if not isinstance(operand, Tensor) or not operand.is_floating_point():
        found = operand.dtype if isinstance(operand, Tensor) else type(operand).__name__
        raise TypeError(f"an epilogue's operand is a number or a tensor of floats, not {found}")
    whole = operand.expand(shape)
    if operand.shape[:-1].numel() == 1:
        return "per_column", aligned(operand.reshape(-1).expand(shape[-1]).float())
    if operand.shape[-1] == 1:
        return "per_row", aligned(whole[..., 0].reshape(-1).float())
    if whole.dtype not in ELEMENTS:
        whole = whole.float()
    return ELEMENTS[whole.dtype].ir_name, rows_of(whole)
