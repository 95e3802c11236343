#!/usr/bin/env python3
"""Times causal attention in the forms that models use, beside Transformer Engine's, in BF16.
Rates count only the pairs of tokens that the mask lets through."""

import argparse
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from command import Row, Table
from timing import benchmark, checked_error, load_ops, make_parser


class Form(NamedTuple):
    lengths: list[int]
    heads: int
    head_size: int
    window: int = 0
    packed: bool = False


KV_HEADS = 8
FORMS = {
    "grouped-64": Form([2048] * 8, 32, 64),
    "grouped-128": Form([8192] * 2, 32, 128),
    "long": Form([32768], 32, 128),
    "window": Form([8192] * 2, 32, 128, window=1024),
    "head-256": Form([8192] * 2, 16, 256),
    "packed": Form([4096, 2048] + [512] * 8 + [128] * 48, 32, 128, packed=True),
    "packed-uneven": Form([3001, 1777, *range(37, 700, 23)] + [0] * 96, 32, 128, packed=True),
}
COLUMNS = {
    "form": "",
    "pass": "",
    "ms": ".3f",
    "tflops": ".0f",
    "te_ms": ".3f",
    "ratio": ".3f",
    "error": ".1e",
}


def passes(
    package: str, form: Form, leaves: list[torch.Tensor], d_y: torch.Tensor
) -> dict[str, Callable[[], tuple[torch.Tensor, ...]]]:
    options: dict[str, Any] = {"qkv_format": "bshd", "window_size": (form.window - 1, 0)}
    arguments: dict[str, Any] = {}
    if form.packed:
        options |= {"qkv_format": "thd", "attn_mask_type": "padding_causal"}
        starts = torch.tensor([0, *form.lengths], device="cuda").cumsum(0).int()
        for side in ("q", "kv"):
            arguments |= {f"cu_seqlens_{side}": starts, f"max_seqlen_{side}": max(form.lengths)}
    te = importlib.import_module(f"{package}.pytorch")
    module = te.DotProductAttention(form.heads, form.head_size, KV_HEADS, **options)
    return {
        "forward": lambda: (module(*leaves, **arguments).detach(),),
        "both": lambda: torch.autograd.grad(module(*leaves, **arguments), leaves, d_y),
    }


def measure(method: argparse.Namespace, name: str) -> Iterator[Row]:
    form = FORMS[name]
    rows = [sum(form.lengths)] if form.packed else [len(form.lengths), form.lengths[0]]
    leaves = [
        torch.randn(*rows, heads, form.head_size, device="cuda").bfloat16().requires_grad_()
        for heads in (form.heads, KV_HEADS, KV_HEADS)
    ]
    d_y = torch.randn_like(leaves[0]).flatten(-2)
    ours, theirs = (passes(one, form, leaves, d_y) for one in ("octile", "transformer_engine"))
    pairs = sum(min(i + 1, form.window or n) for n in form.lengths for i in range(n))
    for label, products in (("forward", 2), ("both", 7)):
        results = zip(ours[label](), theirs[label](), strict=True)
        error = max(checked_error(*pair, allowed=0.01) for pair in results)
        ms, te_ms = benchmark(method, ours[label], theirs[label])
        gigaflops = 2 * products * pairs * form.heads * form.head_size / 1e9
        row = {"form": name, "pass": label, "ms": ms, "tflops": gigaflops / ms}
        yield row | {"te_ms": te_ms, "ratio": te_ms / ms, "error": error}


def main() -> None:
    parser = make_parser(__doc__, list(FORMS), "FORM")
    arguments = parser.parse_args()
    if unknown := set(arguments.shapes) - set(FORMS):
        parser.error(f"the forms are {', '.join(FORMS)}, not {', '.join(unknown)}")
    load_ops(arguments.ops)
    table = Table(COLUMNS, arguments.json)
    for name in arguments.shapes:
        for row in measure(arguments, name):
            table.add(row)


if __name__ == "__main__":
    main()
