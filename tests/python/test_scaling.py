"""Delayed scaling's state, and the copies of the weights."""

import copy
import pickle
from typing import Any

import torch
from torch import Tensor

import octile.pytorch as te
from octile.common.recipe import DelayedScaling, Float8CurrentScaling, Format, Recipe
from twins import DELAYED, DEVICE, TwinTest, error_of, random


def step(module: Any, x: Tensor, recipe: Recipe = DELAYED) -> Tensor:
    with te.autocast(recipe=recipe):
        y = module(x)
    y.sum().backward()
    return y


def filled(value: float) -> Tensor:
    return torch.full((33, 37), float(value), device=DEVICE)


class Scales(TwinTest):
    def test_they_follow_the_history(self) -> None:
        module, scales = te.Linear(37, 21), []
        for amax in (2, 8, 1, 0.5, 0.25):
            step(module, filled(amax), DelayedScaling(amax_history_len=3))
            scales.append(module.fp8_meta["scaling_fwd"].scale[0].item())
        self.assertEqual(scales, [224, 56, 56, 56, 448])
        history = module.fp8_meta["scaling_fwd"].amax_history
        self.assertEqual(history[:, 0].tolist(), [0, 0.5, 0.25])
        self.assertEqual(history[-1, 1], module.weight.abs().max())
        self.assertEqual(module.fp8_meta["scaling_bwd"].scale.tolist(), [57344, 1])

    def test_an_earlier_scale_is_what_casts(self) -> None:
        module = te.Linear(37, 21)
        first = step(module, filled(1))
        self.assertTrue(torch.equal(step(module, filled(100)), first))  # saturated

    def test_evaluation_changes_nothing(self) -> None:
        module = te.Linear(37, 21)
        step(module, filled(1))
        before = module.get_extra_state()
        with torch.no_grad(), te.fp8_autocast(fp8_recipe=DELAYED):
            module(filled(100))
        self.assertTrue(torch.equal(module.get_extra_state(), before))

    def test_they_carry_over_to_another_recipe(self) -> None:
        module = te.Linear(37, 21)
        step(module, filled(8))
        step(module, filled(1), DelayedScaling(margin=1, fp8_format=Format.E4M3))
        self.assertEqual(module.fp8_meta["scaling_fwd"].scale[0], 28)
        self.assertEqual(module.fp8_meta["scaling_bwd"].scale[0], 224)
        self.assert_close(module.bias.grad, torch.full_like(module.bias, 66))

    def test_a_nested_region_turns_fp8_off(self) -> None:
        module, x = te.Linear(37, 21), random(33, 37)
        with te.autocast():
            with te.autocast(enabled=False):
                plain = module(x)
            self.assertGreater(error_of(module(x), plain), 0.01)
        self.assertTrue(torch.equal(plain, module(x)))


class States(TwinTest):
    def test_the_keys_are_transformer_engines(self) -> None:
        both = ("weight", "bias")
        qkv = [f"{p}_{k}" for p in ("layer_norm", "query", "key", "value") for k in both]
        mlp = [f"{p}_{k}" for p in ("layer_norm", "fc1", "fc2") for k in both]
        parts = {
            "self_attention.layernorm_qkv": qkv,
            "self_attention.core_attention": [],
            "self_attention.proj": both,
            "layernorm_mlp": mlp,
        }
        expected = [
            f"{part}.{key}" for part, keys in parts.items() for key in (*keys, "_extra_state")
        ]
        self.assertEqual(list(te.TransformerLayer(32, 64, 2).state_dict()), expected)

    def test_a_copy_goes_on_as_the_original_does(self) -> None:
        module = te.Linear(37, 21)
        step(module, filled(1))
        fresh, used = te.Linear(37, 21), te.Linear(37, 21)
        step(used, filled(9))
        for other in (fresh, used):
            other.load_state_dict(module.state_dict())
        copies = [fresh, used, copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
        x = random(33, 37)
        y = step(module, x)
        for other in copies:
            self.assertTrue(torch.equal(step(other, x), y))
            self.assertTrue(torch.equal(other.get_extra_state(), module.get_extra_state()))

    def test_a_checkpoint_can_be_read_into_a_new_modules_own_state(self) -> None:
        module, fresh = te.Linear(37, 21), te.Linear(37, 21)
        for amax in (8, 1):
            step(module, filled(amax))
        state = fresh.state_dict()
        for name, stored in module.state_dict().items():
            state[name].copy_(stored)  # as torch.distributed.checkpoint does
        fresh.load_state_dict(state)
        step(fresh, filled(2))
        self.assertEqual(fresh.fp8_meta["scaling_fwd"].amax_history[:, 0].tolist(), [0, 8, 1, 2])

    def test_a_checkpoint_without_scales_loads(self) -> None:
        module, state = te.Linear(37, 21), torch.nn.Linear(37, 21).state_dict()
        module.load_state_dict(state)
        self.assertEqual(list(state), ["weight", "bias"])
        self.assertTrue(torch.equal(module.weight.cpu(), state["weight"]))
        with self.assert_warns("pickle"):
            module.load_state_dict({**state, "_extra_state": torch.ones(9, dtype=torch.uint8)})

    def test_scales_do_not_outlive_their_weights(self) -> None:
        module, x = te.Linear(37, 21, bias=False), random(33, 37)
        step(module, x)
        state, weight = module.get_extra_state(), random(21, 37)
        module.load_state_dict({}, strict=False)
        self.assertTrue(torch.equal(module.get_extra_state(), state))
        module.load_state_dict({"weight": weight})
        self.assertLess(error_of(step(module, x), x @ weight.T), 0.1)
        module.reset_parameters()
        self.assertFalse(module.fp8_meta["scaling_fwd"].amax_history.any())


class WeightCopies(TwinTest):
    def test_they_go_when_the_weight_changes_its_type(self) -> None:
        module, x = te.Linear(37, 21, params_dtype=torch.bfloat16), random(33, 37).bfloat16()
        expected = module(x, True)
        self.assert_close(module.float()(x, False), expected)

    def test_they_last_until_the_weight_changes(self) -> None:
        module, x = te.Linear(37, 21, bias=False), random(33, 37)
        optimizer = torch.optim.SGD(module.parameters(), 1, fused=True)

        def run(is_first_microbatch: bool | None) -> Tensor:
            with te.autocast(recipe=Float8CurrentScaling()):
                return module(x, is_first_microbatch)

        first = run(True)
        module.weight.data.mul_(2)  # which nothing can notice
        self.assertTrue(torch.equal(run(False), first))
        self.assertTrue(torch.equal(run(True), 2 * first))
        with torch.no_grad():
            module.weight.mul_(2)
        self.assertTrue(torch.equal(run(False), 4 * first))
        module.weight.grad = -module.weight.detach()
        optimizer.step()
        self.assertTrue(torch.equal(run(False), 8 * first))
        module.weight.data.mul_(2)
        self.assertTrue(torch.equal(run(None), 16 * first))
