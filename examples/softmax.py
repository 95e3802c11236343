"""A kernel in Python. It runs on the GPU if there is one, and otherwise on the CPU."""

import torch

import octile
import octile.language as tl


@octile.jit
def softmax(x, y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(x + offsets, mask=columns < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(y + offsets, powers / tl.sum(powers), mask=columns < width)


x = torch.randn(64, 1000, device="cuda" if torch.cuda.is_available() else "cpu")
y = torch.empty_like(x)
softmax[(64,)](x, y, 1000, BLOCK=octile.next_power_of_2(1000))
torch.testing.assert_close(y, x.softmax(dim=1))
