"""Several threads, each with modules of its own."""

import copy
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

import octile.pytorch as te
from twins import DELAYED, DEVICE, TwinTest, random


def forward(module: te.Linear, x: Tensor) -> Tensor:
    with te.autocast(recipe=DELAYED):
        return module(x, is_first_microbatch=True)


class Threads(TwinTest):
    def test_a_backward_pass_leaves_another_threads_scales_alone(self) -> None:
        ours, theirs = te.Linear(37, 21), te.Linear(37, 21)
        x = torch.full((33, 37), 2.0, device=DEVICE)
        y = forward(ours, x)
        with ThreadPoolExecutor(1) as other:
            other.submit(lambda: forward(theirs, x).sum().backward()).result()
        self.assertEqual(theirs.fp8_meta["scaling_fwd"].scale[0], 224)
        self.assertEqual(ours.fp8_meta["scaling_fwd"].scale[0], 1)
        y.sum().backward()
        self.assertEqual(ours.fp8_meta["scaling_fwd"].scale[0], 224)

    def test_they_train_as_they_would_alone(self) -> None:
        def train(module: te.Linear, x: Tensor) -> Tensor:
            optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
            for step in range(1, 11):
                forward(module, x * step).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            return module.weight.detach()

        modules = [te.Linear(48, 32, bias=False) for _ in range(4)]
        inputs = [random(64, 48) * (thread + 1) / 20 for thread in range(4)]
        alone = list(map(train, copy.deepcopy(modules), inputs))
        with ThreadPoolExecutor(4) as threads:
            together = list(threads.map(train, modules, inputs))
        torch.testing.assert_close(together, alone)
