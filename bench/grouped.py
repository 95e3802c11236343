#!/usr/bin/env python3
"""Times the grouped FP8 GEMM, on even and skewed groups: Octile's beside PyTorch's."""

import itertools

import torch

from attention import milliseconds
from command import Table, make_parser, run_octile

SHAPES = ["16x32768x4096x2048", "64x65536x1024x4096", "8x16384x3072x768"]
COLUMNS = {"shape": "", "groups": "", "tflops": ".0f", "torch_tflops": ".0f", "ratio": ".3f"}
ALIGNMENT = 128


def group_ends(groups: int, rows: int, skewed: bool) -> list[int]:
    """As `octile bench moe` has them: if skewed, group i's share goes as 1 / (i + 1)."""
    sums = list(itertools.accumulate(1 / (i + 1) if skewed else 1.0 for i in range(groups)))
    return [int(rows // ALIGNMENT * (part / sums[-1]) + 0.5) * ALIGNMENT for part in sums]


def time_torch(groups: int, m: int, n: int, k: int, skewed: bool) -> float:
    a = torch.randn(m, k, device="cuda").to(torch.float8_e4m3fn)
    b = torch.randn(groups, n, k, device="cuda").to(torch.float8_e4m3fn).transpose(1, 2)
    a_scale, b_scale = torch.ones(m, device="cuda"), torch.ones(groups, n, device="cuda")
    ends = torch.tensor(group_ends(groups, m, skewed), device="cuda", dtype=torch.int32)
    return milliseconds(
        lambda: torch._scaled_grouped_mm(
            a, b, a_scale, b_scale, offs=ends, out_dtype=torch.bfloat16, use_fast_accum=True
        )
    )


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="GROUPSxMxNxK")
    arguments = parser.parse_args()

    table = Table(COLUMNS, arguments.json)
    for shape in arguments.shapes:
        command = ("bench", "moe", "--device=cuda", f"--shape={shape}", "--only=fp8 fprop")
        *rows, _ = run_octile(arguments.octile, *command)
        groups, m, n, k = map(int, shape.split("x"))
        for row in rows:
            spread = row["variant"].split()[-1]
            peer_ms = time_torch(groups, m, n, k, skewed=spread == "skewed")
            gigaflops = row["flops"] / 1e9
            rates = {"tflops": gigaflops / row["ms"], "torch_tflops": gigaflops / peer_ms}
            table.add({"shape": shape, "groups": spread, **rates, "ratio": peer_ms / row["ms"]})


if __name__ == "__main__":
    main()
