#!/usr/bin/env python3
"""Times the mask of examples/custom_mask.cpp against Octile's own packed attention, on the same
documents. A ratio above 1 means that the example is faster."""

import argparse
import functools
from collections.abc import Callable, Iterator

import torch

from attention import tabulate
from command import Row
from timing import benchmark, checked_error, make_parser

SHAPES = ["16x16x1024x128", "8x16x4096x128", "16x16x2048x64"]
COLUMNS = {"shape": "", "pass": "", "custom_ms": ".3f", "built_in_ms": ".3f", "ratio": ".3f"}


def compare(
    method: argparse.Namespace,
    forward: Callable[..., None],
    backward: Callable[..., None],
    shape: str,
) -> Iterator[Row]:
    documents, heads, length, size = map(int, shape.split("x"))
    tokens = documents * length

    def tensors(*names: str) -> dict[str, torch.Tensor]:
        whole = torch.randn(len(names), 1, tokens, heads, size, device="cuda", dtype=torch.bfloat16)
        return dict(zip(names, whole.transpose(2, 3), strict=True))

    starts = torch.arange(0, tokens + 1, length, device="cuda", dtype=torch.int32)
    begins = starts[:-1].repeat_interleave(length)
    inputs = tensors("q", "k", "v", "d_o")
    sides = [
        {"log_sum": torch.empty(1, heads, tokens, device="cuda"), **inputs, **layout}
        | tensors("o", "d_q", "d_k", "d_v")
        for layout in (
            {"begins": begins, "ends": begins + length},
            {"cu_seqlens_q": starts, "cu_seqlens_k": starts},
        )
    ]
    for name, op, results in (("forward", forward, "o"), ("backward", backward, "d_q d_k d_v")):
        ms, built_in_ms = benchmark(method, *(functools.partial(op, **side) for side in sides))
        for result in results.split():
            checked_error(sides[0][result], sides[1][result], allowed=0.01)
        times = {"custom_ms": ms, "built_in_ms": built_in_ms, "ratio": built_in_ms / ms}
        yield {"shape": shape, "pass": name, **times}


if __name__ == "__main__":
    parser = make_parser(__doc__, SHAPES, "DOCUMENTSxHEADSxLENGTHxSIZE")
    tabulate(parser.parse_args(), COLUMNS, compare)
