#!/usr/bin/env python3
"""Times attention with a mask and a score function in Python, beside compiled FlexAttention, in
BF16. Both have a causal window with a soft cap. A ratio above 1 means that Octile is faster."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.attention import flex_attention as flex

import octile
import octile.pytorch as te
from command import Row, Table
from octile.language.extra import libdevice
from timing import benchmark, checked_error, make_parser, prepare_gpu

SHAPES = ["2x32x8192x128x1024", "2x16x8192x256x4096", "8x32x2048x64x512"]
KV_HEADS, CAP = 8, 50.0
COLUMNS = {"shape": "", "pass": "", "ms": ".3f", "flex_ms": ".3f", "ratio": ".3f", "error": ".1e"}

Attention = Callable[..., torch.Tensor]


def both_sides(length: int, window: int, tanh: Callable[[Any], Any]) -> tuple[Attention, Attention]:
    def mask_mod(b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        return (kv_idx <= q_idx) & (q_idx - kv_idx < window)

    def our_cap(score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        return CAP * tanh(score / CAP)

    def their_cap(score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        return CAP * torch.tanh(score / CAP)

    ours = octile.jit(our_cap), te.create_block_mask(octile.jit(mask_mod), 1, 1, length, length)
    theirs = their_cap, flex.create_block_mask(mask_mod, None, None, length, length)
    torch.compiler.reset()
    compiled = torch.compile(flex.flex_attention, mode="max-autotune-no-cudagraphs", dynamic=False)
    return (
        lambda *qkv: te.flex_attention(*qkv, *ours, enable_gqa=True),
        lambda *qkv: compiled(*qkv, *theirs, enable_gqa=True),
    )


def passes(
    attention: Attention, leaves: list[torch.Tensor], d_y: torch.Tensor
) -> dict[str, Callable[[], tuple[torch.Tensor, ...]]]:
    y = attention(*leaves)
    return {
        "forward": lambda: (attention(*leaves).detach(),),
        "backward": lambda: torch.autograd.grad(y, leaves, d_y, retain_graph=True),
    }


def measure(method: argparse.Namespace, shape: str) -> Iterator[Row]:
    batch, heads, length, size, window = map(int, shape.split("x"))
    leaves = [
        torch.randn(batch, count, length, size, device="cuda").bfloat16().requires_grad_()
        for count in (heads, KV_HEADS, KV_HEADS)
    ]
    d_y = torch.randn_like(leaves[0])
    tanh = libdevice.fast_tanhf if method.fast_tanh else libdevice.tanh
    ours, theirs = (passes(side, leaves, d_y) for side in both_sides(length, window, tanh))
    for name in ours:
        results = zip(ours[name](), theirs[name](), strict=True)
        error = max(checked_error(*pair, allowed=0.015) for pair in results)
        ms, flex_ms = benchmark(method, ours[name], theirs[name])
        times = {"ms": ms, "flex_ms": flex_ms, "ratio": flex_ms / ms}
        yield {"shape": shape, "pass": name, **times, "error": error}


def main() -> None:
    parser = make_parser(__doc__, SHAPES, "BATCHxHEADSxLENGTHxSIZExWINDOW")
    parser.add_argument(
        "--fast-tanh", action="store_true", help="give Octile alone the hardware's approximation"
    )
    arguments = parser.parse_args()
    prepare_gpu()
    torch._functorch.config.donated_buffer = False  # so that a backward pass can be repeated
    table = Table(COLUMNS, arguments.json)
    for shape in arguments.shapes:
        for row in measure(arguments, shape):
            table.add(row)


if __name__ == "__main__":
    main()
