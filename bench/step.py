#!/usr/bin/env python3
"""Times whole training steps of Octile and of PyTorch, on uniformly random tokens.

Speed and memory are relative to the last peer named. Peers need PyTorch.
"""

import argparse
import array
import contextlib
import dataclasses
import json
import multiprocessing
import random
import statistics
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from charts import draw_bars
from command import MODES, Row, Table, make_parser, run_octile
from workloads import WARM_UP_STEPS, WORKLOADS, Measurement, Workload

COLUMNS = {
    "preset": "",
    "side": "",
    "ms": ".2f",
    "peak_gib": ".2f",
    "speed": ".3f",
    "memory": ".3f",
}
CHART_LABELS = {
    "torch eager": "PyTorch eager in BF16",
    "torch compiled": "torch.compile in BF16",
    "octile bf16": "Octile in BF16",
    "octile fp8": "Octile in FP8",
}


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--presets", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--modes", nargs="*", choices=MODES, default=["bf16", "fp8"])
    peers = ["eager", "compiled"]
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--device", choices=WARM_UP_STEPS, default="cuda")
    parser.add_argument("--batch", type=int, help="instead of each preset's")
    parser.add_argument("--steps", type=int, help="how many to time")
    parser.add_argument("--rounds", type=int, default=1, help="alternate the sides this often")
    parser.add_argument("--tune", action="store_true", help="run `octile warmup` first")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the speeds")
    arguments = parser.parse_args()
    if arguments.chart and not arguments.peers:
        parser.error("--chart needs a peer, to which the speeds are relative")
    return arguments


def write_inputs(folder: Path, preset: str, work: Workload) -> Path:
    """Returns a config file, with its data beside it."""
    for name, count in (("train.u16", 1 << 21), ("held-out.u16", work.batch * work.length + 1)):
        ids = random.Random(name).choices(range(work.vocabulary), k=count)
        (folder / name).write_bytes(array.array("H", ids).tobytes())
    shared = ("vocabulary", "width", "heads", "layers", "batch", "tied_head", "clip")
    settings = {key: getattr(work, key) for key in shared}
    settings.update(preset=preset, seq=work.length, data="train.u16", val_data="held-out.u16")
    (folder / "config.json").write_text(json.dumps(settings))
    return folder / "config.json"


def measure_octile(arguments: argparse.Namespace, flags: list[str], work: Workload) -> Measurement:
    warm_up = WARM_UP_STEPS[arguments.device]
    if arguments.tune:
        run_octile(arguments.octile, "warmup", *flags)
    lines = run_octile(arguments.octile, "train", *flags, f"--steps={warm_up + work.timed_steps}")
    if lines[-1]["skipped_steps"]:
        raise SystemExit(f"steps were skipped, so their time means nothing: {lines[-1]}")
    times = [line["ms"] for line in lines if "ms" in line]
    return Measurement(statistics.mean(times[warm_up:]), lines[-1]["peak_bytes"])


def call_peer(function: str, work: Workload, peer: str, device: str) -> Measurement | None:
    import torch_gpt  # only in the peers' own processes

    result: Measurement | None = getattr(torch_gpt, function)(work, peer == "compiled", device)
    return result


def to_row(side: str, measured: Measurement, baseline: Measurement | None) -> Row:
    row: Row = {"side": side, "ms": measured.milliseconds}
    if measured.peak_bytes:
        row["peak_gib"] = measured.peak_bytes / 2**30
    if baseline:
        row["speed"] = baseline.milliseconds / measured.milliseconds
    if baseline and baseline.peak_bytes and measured.peak_bytes:
        row["memory"] = measured.peak_bytes / baseline.peak_bytes
    return row


def compare(
    arguments: argparse.Namespace,
    preset: str,
    work: Workload,
    peers: dict[str, ProcessPoolExecutor],
) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        config = write_inputs(Path(folder), preset, work)
        flags = [f"--config={config}", f"--device={arguments.device}"]
        for _ in range(arguments.rounds):
            results = {
                peer: process.submit(call_peer, "measure", work, peer, arguments.device).result()
                for peer, process in peers.items()
            }
            baseline = results[arguments.peers[-1]] if peers else None
            for peer, measured in results.items():
                assert measured is not None
                yield {"preset": preset, **to_row(f"torch {peer}", measured, baseline)}
            for mode in arguments.modes:
                measured = measure_octile(arguments, flags + MODES[mode], work)
                yield {"preset": preset, **to_row(f"octile {mode}", measured, baseline)}


def chart(rows: list[Row], baseline: str) -> str:
    """Of the peers, and of those modes that keep their type of weights and head."""
    speeds: dict[str, dict[str, float]] = {}
    for row in rows:
        if label := CHART_LABELS.get(row["side"]):
            speeds.setdefault(row["preset"], {})[label] = row["speed"]
    return draw_bars(f"Speed of a training step, over {CHART_LABELS[f'torch {baseline}']}", speeds)


def main() -> None:
    arguments = parse_arguments()
    overrides = {"batch": arguments.batch, "timed_steps": arguments.steps}
    overrides = {key: value for key, value in overrides.items() if value}
    works = {name: dataclasses.replace(WORKLOADS[name], **overrides) for name in arguments.presets}

    # Each peer has a process of its own. They all start and compile at once, then run in turn.
    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {
            name: {p: stack.enter_context(ProcessPoolExecutor(1, spawn)) for p in arguments.peers}
            for name in works
        }
        preparing = [
            process.submit(call_peer, "prepare", works[name], peer, arguments.device)
            for name, peers in processes.items()
            for peer, process in peers.items()
        ]
        for future in preparing:
            future.result()
        table = Table(COLUMNS, arguments.json)
        for name, work in works.items():
            for row in compare(arguments, name, work, processes[name]):
                table.add(row)
    if arguments.chart:
        arguments.chart.write_text(chart(table.rows, arguments.peers[-1]))


if __name__ == "__main__":
    main()
