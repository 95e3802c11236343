#!/usr/bin/env python3
"""Shows how step time and memory grow over a tenfold range of layers, batch and sequence length.

`ms_off_line` and `memory_off_line` are each point's distance from the straight line through the
first and the last. Time is not linear in the sequence length, since attention is quadratic.
Flags that are not listed here go to `octile train`.
"""

import json
import tempfile
from pathlib import Path

from command import Row, Table, make_parser, run_octile

BASE = {"preset": "gpt2", "layers": 6, "batch": 8, "seq": 1024}
RANGES = {"layers": [3, 12, 21, 30], "batch": [6, 24, 42, 60], "seq": [512, 2048, 3584, 5120]}
COLUMNS = {
    "setting": "",
    "value": "",
    "ms": ".2f",
    "ms_off_line": "+.1%",
    "peak_gib": ".3f",
    "memory_off_line": "+.1%",
}


def measure(octile: str, flags: list[str], setting: str, value: int) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps({**BASE, "steps": 13, setting: value}))
        summary = run_octile(octile, "train", f"--config={config}", *flags)[-1]
    measured = {"ms": summary["ms_per_step"], "peak_gib": summary["peak_bytes"] / 2**30}
    return {"setting": setting, "value": value, **measured}


def off_line(row: Row, first: Row, last: Row, key: str) -> float:
    along = (row["value"] - first["value"]) / (last["value"] - first["value"])
    return float(row[key] / (first[key] + along * (last[key] - first[key])) - 1)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--settings", nargs="+", choices=RANGES, default=list(RANGES))
    arguments, flags = parser.parse_known_args()

    table = Table(COLUMNS, arguments.json)
    for setting in arguments.settings:
        rows = [measure(arguments.octile, flags, setting, value) for value in RANGES[setting]]
        for row in rows:
            row["ms_off_line"] = off_line(row, rows[0], rows[-1], "ms")
            row["memory_off_line"] = off_line(row, rows[0], rows[-1], "peak_gib")
            table.add(row)


if __name__ == "__main__":
    main()
