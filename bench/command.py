"""What the benchmark scripts share: calling the built command, and printing rows."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Row = dict[str, Any]

BUILD = Path(__file__).resolve().parents[1] / "build"

# Flags of `octile train`, by a short name.
MODES = {
    "fp32": ["--precision=fp32"],
    "bf16": ["--precision=bf16"],
    "fp8": ["--precision=fp8"],
    "fp8-head": ["--precision=fp8", "--fp8-head"],
    "lean": ["--precision=fp8", "--memory=lean"],
    "lean-fp8-head": ["--precision=fp8", "--memory=lean", "--fp8-head"],
    "recompute": ["--precision=fp8", "--recompute"],
    "current": ["--precision=fp8", "--recipe=current"],
    "block": ["--precision=fp8", "--recipe=block"],
    "mxfp8": ["--precision=fp8", "--recipe=mxfp8"],
    "nvfp4": ["--precision=fp8", "--recipe=nvfp4"],
    "moe-bf16": ["--precision=bf16", "--experts=8", "--top-k=2"],
    "moe-fp8": ["--precision=fp8", "--experts=8", "--top-k=2"],
}


def table_parser(description: str | None) -> argparse.ArgumentParser:
    """For any script that prints a Table."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print JSON Lines, not a table")
    return parser


def make_parser(description: str | None) -> argparse.ArgumentParser:
    """For one that also calls the built command."""
    built = BUILD / "octile"
    parser = table_parser(description)
    parser.add_argument("--octile", default=str(built), help="the executable (build/octile)")
    return parser


def run_octile(executable: str, *arguments: str) -> list[Row]:
    """Its JSON lines. If it fails, exits with its message."""
    if not Path(executable).is_file():
        sys.exit(f"{executable} does not exist; scripts/build makes it")
    result = subprocess.run([executable, *arguments, "--json"], capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"octile {' '.join(arguments)} failed:\n{result.stderr[-2000:]}")
    return [json.loads(line) for line in result.stdout.splitlines()]


class Table:
    """Prints each row as it comes, so that a later failure loses nothing."""

    def __init__(self, formats: dict[str, str], as_json: bool) -> None:
        self.formats, self.as_json = formats, as_json
        self.rows: list[Row] = []
        if not as_json:
            self.print_cells(list(formats))

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if self.as_json:
            print(json.dumps(row), flush=True)
        else:
            self.print_cells(
                [format(row[k], f) if k in row else "" for k, f in self.formats.items()]
            )

    @staticmethod
    def print_cells(cells: list[str]) -> None:
        print(" ".join(f"{cell:>16}" for cell in cells), flush=True)
