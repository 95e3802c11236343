"""Times one `tutorial` training step on the CPU: Octile's interpreter beside PyTorch in FP32.

The two take turns, so that both see the same machine. Prints one JSON line for each precision.
"""

import argparse
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

VOCABULARY, SEQUENCE, BATCH, WIDTH, HEADS, LAYERS = 96, 256, 16, 768, 12, 4
# Octile's first steps calibrate and compile, and it leaves them out of its own mean.
WARM_UP_STEPS = 2


def make_block() -> Any:
    return nn.ModuleDict(
        {
            "attention_norm": nn.LayerNorm(WIDTH),
            "qkv": nn.Linear(WIDTH, 3 * WIDTH),
            "projection": nn.Linear(WIDTH, WIDTH),
            "mlp": nn.Sequential(
                nn.LayerNorm(WIDTH),
                nn.Linear(WIDTH, 4 * WIDTH),
                nn.GELU(approximate="tanh"),
                nn.Linear(4 * WIDTH, WIDTH),
            ),
        }
    )


def run_block(block: Any, x: Any) -> Any:
    qkv = block.qkv(block.attention_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
    mixed = functional.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], is_causal=True)
    x = x + block.projection(mixed.transpose(1, 2).flatten(2))
    return x + block.mlp(x)


def make_torch_step() -> tuple[Callable[[], None], int]:
    """Returns a training step of the `tutorial` model, and its number of parameters."""
    model = nn.ModuleDict(
        {
            "tokens": nn.Embedding(VOCABULARY, WIDTH),
            "positions": nn.Embedding(SEQUENCE, WIDTH),
            "blocks": nn.ModuleList(make_block() for _ in range(LAYERS)),
            "head": nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY, bias=False)),
        }
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)

    def step() -> None:
        ids = torch.randint(VOCABULARY, (BATCH, SEQUENCE + 1))
        x = model.tokens(ids[:, :-1]) + model.positions.weight
        for block in model.blocks:
            x = run_block(block, x)
        functional.cross_entropy(model.head(x).flatten(0, 1), ids[:, 1:].flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, sum(parameter.numel() for parameter in model.parameters())


def time_torch(step: Callable[[], None], steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step()
    return 1000 * (time.perf_counter() - start) / steps


def run_octile(octile: Path, precision: str, steps: int) -> Any:
    command = [str(octile), "train", "--device", "cpu", "--preset", "tutorial", "--json"]
    command += ["--precision", precision, "--steps", str(WARM_UP_STEPS + steps)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(run.stderr)
    return json.loads(run.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--octile", type=Path, default=Path(__file__).parents[1] / "build/octile")
    parser.add_argument("--precision", nargs="+", default=["fp8"], choices=["fp8", "bf16", "fp32"])
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--steps", type=int, default=2, help="timed steps in a turn")
    options = parser.parse_args()

    threads = len(os.sched_getaffinity(0))
    torch.set_num_threads(threads)
    step, parameters = make_torch_step()
    step()
    for precision in options.precision:
        ours, theirs = [], []
        for _ in range(options.rounds):
            summary = run_octile(options.octile, precision, options.steps)
            if summary["parameters"] != parameters:
                raise SystemExit(
                    f"{summary['parameters']} parameters here, {parameters} in PyTorch"
                )
            ours.append(summary["ms_per_step"])
            theirs.append(time_torch(step, options.steps))
        row = {
            "precision": precision,
            "threads": threads,
            "ms": round(statistics.median(ours)),
            "peer": f"PyTorch {torch.__version__} FP32",
            "peer_ms": round(statistics.median(theirs)),
            "times_peer": round(statistics.median(ours) / statistics.median(theirs), 2),
        }
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
