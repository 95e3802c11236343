"""The modules under PyTorch's tracers, which must give what an eager call does."""

import contextlib
import copy
import gc
import io
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import torch.utils.checkpoint
import transformers
from torch import Tensor, nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import octile.pytorch as te
from octile import _native
from octile.common.recipe import Float8BlockScaling, Float8CurrentScaling
from octile.pytorch import _recording
from twins import DELAYED, DEVICE, TwinTest, gradients_of, random, randomized

BF16 = torch.bfloat16
CURRENT = Float8CurrentScaling()
Forward = Callable[[Tensor], Tensor]


def layer(**options: Any) -> Any:
    options = {"hidden_dropout": 0, "attention_dropout": 0, **options}
    made = te.TransformerLayer(32, 52, 2, attn_input_format="bshd", params_dtype=BF16, **options)
    return randomized(made)


def converted() -> Any:
    model = nn.Sequential(nn.Linear(32, 37), nn.ReLU(), nn.Linear(37, 32, bias=False))
    return te.convert_linears(model.to(DEVICE, BF16))


def batch(length: int = 9) -> Tensor:
    return random(2, length, 32, dtype=BF16).requires_grad_()


def region(recipe: Any) -> Any:
    return te.autocast(recipe=recipe) if recipe else contextlib.nullcontext()


def compiled(function: Any, **options: Any) -> Any:
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


def checkpointed(function: Any, reentrant: bool = False) -> Forward:
    return lambda x: torch.utils.checkpoint.checkpoint(function, x, use_reentrant=reentrant)


class OperatorTest(TwinTest):
    def setUp(self) -> None:
        super().setUp()
        torch.compiler.reset()

    def assert_trains_alike(
        self,
        module: Any,
        wrap: Callable[..., Forward],
        recipe: Any = DELAYED,
        lengths: tuple[int, ...] = (9, 9),
    ) -> None:
        """The outputs, gradients and scales of some steps, with `wrap` and without."""
        other, results = copy.deepcopy(module), []
        for owner, forward in (module, module), (other, wrap(other)):
            torch.manual_seed(1)
            seen = []
            for length in lengths:
                x = batch(length)
                with region(recipe):
                    y = forward(x)
                y.backward(torch.randn_like(y))
                seen += [y, x.grad, *[g for g in gradients_of(owner) if g is not None]]
            states = [m.get_extra_state() for m in owner.modules() if hasattr(m, "fp8_meta")]
            results.append((seen, [state.to(DEVICE) for state in states]))
        for ours, theirs in zip(*results, strict=True):
            self.assert_close(ours, theirs)


