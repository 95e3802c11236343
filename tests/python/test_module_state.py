"""Modules under casts, the meta device, changes of recipe, overflow and PyTorch's global modes."""

import copy
import ctypes
import functools
import gc
import itertools
import pickle
import unittest
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.autograd import forward_ad

import octile.pytorch as te
from twins import DELAYED, DEVICE, PRECISIONS, TwinTest, error_of, gradients_of, random, randomized

RECIPES = {name: recipe for name, (_, recipe, _, _) in PRECISIONS.items() if recipe}


def block(**options: Any) -> Any:
    rates: dict[str, Any] = {"hidden_dropout": 0, "attention_dropout": 0}
    return te.TransformerLayer(32, 48, 2, params_dtype=torch.bfloat16, **rates, **options)


def run(module: Callable[[Tensor], Tensor], x: Tensor, recipe: Any = DELAYED) -> Tensor:
    with te.autocast(enabled=recipe is not None, recipe=recipe):
        return module(x)


class Placement(TwinTest):
    def test_resetting_gives_memory_to_meta_parameters_and_keeps_ties(self) -> None:
        first, second = (te.LayerNormLinear(37, 21, device="meta") for _ in range(2))
        second.weight = first.weight.requires_grad_(False)
        first.reset_parameters(defer_init=True)
        self.assertTrue(first.weight.is_meta)
        first.reset_parameters()
        self.assertEqual({p.device.type for p in first.parameters()}, {DEVICE})
        self.assertIs(second.weight, first.weight)
        self.assertFalse(first.weight.requires_grad)
        self.assertAlmostEqual(first.weight.std().item(), 0.023, delta=0.003)

    def test_a_model_made_on_the_meta_device_trains_as_its_checkpoint_did(self) -> None:
        source, x = block(), random(6, 2, 32, dtype=torch.bfloat16)
        run(source, 4 * x).sum().backward()
        with torch.device("meta"):
            emptied, assigned = block(), block()
        emptied.to_empty(device=DEVICE).load_state_dict(source.state_dict())
        assigned.load_state_dict(source.state_dict(), assign=True)
        for module in (emptied, assigned):
            self.assert_close(run(module, x), run(source, x))

    def test_scales_that_a_cast_of_the_checkpoint_overflowed_start_afresh(self) -> None:
        module, x = te.Linear(37, 21), random(33, 37) * 1e-3
        first = run(module, x)
        first.sum().backward()
        module.load_state_dict({name: value.half() for name, value in module.state_dict().items()})
        self.assertLess(error_of(run(module, x), first), 0.05)

    def test_rope_keeps_its_frequencies(self) -> None:
        def rope() -> Any:
            return te.RotaryPositionEmbedding(32)

        with torch.device("meta"):
            emptied, reset = rope(), rope()
        reset.reset_parameters()
        loaded = rope()
        loaded.load_state_dict({"inv_freq": loaded.inv_freq.bfloat16()})
        cast = nn.Sequential(rope()).bfloat16().half()
        for module in (emptied.to_empty(device=DEVICE), reset, loaded, cast):
            self.assertTrue(torch.equal(module(3000), rope()(3000)))
        stretched = rope()
        stretched.inv_freq /= 8
        self.assertTrue(torch.equal(stretched.bfloat16()(3000), rope()(3000) / 8))

    def test_a_norm_returns_its_weights_type_outside_autocast(self) -> None:
        x = random(3, 16, dtype=torch.bfloat16)
        for norm in (te.LayerNorm(16), te.RMSNorm(16)):
            self.assertTrue(torch.equal(norm(x), norm(x.float())))
            self.assertEqual(norm(x).dtype, torch.float32)
            self.assertEqual(norm.bfloat16()(x.float()).dtype, torch.bfloat16)

    def test_a_pickle_finds_the_class_that_was_renamed(self) -> None:
        self.assertIs(
            type(pickle.loads(pickle.dumps(te.LayerNormLinear(8, 8)))), te.LayerNormLinear
        )


