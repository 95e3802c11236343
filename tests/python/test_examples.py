"""The examples and the command, from the package as it is installed."""

import contextlib
import io
import os
import runpy
import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name: str, *arguments: str) -> str:
    """In this process, which has paid for importing PyTorch already."""
    with (
        mock.patch.object(sys, "argv", [name, *arguments]),
        contextlib.redirect_stdout(io.StringIO()) as output,
    ):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return output.getvalue()


class Examples(unittest.TestCase):
    def test_both_precisions_learn_the_stride(self) -> None:
        self.assertRegex(run_example("tutorial.py"), r"(?s)BF16 on .* loss 0\..*FP8 on .* loss 0\.")

    def test_a_kernel_of_ones_own(self) -> None:
        self.assertIn("agrees", run_example("rms_norm.py", os.environ["RMS_NORM_LIBRARY"]))

    def test_the_command(self) -> None:
        command = [sys.executable, "-m", "octile", "compile", "--list"]
        self.assertIn("gemm", subprocess.check_output(command, text=True).split())
