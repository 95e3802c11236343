"""Runs the built command in a scratch folder. OCTILE names the executable."""

import json
import os
import resource
import subprocess
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

OCTILE = os.environ.get("OCTILE", str(Path(__file__).resolve().parents[2] / "build" / "octile"))
TIMEOUT_SECONDS = 600

Line = dict[str, Any]


def files_up_to(size: int) -> Callable[[], None]:
    """A preexec_fn that stands in for a full disk."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


class CommandTest(unittest.TestCase):
    """Hides any GPU, so that results are the same on every machine."""

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name, "work")
        self.folder.mkdir()
        self.environment = {
            **os.environ,
            "CUDA_VISIBLE_DEVICES": "",
            "OCTILE_CACHE_DIR": str(Path(scratch.name, "cache")),
        }

    def use_fake_gpu(self, **environment: str) -> None:
        """See tests/fake_driver for the variables."""
        fake = Path(OCTILE).parent / "tests" / "liboctile_fake_driver.so"
        (self.folder / "libcuda.so.1").symlink_to(fake)
        self.environment |= {"LD_LIBRARY_PATH": str(self.folder), **environment}

    def command(self, arguments: tuple[str, ...]) -> list[str]:
        return [OCTILE, *arguments]

    def start(self, *arguments: str, **options: Any) -> "subprocess.Popen[str]":
        process = subprocess.Popen(
            self.command(arguments),
            cwd=self.folder,
            env=self.environment,
            text=True,
            errors="replace",
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def octile(self, *arguments: str, status: int = 0, **options: Any) -> tuple[str, str]:
        """Returns standard output and standard error."""
        process = self.start(*arguments, **options)
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(process.returncode, status, errors)
        return output, errors

    def lines(self, *arguments: str) -> list[Line]:
        output, _ = self.octile(*arguments, "--json")
        return [json.loads(line) for line in output.splitlines()]

    def write(self, name: str, contents: bytes) -> str:
        (self.folder / name).write_bytes(contents)
        return name

    def problems(self, name: str) -> set[str]:
        """Those that OCTILE_RECORD has listed in the file."""
        listed = json.loads((self.folder / name).read_text())
        return {json.dumps({**entry, "arguments": None}) for entry in listed}

    def snapshot(self) -> dict[Path, bytes | None]:
        return {p: p.read_bytes() if p.is_file() else None for p in self.folder.rglob("*")}

    def assert_rejects(self, cause: str, *arguments: str) -> None:
        """One line that names the cause, status 2, and no file changed."""
        before = self.snapshot()
        output, errors = self.octile(*arguments, status=2)
        self.assertEqual(output, "")
        self.assertEqual(len(errors.splitlines()), 1, errors)
        self.assertIn(cause, errors)
        self.assertEqual(self.snapshot(), before)
