#!/usr/bin/env python3
"""Times an ordinary PyTorch training loop on Octile's TransformerLayer, beside its peers'.

The embeddings, the head and the optimizer are the same, and no side has a CUDA graph. A "fast" side
has fast accumulation in the backward pass too. "octile-loss" adds linear_cross_entropy to that,
where every other side has a compiled loss. Speed is relative to the first side. Needs a GPU and the
installed package.
"""

import argparse
import dataclasses
import functools
import sys
import time

import torch
from torch import Tensor

import octile.pytorch as te
from command import Table, table_parser
from te_blocks import Blocks
from timing import require_gpu
from torch_gpt import Gpt, Head
from torch_step import Step, release_memory, step_of
from workloads import WORKLOADS, Workload

# The package and the recipe.
LAYERS = {
    "te": ("transformer_engine", "delayed"),
    "te-fast": ("transformer_engine", "fast"),
    "octile-bf16": ("octile", "delayed"),
    "octile-fp8": ("octile", "delayed"),
    "octile-fast": ("octile", "fast"),
    "octile-loss": ("octile", "fast"),
}
SIDES = ("eager", "compiled", "torchao", *LAYERS)
PEERS = {
    "tutorial": "eager",
    "gpt2": "compiled",
    "wide": "torchao",
    "llama-1b": "te",
    "llama-8b-quarter": "te",
}
COLUMNS = {
    "preset": "",
    "side": "",
    "ms": ".2f",
    "host_ms": ".2f",
    "speed": ".3f",
    "peak_gib": ".2f",
    "loss": ".3f",
}
WARM_UP_STEPS = 4
LOSS_TOLERANCE = 0.05  # relative


def parse_arguments() -> argparse.Namespace:
    parser = table_parser(__doc__)
    parser.add_argument("--presets", nargs="+", choices=PEERS, default=["tutorial", "wide"])
    parser.add_argument("--sides", nargs="+", choices=SIDES, help="a peer and octile-fp8 otherwise")
    parser.add_argument("--batch", type=int, help="instead of each preset's")
    parser.add_argument("--layers", type=int, help="instead of each preset's")
    parser.add_argument("--steps", type=int, help="how many to time")
    parser.add_argument("--rounds", type=int, default=2, help="alternate the sides this often")
    parser.add_argument("--profile", action="store_true", help="list the last side's kernels")
    return parser.parse_args()


def fused_loss(head: Head, x: Tensor, targets: Tensor) -> Tensor:
    return te.linear_cross_entropy(head.norm(x).flatten(0, 1), head.logits.weight, targets)


def make_step(work: Workload, side: str) -> Step:
    with torch.device("cuda"):
        package, scaling = LAYERS.get(side, ("", ""))
        blocks = Blocks(work, scaling, package) if package else None
        model = Gpt(work, blocks)
    if blocks and side == "octile-bf16":
        blocks.autocast = functools.partial(te.autocast, enabled=False)
    if side == "torchao":
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model.blocks)
    if side in ("compiled", "torchao"):
        for block in model.blocks:
            block.compile()
    if side == "octile-loss":
        model.head.norm = (te.RMSNorm if work.llama else te.LayerNorm)(work.width)
        model.head.forward = functools.partial(fused_loss, model.head)  # type: ignore[method-assign]
    elif side != "eager" and not work.launch_bound:
        model.head.compile(dynamic=False)  # or else a large vocabulary's loss is slow
    return step_of(model, work, "cuda")


def time_steps(step: Step, batches: Tensor) -> dict[str, float]:
    """Also how long the host takes to queue one step, on an idle GPU."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    for number, batch in enumerate(batches):
        loss = step(batch)
        if number == 0:
            host = time.perf_counter() - start
    torch.cuda.synchronize()
    return {
        "ms": 1000 * (time.perf_counter() - start) / len(batches),
        "host_ms": 1000 * host,
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
        "loss": loss.item(),
    }


def print_profile(step: Step, batch: Tensor) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step(batch)
        torch.cuda.synchronize()
    for kernel in sorted(profile.key_averages(), key=lambda k: -k.device_time_total)[:24]:
        print(f"{kernel.device_time_total / 1000:9.3f} ms {kernel.count:5} x {kernel.key[:80]}")


def compare(arguments: argparse.Namespace, preset: str, table: Table) -> None:
    work = WORKLOADS[preset]
    work = dataclasses.replace(work, layers=arguments.layers or work.layers)
    shape = arguments.steps or work.timed_steps, arguments.batch or work.batch, work.length + 1
    batches = torch.randint(work.vocabulary, shape, device="cuda")
    sides = arguments.sides or [PEERS[preset], "octile-fp8"]
    for turn in range(1, arguments.rounds + 1):
        first: dict[str, float] = {}
        for side in sides:
            step = make_step(work, side)
            time_steps(step, batches[:WARM_UP_STEPS].flip(2))
            row = time_steps(step, batches)
            first = first or row
            table.add({"preset": preset, "side": side, **row, "speed": first["ms"] / row["ms"]})
            if not abs(row["loss"] / first["loss"] - 1) <= LOSS_TOLERANCE:
                sys.exit(f"the losses of {sides[0]} and {side} differ, so the times mean nothing")
            if arguments.profile and (turn, side) == (arguments.rounds, sides[-1]):
                print_profile(step, batches[0])
            del step
            release_memory()


def main() -> None:
    arguments = parse_arguments()
    require_gpu()
    table = Table(COLUMNS, arguments.json)
    for preset in arguments.presets:
        compare(arguments, preset, table)


if __name__ == "__main__":
    main()
