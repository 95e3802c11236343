#!/usr/bin/env python3
"""Trains in several modes from the same seeds, and compares their held-out losses.

Flags that are not listed here go to `octile train`, and must include --data. `difference` is from
the first mode, or from moe-bf16 for moe-fp8.
"""

import math
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from charts import Curve, draw_curves
from command import MODES, Row, Table, make_parser, run_octile

COLUMNS = {"mode": "", "mean": ".4f", "difference": "+.4f", "skipped_steps": "", "losses": ""}


def loss_of(line: Row, key: str) -> float:
    return math.nan if line[key] is None else float(line[key])


def mean_curve(runs: list[list[Row]], key: str) -> Curve:
    """The mean over the seeds, at each step that reports `key`."""
    reports = ([line for line in lines if "step" in line and key in line] for lines in runs)
    return [
        (lines[0]["step"], statistics.fmean(loss_of(line, key) for line in lines))
        for lines in zip(*reports, strict=True)
    ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["bf16", "fp8", "lean"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=4, help="runs at once (4)")
    parser.add_argument("--curves", type=Path, metavar="FILE.svg", help="also draw the losses")
    arguments, flags = parser.parse_known_args()
    if not any(flag.startswith(("--data", "--config")) for flag in flags):
        parser.error("give --data FILE")

    def train(mode: str, seed: int) -> list[Row]:
        return run_octile(arguments.octile, "train", *flags, *MODES[mode], f"--seed={seed}")

    table = Table(COLUMNS, arguments.json)
    means: dict[str, float] = {}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = {m: [pool.submit(train, m, s) for s in arguments.seeds] for m in arguments.modes}
        for mode, futures in runs.items():
            summaries = [future.result()[-1] for future in futures]
            losses = [loss_of(summary, "validation_loss") for summary in summaries]
            means[mode] = statistics.fmean(losses)
            row: Row = {"mode": mode, "mean": means[mode], "losses": [round(x, 4) for x in losses]}
            row["skipped_steps"] = sum(summary["skipped_steps"] for summary in summaries)
            baseline = "moe-bf16" if mode.startswith("moe") else arguments.modes[0]
            if baseline != mode and baseline in means:
                row["difference"] = means[mode] - means[baseline]
            table.add(row)

    if arguments.curves:
        panels = {
            title: {
                m: mean_curve([f.result() for f in futures], key) for m, futures in runs.items()
            }
            for title, key in (("Training loss", "loss"), ("Held-out loss", "validation_loss"))
        }
        arguments.curves.write_text(draw_curves(panels))


if __name__ == "__main__":
    main()
