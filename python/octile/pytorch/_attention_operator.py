"""The operators `octile::attention` and `octile::attention_backward`."""

from typing import Any

import torch
from torch import Tensor

from octile._native import aligned, device_of
from octile.pytorch._definition import define_operator

# `layout` names the axes. The bounds are the kernels' spans, or if `packed` their cu_seqlens.
_OPTIONS = (
    "Tensor? bounds_q, Tensor? bounds_k, Tensor? dropout_seed, str layout, bool packed, "
    "bool causal, int window, int window_ahead, bool bottom_right, float softmax_scale, "
    "float dropout_rate"
)
_NUMBERS = "causal", "window", "window_ahead", "bottom_right", "softmax_scale", "dropout_rate"


def _launch(
    function: str, heads: dict[str, Tensor], lse: Tensor, options: Any, functions: dict[str, Any]
) -> None:
    bounds_q, bounds_k, seed, layout, packed, *numbers = options
    order = [layout.index(axis) for axis in "bhsd"]
    arguments = {name: aligned(tensor).permute(order) for name, tensor in heads.items()}
    if bounds_q is not None:
        kind = "cu_seqlens" if packed else "spans"
        arguments |= {f"{kind}_q": bounds_q.contiguous(), f"{kind}_k": bounds_k.contiguous()}
    device_of(lse.device).call(
        function,
        log_sum=aligned(lse)[..., : arguments["q"].shape[2]],
        spans=bounds_q is not None and not packed,
        sequences=len(bounds_q) - 1 if packed else 0,
        dropout_seed=seed,
        **dict(zip(_NUMBERS, numbers, strict=True)),
        **({"mask": 0, "score": 0} | functions),
        **arguments,
    )


def _allocate(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The output, and the LSE with its rows padded to 16 bytes."""
    batch, heads, length = (q.shape[options[3].index(axis)] for axis in "bhs")
    lse = q.new_empty(batch, heads, (length + 3) // 4 * 4, dtype=torch.float32)
    return q.new_empty(q.shape), lse


def run_forward(
    q: Tensor, k: Tensor, v: Tensor, *options: Any, **functions: Any
) -> tuple[Tensor, Tensor]:
    """`functions` are a mask and a score function, with what they read."""
    o, lse = _allocate(q, k, v, *options)
    if q.numel() == 0 or k.numel() == 0:
        return o.zero_(), lse
    _launch("attention", {"q": q, "k": k, "v": v, "o": o}, lse, options, functions)
    return o, lse


def _allocate_gradients(d_o: Tensor, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Any:
    return q.new_empty(q.shape), k.new_empty(k.shape), v.new_empty(v.shape)


def run_backward(
    d_o: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    o: Tensor,
    lse: Tensor,
    *options: Any,
    **functions: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    d_q, d_k, d_v = _allocate_gradients(d_o, q, k, v)
    if q.numel() == 0 or k.numel() == 0:
        return d_q.zero_(), d_k.zero_(), d_v.zero_()
    heads = dict(q=q, k=k, v=v, o=o, d_o=d_o, d_q=d_q, d_k=d_k, d_v=d_v)
    _launch("attention_backward", heads, lse, options, functions)
    return d_q, d_k, d_v


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, v, bounds_q, bounds_k, seed, *ctx.constants = inputs
    ctx.save_for_backward(q, k, v, *output, bounds_q, bounds_k, seed)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_o: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    gradients = () if d_o is None else _attention_backward(d_o, *ctx.saved_tensors, *ctx.constants)
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


attention = define_operator(
    f"attention(Tensor q, Tensor k, Tensor v, {_OPTIONS}) -> (Tensor, Tensor)",
    *(run_forward, _allocate, _save, _differentiate),
)
_attention_backward = define_operator(
    "attention_backward(Tensor d_o, Tensor q, Tensor k, Tensor v, Tensor o, Tensor lse, "
    f"{_OPTIONS}) -> (Tensor, Tensor, Tensor)",
    *(run_backward, _allocate_gradients),
)
