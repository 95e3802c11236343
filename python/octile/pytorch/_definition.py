"""Operators whose fake kernels and derivatives are written by hand."""

from collections.abc import Callable
from typing import Any

import torch

from octile._native import needs_dispatch
from octile.pytorch._derivatives import first_order_only, refuse_tangents

library = torch.library.Library("octile", "FRAGMENT")


def define_operator(
    schema: str,
    kernel: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[[Any, tuple[Any, ...], Any], None] | None = None,
    differentiate: Callable[..., tuple[Any, ...]] | None = None,
    tags: tuple[torch.Tag, ...] = (),
) -> Callable[..., Any]:
    """A function of the schema's arguments, in order, of which the first is a tensor.

    `save` and `differentiate` are as torch.library.register_autograd takes them. An eager call
    leaves out the dispatcher, which is slow.
    """
    name = library.define(schema, tags=tags)
    library.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"octile::{name}", fake, lib=library)
    operator, eager = getattr(torch.ops.octile, name).default, kernel
    if save and differentiate:
        backward = first_order_only(differentiate)
        torch.library.register_autograd(operator, backward, setup_context=save, lib=library)
        eager = _with_autograd(name, kernel, save, backward)

    def run(*arguments: Any) -> Any:
        refuse_tangents(*arguments)
        return operator(*arguments) if needs_dispatch(arguments[0]) else eager(*arguments)

    return run


def _with_autograd(name: str, kernel: Any, save: Any, backward: Any) -> Any:
    def forward(ctx: Any, *arguments: Any) -> Any:
        results = kernel(*arguments)
        save(ctx, arguments, results)
        return results

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(name, (torch.autograd.Function,), methods)
    return function.apply
