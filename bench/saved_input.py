#!/usr/bin/env python3
"""Measures what save_original_input does to the peak memory and time of a chain of FP8 layers.

ReLU keeps its output, which is the next layer's input. GELU keeps its own input instead, so there
the option costs memory. Needs a GPU and the installed package.
"""

import argparse
import itertools
import statistics
import sys
from typing import NamedTuple

import torch
import torch.nn.functional as F

import octile.pytorch as te
from command import Row, Table, table_parser
from octile.common.recipe import DelayedScaling, Float8BlockScaling, Float8CurrentScaling
from timing import mark, require_gpu
from torch_step import release_memory

LAYERS = ("Linear", "GroupedLinear")
ACTIVATIONS = {"relu": F.relu, "gelu": F.gelu}
RECIPES = {"delayed": DelayedScaling, "current": Float8CurrentScaling, "block": Float8BlockScaling}
COLUMNS = {
    "layer": "",
    "activation": "",
    "recipe": "",
    "mib_off": ".0f",
    "mib_on": ".0f",
    "memory_share": ".3f",
    "time_share": ".3f",
}
GROUPS = 8
STEPS = 7
SPREAD_MIB = 3  # a chain may straddle two of delayed scaling's tables, of 2 MiB each


class Case(NamedTuple):
    layer: str
    activation: str
    recipe: str


class Measurement(NamedTuple):
    mib: float
    ms: float
    gradients: torch.Tensor  # of the weights, on the host


def parse_arguments() -> argparse.Namespace:
    parser = table_parser(__doc__)
    parser.add_argument("--layers", type=int, default=12, help="in the chain (12)")
    parser.add_argument("--tokens", type=int, default=65536, help="(65536)")
    parser.add_argument("--width", type=int, default=2048, help="(2048)")
    return parser.parse_args()


def measure(sizes: argparse.Namespace, case: Case, save_original_input: bool) -> Measurement:
    """The peak is all that PyTorch's allocator was asked for, weights and gradients included."""
    release_memory()
    torch.manual_seed(0)
    x = torch.randn(sizes.tokens, sizes.width, dtype=torch.bfloat16, device="cuda")
    x.requires_grad_()
    groups, splits = [], []
    if case.layer == "GroupedLinear":
        groups, splits = [GROUPS], [[len(rows) for rows in x.tensor_split(GROUPS)]]
    options = {"save_original_input": save_original_input, "params_dtype": torch.bfloat16}
    layer_type = getattr(te, case.layer)
    chain = [layer_type(*groups, sizes.width, sizes.width, **options) for _ in range(sizes.layers)]

    def step() -> None:
        y = x
        with te.autocast(recipe=RECIPES[case.recipe]()):
            for layer in chain:
                y = ACTIVATIONS[case.activation](layer(y, *splits))
        y.backward(x.detach())

    step()
    torch.cuda.reset_peak_memory_stats()
    marks = [mark()]
    for _ in range(STEPS):
        step()
        marks.append(mark())
    torch.cuda.synchronize()
    ms = statistics.median(start.elapsed_time(stop) for start, stop in itertools.pairwise(marks))
    mib = torch.cuda.memory_stats()["requested_bytes.all.peak"] / 2**20
    gradients = [p.grad for layer in chain for p in layer.parameters() if p.dim() == 2]
    return Measurement(mib, ms, torch.cat(gradients).cpu())


def compare(sizes: argparse.Namespace, case: Case) -> Row:
    """Each side runs twice, in an order that cancels a drift of the clock."""
    off, on, on_again, off_again = (measure(sizes, case, s) for s in (False, True, True, False))
    if not (off.gradients.any() and torch.equal(off.gradients, on.gradients)):
        sys.exit(f"the weights' gradients differ, or are zero, in {case}")
    spread = max(abs(off.mib - off_again.mib), abs(on.mib - on_again.mib))
    if spread > SPREAD_MIB:
        sys.exit(f"a peak moved by {spread:.1f} MiB between runs of {case}")
    return {
        **case._asdict(),
        "mib_off": off.mib,
        "mib_on": on.mib,
        "memory_share": on.mib / off.mib,
        "time_share": (on.ms + on_again.ms) / (off.ms + off_again.ms),
    }


def main() -> None:
    arguments = parse_arguments()
    require_gpu()
    table = Table(COLUMNS, arguments.json)
    for case in itertools.product(LAYERS, ACTIVATIONS, RECIPES):
        table.add(compare(arguments, Case(*case)))


if __name__ == "__main__":
    main()