class Compiling(OperatorTest):
    def test_linears_under_each_recipe(self) -> None:
        for recipe in None, DELAYED, CURRENT, Float8BlockScaling():
            with self.subTest(recipe):
                self.assert_trains_alike(converted(), compiled, recipe)

    def test_a_module_knows_the_recipe_that_it_had_in_a_graph(self) -> None:
        module = te.Linear(32, 32, params_dtype=BF16)
        for recipe in DELAYED, CURRENT:
            with te.autocast(recipe=recipe):
                compiled(module)(random(16, 32, dtype=BF16))
            self.assertEqual(module.fp8_meta["recipe"], recipe)

    def test_a_fused_layer(self) -> None:
        self.assert_trains_alike(layer(hidden_dropout=0.1, attention_dropout=0.1), compiled)

    def test_a_layer_in_parts(self) -> None:
        module = layer(hidden_dropout=0.1, attention_dropout=0.1, output_layernorm=True)
        self.assert_trains_alike(module, compiled)

    def test_grouped_linears(self) -> None:
        class Experts(te.GroupedLinear):
            def forward(self, x: Tensor) -> Any:  # type: ignore[override]
                return super().forward(x, [11, 0, 7])

        self.assert_trains_alike(Experts(3, 32, 21, params_dtype=BF16), compiled)

    def test_routing(self) -> None:
        class Mixer(nn.Linear):  # type: ignore[misc]
            def forward(self, x: Tensor) -> Tensor:
                tokens = x.flatten(0, 1)
                weights = super().forward(tokens).float().softmax(1)
                best, ids = weights.topk(2)
                rows, by_index = te.moe_permute(tokens, ids, map_type="index")
                y = te.moe_unpermute(rows.square(), by_index, best, map_type="index")
                mask = torch.zeros_like(weights).scatter(1, ids, 1)
                rows, scales, by_mask = te.moe_permute_with_probs(y, weights, mask, 36)
                sizes, order = torch.tensor([30, 6]), torch.tensor([1, 0])
                rows = te.moe_sort_chunks_by_index(rows * scales[:, None].to(BF16), sizes, order)
                return te.moe_unpermute(rows, by_mask)

        self.assert_trains_alike(
            nn.Sequential(converted(), Mixer(32, 5).to(DEVICE, BF16)), compiled
        )

    def test_the_fused_loss(self) -> None:
        class Head(nn.Linear):  # type: ignore[misc]
            def forward(self, x: Tensor) -> Tensor:
                target = torch.arange(-1, 17, device=x.device).view(2, 9)
                return te.linear_cross_entropy(x, self.weight, target, ignore_index=-1)

        for trains in True, False:
            head = Head(32, 21, bias=False, device=DEVICE).requires_grad_(trains)
            self.assert_trains_alike(nn.Sequential(converted(), head), compiled)

    def test_transformers_models_in_one_graph(self) -> None:
        class Logits(transformers.LlamaForCausalLM):  # type: ignore[misc]
            def forward(self, x: Tensor) -> Any:
                return super().forward(inputs_embeds=x).logits

        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
        config = transformers.LlamaConfig(
            **sizes, num_hidden_layers=1, vocab_size=50, use_cache=False
        )
        for convert in te.convert_linears, te.convert_model:
            with self.subTest(convert.__name__):
                self.assert_trains_alike(convert(Logits(config).to(DEVICE, BF16)), compiled)

    def test_inductor_with_one_graph_for_all_lengths(self) -> None:
        counter = CompileCounterWithBackend("inductor")
        module = nn.Sequential(layer(), te.Linear(32, 32, params_dtype=BF16))
        self.assert_trains_alike(
            module, lambda m: compiled(m, backend=counter), lengths=(9, 12, 70, 5)
        )
        self.assertEqual(counter.frame_count, 2)  # the first length's, and all the others'

    def test_a_region_inside_the_graph(self) -> None:
        def in_region(module: Any) -> Any:
            def forward(x: Tensor) -> Any:
                with te.autocast(recipe=DELAYED):
                    return module(x)

            graph = compiled(forward)
            return te.autocast(enabled=False)(graph)

        self.assert_trains_alike(converted(), in_region)

    def test_a_graph_follows_the_region_around_it(self) -> None:
        module, x = converted(), batch()
        graph = compiled(module)
        for recipe in None, CURRENT, None:
            with region(recipe):
                self.assertTrue(torch.equal(graph(x), module(x)))

    def test_modules_that_are_alike_share_a_graph_but_not_their_scales(self) -> None:
        counter = CompileCounterWithBackend("aot_eager")
        self.assert_trains_alike(
            nn.Sequential(layer(), layer()),
            lambda layers: nn.Sequential(*[compiled(part, backend=counter) for part in layers]),
        )
        self.assertEqual(counter.frame_count, 1)


class BrokenGraphs(OperatorTest):
    """What a graph cannot hold runs between graphs."""

    def test_gradients_that_go_to_main_grad(self) -> None:
        module = te.Linear(32, 21, params_dtype=BF16, fuse_wgrad_accumulation=True)
        x, sums = batch(), []
        for forward in module, compiled(module, fullgraph=False):
            module.weight.main_grad = torch.zeros_like(module.weight, dtype=torch.float32)
            for _ in range(2):
                forward(x).square().sum().backward()
            sums.append(module.weight.main_grad)
        self.assertIsNone(module.weight.grad)
        self.assert_close(sums[1], sums[0])

    def test_calibration(self) -> None:
        module, x = layer(), batch()
        other = copy.deepcopy(module)
        for forward in module, compiled(other, fullgraph=False):
            with torch.no_grad(), te.autocast(enabled=False, calibrating=True):
                forward(x)
        ours, theirs = (m.layernorm_mlp.fp8_meta["scaling_fwd"].scale for m in (other, module))
        self.assert_close(ours, theirs)

    def test_a_kv_cache(self) -> None:
        module, x, results = layer(layer_number=1).eval(), batch().detach(), []
        for forward in module, compiled(module, fullgraph=False):
            cache, outputs = te.InferenceParams(2, 16, 2, 16, BF16, qkv_format="bshd"), []
            for tokens in x.split([7, 1, 1], 1):
                cache.pre_step(dict.fromkeys(range(2), tokens.shape[1]))
                with torch.no_grad():
                    outputs.append(forward(tokens, inference_params=cache))
            results.append(outputs)
        self.assert_close(results[1], results[0])

    def test_a_tracked_random_state(self) -> None:
        tracker, x, results = te.CudaRNGStatesTracker(), random(9, 2, 2, 16), []
        module = te.DotProductAttention(
            2, 16, attention_dropout=0.5, get_rng_state_tracker=lambda: tracker
        )
        for forward in module, compiled(module, fullgraph=False):
            tracker.reset()
            tracker.add("model-parallel-rng", 3)
            results.append([forward(x, x, x) for _ in range(2)])
        self.assert_close(results[1], results[0])


