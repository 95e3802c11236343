"""The modules inside the rest of PyTorch."""

import copy
import functools
import unittest
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

import octile.pytorch as te
from twins import DELAYED, DEVICE, TwinTest, error_of, gradients_of, linear, random, randomized


def model(dropout: float = 0) -> Any:
    rates: dict[str, Any] = {"hidden_dropout": dropout, "attention_dropout": dropout}
    options: dict[str, Any] = {
        "kv_channels": 16,
        "attn_input_format": "bshd",
        "params_dtype": torch.bfloat16,
    }
    return randomized(
        nn.Sequential(*(te.TransformerLayer(40, 52, 4, **rates, **options) for _ in range(2)))
    )


def batch() -> Tensor:
    return random(3, 11, 40, dtype=torch.bfloat16).requires_grad_()


def loss_of(forward: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    with te.autocast(recipe=DELAYED):
        return forward(x).float().square().mean()


def scaling_of(module: Any) -> list[Tensor]:
    states = module.state_dict().values()
    return [state.to(DEVICE) for state in states if state.dtype == torch.float32]


class Autograd(TwinTest):
    def test_torch_autocast_on_float32_parameters(self) -> None:
        module, x = te.Linear(37, 21), random(33, 37)
        with torch.autocast(DEVICE, torch.bfloat16):
            y = module(x)
        y.sum().backward()
        self.assertEqual((y.dtype, module.weight.grad.dtype), (torch.bfloat16, torch.float32))
        self.assertLess(error_of(y, x @ module.weight.T), 0.01)
        self.assertLess(error_of(module.weight.grad, x.sum(0).expand(21, 37)), 0.01)

    def test_strided_empty_and_single_inputs(self) -> None:
        module = randomized(te.Linear(37, 21))
        for x in (random(37, 9).T, random(9, 74)[:, ::2], random(37), random(1, 37).expand(4, 37)):
            self.assert_close(module(x).relu_(), (x @ module.weight.T + module.bias).relu(), 1e-5)
        loss_of(module, random(0, 37)).backward()
        self.assertFalse(module.weight.grad.any())

    def test_long_rows_of_an_odd_length(self) -> None:
        for precision in "fp32", "delayed":
            self.assert_matches(te.Linear(601, 1031), linear, [(3, 601)], precision)

    def test_frozen_weights_still_pass_gradients_on(self) -> None:
        trained, x = model(), batch()
        frozen = copy.deepcopy(trained).requires_grad_(False)
        for module in (trained, frozen):
            module[0].self_attention.layernorm_qkv.key_weight.requires_grad_()
        ours, theirs = (
            torch.autograd.grad(loss_of(m, x), [x, m[0].self_attention.layernorm_qkv.key_weight])
            for m in (frozen, trained)
        )
        self.assert_close(ours, theirs)

    def test_several_forwards_and_backwards_add_up(self) -> None:
        module, batches = model(), [batch(), batch()]
        apart = [torch.autograd.grad(module(x).sum(), module.parameters()) for x in batches]
        first, second = (module(x).sum() for x in batches)
        first.backward(retain_graph=True)
        (first + second).backward()
        expected = [2 * a + b for a, b in zip(*apart, strict=True)]
        self.assert_close(gradients_of(module), expected, 0.01)

    def test_an_input_that_was_written_to_is_refused(self) -> None:
        x = random(33, 40)
        y = te.LayerNorm(40)(x)
        x.zero_()
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            y.sum().backward()

    def test_results_are_freed(self) -> None:
        module = te.Linear(37, 32)
        y = module(random(33, 37))
        y.sum().backward()
        results = [StorageWeakRef(x.untyped_storage()) for x in (y, *gradients_of(module))]
        del y
        self.assertEqual([result.expired() for result in results], [True] * 3)

    def test_activations_go_with_their_graph(self) -> None:
        saved: list[StorageWeakRef] = []

        def note(tensor: Tensor) -> Tensor:
            if tensor.dtype == torch.uint8:
                saved.append(StorageWeakRef(tensor.untyped_storage()))
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss = loss_of(model(), batch())
        self.assertEqual([storage.expired() for storage in saved], [False] * 2)
        loss.backward()
        self.assertEqual([storage.expired() for storage in saved], [True] * 2)


class Checkpointing(TwinTest):
    def assert_changes_nothing(self, checkpoint: Callable[..., Tensor], forwards: int) -> None:
        plain = model(dropout=0.1)
        wrapped, results = copy.deepcopy(plain), []
        for module in (plain, wrapped):

            def forward(x: Tensor, module: Any = module) -> Tensor:
                for layer in module:
                    x = layer(x) if module is plain else checkpoint(layer, x)
                return x

            torch.manual_seed(1)
            for _ in range(2):
                for loss in [loss_of(forward, batch()) for _ in range(forwards)]:
                    loss.backward()
            results.append((gradients_of(module), scaling_of(module)))
        for ours, theirs in zip(*results, strict=True):
            self.assert_close(ours, theirs)

    def test_ours_even_when_the_scales_move_in_between(self) -> None:
        self.assert_changes_nothing(te.checkpoint, forwards=2)

    def test_a_module_that_reentrant_checkpoints_use_again_and_again(self) -> None:
        def reentrant(function: Any, x: Tensor) -> Any:
            return torch.utils.checkpoint.checkpoint(function, x, use_reentrant=True)

        def nested(function: Any, x: Tensor) -> Any:
            return reentrant(functools.partial(reentrant, function), x)

        source, x, results = model()[0], batch(), []
        calls: list[Any] = [lambda function, x: function(x), reentrant, nested]
        for call in calls:
            module = copy.deepcopy(source)
            for _ in range(2):
                with te.autocast(recipe=DELAYED):
                    y = call(module, call(module, x))
                x.grad = None
                y.float().square().mean().backward()
            results.append([x.grad, *scaling_of(module)])
        self.assert_close(results[1], results[0])
        self.assert_close(results[2], results[0])

    def test_scales_still_move_after_a_backward_pass_that_failed(self) -> None:
        module, x = te.Linear(40, 8), batch()
        failing = x * 1
        failing.register_hook(lambda _: 1 / 0)
        with self.assertRaises(ZeroDivisionError):
            loss_of(module, failing).backward()
        loss_of(module, x).backward()
        self.assertNotEqual(float(module.fp8_meta["scaling_bwd"].scale[0]), 1)

    def test_pytorchs_own(self) -> None:
        for reentrant in (False, True):
            with self.subTest(reentrant=reentrant):
                theirs = functools.partial(
                    torch.utils.checkpoint.checkpoint, use_reentrant=reentrant
                )
                self.assert_changes_nothing(theirs, forwards=1)


@unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
class Streams(TwinTest):
    def capture(self, module: Any, x: Tensor) -> tuple[Any, Tensor]:
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                loss_of(module, x).backward()
        module.zero_grad()
        with torch.cuda.graph(graph, stream=stream):
            loss = loss_of(module, x)
            loss.backward()
        return graph, loss

    def test_a_replay_sees_new_weights_and_moves_the_scales(self) -> None:
        module, x = model(), batch().detach()
        graph, loss = self.capture(module, x)
        eager = copy.deepcopy(randomized(module))
        for _ in range(2):
            x.copy_(batch().detach())
            eager.zero_grad()
            graph.replay()
            expected = loss_of(eager, x)
            expected.backward()
            self.assert_close(loss, expected)
            self.assert_close([p.grad for p in module.parameters()], gradients_of(eager), 0.1)
        scales = (m[1].layernorm_mlp.fp8_meta["scaling_fwd"].scale for m in (module, eager))
        self.assert_close(*scales)

    def test_a_replay_follows_a_new_routing(self) -> None:
        experts = randomized(te.GroupedLinear(3, 37, 21))
        x, mask = random(33, 37), torch.eye(3, dtype=torch.int32, device=DEVICE).repeat(11, 1)

        def forward() -> Tensor:
            rows, row_id_map = te.moe_permute(x, mask, 33)
            return te.moe_unpermute(experts(rows, mask.sum(0)), row_id_map)

        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            forward()
            with torch.cuda.graph(graph):
                y = forward()
            mask.zero_()[:, 1] = 1
            graph.replay()
            self.assert_close(y, x @ experts.weight1.T + experts.bias1)

    def test_steps_leave_no_memory_behind(self) -> None:
        module, x, allocated = model(), batch(), []
        for _ in range(4):
            loss_of(module, x).backward()
            allocated.append(torch.cuda.memory_allocated())
        self.assertLessEqual(allocated[3], allocated[2])

    def test_each_replay_drops_other_elements(self) -> None:
        module = model(dropout=0.5)
        graph, _ = self.capture(module, batch().detach())
        graph.replay()
        first = module[1].layernorm_mlp.fc2_bias.grad.clone()
        graph.replay()
        self.assertGreater(error_of(module[1].layernorm_mlp.fc2_bias.grad, first), 0.2)


class Refusals(TwinTest):
    def test_each_names_its_cause(self) -> None:
        linear, x = te.Linear(8, 8), random(2, 8)
        recipe: Any = DELAYED
        ends = torch.tensor([0, 0.5, 2], device=DEVICE)
        unbiased = te.Linear(8, 8, bias=False)
        unbiased.bias = linear.bias
        cases: list[tuple[type[Exception], str, Callable[[], Any]]] = [
            (NotImplementedError, "ub_overlap_ag", lambda: te.Linear(8, 8, ub_overlap_ag=True)),
            (NotImplementedError, "fp8_output", lambda: linear(x, fp8_output=True)),
            (
                ValueError,
                "window_size",
                lambda: te.TransformerLayer(8, 8, 1, window_size=(-4, 0)),
            ),
            (
                NotImplementedError,
                "arbitrary",
                lambda: te.DotProductAttention(1, 8, attn_mask_type="arbitrary"),
            ),
            (TypeError, "bais", lambda: te.Linear(8, 8, bais=False)),
            (TypeError, "float64", lambda: linear(x.double())),
            (ValueError, r"\[\.\.\., 8\]", lambda: linear(random(2, 9))),
            (ValueError, "is on meta", lambda: te.Linear(8, 8, device="meta")(x)),
            (ValueError, "add up to 3", lambda: te.GroupedLinear(2, 8, 8)(x, [1, 2])),
            (TypeError, "m_splits must hold int", lambda: te.GroupedLinear(2, 8, 8)(x, ends[1:])),
            (ValueError, "made with bias=False", lambda: unbiased(x)),
            (TypeError, "recipe by name", lambda: te.autocast(recipe)),
            (
                NotImplementedError,
                "create_graph",
                lambda: torch.autograd.grad(linear(x).sum(), linear.weight, create_graph=True),
            ),
            (
                ValueError,
                "not 7 features",
                lambda: te.MultiheadAttention(8, 1)(x[:, None], rotary_pos_emb=random(2, 1, 1, 7)),
            ),
            (
                TypeError,
                "cu_seqlens must hold integers",
                lambda: te.MultiheadAttention(8, 1, qkv_format="thd")(x, cu_seqlens_q=ends),
            ),
        ]
        for kind, words, act in cases:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                act()
        self.assertEqual(te.Linear(8, 8, tp_size=1, tp_group=None)(x).shape, (2, 8))

    def test_an_argument_that_is_not_read_is_warned_of(self) -> None:
        x, ends = random(2, 8), torch.tensor([0, 2], device=DEVICE)
        with self.assert_warns("cu_seqlens"):
            te.TransformerLayer(8, 8, 1).eval()(x[:, None], cu_seqlens_kv=ends)
        packed = te.MultiheadAttention(8, 1, qkv_format="thd")
        with self.assert_warns("attention_mask"):
            packed(x, x > 0, cu_seqlens_q=ends, cu_seqlens_kv=ends)
