"""A scratch folder in which an `octile` command meets the files that a release stored."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

# Checkpoints name their data by absolute paths. In the stored ones, this stands for the folder.
FOLDER = "@FOLDER@"


class CommandError(Exception):
    pass


class Workspace:
    def __init__(self, octile: str, folder: Path) -> None:
        self.octile = os.path.abspath(shutil.which(octile) or octile)
        self.folder = folder.resolve()

    def run(self, arguments: list[str], environment: dict[str, str] | None = None) -> str:
        """Returns standard output. Any GPU is hidden, so that every machine gives the same."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OCTILE_")}
        own = {"CUDA_VISIBLE_DEVICES": "", "OCTILE_CACHE_DIR": "cache", **(environment or {})}
        result = subprocess.run(
            [self.octile, *arguments],
            cwd=self.folder,
            env=inherited | own,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode != 0:
            raise CommandError(f"status {result.returncode}: {result.stderr[-500:].strip()}")
        return result.stdout

    def lines(self, arguments: list[str], environment: dict[str, str] | None = None) -> list[Any]:
        output = self.run([*arguments, "--json"], environment)
        return [json.loads(line) for line in output.splitlines()]

    def read(self, name: str) -> list[Any]:
        """The objects of a JSON or JSON Lines file."""
        text = (self.folder / name).read_text().replace(self.quoted(), FOLDER)
        if name.endswith(".jsonl"):
            return [json.loads(line) for line in text.splitlines()]
        value = json.loads(text)
        return value if isinstance(value, list) else [value]

    def flags(self, command: str) -> dict[str, list[str]]:
        """Each flag and positional argument in the help, with its choices if those are listed."""
        text = self.run([*command.split(), "--help"])
        entries = re.findall(r"^  (?:-\w,)?([-\w]+)(?: (\S+))?", text, re.MULTILINE)
        return {name: value.split("|") if "|" in value else [] for name, value in entries}

    def remove(self, name: str) -> None:
        shutil.rmtree(self.folder / name, ignore_errors=True)

    def restore(self, stored: Path) -> None:
        shutil.copytree(stored, self.folder, symlinks=True, dirs_exist_ok=True)
        replace_in_checkpoints(self.folder, FOLDER, self.quoted())

    def store(self, stored: Path) -> None:
        shutil.rmtree(stored, ignore_errors=True)
        unread = shutil.ignore_patterns("report.html", "cache", ".*")
        shutil.copytree(self.folder, stored, symlinks=True, ignore=unread)
        replace_in_checkpoints(stored, self.quoted(), FOLDER)

    def quoted(self) -> str:
        return json.dumps(str(self.folder), ensure_ascii=False)[1:-1]


def replace_in_checkpoints(folder: Path, old: str, new: str) -> None:
    for file in folder.glob("*/step-*/checkpoint.json"):
        file.write_text(file.read_text().replace(old, new))
