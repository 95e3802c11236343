"""Transformer Engine's smaller names: paths, queries, recipes, calibration, padding and Adam."""

import copy
import importlib
import io
import re
from pathlib import Path
from typing import Any

import torch

import octile
import octile.pytorch as te
from octile.common import recipe
from octile.pytorch.fp8 import FP8GlobalStateManager, check_mxfp8_support
from twins import DELAYED, TwinTest, error_of, gelu, linear, norm, random, randomized


class Names(TwinTest):
    def test_each_path_leads_to_the_same_object(self) -> None:
        for path, name in {
            "attention": "MultiheadAttention",
            "attention.inference": "InferenceParams",
            "attention.rope": "RotaryPositionEmbedding",
            "distributed": "checkpoint",
            "fp8": "fp8_model_init",
            "module.grouped_linear": "GroupedLinear",
            "module.rmsnorm": "RMSNorm",
            "permutation": "moe_unpermute",
            "quantization": "autocast",
            "transformer": "TransformerLayer",
        }.items():
            module = importlib.import_module(f"octile.pytorch.{path}")
            self.assertIs(getattr(module, name), getattr(te, name))
        self.assertIsInstance(te.Linear(8, 8), te.module.base.TransformerEngineBaseModule)

    def test_the_version_is_the_wheels(self) -> None:
        project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
        self.assertEqual(re.findall('^version = "(.*)"', project, re.M), [octile.__version__])

    def test_what_is_lacking_says_so(self) -> None:
        self.assertEqual(te.is_fp8_available(return_reason=True), (True, ""))
        self.assertEqual(check_mxfp8_support(), (True, ""))
        self.assertIs(te.is_nvfp4_available(), True)
        with te.quantized_model_init(enabled=False):
            self.assertEqual(te.Linear(8, 8).weight.dtype, torch.float32)
        calls: dict[str, Any] = {
            "quantized_model_init": te.fp8_model_init()(lambda: te.Linear(8, 8)),
            "nvfp4_4over6": lambda: recipe.NVFP4BlockScaling(nvfp4_4over6="all"),
            "interval": lambda: recipe.DelayedScaling(interval=2),
            "capturable": lambda: te.optimizers.FusedAdam([random(1)], capturable=True),
        }
        for name, call in calls.items():
            with self.assertRaisesRegex(NotImplementedError, name):
                call()


class Regions(TwinTest):
    def test_the_manager_answers_for_the_innermost(self) -> None:
        with te.autocast(recipe=recipe.Float8BlockScaling()):
            self.assertTrue(FP8GlobalStateManager.is_fp8_enabled())
            chosen = FP8GlobalStateManager.get_fp8_recipe()
            self.assertEqual((chosen.float8_block_scaling(), chosen.delayed()), (True, False))
            with te.autocast(enabled=False, calibrating=True):
                self.assertFalse(FP8GlobalStateManager.is_fp8_enabled())
                self.assertTrue(FP8GlobalStateManager.is_fp8_calibration())
                self.assertEqual(FP8GlobalStateManager.quantization_state.autocast_depth, 2)
        self.assertFalse(FP8GlobalStateManager.is_fp8_enabled())

    def test_a_reset_leaves_modules_their_scales(self) -> None:
        layer, x = te.Linear(16, 16), random(16, 16)
        for _ in range(2):
            with te.autocast(recipe=DELAYED):
                layer(x).sum().backward()
            FP8GlobalStateManager.reset()
        self.assertEqual(int(layer.fp8_meta["scaling_bwd"].amax_history.count_nonzero()), 2)

    def test_a_changed_recipe_takes_effect_and_is_checked(self) -> None:
        layer, x, changing = te.Linear(16, 16), random(16, 16), recipe.DelayedScaling()
        scales = []
        for changing.margin in (0, 2):
            with te.autocast(recipe=changing):
                layer(x).sum().backward()
            scales.append(float(layer.fp8_meta["scaling_fwd"].scale[0]))
        self.assertEqual(scales[0], 4 * scales[1])
        changing.fp8_dpa = True
        with self.assertRaisesRegex(NotImplementedError, "fp8_dpa"):
            te.autocast(recipe=changing)

    def test_calibration_sets_scales_without_fp8(self) -> None:
        layer = randomized(te.TransformerLayer(32, 64, 4)).eval()
        mlp, x, inputs = layer.layernorm_mlp, random(16, 2, 32), []
        with torch.no_grad():
            expected = layer(x)
            with te.autocast(enabled=False, calibrating=True, recipe=DELAYED):
                self.assert_close(layer(x), expected, 1e-5)
            scales = mlp.fp8_meta["scaling_fwd"].scale.clone()
            with mlp.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
                layer(x)
            w = dict(mlp.named_parameters())
            normed = norm(inputs[0], w)
            cast = normed, w["fc1_weight"], gelu(linear(normed, w, "fc1_")), w["fc2_weight"]
            self.assert_close(
                scales[[0, 1, 3, 4]], 448 / torch.stack([t.abs().max() for t in cast]), 1e-4
            )

    def test_inference_casts_by_the_calibrated_scales(self) -> None:
        layer, x = te.Linear(16, 16, bias=False), random(16, 16)
        with torch.no_grad():
            with te.autocast(enabled=False, calibrating=True, recipe=DELAYED):
                expected = layer(x)
            with te.autocast(recipe=DELAYED):
                self.assertLess(error_of(layer(x), expected), 0.08)
                self.assertGreater(error_of(layer(100 * x), 100 * expected), 0.5)  # saturated


