"""Two CPU ranks that share each layer against one that holds it whole, and Megatron's options."""

import copy
import tempfile
import unittest
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
import torch.distributed.checkpoint as dcp
from torch import Tensor, nn
from torch.distributed.tensor import Replicate, Shard, distribute_module, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import octile.pytorch as te
from twins import DELAYED, DEVICE, TwinTest, error_of, random, randomized

RANKS = 2
LAYER: dict[str, Any] = {"hidden_dropout": 0, "attention_dropout": 0, "device": "cpu"}
LLAMA = {**LAYER, "activation": "swiglu", "normalization": "RMSNorm", "bias": False}


def part_of(whole: Tensor, shard: Tensor, rank: int, is_gated: bool) -> Tensor:
    if not getattr(shard, "tensor_model_parallel", False):
        return whole
    if is_gated:  # each rank has its gates, and then the features that they gate
        return torch.cat([half.chunk(RANKS)[rank] for half in whole.chunk(2)])
    return whole.chunk(RANKS, shard.partition_dim)[rank]


def compare(rank: int, options: dict[str, Any], sequence_parallel: bool, fp8: bool) -> None:
    torch.manual_seed(0)
    whole = randomized(te.TransformerLayer(32, 64, 4, 2, **options))
    shared = te.TransformerLayer(
        *(32, 64, 4, 2),
        set_parallel_mode=True,
        sequence_parallel=sequence_parallel,
        tp_size=RANKS,
        **options,
    )
    shared.set_tensor_parallel_group(dist.group.WORLD)

    def mine(name: str, tensor: Tensor) -> Tensor:
        is_gated = "fc1" in name and options.get("activation") == "swiglu"
        return part_of(tensor, shared.get_parameter(name), rank, is_gated)

    def my_tokens(tensor: Tensor) -> Tensor:
        return tensor.chunk(RANKS)[rank] if sequence_parallel else tensor

    shared.load_state_dict({name: mine(name, p) for name, p in whole.named_parameters()})
    x, d_y = torch.randn(16, 2, 32, requires_grad=True), torch.randn(16, 2, 32)
    my_x = my_tokens(x).detach().requires_grad_()
    angles = te.RotaryPositionEmbedding(8).cpu()(16)
    expected = whole(x, rotary_pos_emb=angles)
    expected.backward(d_y)
    with te.autocast(fp8, recipe=DELAYED):
        y = shared(my_x, rotary_pos_emb=angles)
    y.backward(my_tokens(d_y))

    errors = {
        "output": error_of(y, my_tokens(expected)),
        "input": error_of(my_x.grad, my_tokens(x.grad)),
    }
    for name, parameter in shared.named_parameters():
        if getattr(parameter, "sequence_parallel", False):
            dist.all_reduce(parameter.grad)
        if not name.endswith("key_bias"):  # which softmax nearly cancels
            errors[name] = error_of(parameter.grad, mine(name, whole.get_parameter(name).grad))
    assert max(errors.values()) < (0.25 if fp8 else 1e-4), (options, sequence_parallel, errors)
    assert not fp8 or errors["output"] > 0.01, errors


def new_mlp(hidden: int) -> Any:
    return nn.Sequential(nn.Linear(32, hidden), nn.Tanh(), nn.Linear(hidden, 24))


def planned(model: Any, mesh: Any, tokens: Any) -> Any:
    plan = {
        "0": ColwiseParallel(input_layouts=tokens, use_local_output=False),
        "2": RowwiseParallel(output_layouts=tokens, use_local_output=False),
    }
    return parallelize_module(model, mesh, plan)


def compare_plans(mesh: Any, tokens: Any, hidden: int | None, fp8: bool) -> None:
    """With no `hidden`, the weights are replicated and only the tokens are shared out."""
    torch.manual_seed(0)
    whole = new_mlp(hidden or 16)
    shared = te.convert_linears(copy.deepcopy(whole))
    shared = planned(shared, mesh, tokens) if hidden else distribute_module(shared, mesh)
    x, d_y = torch.randn(8, 2, 32, requires_grad=True), torch.randn(8, 2, 24)
    my_x = distribute_tensor(x.detach(), mesh, [tokens]).requires_grad_()
    expected = whole(x)
    expected.backward(d_y)
    with te.autocast(fp8, recipe=DELAYED):
        y = shared(my_x)
    y.full_tensor().backward(d_y)
    ours = y, my_x.grad, *(parameter.grad for parameter in shared.parameters())
    theirs = expected, x.grad, *(parameter.grad for parameter in whole.parameters())
    errors = [error_of(a.full_tensor(), b) for a, b in zip(ours, theirs, strict=True)]
    assert max(errors) < (0.15 if fp8 else 1e-5) and (errors[0] > 0.01) == fp8, (tokens, errors)


def take_a_gradient_that_is_under_way() -> None:
    layer, x = te.Linear(16, 16, device="cpu"), torch.randn(4, 16, requires_grad=True)
    layer(x).backward(collectives.all_reduce(torch.ones(4, 16), "sum", dist.group.WORLD))
    assert error_of(x.grad, RANKS * layer.weight.sum(0).expand(4, 16)) < 1e-5


def exchange_checkpoints(mesh: Any, folder: str) -> None:
    for order in (1, -1):
        pair = new_mlp(48), planned(te.convert_linears(new_mlp(48)), mesh, Replicate())
        source, target = pair[::order]
        dcp.save(source.state_dict(), checkpoint_id=f"{folder}/{order}")
        dcp.load(state := target.state_dict(), checkpoint_id=f"{folder}/{order}")
        target.load_state_dict(state)
        for stock, converted in zip(*(model.parameters() for model in pair), strict=True):
            assert torch.equal(stock, converted.full_tensor())


