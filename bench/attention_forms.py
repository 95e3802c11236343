#!/usr/bin/env python3
"""Times causal attention in the forms that models use, through the PyTorch package, in BF16.
Rates count only the pairs of tokens that the mask lets through."""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

import octile.pytorch as te
from command import Row, Table
from timing import benchmark, load_ops, make_parser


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
    "window": Form([8192] * 2, 32, 128, window=1024),
    "head-256": Form([8192] * 2, 16, 256),
    "packed": Form([4096, 2048] + [512] * 8 + [128] * 48, 32, 128, packed=True),
    "packed-uneven": Form([3001, 1777, *range(37, 700, 23)] + [0] * 96, 32, 128, packed=True),
}
COLUMNS = {"form": "", "pass": "", "ms": ".3f", "tflops": ".0f"}


def measure(method: argparse.Namespace, name: str) -> Iterator[Row]:
    form = FORMS[name]
    rows = [sum(form.lengths)] if form.packed else [len(form.lengths), form.lengths[0]]
    leaves = [
        torch.randn(*rows, heads, form.head_size, device="cuda").bfloat16().requires_grad_()
        for heads in (form.heads, KV_HEADS, KV_HEADS)
    ]
    options: dict[str, Any] = {"qkv_format": "bshd", "window_size": (form.window - 1, 0)}
    if form.packed:
        starts = torch.tensor([0, *form.lengths], device="cuda").cumsum(0).int()
        options |= {"qkv_format": "thd", "cu_seqlens_q": starts, "cu_seqlens_kv": starts}
    module = te.DotProductAttention(form.heads, form.head_size, KV_HEADS)

    def forward() -> Any:
        return module(*leaves, **options)

    d_y = torch.randn_like(forward())
    times = benchmark(method, forward, lambda: torch.autograd.grad(forward(), leaves, d_y))
    pairs = sum(min(i + 1, form.window or n) for n in form.lengths for i in range(n))
    for label, products, ms in zip(("forward", "both"), (2, 7), times, strict=True):
        gigaflops = 2 * products * pairs * form.heads * form.head_size / 1e9
        yield {"form": name, "pass": label, "ms": ms, "tflops": gigaflops / ms}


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
