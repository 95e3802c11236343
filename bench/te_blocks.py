"""A workload's blocks in FP8, on NVIDIA's Transformer Engine or a package with its interface."""

import importlib
from typing import Any

import torch
from torch import Tensor, nn

from torch_llama import Router, swiglu
from workloads import Workload

# FP8 needs only 16 rows, but then cuBLASLt spends long on sizes that it has not yet seen.
GROUP_ALIGNMENT = 128


def make_recipe(package: str, scaling: str) -> Any:
    """`scaling` is "block", "delayed", or "fast" for that with fast accumulation in both passes."""
    recipes = importlib.import_module(f"{package}.common.recipe")
    if scaling == "block":
        return recipes.Float8BlockScaling()
    recipe = recipes.DelayedScaling(amax_history_len=16)
    if scaling == "fast":
        fast = recipes.MMParams(use_split_accumulator=False)
        recipe.fp8_gemm_dgrad = recipe.fp8_gemm_wgrad = fast
    return recipe


def attention_options(work: Workload) -> dict[str, Any]:
    """Those that TransformerLayer and MultiheadAttention share."""
    options = {"attention_dropout": 0, "fuse_qkv_params": True, "qkv_weight_interleaved": False}
    llama = {"num_gqa_groups": work.kv_heads, "normalization": "RMSNorm", "bias": False}
    return {**options, **llama} if work.llama else options


def dense_block(te: Any, work: Workload) -> nn.Module:
    return te.TransformerLayer(
        work.width,
        work.hidden or 4 * work.width,
        work.heads,
        hidden_dropout=0,
        activation="swiglu" if work.llama else "gelu",
        attn_input_format="bshd",
        **attention_options(work),
    )


class Experts(nn.Module):
    """On Hopper, GroupedLinear casts and multiplies expert by expert, so the host sets the pace."""

    def __init__(self, te: Any, work: Workload) -> None:
        super().__init__()
        self.te, self.experts, self.router = te, work.experts, Router(work)
        self.fc1 = te.GroupedLinear(work.experts, work.width, 2 * work.hidden, bias=False)
        self.fc2 = te.GroupedLinear(work.experts, work.hidden, work.width, bias=False)
        self.swiglu = torch.compile(swiglu, dynamic=True)  # padding varies the number of rows

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        top, choices = self.router(tokens)
        probabilities = top.new_zeros(len(tokens), self.experts).scatter(1, choices, top)
        routing_map = (probabilities > 0).int()
        permuted, _, row_ids, pad_offsets, counts = self.te.moe_permute_and_pad_with_probs(
            tokens, probabilities.detach(), routing_map, routing_map.sum(dim=0), GROUP_ALIGNMENT
        )
        splits = counts.tolist()
        outputs = self.fc2(self.swiglu(self.fc1(permuted, splits)), splits)
        merged = self.te.moe_unpermute(
            outputs, row_ids, probabilities, tokens.shape, pad_offsets=pad_offsets
        )
        return merged.view_as(x)


class ExpertBlock(nn.Module):
    """TransformerLayer has no experts, so this one is assembled from the library's parts."""

    def __init__(self, te: Any, work: Workload) -> None:
        super().__init__()
        self.attention = te.MultiheadAttention(
            work.width,
            work.heads,
            input_layernorm=True,
            qkv_format="bshd",
            **attention_options(work),
        )
        self.mlp_norm = te.RMSNorm(work.width)
        self.mlp = Experts(te, work)

    def forward(self, x: Tensor, rotary_pos_emb: Tensor) -> Tensor:
        x = x + self.attention(x, rotary_pos_emb=rotary_pos_emb)
        return x + self.mlp(self.mlp_norm(x))


class Blocks(nn.Module):
    def __init__(self, work: Workload, scaling: str, package: str = "transformer_engine") -> None:
        super().__init__()
        te = importlib.import_module(f"{package}.pytorch")
        make_block = ExpertBlock if work.experts else dense_block
        self.layers = nn.ModuleList(make_block(te, work) for _ in range(work.layers))
        self.angles = (
            te.RotaryPositionEmbedding(work.head_size)(work.length) if work.llama else None
        )
        self.autocast, self.recipe = te.autocast, make_recipe(package, scaling)

    def forward(self, x: Tensor) -> Tensor:
        with self.autocast(recipe=self.recipe):
            for layer in self.layers:
                x = layer(x, rotary_pos_emb=self.angles)
        return x
