"""make_graphed_callables against the same modules called plainly. Only a GPU captures graphs."""

import copy
import unittest
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import octile.pytorch as te
from twins import DELAYED, DEVICE, TwinTest, error_of, gradients_of, random, randomized


def block(dropout: float = 0) -> Any:
    options: dict[str, Any] = {"hidden_dropout": dropout, "attention_dropout": dropout}
    return randomized(te.TransformerLayer(32, 64, 2, params_dtype=torch.bfloat16, **options))


def batch() -> Tensor:
    return random(16, 2, 32, dtype=torch.bfloat16).requires_grad_()


class Graphed(TwinTest):
    def test_two_modules_accumulate_and_train_as_plain_ones_do(self) -> None:
        graphed = torch.nn.Sequential(block(), block())
        plain, samples = copy.deepcopy(graphed), ((100 * batch(),), (100 * batch(),))
        te.make_graphed_callables(tuple(graphed), samples, fp8_enabled=True, recipe=DELAYED)
        self.assert_close(graphed.parameters(), plain.parameters())
        for name, state in graphed.state_dict().items():
            if name.endswith("_extra_state"):
                self.assertFalse(state[1:].any(), name)  # no amax of the samples is left
        for _ in range(3):
            for x in (batch(), batch()):
                y = graphed(x)
                with te.autocast(recipe=DELAYED):
                    expected = plain(x)
                self.assert_close(y, expected, 0.05 * y.is_cuda)
                for output in (y, expected):
                    (1e-7 * output.float().square().sum()).backward()  # too small for a scale of 1
            gradients = gradients_of(plain)
            self.assert_close(gradients_of(graphed), gradients, 0.15 * y.is_cuda)
            with torch.no_grad():
                for weight in (*graphed.parameters(), *plain.parameters()):
                    weight *= 0.8
        for side in ("scaling_fwd", "scaling_bwd"):
            scales = (m[0].layernorm_mlp.fp8_meta[side].scale.log() for m in (graphed, plain))
            self.assert_close(*scales)

    def test_named_arguments_and_the_other_mode(self) -> None:
        graphed, angles = block(), te.RotaryPositionEmbedding(16)
        plain, x = copy.deepcopy(graphed), batch()
        samples = {"rotary_pos_emb": angles(16), "is_first_microbatch": True}
        te.make_graphed_callables(graphed, (batch(),), sample_kwargs=samples)
        wider = 3 * angles(16)
        self.assert_close(graphed(x, rotary_pos_emb=wider), plain(x, rotary_pos_emb=wider))
        self.assert_close(graphed.eval()(x[:5]), plain(x[:5]))

    def test_calls_unlike_the_sample_are_refused(self) -> None:
        x = random(4, 16)
        linear = te.make_graphed_callables(te.Linear(16, 16), (x,))
        for other in (x[:1], x.bfloat16(), x.clone().requires_grad_()):
            with self.assertRaisesRegex(ValueError, "sample"):
                linear(other)
        with self.assertRaisesRegex(NotImplementedError, "_order"):
            te.make_graphed_callables(te.Linear(16, 16), (x,), _order=[1, -1])

    @unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
    def test_later_calls_are_replays_and_draw_new_dropout(self) -> None:
        layer, x = block(dropout=0.5), batch()
        generator = torch.cuda.get_rng_state()
        te.make_graphed_callables(layer, (x,), enabled=True, recipe=DELAYED)
        self.assertTrue(torch.equal(torch.cuda.get_rng_state(), generator))
        layer(x).float().square().sum().backward()  # which finds the scales
        first, second = layer(x).clone(), layer(x).clone()
        with mock.patch.object(torch.cuda.CUDAGraph, "replay") as replay:
            layer(x)
        replay.assert_called_once()
        self.assertGreater(error_of(first, second), 0.1)
