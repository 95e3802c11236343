"""A language model's head and its loss in one, so that the logits never exist in full."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from octile._native import aligned, device_of, in_dtype, needs_dispatch, rows_of
from octile.common._options import require_choice
from octile.pytorch._autocast import numerics_of
from octile.pytorch._definition import define_operator
from octile.pytorch._derivatives import first_order_only, refuse_tangents
from octile.pytorch._sequences import check, require_integers


class _Options(NamedTuple):
    targets: torch.Tensor  # int32 [1, tokens], and negative for those that are ignored
    divisor: torch.Tensor | None  # of the sum, in place of the number of targets
    logit_scale: float
    soft_cap: float


def linear_cross_entropy(
    input: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    logit_scale: float = 1.0,
    soft_cap: float | None = None,
) -> torch.Tensor:
    """cross_entropy(input @ weight.T, target) in float32, with `input` of [..., width].

    Logits are multiplied by `logit_scale`, and then x becomes soft_cap * tanh(x / soft_cap).
    """
    require_choice("reduction", reduction, ("mean", "sum"), lacking=["none"])
    count = 1 if reduction == "sum" else None
    return summed_loss(input, weight, target, count, ignore_index, logit_scale, soft_cap)


def summed_loss(
    x: torch.Tensor,
    weight: torch.Tensor,
    target: torch.Tensor,
    count: torch.Tensor | int | None,
    ignore_index: int,
    logit_scale: float,
    soft_cap: float | None,
) -> torch.Tensor:
    """Over `count`, or else over the number of targets."""
    require_integers("target", target)
    if weight.dim() != 2 or not weight.numel() or x.shape != (*target.shape, weight.shape[1]):
        raise ValueError(
            "expected an input of [..., width], a weight of [classes, width] and a target of "
            f"[...], not {list(x.shape)}, {list(weight.shape)} and {list(target.shape)}"
        )
    if not logit_scale > 0 or not (soft_cap is None or soft_cap > 0):
        raise ValueError(
            f"logit_scale and soft_cap must be positive, not {logit_scale}, {soft_cap}"
        )
    working = numerics_of(x).working
    if not target.numel():
        return (x.sum() + weight[:0].sum()).float()

    target = target.reshape(1, -1).long()
    is_ignored = target == ignore_index
    is_valid = is_ignored | ((target >= 0) & (target < len(weight)))
    check(is_valid.all(), f"a target must be from 0 to {len(weight) - 1}, or {ignore_index}")
    if isinstance(count, torch.Tensor):
        count = count.to(x.device, torch.float32, copy=True).reshape(1)
    elif count is not None:
        count = torch.full((1,), count, dtype=torch.float32, device=x.device)
    targets = target.masked_fill(is_ignored, -1).int()
    options = _Options(targets, count, float(logit_scale), float(soft_cap or 0))

    x, weight = in_dtype(x, working), weight.float() if working == torch.float32 else weight
    is_training = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
    if needs_dispatch(x):
        return _operator(x, weight, *options, is_training, not weight.requires_grad)[0]
    if is_training:
        return _LinearCrossEntropy.apply(x, weight, options)
    refuse_tangents(x, weight)
    return _run(x, weight, options, is_training=False, is_frozen=True)[0]


def _run(
    x: torch.Tensor, weight: torch.Tensor, options: _Options, is_training: bool, is_frozen: bool
) -> tuple[torch.Tensor, list[Any]]:
    loss, *gradients = device_of(x.device).call(
        "linear_cross_entropy",
        x=rows_of(x),
        weight=aligned(weight),
        training=is_training,
        frozen=is_frozen,
        **options._asdict(),
    )
    return loss.resize_(()), gradients


class _LinearCrossEntropy(torch.autograd.Function):
    """The forward pass finds the gradients too, while it has each chunk's logits."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor, options: _Options) -> torch.Tensor:
        ctx.options = options, True, not ctx.needs_input_grad[1]
        loss, ctx.gradients = _run(x, weight, *ctx.options)
        ctx.save_for_backward(x, weight)
        return loss

    @staticmethod
    @first_order_only
    def backward(ctx: Any, d_loss: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        # They are scaled in place and given away, so a second backward pass must find them again.
        d_x, d_weight = ctx.gradients or _run(x, weight, *ctx.options)[1]
        ctx.gradients = None
        if d_weight is not None:
            d_weight = aligned(d_weight)
            device_of(x.device).call("scale_gradient", gradient=d_weight, factor=d_loss.view(1))
        return d_x.mul_(d_loss).view(x.shape), d_weight, None


# The same for tracers, to which the gradients are results. Those that are not found are empty.
def _kernel(x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
    *options, is_training, is_frozen = rest
    loss, (d_x, d_weight) = _run(x, weight, _Options(*options), is_training, is_frozen)
    d_x = d_x.view(x.shape) if is_training else x.new_empty(0)
    return loss, d_x, d_weight if is_training and not is_frozen else loss.new_empty(0)


def _fake(x: torch.Tensor, weight: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, ...]:
    *_, is_training, is_frozen = rest
    loss = x.new_empty((), dtype=torch.float32)
    d_weight = loss.new_empty(weight.shape if is_training and not is_frozen else 0)
    return loss, x.new_empty(x.shape if is_training else 0), d_weight


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_loss: torch.Tensor, *_: None) -> tuple[torch.Tensor | None, ...]:
    pairs = zip(ctx.saved_tensors, ctx.needs_input_grad, strict=False)
    return *[gradient * d_loss if is_needed else None for gradient, is_needed in pairs], *[None] * 6


_operator: Callable[..., tuple[torch.Tensor, ...]] = define_operator(
    "linear_cross_entropy(Tensor x, Tensor weight, Tensor targets, Tensor? count, "
    "float logit_scale, float soft_cap, bool training, bool frozen) -> (Tensor, Tensor, Tensor)",
    *(_kernel, _fake, _save, _differentiate),
)