class Fp8Parameters(TwinTest):
    def test_a_model_for_inference_loads_runs_and_saves(self) -> None:
        with te.quantized_model_init(), torch.no_grad():
            self.assertTrue(FP8GlobalStateManager.with_fp8_parameters())
            held = te.TransformerLayer(32, 64, 2).eval()
        plain, x = randomized(te.TransformerLayer(32, 64, 2)).eval(), random(9, 2, 32)
        held.layernorm_mlp.reset_parameters()
        held.load_state_dict(plain.state_dict())
        for matrix in (weight for weight in held.parameters() if weight.dim() == 2):
            self.assertEqual((matrix.codes.element_size(), matrix.requires_grad), (1, False))
        with te.autocast():
            self.assertTrue(0.01 < error_of(held(x), plain(x)) < 0.15)
        torch.save(held.state_dict(), file := io.BytesIO())
        plain.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        self.assert_close(held(x), plain(x))


class Experts(TwinTest):
    def test_megatrons_copy_of_the_scales_for_each_group_loads(self) -> None:
        source, target = te.GroupedLinear(2, 16, 16), te.GroupedLinear(2, 16, 16, ub_name="fc1")
        with te.autocast(recipe=DELAYED):
            source(random(4, 16), [1, 3]).sum().backward()
        state = source.state_dict()
        target.load_state_dict({**state, "_extra_state1": state["_extra_state"]})
        self.assertTrue(torch.equal(target.get_extra_state(), state["_extra_state"]))


class Padding(TwinTest):
    def test_there_and_back(self) -> None:
        x, sizes = random(9, 8).requires_grad_(), [1, 0, 4, 4]
        padded, padded_sizes = te.Fp8Padding(4, 4)(x, sizes)
        self.assertEqual(padded_sizes, [4, 0, 4, 4])
        self.assertTrue(torch.equal(padded, torch.cat([x[:1], x.new_zeros(3, 8), x[1:]])))
        back = te.Fp8Unpadding(4, 4)(padded, sizes)
        self.assertTrue(torch.equal(back, x))
        self.assertTrue(torch.equal(torch.autograd.grad(back, x, x)[0], x))
        with self.assertRaisesRegex(ValueError, "m_splits"):
            te.Fp8Padding(2)(x, [1, 2])


class Adam(TwinTest):
    def test_follows_the_formula(self) -> None:
        for decoupled, corrected in ((True, True), (False, True), (True, False)):
            weights = [random(5, 3), random(3, 5).T]
            optimizer = te.optimizers.FusedAdam(
                *(weights, 0.1, (0.8, 0.9), 1e-3, 0.2),
                adam_w_mode=decoupled,
                bias_correction=corrected,
            )
            w = torch.stack(weights).double()
            m = v = torch.zeros_like(w)
            for step in (1, 2, 3):
                gradients = random(2, 5, 3)
                weights[0].grad, weights[1].grad = gradients
                optimizer.step()
                g = gradients.double() + (0 if decoupled else 0.2 * w)
                m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
                first, second = (1 - 0.8**step, 1 - 0.9**step) if corrected else (1, 1)
                decay = 0.2 * w if decoupled else 0
                w = w - 0.1 * (m / first / ((v / second).sqrt() + 1e-3) + decay)
            self.assert_close(torch.stack(weights), w, 1e-5)

    def test_state_is_read_and_written_in_fp32(self) -> None:
        weight = random(8, dtype=torch.bfloat16)
        optimizer = te.optimizers.FusedAdam(
            [weight], master_weights=True, exp_avg_dtype=torch.bfloat16
        )
        optimizer.set_scaled_state(weight, "exp_avg", 2 * weight.float())
        for name, factor in (("exp_avg", 2), ("exp_avg_sq", 0), ("master_param", 1)):
            state = optimizer.get_unscaled_state(weight, name)
            torch.testing.assert_close(state, factor * weight.float(), rtol=0, atol=0)

    def test_master_weights_keep_small_updates_through_a_checkpoint(self) -> None:
        weight = torch.ones_like(random(8, dtype=torch.bfloat16))
        stored = None
        for _ in range(20):  # each step alone would round back to 1
            optimizer = te.optimizers.FusedAdam(
                [weight], 1e-3, master_weights=True, use_decoupled_grad=True
            )
            if stored:
                optimizer.load_state_dict(stored)
            weight.decoupled_grad = torch.ones_like(weight, dtype=torch.float32)
            optimizer.step()
            optimizer.zero_grad()
            stored = copy.deepcopy(optimizer.state_dict())
        self.assertIsNone(weight.decoupled_grad)
        self.assertAlmostEqual(float(optimizer.state[weight]["master_param"][0]), 0.98, 5)
        self.assertTrue(torch.equal(weight, torch.full_like(weight, 0.98)))
