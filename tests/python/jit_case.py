"""What the tests of octile.jit share."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import octile
import octile.language as tl
from twins import DEVICE


def integers(low: int, high: int, *shape: int, dtype: Any = torch.int32) -> Tensor:
    return torch.randint(low, high, shape).to(DEVICE, dtype)


def reals(*shape: int, dtype: Any = torch.float32) -> Tensor:
    return torch.randn(shape).to(DEVICE, dtype)


def zeros(*shape: int, dtype: Any = torch.float32) -> Tensor:
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def ptx_of(kernel, *arguments, **options):
    text = kernel.warmup(*arguments, grid=(1,), **options).asm["ir"]
    command = sys.executable, "-m", "octile", "compile", "--arch=sm_90a", "/dev/stdin"
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


@octile.jit
def _apply(out, inputs, SHAPES: tl.constexpr, FUNCTION: tl.constexpr, SEEN: tl.constexpr):
    tiles = [_whole(inputs[i], SHAPES[i]) for i in tl.static_range(len(inputs))]
    result = FUNCTION(*tiles)
    SEEN(result)
    tl.store(out + tl.arange(0, result.numel), tl.ravel(result))


@octile.jit
def _whole(pointer, SHAPE: tl.constexpr):
    return tl.load(pointer + tl.arange(0, SHAPE[0]).reshape(SHAPE[1]))


class JitTest(unittest.TestCase):
    def setUp(self) -> None:
        torch.manual_seed(0)

    def new_folder(self) -> Path:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name)

    def function_in_file(self, name: str, source: str, **names: Any) -> Any:
        """Defines and jits a function in `name`.py, so that errors can give its file and line."""
        file = self.new_folder() / f"{name}.py"
        file.write_text(source)
        names["tl"] = tl
        exec(compile(source, file, "exec"), names)
        return octile.jit(names[name])

    def assert_gives(
        self,
        function: Any,
        inputs: list[Tensor],
        expected: Tensor,
        rtol: float = 0,
        atol: float = 0,
    ) -> None:
        """A kernel loads `inputs` whole. `function` of them has that type, shape and value."""
        out, seen = torch.zeros_like(expected, memory_format=torch.contiguous_format), []
        shapes = [(x.numel(), x.shape) for x in inputs]
        _apply[(1,)](out, tuple(inputs), shapes, function, lambda result: seen.append(result))
        self.assertEqual(seen[0].shape, expected.shape)
        name = str(expected.dtype).removeprefix("torch.").replace("bool", "int1")
        self.assertEqual(seen[0].dtype, getattr(tl, name))
        torch.testing.assert_close(out, expected, rtol=rtol, atol=atol, equal_nan=True)
