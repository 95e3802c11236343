#!/usr/bin/env python3
"""Times the training steps and the decoding of two `octile` commands, which take turns on a GPU.

A ratio is the new time over the release's, so above 1 the new command is slower. The exit status is
1 if any ratio is above --limit.
"""

import argparse
import dataclasses
import functools
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from command import MODES, Row, Table, make_parser, run_octile
from step import write_inputs
from workloads import WARM_UP_STEPS, WORKLOADS

COLUMNS = {
    "case": "",
    "figure": "",
    "release_ms": ".3f",
    "ms": ".3f",
    "ratio": ".3f",
    "spread": ".3f",
}

# A preset, a mode, and what differs from the preset.
STEP_CASES: dict[str, tuple[str, str, Row]] = {
    "tutorial": ("tutorial", "fp8", {}),
    "gpt2": ("gpt2", "fp8", {}),
    "wide": ("wide", "fp8", {}),
    "bf16": ("gpt2", "bf16", {}),
    "lean": ("gpt2", "lean", {}),
    "block": ("gpt2", "block", {}),
    "experts": ("gpt2", "moe-fp8", {"layers": 4}),
    "llama": (
        "wide",
        "fp8",
        {"family": "llama", "heads": 32, "kv_heads": 8, "hidden": 8192, "layers": 4},
    ),
}
CASES = [*STEP_CASES, "decode"]

Figures = dict[str, float]  # milliseconds, by name


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("release", help="the executable to compare with")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--rounds", type=int, default=2, help="runs of each command (2)")
    parser.add_argument("--limit", type=float, default=1.02, help="the largest good ratio (1.02)")
    parser.add_argument("--decode-shape", metavar="WIDTHxHIDDENxLAYERS", help="as for bench decode")
    parser.add_argument("--caches", type=Path, metavar="DIR", help="keep both kernel caches here")
    parser.add_argument("--device", choices=WARM_UP_STEPS, default="cuda")
    parser.add_argument("--batch", type=int, help="instead of each preset's")
    parser.add_argument("--steps", type=int, help="how many to time")
    return parser.parse_args()


def time_step(flags: list[str], untimed: int, octile: str) -> Figures:
    lines = run_octile(octile, "train", *flags)
    if lines[-1]["skipped_steps"]:
        sys.exit(f"{octile} skipped steps, so their time means nothing: {lines[-1]}")
    times = [line["ms"] for line in lines if "ms" in line]
    return {"step": statistics.median(times[untimed:])}


def time_decoding(flags: list[str], octile: str) -> Figures:
    figures: Figures = {}
    for row in run_octile(octile, "bench", "decode", *flags):
        if "graph_ms" in row:
            form = row["variant"].replace("calibrated", "static")
            figures |= {form: row["ms"], f"{form} graph": row["graph_ms"]}
    return figures


def prepare(arguments: argparse.Namespace, case: str, folder: Path) -> Callable[[str], Figures]:
    flags = [f"--device={arguments.device}"]
    if case == "decode":
        shape = [f"--shape={arguments.decode_shape}"] if arguments.decode_shape else []
        return functools.partial(time_decoding, flags + shape)

    preset, mode, changes = STEP_CASES[case]
    work = dataclasses.replace(WORKLOADS[preset], batch=arguments.batch or WORKLOADS[preset].batch)
    config = write_inputs(folder, preset, work)
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    untimed = WARM_UP_STEPS[arguments.device]
    steps = untimed + (arguments.steps or (200 if work.launch_bound else 15))
    flags += [f"--config={config}", f"--steps={steps}", *MODES[mode]]
    return functools.partial(time_step, flags, untimed)


def compare(arguments: argparse.Namespace, case: str, folder: Path) -> Iterator[Row]:
    measure = prepare(arguments, case, folder)
    sides = [("release", arguments.release), ("new", arguments.octile)]
    runs: dict[str, list[Figures]] = {"release": [], "new": []}
    for _ in range(arguments.rounds):
        for side, octile in sides:
            os.environ["OCTILE_CACHE_DIR"] = str((arguments.caches or folder) / side)
            runs[side].append(measure(octile))
        sides.reverse()  # so that a card that warms up favours neither

    for figure in runs["release"][0]:
        old, new = ([run[figure] for run in runs[side]] for side in ("release", "new"))
        yield {
            "case": case,
            "figure": figure,
            "release_ms": statistics.median(old),
            "ms": statistics.median(new),
            "ratio": statistics.median(new) / statistics.median(old),
            "spread": max(max(times) / min(times) - 1 for times in (old, new)),
        }


def main() -> None:
    arguments = parse_arguments()
    table = Table(COLUMNS, arguments.json)
    with tempfile.TemporaryDirectory() as folder:
        for case in arguments.cases:
            for row in compare(arguments, case, Path(folder)):
                table.add(row)
    slower = [f"{r['case']} {r['figure']}" for r in table.rows if r["ratio"] > arguments.limit]
    if slower:
        sys.exit(f"slower than the release: {', '.join(slower)}")


if __name__ == "__main__":
    main()
