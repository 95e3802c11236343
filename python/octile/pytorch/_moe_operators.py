"""The operators that make a permutation, as its `rows` and `sources`, and those that apply one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from octile._native import aligned, device_of
from octile.pytorch._definition import define_operator

_PERMUTATION = "Tensor rows, Tensor sources"


def _call(function: str, **arguments: Any) -> Any:
    """On the device of the first argument."""
    device = next(iter(arguments.values())).device
    given = {name: aligned(v) if torch.is_tensor(v) else v for name, v in arguments.items()}
    results = device_of(device).call(function, **given)
    return results[0] if len(results) == 1 else tuple(results)


def _route_by_mask(mask: Tensor, size: int, alignment: int) -> Any:
    return _call("route_by_mask", mask=mask, size=size, alignment=alignment, check=True)


def _route_by_index(ids: Tensor, size: int) -> Any:
    lowest, highest = torch.stack(ids.aminmax()).tolist() if ids.numel() else (0, 0)
    if lowest < -1:
        raise ValueError(f"an expert's id is at least 0, or -1 for none, and not {lowest}")
    return _call(
        "route_by_index",
        ids=ids.int(),
        size=size,
        alignment=1,
        check=False,  # the rows that do not fit are meant to be dropped
        experts=max(2 ** highest.bit_length(), 8),  # a new count would compile a new kernel
    )


def _sort_chunks(sizes: Tensor, order: Tensor, size: int) -> Any:
    return _call("sort_chunks", sizes=sizes, order=order, size=size, alignment=1, check=True)


def _fake_permutation(routing: Tensor, size: int, *_: int) -> tuple[Tensor, Tensor]:
    rows = routing.new_empty(routing.shape, dtype=torch.int32)
    return rows, rows.new_empty(size)


route_by_mask = define_operator(
    "route_by_mask(Tensor mask, SymInt size, int alignment) -> (Tensor, Tensor)",
    *(_route_by_mask, _fake_permutation),
)
route_by_index = define_operator(
    "route_by_index(Tensor ids, SymInt size) -> (Tensor, Tensor)",
    *(_route_by_index, _fake_permutation),
    # It waits for the device. PyTorch has had the tag since 2.8.
    tags=(torch.Tag.cudagraph_unsafe,) if hasattr(torch.Tag, "cudagraph_unsafe") else (),
)
sort_chunks = define_operator(
    "sort_chunks(Tensor sizes, Tensor order, SymInt size) -> (Tensor, Tensor)",
    *(_sort_chunks, lambda sizes, _, size: _fake_permutation(sizes.new_empty(size, 1), size)),
)


def _move_rows(
    x: Tensor, probabilities: Tensor | None, rows: Tensor, sources: Tensor, to_experts: bool
) -> Any:
    permutation = {"rows": rows, "sources": sources, "to_experts": to_experts}
    return _call("move_rows", x=x, probabilities=probabilities, **permutation)


def _fake_rows(x: Tensor, _: Any, rows: Tensor, sources: Tensor, to_experts: bool) -> Tensor:
    return x.new_empty((sources if to_experts else rows).shape[0], x.shape[1])


def _save_rows(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, probabilities, *permutation, ctx.to_experts = inputs
    ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, probabilities, *permutation)


def _differentiate_rows(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
    x, probabilities, *permutation = ctx.saved_tensors
    d_x = move_rows(d_y, probabilities, *permutation, not ctx.to_experts)
    # Only the way back from the experts is ever weighted.
    d_probabilities = None if x is None else _probability_gradient(d_y, x, *permutation)
    return d_x, d_probabilities, None, None, None


def _find_probability_gradient(
    by_token: Tensor, by_row: Tensor, rows: Tensor, sources: Tensor
) -> Any:
    return _call(
        "probability_gradient", by_token=by_token, by_row=by_row, rows=rows, sources=sources
    )


move_rows: Callable[..., Tensor] = define_operator(
    f"move_rows(Tensor x, Tensor? probabilities, {_PERMUTATION}, bool to_experts) -> Tensor",
    *(_move_rows, _fake_rows, _save_rows, _differentiate_rows),
)
_probability_gradient = define_operator(
    f"probability_gradient(Tensor by_token, Tensor by_row, {_PERMUTATION}) -> Tensor",
    _find_probability_gradient,
    lambda by_token, by_row, rows, sources: rows.new_empty(rows.shape, dtype=torch.float32),
)


def _move_probabilities(x: Tensor, rows: Tensor, sources: Tensor, to_experts: bool) -> Any:
    return _call("move_probabilities", x=x, rows=rows, sources=sources, to_experts=to_experts)


def _save_probabilities(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *permutation, ctx.to_experts = inputs
    ctx.save_for_backward(*permutation)


def _differentiate_probabilities(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
    return move_probabilities(d_y, *ctx.saved_tensors, not ctx.to_experts), None, None, None


move_probabilities: Callable[..., Tensor] = define_operator(
    f"move_probabilities(Tensor x, {_PERMUTATION}, bool to_experts) -> Tensor",
    _move_probabilities,
    lambda x, rows, sources, to_experts: x.new_empty((sources if to_experts else rows).shape),
    *(_save_probabilities, _differentiate_probabilities),
)