class ChangesOfRecipe(TwinTest):
    def test_scales_start_afresh_after_training_without_them(self) -> None:
        x = random(33, 37)
        for between, reloads in itertools.product((None, RECIPES["current"]), (False, True)):
            with self.subTest(between=between, reloads=reloads):
                module = te.Linear(37, 21)
                run(module, x).sum().backward()
                run(module, 50 * x, between).sum().backward()
                if reloads:
                    module = copy.deepcopy(module)
                self.assertLess(error_of(run(module, 50 * x), 50 * x @ module.weight.T), 0.1)

    def test_they_outlast_evaluation_and_a_step_that_uses_them_too(self) -> None:
        module, x = te.Linear(37, 21), torch.ones(33, 37, device=DEVICE)
        for recipes in ((DELAYED, None), (None, DELAYED), (DELAYED,)):
            torch.stack([run(module, x, recipe) for recipe in recipes]).sum().backward()
            with torch.no_grad():
                module(x)
        self.assertEqual(module.fp8_meta["scaling_fwd"].amax_history[:, 0].tolist(), [0, 1, 1, 1])

    def test_checkpointing_repeats_each_call_under_its_own_recipe(self) -> None:
        source, x = randomized(te.LayerNormMLP(32, 48)), random(9, 32).requires_grad_()

        def gradients(wrap: Callable[..., Tensor]) -> list[Tensor]:
            module = copy.deepcopy(source)
            call = functools.partial(wrap, lambda x: module(x).sin())
            for _ in range(2):
                outputs = [run(call, x, recipe) for recipe in (DELAYED, None, RECIPES["block"])]
                with torch.no_grad():  # a reference pass, as in DPO
                    call(x), module(x)
                torch.stack(outputs).sum().backward()
            return gradients_of(module)

        expected = gradients(lambda function, x: function(x))
        for reentrant in (False, True):
            with self.subTest(reentrant=reentrant):
                wrap = functools.partial(torch.utils.checkpoint.checkpoint, use_reentrant=reentrant)
                self.assert_close(gradients(wrap), expected, 1e-6)


class NarrowParameters(TwinTest):
    def test_they_get_the_gradients_of_float32_ones_rounded_once(self) -> None:
        modules = {"linear": te.Linear(37, 21), "mlp": te.LayerNormMLP(37, 48)}
        for recipe, (kind, module) in itertools.product((None, DELAYED), modules.items()):
            with self.subTest(recipe=recipe, module=kind):
                narrow = randomized(copy.deepcopy(module)).bfloat16()
                wide, x = copy.deepcopy(narrow).float(), random(33, 37, dtype=torch.bfloat16)
                for twin in narrow, wide:
                    run(twin, x, recipe).square().sum().backward()
                for ours, exact in zip(narrow.parameters(), wide.parameters(), strict=True):
                    torch.testing.assert_close(ours.grad.float(), exact.grad, rtol=2**-8, atol=1e-5)

    def test_autograd_casts_nothing_for_them(self) -> None:
        module, x = te.Linear(32, 32).bfloat16(), random(16, 32, dtype=torch.bfloat16)
        run(module, x).backward(x)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            run(module, x).backward(x)
        names = {event.name for event in profile.events()}
        self.assertIn("aten::add_", names)  # of the second gradients to the first
        self.assertNotIn("aten::_to_copy", names)


