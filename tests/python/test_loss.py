"""linear_cross_entropy, against PyTorch's own loss of the logits."""

import unittest
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import octile.pytorch as te
from twins import DEVICE, TwinTest, error_of, random

CLASSES, WIDTH = 45, 22


def problem(dtype: Any = torch.float32) -> tuple[Tensor, Tensor, Tensor]:
    x, weight = random(3, 7, WIDTH, dtype=dtype), (random(CLASSES, WIDTH) / 3).to(dtype)
    target = torch.randint(CLASSES, (3, 7), device=DEVICE)
    target[0, :3] = target[2, 5] = -100
    return x.requires_grad_(), weight.requires_grad_(), target


def reference(
    x: Tensor,
    weight: Tensor,
    target: Tensor,
    logit_scale: float = 1,
    soft_cap: float = 0,
    **rest: Any,
) -> Tensor:
    logits = x.double() @ weight.double().T * logit_scale
    logits = soft_cap * (logits / soft_cap).tanh() if soft_cap else logits
    return F.cross_entropy(logits.flatten(0, 1), target.flatten(), **rest)


class LinearCrossEntropy(TwinTest):
    def test_the_loss_and_its_gradients(self) -> None:
        cases: list[dict[str, Any]] = [{}, {"reduction": "sum", "logit_scale": 0.5, "soft_cap": 2}]
        for dtype, most in (torch.float32, 1e-5), (torch.bfloat16, 0.015):
            for options in cases:
                with self.subTest(dtype=dtype, **options):
                    x, weight, target = problem(dtype)
                    ours = te.linear_cross_entropy(x, weight, target, **options)
                    theirs = reference(x, weight, target, **options)
                    self.assertEqual((ours.shape, ours.dtype), ((), torch.float32))
                    self.assertLess(error_of(ours, theirs), most)
                    for factor in 3, 1:  # a retained graph gives its gradients again
                        found, wanted = (
                            torch.autograd.grad(factor * loss, [x, weight], retain_graph=True)
                            for loss in (ours, theirs)
                        )
                        for a, b in zip(found, wanted, strict=True):
                            self.assertLess(error_of(a, b), most)

    def test_autocast_a_frozen_weight_and_evaluation(self) -> None:
        x, weight, target = problem()
        weight, target = weight.detach(), target.clamp(min=0)
        wanted = reference(x, weight, target, ignore_index=0)
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = te.linear_cross_entropy(x, weight, target, ignore_index=0)
            with torch.no_grad():
                evaluated = te.linear_cross_entropy(x, weight, target, ignore_index=0)
        self.assert_close([loss, evaluated], [wanted, wanted], 0.01)
        self.assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(wanted, x), 0.015)

    @unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
    def test_several_chunks_that_are_large_enough_to_fuse(self) -> None:
        x = random(3, 900, 64, dtype=torch.bfloat16).requires_grad_()
        weight = (random(128256, 64) / 4).requires_grad_()
        target = torch.randint(len(weight), (3, 900), device=DEVICE)
        target[:, :100] = -100
        ours, theirs = te.linear_cross_entropy(x, weight, target), reference(x, weight, target)
        self.assertLess(error_of(ours, theirs), 0.001)
        found, wanted = (torch.autograd.grad(loss / 2, [x, weight]) for loss in (ours, theirs))
        for a, b in zip(found, wanted, strict=True):
            self.assertLess(error_of(a, b), 0.015)

    def test_no_target_gives_no_loss(self) -> None:
        x, weight, target = problem()
        for inputs, targets in (x, target.clamp(max=-100)), (x[:0], target[:0]):
            loss = te.linear_cross_entropy(inputs, weight, targets)
            gradients = torch.autograd.grad(loss, [x, weight])
            self.assertFalse(any(tensor.any() for tensor in (loss, *gradients)))

    def test_bad_input_is_refused(self) -> None:
        x, weight, target = (tensor.cpu() for tensor in problem())
        for wrong in CLASSES, -1:
            with self.assertRaisesRegex(ValueError, "from 0 to 44"):
                te.linear_cross_entropy(x, weight, torch.full_like(target, wrong))
        with self.assertRaisesRegex(ValueError, r"not \[3, 7, 22\], \[45, 22\] and \[7\]"):
            te.linear_cross_entropy(x, weight, target[0])
        with self.assertRaisesRegex(TypeError, "integers"):
            te.linear_cross_entropy(x, weight, target.float())
        with self.assertRaisesRegex(NotImplementedError, "none"):
            te.linear_cross_entropy(x, weight, target, reduction="none")
