"""The MXFP8 and NVFP4 recipes, against their arithmetic written out with ml_dtypes' casts."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import octile.pytorch as te
from octile.common.recipe import Format, MXFP8BlockScaling, NVFP4BlockScaling
from twins import DEVICE, TwinTest, error_of, gradients_of, random, randomized

E4M3, E5M2, E2M1 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
SIGNS = [1, 1, 1, -1, 1, -1, -1, -1, -1, -1, -1, 1, -1, 1, -1, -1]


def cast(x: Tensor, dtype: Any) -> Tensor:
    largest = float(ml_dtypes.finfo(dtype).max)
    return torch.from_numpy(x.clamp(-largest, largest).numpy().astype(dtype).astype(np.float32))


def block_amax(x: Tensor, rows: int, columns: int) -> Tensor:
    """For each element."""
    amax = F.max_pool2d(x.abs()[None], (rows, columns), ceil_mode=True)[0]
    return amax.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[: len(x), : x.shape[1]]


def mxfp8(x: Tensor, dtype: Any = E4M3) -> Tensor:
    ratio = block_amax(x, 1, 32).double() / float(ml_dtypes.finfo(dtype).max)
    scale = ratio.log2().ceil().clamp(min=-127).exp2()
    return cast((x / scale).float(), dtype) * scale


def nvfp4(x: Tensor, rows: int = 1) -> Tensor:
    one, amax = torch.tensor(1.0), x.abs().max()
    tensor_scale = torch.tensor(2688.0) / amax
    scale = cast(block_amax(x, rows, 16) * (tensor_scale * (one / 6)), E4M3)
    multiplier = (one / (scale * (one / tensor_scale))).clamp(max=torch.finfo().max)
    return (cast(x * multiplier, E2M1) * scale).double() * amax / 2688


def transformed(x: Tensor) -> Tensor:
    matrix = torch.ones(1, 1)
    for _ in range(4):
        matrix = torch.kron(matrix, torch.tensor([[1.0, 1], [1, -1]]))
    blocks = F.pad(x, (0, -x.shape[1] % 16)).unflatten(1, (-1, 16))
    return ((blocks * torch.tensor(SIGNS)) @ matrix / 4).flatten(1).bfloat16().float()


class Microscaling(TwinTest):
    def setUp(self) -> None:
        super().setUp()
        self.layer = randomized(te.Linear(80, 96, bias=False, device=DEVICE))
        self.layer.weight.data = self.layer.weight.data.bfloat16().float()
        self.x = random(72, 80, dtype=torch.bfloat16).requires_grad_()
        self.d_y = random(72, 96, dtype=torch.bfloat16) * 2**-12
        self.operands = [t.detach().cpu().float() for t in (self.x, self.layer.weight, self.d_y)]

    def products(self, recipe: Any, layer: Any = None) -> list[Tensor]:
        with te.autocast(recipe=recipe):
            y = (self.layer if layer is None else layer)(self.x)
        return [y, *torch.autograd.grad(y, [self.x, self.layer.weight], self.d_y)]

    def assert_products(self, recipe: Any, *pairs: tuple[Tensor, Tensor]) -> None:
        """Each pair has K along its rows. Only the weight's gradient is not rounded to BF16."""
        for actual, (a, b), most in zip(
            self.products(recipe), pairs, (3e-3, 3e-3, 1e-5), strict=True
        ):
            self.assertLess(error_of(actual, a @ b.T), most)

    def test_mxfp8(self) -> None:
        x, w, d_y = self.operands
        for fp8_format, dtype in (Format.E4M3, E4M3), (Format.HYBRID, E5M2):
            self.assert_products(
                MXFP8BlockScaling(fp8_format=fp8_format),
                (mxfp8(x), mxfp8(w)),
                (mxfp8(d_y, dtype), mxfp8(w.T)),
                (mxfp8(d_y.T, dtype), mxfp8(x.T)),
            )

    def test_nvfp4(self) -> None:
        x, w, d_y = self.operands
        self.assert_products(
            NVFP4BlockScaling(disable_stochastic_rounding=True),
            (nvfp4(x), nvfp4(w, 16)),
            (nvfp4(d_y), nvfp4(w.T, 16)),
            (nvfp4(transformed(d_y.T)), nvfp4(transformed(x.T))),
        )
        self.assert_products(
            NVFP4BlockScaling(
                disable_stochastic_rounding=True, disable_rht=True, disable_2d_quantization=True
            ),
            (nvfp4(x), nvfp4(w)),
            (nvfp4(d_y), nvfp4(w.T)),
            (nvfp4(d_y.T), nvfp4(x.T)),
        )

    def test_stochastic_rounding_averages_out(self) -> None:
        x, w, d_y = self.operands
        _, d_xs, d_ws = zip(*(self.products(NVFP4BlockScaling()) for _ in range(64)), strict=True)
        of_input = d_y.double() @ nvfp4(w, 16)
        of_weight = transformed(d_y.T).double() @ nvfp4(transformed(x.T)).T
        for draws, expected in (d_xs, of_input), (d_ws, of_weight):
            self.assertGreater(error_of(draws[0], expected), 0.1)
            self.assertLess(error_of(torch.stack(draws).float().mean(0), expected), 0.03)

    def test_the_draws_follow_torchs_seed_even_when_compiled(self) -> None:
        results = []
        for layer in self.layer, torch.compile(self.layer, backend="aot_eager", fullgraph=True):
            torch.manual_seed(1)
            results.append(self.products(NVFP4BlockScaling(), layer))
        self.assert_close(results[1], results[0])

    def test_whole_layers_stay_near_bf16(self) -> None:
        block = te.TransformerLayer(64, 128, 2, hidden_dropout=0, attention_dropout=0)
        cases: list[Any] = [
            (block, (24, 2, 64), ()),
            (te.GroupedLinear(2, 64, 32), (48, 64), ([40, 8],)),
        ]
        for module, shape, others in cases:
            module, x = randomized(module.to(DEVICE, torch.bfloat16)), random(*shape).bfloat16()
            results = []
            for recipe in None, MXFP8BlockScaling(), NVFP4BlockScaling():
                with te.autocast(enabled=recipe is not None, recipe=recipe):
                    module(x, *others).square().sum().backward()
                results.append(torch.cat([g.flatten() for g in gradients_of(module)]))
            self.assertTrue(0.005 < error_of(results[1], results[0]) < 0.12)
            self.assertTrue(0.05 < error_of(results[2], results[0]) < 0.45)

    def test_a_block_stays_within_one_expert(self) -> None:
        with te.autocast(recipe=MXFP8BlockScaling()), self.assertRaisesRegex(ValueError, "of 32"):
            te.GroupedLinear(2, 64, 48, device=DEVICE)(random(8, 64), [4, 4])
