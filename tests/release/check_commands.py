"""Gives an `octile` command the calls that a release answered, on the files that it stored."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pins import differences, line_differences
from workspace import CommandError, Workspace


def check_flags(workspace: Workspace, command: str, pinned: dict[str, list[str]]) -> Iterator[str]:
    flags = workspace.flags(command)
    for name, choices in pinned.items():
        if name not in flags:
            yield f"{name} is gone"
        elif flags[name]:  # a list that grows long may leave the help; the calls use each choice
            yield from (f"{name} {lost} is gone" for lost in choices if lost not in flags[name])


def check_call(workspace: Workspace, call: dict[str, Any]) -> Iterator[str]:
    tolerance = call["tolerance"]
    try:
        lines = workspace.lines(call["arguments"].split(), call.get("environment"))
        *earlier, summary = call["lines"]
        yield from line_differences(earlier, lines, tolerance)
        if call["arguments"] == "compile --list":  # has no summary
            yield from line_differences([summary], lines, tolerance)
        else:
            yield from differences(summary, lines[-1], tolerance)
        for name, pinned in call.get("files", {}).items():
            for difference in line_differences(pinned, workspace.read(name), tolerance):
                yield f"{name}: {difference}"
    except (CommandError, FileNotFoundError) as error:
        yield str(error)


def check(workspace: Workspace, release: Path, only: str) -> Iterator[str]:
    workspace.restore(release / "stored")
    for command, flags in json.loads((release / "flags.json").read_text()).items():
        yield from (f"octile {command}: {d}" for d in check_flags(workspace, command, flags))
    for call in json.loads((release / "commands.json").read_text()):
        if only in call["arguments"]:
            yield from (f"octile {call['arguments']}: {d}" for d in check_call(workspace, call))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("octile", help="the executable")
    parser.add_argument("release", type=Path, help="a release's folder")
    parser.add_argument("--only", default="", help="make only the calls that contain this text")
    arguments = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        workspace = Workspace(arguments.octile, Path(folder))
        for failure in check(workspace, arguments.release, arguments.only):
            print(failure, flush=True)
            failures += 1
    sys.exit(f"{failures} differences from the release" if failures else 0)


if __name__ == "__main__":
    main()
