#!/usr/bin/env python3
"""Times the grouped FP8 GEMM, on even and skewed groups: Octile's beside PyTorch's."""

import argparse
import itertools
from collections.abc import Callable

import torch

from command import Row, Table
from timing import benchmark, checked_error, load_ops, make_parser

SHAPES = ["16x32768x4096x2048", "64x65536x1024x4096", "8x16384x3072x768"]
COLUMNS = {
    "shape": "",
    "groups": "",
    "tflops": ".0f",
    "torch_tflops": ".0f",
    "ratio": ".3f",
    "error": ".1e",
}
ALIGNMENT = 128


def group_ends(groups: int, rows: int, skewed: bool) -> list[int]:
    """As `octile bench moe` has them: if skewed, group i's share goes as 1 / (i + 1)."""
    sums = list(itertools.accumulate(1 / (i + 1) if skewed else 1.0 for i in range(groups)))
    return [int(rows // ALIGNMENT * (part / sums[-1]) + 0.5) * ALIGNMENT for part in sums]


def compare(
    method: argparse.Namespace, grouped_gemm: Callable[..., None], shape: str, skewed: bool
) -> Row:
    groups, m, n, k = map(int, shape.split("x"))
    with torch.device("cuda"):
        a = torch.randn(m, k).to(torch.float8_e4m3fn)
        b = torch.randn(groups, n, k).to(torch.float8_e4m3fn)
        c = torch.empty(m, n, dtype=torch.bfloat16)
        ends = torch.tensor(group_ends(groups, m, skewed), dtype=torch.int32)
        a_scale, b_scales = torch.rand(1) + 0.5, torch.rand(groups) + 0.5
    # PyTorch takes only a scale for each row.
    row_scales = a_scale.repeat(m), b_scales[:, None].repeat(1, n)

    def ours() -> None:
        scales = {"a_inverse_scale": a_scale, "b_inverse_scale": b_scales}
        grouped_gemm(a=a, b=b, c=c, group_ends=ends, **scales)

    def theirs() -> torch.Tensor:
        return torch._scaled_grouped_mm(
            a, b.mT, *row_scales, offs=ends, out_dtype=torch.bfloat16, use_fast_accum=True
        )

    ms, peer_ms = benchmark(method, ours, theirs)
    gigaflops = 2 * m * n * k / 1e9
    return {
        "shape": shape,
        "groups": "skewed" if skewed else "even",
        "tflops": gigaflops / ms,
        "torch_tflops": gigaflops / peer_ms,
        "ratio": peer_ms / ms,
        "error": checked_error(c, theirs(), allowed=0.01),
    }


def main() -> None:
    arguments = make_parser(__doc__, SHAPES, "GROUPSxMxNxK").parse_args()
    (grouped_gemm,) = load_ops(arguments.ops, "grouped_gemm")
    table = Table(COLUMNS, arguments.json)
    for shape, skewed in itertools.product(arguments.shapes, (False, True)):
        table.add(compare(arguments, grouped_gemm, shape, skewed))


if __name__ == "__main__":
    main()
