#!/usr/bin/env python3
"""Times whole training steps of Octile and of its peers, on uniformly random tokens.

Speed and memory are relative to the last peer named. Peers need PyTorch; `torchao` also needs
torchao, and `te` and `te-block` need Transformer Engine. A peer that cannot run has no row.
"""

import argparse
import array
import dataclasses
import json
import math
import random
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from charts import draw_bars
from command import MODES, Row, Table, make_parser, run_octile
from peers import PEERS, Peer, PeerProcess, notify, prepare_all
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
    **{peer.side: peer.label for peer in PEERS.values()},
    "octile bf16": "Octile in BF16",
    "octile fp8": "Octile in FP8",
    "octile block": "Octile, block scaling",
}


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    presets = ["tutorial", "gpt2", "wide"]
    parser.add_argument("--presets", nargs="+", choices=WORKLOADS, default=presets)
    parser.add_argument("--modes", nargs="*", choices=MODES, default=["bf16", "fp8"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["eager", "compiled"])
    parser.add_argument("--device", choices=WARM_UP_STEPS, default="cuda")
    parser.add_argument("--batch", type=int, help="instead of each preset's")
    parser.add_argument("--steps", type=int, help="how many to time")
    parser.add_argument("--rounds", type=int, default=1, help="alternate the sides this often")
    parser.add_argument("--tune", action="store_true", help="run `octile warmup` first")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="also draw the ratios")
    arguments = parser.parse_args()
    if arguments.chart and not arguments.peers:
        parser.error("--chart needs a peer, to which the figures are relative")
    return arguments


def write_inputs(folder: Path, preset: str, work: Workload) -> Path:
    """Returns a config file, with its data beside it."""
    suffix, type_code = ("u16", "H") if work.vocabulary <= 1 << 16 else ("u32", "I")
    data, held_out = f"train.{suffix}", f"held-out.{suffix}"
    for name, count in ((data, 1 << 21), (held_out, work.batch * work.length + 1)):
        ids = random.Random(name).choices(range(work.vocabulary), k=count)
        (folder / name).write_bytes(array.array(type_code, ids).tobytes())
    shared = ["vocabulary", "width", "heads", "layers", "batch", "tied_head", "clip"]
    shared += [key for key in ("kv_heads", "hidden", "experts", "top_k") if getattr(work, key)]
    settings = {key: getattr(work, key) for key in shared}
    settings.update(preset=preset, seq=work.length, data=data, val_data=held_out)
    settings["fp8_head"] = False  # as the peers have it, unless a mode asks for it
    (folder / "config.json").write_text(json.dumps(settings))
    return folder / "config.json"


def measure_octile(arguments: argparse.Namespace, flags: list[str], work: Workload) -> Measurement:
    warm_up = WARM_UP_STEPS[arguments.device]
    if arguments.tune:
        run_octile(arguments.octile, "warmup", *flags)
    lines = run_octile(arguments.octile, "train", *flags, f"--steps={warm_up + work.timed_steps}")
    if lines[-1]["skipped_steps"]:
        raise SystemExit(f"steps were skipped, so their time means nothing: {lines[-1]}")
    steps = [line for line in lines if "ms" in line]
    if steps[-1]["loss"] is None or not math.isfinite(steps[-1]["loss"]):
        raise SystemExit(f"the loss is not finite, so the time means nothing: {steps[-1]}")
    times = [step["ms"] for step in steps]
    return Measurement(statistics.mean(times[warm_up:]), lines[-1]["peak_bytes"])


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
    peers: list[PeerProcess],
) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        config = write_inputs(Path(folder), preset, work)
        flags = [f"--config={config}", f"--device={arguments.device}"]
        for _ in range(arguments.rounds):
            results = {p.peer: measured for p in peers if (measured := p.run("measure"))}
            baseline = results.get(PEERS[arguments.peers[-1]]) if results else None
            for peer, measured in results.items():
                yield {"preset": preset, **to_row(peer.side, measured, baseline)}
            for mode in arguments.modes:
                measured = measure_octile(arguments, flags + MODES[mode], work)
                yield {"preset": preset, **to_row(f"octile {mode}", measured, baseline)}


def write_chart(path: Path, rows: list[Row], baseline: Peer) -> None:
    """Of the peers, and of those modes that keep their type of weights and head."""
    panels: dict[str, dict[str, dict[str, float]]] = {}
    for column, subject in (("speed", "Speed"), ("memory", "Peak memory")):
        title = f"{subject} of a training step, over {baseline.label}"
        for row in rows:
            if column in row and (label := CHART_LABELS.get(row["side"])):
                panels.setdefault(title, {}).setdefault(row["preset"], {})[label] = row[column]
    if not panels:
        raise SystemExit(f"there is no chart, since {baseline.side} has no row")
    path.write_text(draw_bars(panels))


def start_peers(
    arguments: argparse.Namespace, preset: str, work: Workload
) -> Iterator[PeerProcess]:
    for name in dict.fromkeys(arguments.peers):
        if reason := PEERS[name].why_not(work, arguments.device):
            notify(preset, PEERS[name], reason)
        else:
            yield PeerProcess(preset, PEERS[name], work, arguments.device)


def main() -> None:
    arguments = parse_arguments()
    overrides = {"batch": arguments.batch, "timed_steps": arguments.steps}
    overrides = {key: value for key, value in overrides.items() if value}
    works = {name: dataclasses.replace(WORKLOADS[name], **overrides) for name in arguments.presets}

    peers = {name: list(start_peers(arguments, name, work)) for name, work in works.items()}
    processes = [process for group in peers.values() for process in group]
    prepare_all(processes)
    table = Table(COLUMNS, arguments.json)
    for name, work in works.items():
        for row in compare(arguments, name, work, peers[name]):
            table.add(row)
        for process in peers[name]:
            process.close()  # even an idle one holds a CUDA context
    if arguments.chart:
        write_chart(arguments.chart, table.rows, PEERS[arguments.peers[-1]])
    if failed := [f"{p.peer.side} on {p.preset}" for p in processes if p.failed]:
        raise SystemExit(f"peers failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