class Overflow(TwinTest):
    def test_an_infinity_reaches_every_gradient_and_no_later_pass(self) -> None:
        modules = {"linear": te.Linear(32, 32, bias=False).bfloat16(), "block": block()}
        for (name, recipe), (kind, module) in itertools.product(RECIPES.items(), modules.items()):
            with self.subTest(recipe=name, module=kind):
                x = random(6, 2, 32, dtype=torch.bfloat16).requires_grad_()
                run(module, x, recipe).sum().backward()
                y, d_y = run(module, x, recipe), torch.ones_like(x)
                for value in (torch.inf, 1.0):
                    d_y[4, 1, 7] = value
                    leaves = [x, *module.parameters()]
                    gradients = torch.autograd.grad(y, leaves, d_y, retain_graph=True)
                    self.assertEqual({bool(g.isfinite().all()) for g in gradients}, {value == 1})

    def test_an_infinite_input_reaches_the_weights_gradient_alone(self) -> None:
        module, x = te.Linear(37, 21), random(33, 37)
        x[2, 3] = torch.inf
        run(module, x.requires_grad_()).sum().backward()
        finite = [bool(t.grad.isfinite().all()) for t in (module.weight, module.bias, x)]
        self.assertEqual(finite, [False, True, True])

    def test_a_grad_scaler_skips_the_step_and_training_goes_on(self) -> None:
        model = nn.Sequential(te.Linear(37, 21), te.Linear(21, 5, bias=False).requires_grad_(False))
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(DEVICE)
        weight, moved = model.get_parameter("0.weight"), []
        for factor in (1, torch.inf, 1):
            before = weight.clone()
            scaler.scale(run(model, random(33, 37)).mean() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            moved.append(not torch.equal(weight, before))
        self.assertEqual((moved, scaler.get_scale()), ([True, False, True], 2.0**15))
        self.assertTrue(weight.isfinite().all())


class _Heap(ctypes.Structure):
    """glibc's mallinfo2."""

    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("hblkhd", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("uordblks", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def bytes_in_use() -> int:
    if DEVICE == "cuda":
        return int(torch.cuda.memory_allocated())
    heap = ctypes.CFUNCTYPE(_Heap)(("mallinfo2", ctypes.CDLL(None)))()
    return int(heap.hblkhd + heap.uordblks)


@unittest.skipUnless(hasattr(ctypes.CDLL(None), "mallinfo2"), "needs glibc 2.33")
class Memory(TwinTest):
    def saved_bytes(self, module: Any, shape: tuple[int, int], recipe: Any) -> int:
        """What goes when the graph of a forward pass does."""
        x = random(*shape, dtype=torch.bfloat16).requires_grad_()
        y = run(module, x.clone(), recipe)
        gc.collect()
        before = bytes_in_use()
        y.detach_()
        return before - bytes_in_use()

    def test_a_frozen_linear_saves_no_input(self) -> None:
        module, shape = te.Linear(256, 16, params_dtype=torch.bfloat16), (1024, 256)
        for recipe, size in ((None, 2), (DELAYED, 1)):
            for trains in (True, False):
                saved = self.saved_bytes(module.requires_grad_(trains), shape, recipe)
                self.assertAlmostEqual(saved / (1024 * 256), size * trains, delta=0.2)

    def test_a_frozen_mlp_saves_neither_products_input(self) -> None:
        module, shape = te.LayerNormMLP(128, 128, params_dtype=torch.bfloat16), (1024, 128)
        trained, frozen = (
            self.saved_bytes(module.requires_grad_(trains), shape, None) for trains in (True, False)
        )
        self.assertAlmostEqual((trained - frozen) / (1024 * 128), 4, delta=0.3)

    def test_a_frozen_linear_saves_no_copy_of_its_weight(self) -> None:
        module = te.Linear(256, 256, params_dtype=torch.bfloat16).requires_grad_(False)
        self.assertLess(self.saved_bytes(module, (512, 256), DELAYED), 256 * 256 / 2)

    def test_fp8_saves_no_more_than_bf16(self) -> None:
        module = te.Linear(512, 384, params_dtype=torch.bfloat16)
        for tokens in (64, 512):
            fp8, bf16 = (self.saved_bytes(module, (tokens, 512), r) for r in (DELAYED, None))
            self.assertLess(fp8, bf16)


class Recasting(TwinTest):
    def test_weights_that_are_cast_again_give_what_kept_copies_do(self) -> None:
        source, x = te.Linear(150, 140), random(5, 150).requires_grad_()
        for name, recipe in RECIPES.items():
            results = []
            for is_first_microbatch in (None, True):
                module: Any = copy.deepcopy(source)
                call = functools.partial(module, is_first_microbatch=is_first_microbatch)
                for _ in range(2):
                    y = run(call, x, recipe)
                    gradients = torch.autograd.grad(y.square().sum(), [x, module.weight])
                results.append([y, *gradients])
            with self.subTest(name):
                self.assert_close(results[0], results[1])


class Modes(TwinTest):
    def test_deterministic_algorithms_give_the_same_bits(self) -> None:
        self.addCleanup(torch.use_deterministic_algorithms, False)
        source = randomized(block())
        x = random(512 if DEVICE == "cuda" else 9, 2, 32, dtype=torch.bfloat16)
        results = []
        for is_on in (False, True, True):
            torch.use_deterministic_algorithms(is_on)  # which also fills new memory with NaN
            module = copy.deepcopy(source)
            for _ in range(2):
                run(module, x).float().square().sum().backward()
            results.append(torch.cat([gradient.flatten() for gradient in gradients_of(module)]))
        self.assertTrue(torch.equal(results[1], results[2]))
        self.assert_close(results[1], results[0])

    def test_what_would_miss_a_kernel_is_refused(self) -> None:
        x = random(4, 1, 1, 16)
        attention = te.DotProductAttention(1, 16)
        calls: list[Any] = [te.RMSNorm(16).requires_grad_(False), lambda x: attention(x, x, x)]
        for call in calls:
            with self.assertRaisesRegex(NotImplementedError, "torch.jit"):
                torch.jit.trace(call, x)
            with self.assertRaisesRegex(NotImplementedError, "torch.func"):
                torch.vmap(call)(x[None])
            with (
                forward_ad.dual_level(),
                self.assertRaisesRegex(NotImplementedError, "forward.mode"),
            ):
                call(forward_ad.make_dual(x, x))
