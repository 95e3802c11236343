"""A Megatron-Core GPT that is built from its Transformer Engine layer spec, on Octile.

Megatron-Core needs a GPU, so this is run by hand, after `pip install 'megatron-core==0.21.*'`.
"""

import tempfile
import unittest
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import octile
import octile.pytorch as te
from twins import DEVICE, TwinTest, error_of

octile.install_as_transformer_engine(force=True)

from megatron.core import dist_checkpointing, parallel_state  # noqa: E402
from megatron.core.distributed import (  # noqa: E402
    DistributedDataParallel,
    DistributedDataParallelConfig,
)
from megatron.core.models.gpt import GPTModel, gpt_layer_specs  # noqa: E402
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer  # noqa: E402
from megatron.core.packed_seq_params import PackedSeqParams  # noqa: E402
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed  # noqa: E402
from megatron.core.transformer import TransformerConfig  # noqa: E402

STEPS = 3  # before the checkpoint, and again after it
LENGTH = 16
IDS = torch.arange(2 * LENGTH, device=DEVICE).view(2, LENGTH)
LLAMA: dict[str, Any] = {
    "normalization": "RMSNorm",
    "gated_linear_unit": True,
    "activation_func": torch.nn.functional.silu,
    "add_bias_linear": False,
    "num_query_groups": 1,
}


def setUpModule() -> None:
    dist.init_process_group(
        "nccl" if DEVICE == "cuda" else "gloo", store=dist.HashStore(), rank=0, world_size=1
    )
    parallel_state.initialize_model_parallel()


def tearDownModule() -> None:
    parallel_state.destroy_model_parallel()
    dist.destroy_process_group()


def new_gpt(seed: int = 0, is_stock: bool = False, **options: Any) -> Any:
    torch.manual_seed(seed)
    model_parallel_cuda_manual_seed(seed)
    config = TransformerConfig(
        num_layers=2,
        hidden_size=64,
        ffn_hidden_size=128,
        num_attention_heads=2,
        hidden_dropout=0,
        attention_dropout=0,
        init_method_std=0.1,
        bf16=True,
        params_dtype=torch.bfloat16,
        **options,
    )
    if is_stock:
        spec = gpt_layer_specs.get_gpt_layer_local_spec(normalization=config.normalization)
    else:
        spec = gpt_layer_specs.get_gpt_layer_with_transformer_engine_spec(config.num_moe_experts)
    model = GPTModel(config, spec, IDS.numel(), LENGTH, position_embedding_type="rope")
    return model.to(DEVICE, torch.bfloat16)


def losses_of(model: Any, ids: Tensor = IDS, **options: Any) -> Tensor:
    return model(ids, None, None, labels=(ids + 1) % IDS.numel(), **options)


class Run:
    """Megatron's own gradient buffers, optimizer and distributed checkpoints."""

    def __init__(self, seed: int, **options: Any) -> None:
        self.gpt = new_gpt(seed, **options)
        self.model = DistributedDataParallel(
            self.gpt.config, DistributedDataParallelConfig(use_distributed_optimizer=True), self.gpt
        )
        config = OptimizerConfig(
            lr=0.003, bf16=True, params_dtype=torch.bfloat16, use_distributed_optimizer=True
        )
        self.optimizer = get_megatron_optimizer(config, [self.model])

    def step(self) -> float:
        self.model.zero_grad_buffer()
        self.optimizer.zero_grad()
        self.gpt.set_is_first_microbatch()
        losses = []
        for ids in IDS.split(1):
            losses.append(losses_of(self.model, ids).mean())
            losses[-1].backward()
        self.model.finish_grad_sync()
        self.optimizer.step()
        return sum(loss.item() for loss in losses)

    def save(self, folder: str) -> None:
        dist_checkpointing.save(self._state(is_loading=False), folder)

    def load(self, folder: str) -> None:
        state = dist_checkpointing.load(self._state(is_loading=True), folder)
        self.gpt.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def _state(self, is_loading: bool) -> dict[str, Any]:
        model, form = (
            self.gpt.sharded_state_dict(),
            {"distrib_optim_sharding_type": "dp_reshardable"},
        )
        optimizer = self.optimizer.sharded_state_dict(model, is_loading, metadata=form)
        return {"model": model, "optimizer": optimizer}


class MegatronGpt(TwinTest):
    def test_it_matches_the_layer_spec_that_is_plain_pytorch(self) -> None:
        for options in ({}, LLAMA):
            ours, stock = new_gpt(**options), new_gpt(is_stock=True, **options)
            self.assertIsInstance(ours.decoder.layers[0].mlp.linear_fc2, te.Linear)
            pairs = [
                (parameter, stock.get_parameter(stock_name(name)))
                for name, parameter in ours.named_parameters()
            ]
            for parameter, twin in pairs:
                twin.data.copy_(parameter)
            losses = losses_of(ours), losses_of(stock)
            self.assert_close(*losses, 0.02)
            torch.cat(losses).mean().backward()
            for parameter, twin in pairs:
                self.assertLess(error_of(parameter.grad, twin.grad), 0.05)

    def test_packed_sequences_match_a_batch(self) -> None:
        gpt = new_gpt(**LLAMA, apply_rope_fusion=True)
        starts = LENGTH * torch.arange(3, dtype=torch.int32, device=DEVICE)
        packing = PackedSeqParams("thd", starts, starts, starts, starts, LENGTH, LENGTH)
        packed = losses_of(gpt, IDS.view(1, -1), packed_seq_params=packing)
        self.assert_close(packed, losses_of(gpt), 0.01)

    def assert_trains_and_resumes(self, **options: Any) -> Any:
        first, second = Run(0, **options), Run(1, **options)
        losses = [first.step() for _ in range(STEPS)]
        with tempfile.TemporaryDirectory() as folder:
            first.save(folder)
            second.load(folder)
        losses += [first.step() for _ in range(STEPS)]
        resumed = [second.step() for _ in range(STEPS)]
        self.assertLess(losses[-1], 0.7 * losses[0])
        self.assert_close(torch.tensor(resumed, device=DEVICE), torch.tensor(losses[STEPS:]))
        return second.gpt.decoder.layers[0].self_attention.linear_qkv.fp8_meta

    def test_delayed_scaling(self) -> None:
        used = self.assert_trains_and_resumes(fp8="hybrid", fp8_amax_history_len=16, **LLAMA)
        self.assertEqual(int(used["scaling_bwd"].amax_history.count_nonzero()), 4 * STEPS)

    def test_current_scaling_with_recomputation(self) -> None:
        used = self.assert_trains_and_resumes(
            fp8="hybrid",
            fp8_recipe="tensorwise",
            recompute_granularity="full",
            recompute_method="uniform",
            recompute_num_layers=1,
        )
        self.assertTrue(used["recipe"].float8_current_scaling())

    def test_block_scaling_with_experts(self) -> None:
        used = self.assert_trains_and_resumes(
            fp8="e4m3",
            fp8_recipe="blockwise",
            num_moe_experts=4,
            moe_grouped_gemm=True,
            moe_token_dispatcher_type="alltoall",
            moe_permute_fusion=True,
            moe_router_fusion=True,
            **LLAMA,
        )
        self.assertTrue(used["recipe"].float8_block_scaling())


def stock_name(name: str) -> str:
    name = name.replace("self_attention.linear_qkv.layer_norm_", "input_layernorm.")
    return name.replace("mlp.linear_fc1.layer_norm_", "pre_mlp_layernorm.")


if __name__ == "__main__":
    unittest.main()