class Checkpointing(OperatorTest):
    def test_inside_a_graph(self) -> None:
        wraps: dict[str, Callable[[Any], Forward]] = {
            "ours": lambda module: lambda x: te.checkpoint(module, x),
            "PyTorch's": checkpointed,
            "reentrant": lambda module: checkpointed(module, reentrant=True),
        }
        for name, wrap in wraps.items():
            with self.subTest(name):
                self.assert_trains_alike(layer(), lambda module, w=wrap: compiled(w(module)))

    def test_around_a_graph(self) -> None:
        for reentrant in False, True:
            with self.subTest(reentrant=reentrant):
                self.assert_trains_alike(
                    converted(), lambda module, r=reentrant: checkpointed(compiled(module), r)
                )

    def test_with_weights_that_are_kept_between_micro_batches(self) -> None:
        class Keeping(te.LayerNormMLP):
            def forward(self, x: Tensor) -> Any:  # type: ignore[override]
                return super().forward(x, is_first_microbatch=False)

        self.assert_trains_alike(Keeping(32, 52, params_dtype=BF16), checkpointed, CURRENT)

    def test_hooks_may_move_all_that_is_saved(self) -> None:
        def stored(tensor: Tensor) -> bytes:
            torch.save(tensor.detach().clone(), file := io.BytesIO())
            return file.getvalue()

        def offloading(module: Any) -> Forward:
            def forward(x: Tensor) -> Any:
                hooks = stored, lambda data: torch.load(io.BytesIO(data))
                with torch.autograd.graph.saved_tensors_hooks(*hooks):
                    return module(x)

            return forward

        for module in layer(), layer(attention_dropout=0.1, output_layernorm=True):
            self.assert_trains_alike(module, offloading)


class Tracing(OperatorTest):
    def test_make_fx(self) -> None:
        for module in converted(), layer(output_layernorm=True):
            x = batch()
            with region(CURRENT):
                graph, expected = make_fx(module)(batch()), module(x)
            self.assertTrue(torch.equal(graph(x), expected))

    def test_make_fx_through_a_backward_pass(self) -> None:
        module, x = layer(), batch()

        def gradients(x: Tensor) -> Any:
            with region(CURRENT):
                return torch.autograd.grad(module(x).square().sum(), [x, *module.parameters()])

        self.assert_close(make_fx(gradients)(batch())(x), gradients(x))

    def test_an_exported_program_stands_alone_and_trains(self) -> None:
        module, x = layer(), batch(13)
        with region(CURRENT):
            length = {1: torch.export.Dim("length", max=4096)}
            program = torch.export.export(module, (batch(),), dynamic_shapes=[length])
            expected = module(x)
        (d_x,) = torch.autograd.grad(expected.square().sum(), x)
        torch.export.save(program, file := io.BytesIO())
        del module, program
        y = torch.export.load(file).module()(x)
        self.assert_close([y, *torch.autograd.grad(y.square().sum(), x)], [expected, d_x])

    def test_delayed_scales_stay_with_their_module(self) -> None:
        module, x = te.Linear(32, 32, params_dtype=BF16), batch()
        with region(DELAYED):
            graph, expected = make_fx(module)(x), module(x).detach()
        self.assertTrue(torch.equal(graph(x), expected))
        del module
        gc.collect()
        with self.assertRaisesRegex(RuntimeError, "no longer exists"):
            graph(x)

    def test_a_device_that_a_tracer_opens_is_real(self) -> None:
        module, x = layer(), batch()
        _recording._recording_of.cache_clear()
        with mock.patch.dict(_native._devices, clear=True), region(CURRENT):
            program = torch.export.export(module, (x,))
            self.assertIs(type(_native.device_of(x.device).sink), Tensor)
            self.assertTrue(torch.equal(program.module()(x), module(x)))
        _recording._recording_of.cache_clear()

    def test_tensors_with_no_memory(self) -> None:
        for mode in torch.device("meta"), FakeTensorMode():
            for options in {}, {"output_layernorm": True}:
                with self.subTest(mode=mode, **options), mode, region(DELAYED):
                    module = layer(**options)
                    x = torch.empty(2, 9, 32, dtype=BF16, device=next(module.parameters()).device)
                    y = module(x)
                    y.sum().backward()
                    self.assertEqual((y.shape, y.dtype), (x.shape, BF16))
                    shapes = [parameter.shape for parameter in module.parameters()]
                    self.assertEqual([g.shape for g in gradients_of(module)], shapes)
