#!/usr/bin/env python3
"""Times work that waits for the host, not the GPU, on Octile beside stock PyTorch.

A Linear of 256 by 256 takes both passes on 256 tokens, and a forward pass on one. Then some wide
converted Linears meet new token counts: `extra_ms` is how much longer the worst first step takes
than the later ones do. Give it an empty OCTILE_CACHE_DIR to have it compile them all.
"""

import functools
import time
from collections.abc import Callable
from typing import Any

import torch

import octile.pytorch as te
from command import Table, table_parser
from timing import require_gpu

COLUMNS = {"side": "", "both_us": ".1f", "ratio": ".2f", "one_token_us": ".1f", "extra_ms": ".1f"}
DEVICE, SIZE, WIDTH = "cuda", 256, 2048
TOKEN_COUNTS = 2048, 700, 1400, 300, 3000, 150, 5000
SIDES: dict[str, tuple[Callable[[Any], Any], bool]] = {
    "stock": (lambda layer: layer, False),
    "bf16": (te.convert_linears, False),
    "fp8": (te.convert_linears, True),
}


def seconds(work: Callable[[], object], runs: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(runs):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / runs


def best_microseconds(work: Callable[[], object], runs: int) -> float:
    return 1e6 * min(seconds(work, runs) for _ in range(7))


def step(model: Any, in_fp8: bool, x: torch.Tensor) -> None:
    if in_fp8:
        with te.autocast():
            y = model(x)
    else:
        y = model(x)
    y.backward(x)
    x.grad = None
    model.zero_grad()


def measure(convert: Callable[[Any], Any], in_fp8: bool, runs: int) -> dict[str, float]:
    def linear(inputs: int, outputs: int) -> Any:
        return convert(torch.nn.Linear(inputs, outputs, device=DEVICE, dtype=torch.bfloat16))

    def tokens(count: int, width: int) -> torch.Tensor:
        return torch.randn(count, width, device=DEVICE, dtype=torch.bfloat16, requires_grad=True)

    small, x, token = linear(SIZE, SIZE), tokens(SIZE, SIZE), tokens(1, SIZE)
    row = {"both_us": best_microseconds(functools.partial(step, small, in_fp8, x), runs)}
    with torch.no_grad(), te.autocast(in_fp8):
        row["one_token_us"] = best_microseconds(functools.partial(small, token), runs)

    wide, extras = torch.nn.Sequential(linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH)), []
    for count in TOKEN_COUNTS:
        work = functools.partial(step, wide, in_fp8, tokens(count, WIDTH))
        first, *later = (seconds(work, 1) for _ in range(4))
        extras.append(first - min(later))
    return row | {"extra_ms": 1000 * max(extras[1:])}


def main() -> None:
    parser = table_parser(__doc__)
    parser.add_argument("--runs", type=int, default=200, help="in each of seven rounds (200)")
    arguments = parser.parse_args()
    require_gpu()
    table = Table(COLUMNS, arguments.json)
    for side, (convert, in_fp8) in SIDES.items():
        row = measure(convert, in_fp8, arguments.runs)
        stock = table.rows[0] if table.rows else row
        table.add({"side": side, **row, "ratio": row["both_us"] / stock["both_us"]})


if __name__ == "__main__":
    main()