def run_rank(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=RANKS)
    for sequence_parallel in (False, True):
        compare(rank, LAYER, sequence_parallel, fp8=False)
        compare(rank, {**LAYER, "fuse_qkv_params": True}, sequence_parallel, fp8=False)
        compare(rank, {**LLAMA, "qk_norm_type": "RMSNorm"}, sequence_parallel, fp8=False)
    compare(rank, LLAMA, sequence_parallel=True, fp8=True)
    row = te.Linear(32, 8, parallel_mode="row", tp_group=dist.group.WORLD, device="cpu")
    assert (row.weight.shape, row.bias.shape, row.in_features) == ((8, 16), (8,), 16)
    mesh = dist.device_mesh.init_device_mesh("cpu", (RANKS,))
    compare_plans(mesh, Replicate(), 48, fp8=False)
    compare_plans(mesh, Shard(0), 21, fp8=False)
    compare_plans(mesh, Shard(0), None, fp8=False)
    compare_plans(mesh, Shard(0), 48, fp8=True)
    take_a_gradient_that_is_under_way()
    exchange_checkpoints(mesh, folder)
    dist.destroy_process_group()


class TwoRanks(unittest.TestCase):
    def test_outputs_and_gradients_equal_one_ranks(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run_rank, (folder,), RANKS)

    def test_what_cannot_be_shared_is_refused(self) -> None:
        lonely = te.Linear(8, 8, parallel_mode="column", tp_size=2)
        for error, words, call in (
            (RuntimeError, "tp_group", lambda: lonely(random(2, 8))),
            (ValueError, "9 features", lambda: te.Linear(8, 9, parallel_mode="column", tp_size=2)),
            (ValueError, "parallel_mode", lambda: te.Linear(8, 8, parallel_mode="rows")),
            (ValueError, "1 heads", lambda: te.DotProductAttention(4, 8, 1, tp_size=2)),
            (ValueError, "set_parallel_mode", lambda: te.LayerNormMLP(8, 8, tp_size=2)),
        ):
            with self.subTest(words), self.assertRaisesRegex(error, words):
                call()


def new_tracker(seed: int) -> te.CudaRNGStatesTracker:
    tracker = te.CudaRNGStatesTracker()
    tracker.add("model-parallel-rng", seed)
    return tracker


class OneRank(TwinTest):
    def test_parallel_options_change_nothing(self) -> None:
        plain, x = randomized(te.Linear(16, 32)), random(4, 16)
        for mode in ("column", "row"):
            linear = te.Linear(16, 32, parallel_mode=mode, tp_size=1, sequence_parallel=True)
            linear.load_state_dict(plain.state_dict())
            self.assert_close(linear(x), plain(x))

    def test_weights_come_from_the_tracker_alone(self) -> None:
        def weight(seed: int) -> Tensor:
            tracker = new_tracker(seed)
            return te.Linear(8, 8, get_rng_state_tracker=lambda: tracker).weight

        expected = random(4)
        torch.manual_seed(0)
        self.assertTrue(torch.equal(weight(1), weight(1)))
        self.assertFalse(torch.equal(weight(1), weight(2)))
        self.assertTrue(torch.equal(random(4), expected))

    def test_a_checkpoint_replays_the_trackers_dropout(self) -> None:
        q = random(16, 2, 2, 8).requires_grad_()

        def two_steps(recomputes: bool) -> list[Tensor]:
            tracker = new_tracker(1)
            option: dict[str, Any] = {"get_rng_state_tracker": lambda: tracker}
            attend = te.DotProductAttention(2, 8, attention_dropout=0.5, **option)
            gradients: list[Tensor] = []
            for _ in range(2):
                y = te.checkpoint(attend, q, q, q, **option) if recomputes else attend(q, q, q)
                gradients += torch.autograd.grad(y.square().sum(), q)
            return gradients

        first, second = two_steps(recomputes=False)
        self.assertGreater(error_of(first, second), 0.1)
        self.assert_close(two_steps(recomputes=True), [first, second])

    def test_weight_gradients_add_up_in_main_grad(self) -> None:
        options = {**LAYER, "device": DEVICE, "fuse_qkv_params": True}
        plain = randomized(te.TransformerLayer(32, 64, 4, **options))
        fused = te.TransformerLayer(32, 64, 4, fuse_wgrad_accumulation=True, **options)
        fused.load_state_dict(plain.state_dict())
        with self.assertRaisesRegex(RuntimeError, "main_grad"):
            copy.deepcopy(fused)(random(16, 2, 32)).sum().backward()
        for weight in fused.parameters():
            weight.main_grad = torch.full_like(weight, 7)  # which the first micro-batch overwrites
        hooked = fused.layernorm_mlp.fc2_weight
        hooked.grad_added_to_main_grad = False
        for index, x in enumerate(random(2, 16, 2, 32)):
            for layer in (plain, fused):
                layer(x, is_first_microbatch=index == 0).square().sum().backward()
        for ours, theirs in zip(fused.parameters(), plain.parameters(), strict=True):
            self.assert_close(ours.main_grad if ours.dim() == 2 else ours.grad, theirs.grad, 1e-4)
            self.assertEqual(ours.grad is None, ours.dim() == 2 and ours is not hooked)
        self.assertTrue(hooked.grad_added_to_main_grad)
