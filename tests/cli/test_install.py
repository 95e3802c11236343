"""Installs the build, and uses it as another CMake project does."""

import math
import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import OCTILE, TIMEOUT_SECONDS

BUILD = Path(OCTILE).parent
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def configured(variable: str) -> str:
    return str(
        re.findall(f"^{variable}:\\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[0]
    )


class Installed(unittest.TestCase):
    folder: Path
    prefix: Path

    @classmethod
    def call(cls, *command: str | Path, **variables: str) -> str:
        environment = {**os.environ, "OCTILE_CACHE_DIR": str(cls.folder / "cache"), **variables}
        done = subprocess.run(
            command,
            cwd=cls.folder,
            env=environment,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @classmethod
    def setUpClass(cls) -> None:
        scratch = tempfile.TemporaryDirectory()
        cls.addClassCleanup(scratch.cleanup)
        cls.folder = Path(scratch.name)
        cmake = configured("CMAKE_COMMAND")
        cls.call(cmake, "--install", BUILD, "--prefix", cls.folder / "first")
        cls.prefix = (cls.folder / "first").rename(cls.folder / "moved")

        project = shutil.copytree(EXAMPLES, cls.folder / "project")
        headers = (cls.prefix / "include").rglob("*.h")
        (project / "headers.cpp").write_text("".join(f'#include "{h}"\n' for h in headers))
        with (project / "CMakeLists.txt").open("a") as file:
            file.write("add_library(headers OBJECT headers.cpp)\n")
            file.write("target_link_libraries(headers Octile::octile)\n")
        compiler = configured("CMAKE_CXX_COMPILER")
        cls.call(
            cmake, project, "-Bbuilt", "-GNinja", CMAKE_PREFIX_PATH=str(cls.prefix), CXX=compiler
        )
        cls.call(cmake, "--build", "built")

    def test_the_command_runs(self) -> None:
        self.assertIn(
            '"steps":1', self.call(self.prefix / "bin/octile", "train", "--steps", "1", "--json")
        )

    def test_an_embedded_layer_learns(self) -> None:
        first, last = re.findall(r"\d\.\d{3}", self.call("built/embedded_layer"))
        self.assertLess(float(last), float(first) / 10)

    def test_a_mask_from_outside_keeps_documents_apart(self) -> None:
        self.assertEqual(self.call("built/custom_mask").split(), ["0", "0.5", "1", "3", "3.5", "5"])

    def test_kernels_from_outside_are_right(self) -> None:
        self.assertEqual(self.call("built/check_kernels").count("worst error"), 4)

    def test_a_kernel_from_outside_is_tuned_once(self) -> None:
        for timed in (3, 0):
            output = self.call("built/check_kernels", "cpu", "sm_90a", OCTILE_AUTOTUNE="1")
            self.assertIn(f"\n{timed} candidates timed", output)

    def test_an_epilogue_step_from_outside_is_right_and_is_tuned_once(self) -> None:
        products = (1, 2, 3, -1, 0.5, -0.5)
        expected = [2 * x / (1 + math.exp(-(i % 3) * x)) for i, x in enumerate(products)]
        timed = []
        for arch in ("", "sm_90a", "sm_90a"):
            output = self.call("built/custom_epilogue", "cpu", arch, OCTILE_AUTOTUNE="1")
            values = re.findall(r"-?\d\.\d{4}", output)
            for value, wanted in zip(values, expected, strict=True):
                self.assertAlmostEqual(float(value), wanted, places=3)
            timed += re.findall(r"(\d+) candidates timed", output)
        self.assertEqual([count != "0" for count in timed], [False, True, False])

    def test_headers_that_are_not_public_are_marked_or_absent(self) -> None:
        headers = self.prefix / "include/octile"
        self.assertNotIn("Internal to Octile", (headers / "runtime/nn/linear.h").read_text())
        self.assertIn("Internal to Octile", (headers / "runtime/nn/weight_policy.h").read_text())
        self.assertFalse((headers / "compiler/nvptx/emitter.h").exists())
