#!/usr/bin/env python3
"""Times an ordinary PyTorch training loop on Octile's TransformerLayer, beside stock PyTorch's.

Only the blocks differ: the embeddings, the head, the loss and the optimizer are the same, and no
side has a CUDA graph. Speed is relative to the first side. Needs a GPU and the installed package.
"""

import argparse
import time

import torch
from torch import Tensor, nn

import octile.pytorch as te
from command import Table, table_parser
from timing import require_gpu
from torch_gpt import Gpt
from torch_step import Step, release_memory, step_of
from workloads import WARM_UP_STEPS, WORKLOADS, Workload

SIDES = ("eager", "compiled", "torchao", "octile-bf16", "octile-fp8")
PEERS = {"tutorial": "eager", "gpt2": "compiled", "wide": "torchao"}
COLUMNS = {"preset": "", "side": "", "ms": ".2f", "host_ms": ".2f", "speed": ".3f"}


def parse_arguments() -> argparse.Namespace:
    parser = table_parser(__doc__)
    parser.add_argument("--presets", nargs="+", choices=PEERS, default=["tutorial", "wide"])
    parser.add_argument("--sides", nargs="+", choices=SIDES, help="a peer and octile-fp8 otherwise")
    parser.add_argument("--batch", type=int, help="instead of each preset's")
    parser.add_argument("--steps", type=int, help="how many to time")
    parser.add_argument("--rounds", type=int, default=2, help="alternate the sides this often")
    parser.add_argument("--profile", action="store_true", help="list the last side's kernels")
    return parser.parse_args()


def octile_block(work: Workload) -> nn.Module:
    """With the same parameters as the stock block: one matrix for queries, keys and values."""
    return te.TransformerLayer(
        work.width,
        4 * work.width,
        work.heads,
        hidden_dropout=0,
        attention_dropout=0,
        attn_input_format="bshd",
        fuse_qkv_params=True,
        qkv_weight_interleaved=False,
    )


def make_step(work: Workload, side: str) -> Step:
    with torch.device("cuda"):
        model = Gpt(work)
    if side.startswith("octile"):
        model.blocks = nn.Sequential(*(octile_block(work) for _ in range(work.layers)))
    if side == "torchao":
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model.blocks)
    if side in ("compiled", "torchao"):
        for block in model.blocks:
            block.compile()
    # A large vocabulary's loss is slow unless it is compiled, whatever the blocks are.
    if side != "eager" and not work.launch_bound:
        model.head.compile()

    step = step_of(model, work, "cuda")
    return te.autocast(enabled=side == "octile-fp8")(step)


def time_steps(step: Step, batches: Tensor) -> dict[str, float]:
    """Also how long the host takes to queue one step, on an idle GPU."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    for number, batch in enumerate(batches):
        step(batch)
        if number == 0:
            host = time.perf_counter() - start
    torch.cuda.synchronize()
    return {"ms": 1000 * (time.perf_counter() - start) / len(batches), "host_ms": 1000 * host}


def print_profile(step: Step, batch: Tensor) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step(batch)
        torch.cuda.synchronize()
    for kernel in sorted(profile.key_averages(), key=lambda k: -k.device_time_total)[:24]:
        print(f"{kernel.device_time_total / 1000:9.3f} ms {kernel.count:5} x {kernel.key[:80]}")


def compare(arguments: argparse.Namespace, preset: str, table: Table) -> None:
    work = WORKLOADS[preset]
    shape = arguments.steps or work.timed_steps, arguments.batch or work.batch, work.length + 1
    batches = torch.randint(work.vocabulary, shape, device="cuda")
    sides = arguments.sides or [PEERS[preset], "octile-fp8"]
    steps = {side: make_step(work, side) for side in sides}
    for step in steps.values():
        time_steps(step, batches[: WARM_UP_STEPS["cuda"]])
    for _ in range(arguments.rounds):
        rows = {side: time_steps(step, batches) for side, step in steps.items()}
        for side, row in rows.items():
            speed = rows[sides[0]]["ms"] / row["ms"]
            table.add({"preset": preset, "side": side, **row, "speed": speed})
    if arguments.profile:
        print_profile(steps[sides[-1]], batches[0])


def main() -> None:
    arguments = parse_arguments()
    require_gpu()
    table = Table(COLUMNS, arguments.json)
    for preset in arguments.presets:
        compare(arguments, preset, table)
        release_memory()


if __name__ == "__main__":
    main()
