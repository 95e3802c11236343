"""Calls of kernels that were written for Triton: Liger's, and those of Triton's tutorials.

Nothing here says which compiler `import triton` gives.
"""

import ast
import contextlib
import importlib
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass(frozen=True)
class Sizes:
    batch: int
    length: int
    heads: int
    kv_heads: int
    head_size: int
    hidden: int
    vocabulary: int

    @property
    def tokens(self) -> int:
        return self.batch * self.length

    @property
    def width(self) -> int:
        return self.heads * self.head_size


LLAMA = Sizes(2, 2048, heads=32, kv_heads=8, head_size=128, hidden=14336, vocabulary=128256)
SMALL = Sizes(1, 128, heads=2, kv_heads=1, head_size=64, hidden=256, vocabulary=300)


@dataclass(frozen=True)
class Case:
    """`source` is a name in liger_kernel.ops, or a tutorial's number and a name in it."""

    source: str
    arguments: Callable[[], tuple[Any, ...]]  # those that require a gradient get one
    is_timed: bool = True  # or else it is only compared, at a size of its own


def data(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> Tensor:
    return (torch.randn(shape, device=DEVICE) * scale).to(dtype)


def leaf(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> Tensor:
    return data(*shape, dtype=dtype, scale=scale).requires_grad_()


def ids(limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape, device=DEVICE)


def liger_cases(s: Sizes) -> dict[str, Case]:
    """Those that a Llama runs are timed."""
    rows, wide, logits = (s.tokens, s.width), (s.tokens, s.hidden), (s.tokens, s.vocabulary)

    def heads(count: int) -> Tensor:
        return data(s.batch, s.length, count, s.head_size).transpose(1, 2).requires_grad_()

    def angles(*shape: int) -> tuple[Tensor, Tensor]:
        turn = data(*shape, dtype=torch.float32)
        return turn.cos().bfloat16(), turn.sin().bfloat16()

    def log_p(*shape: int) -> Tensor:
        return data(*shape, dtype=torch.float32).log_softmax(-1)

    def head() -> Tensor:
        return leaf(s.vocabulary, s.width, scale=0.02)

    timed: dict[str, Callable[[], tuple[Any, ...]]] = {
        "rms_norm.LigerRMSNormFunction": lambda: (leaf(*rows), leaf(s.width), 1e-6),
        "fused_add_rms_norm.LigerFusedAddRMSNormFunction": lambda: (
            leaf(*rows),
            leaf(*rows),
            leaf(s.width),
            1e-6,
        ),
        "layer_norm.LigerLayerNormFunction": lambda: (
            leaf(*rows),
            leaf(s.width),
            leaf(s.width),
            1e-6,
        ),
        "rope.LigerRopeFunction": lambda: (
            heads(s.heads),
            heads(s.kv_heads),
            *angles(1, s.length, s.head_size),
        ),
        "swiglu.LigerSiLUMulFunction": lambda: (leaf(*wide), leaf(*wide)),
        "geglu.LigerGELUMulFunction": lambda: (leaf(*wide), leaf(*wide)),
        "softmax.LigerSoftmaxFunction": lambda: (leaf(*rows),),
        "cross_entropy.LigerCrossEntropyFunction": lambda: (
            leaf(*logits),
            ids(s.vocabulary, s.tokens),
            None,
        ),
        "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction": lambda: (
            leaf(*rows),
            head(),
            ids(s.vocabulary, s.tokens),
        ),
        "kl_div.LigerKLDivLossFunction": lambda: (
            log_p(*logits).requires_grad_(),
            log_p(*logits).exp(),
        ),
        "jsd.LigerJSDFunction": lambda: (log_p(*logits).requires_grad_(), log_p(*logits)),
    }

    f32 = torch.float32

    def grpo(level: str) -> tuple[Any, ...]:
        old, reference = (log_p(2, 8, 300)[..., 0].clone() for _ in range(2))
        tensors = leaf(2, 9, 300), old, reference, ids(300, 2, 8), data(2, dtype=f32)
        return *tensors, ids(1, 2, 8) + 1, 0.9, 0.04, 0.2, 0.4, False, "grpo", None, True, level

    # What follows a hyphen tells calls of one function apart.
    others: dict[str, Callable[[], tuple[Any, ...]]] = {
        "cross_entropy.LigerCrossEntropyFunction-rows": lambda: (
            *(leaf(16, 300), ids(300, 16), None, -100, 0.0, 0.0, "none", None),
            *(False, False, False, None, True),
        ),
        "rms_norm.LigerRMSNormFunction-narrow": lambda: (leaf(32768, 16), leaf(16), 1e-6),
        "mlp.LigerMLPFunction-inference": lambda: (
            data(1, 128, 128),
            *(data(128, 128, scale=0.1) for _ in range(3)),
        ),
        "grpo_loss.fused_selective_log_softmax": lambda: (data(2, 9, 300), ids(300, 2, 8)),
        "grpo_loss.GrpoLossFunction-sequences": lambda: grpo("sequence"),
        "attn_res.LigerAttnResFunction": lambda: (
            leaf(3, 2, 8, 96),
            leaf(96, scale=0.1),
            leaf(96),
            1e-6,
        ),
        "dyt.LigerDyTFunction": lambda: (leaf(16, 96), leaf(1), leaf(96), leaf(96)),
        "experimental.embedding.LigerEmbeddingFunction": lambda: (
            leaf(50, 96, dtype=f32),
            ids(50, 2, 8),
        ),
        "experimental.mm_int8int2.matmul": lambda: (
            (ids(200, 32, 1024) - 100).to(torch.int8),
            ids(256, 256, 64).to(torch.uint8),
        ),
        "fused_ce_tvd.LigerFusedCETVDFunction": lambda: (
            leaf(16, 300),
            data(16, 300),
            ids(300, 16),
        ),
        "fused_linear_jsd.LigerFusedLinearJSDFunction": lambda: (
            leaf(16, 32),
            leaf(300, 32, scale=0.2),
            data(16, 32),
            data(300, 32, scale=0.2),
        ),
        "fused_linear_kl_div.LigerFusedLinearKLDivFunction": lambda: (
            leaf(16, 32),
            leaf(300, 32, scale=0.2),
            log_p(16, 300).exp(),
        ),
        "fused_linear_score_centering.LigerFusedLinearScoreCenteringFunction": lambda: (
            *(leaf(2, 8, 32), leaf(300, 32, scale=0.2), ids(300, 2, 8), ids(1, 2, 8) + 1),
            *(data(2, dtype=f32), log_p(2, 8, 300)[..., 0], *log_p(2, 8, 300).topk(4)[::-1]),
        ),
        "fused_moe.LigerFusedMoEFunction": lambda: (
            *(leaf(48, 64), leaf(4, 128, 64, scale=0.1), leaf(4, 64, 64, scale=0.1)),
            *(log_p(48, 4).topk(2).indices.int(), leaf(48, 2)),
        ),
        "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction": lambda: (
            *(leaf(1, 2, 40, 32, dtype=f32) for _ in "qkv"),
        ),
        "group_norm.LigerGroupNormFunction": lambda: (leaf(2, 6, 40), leaf(6), leaf(6), 6, 3, 1e-6),
        "grpo_loss.GrpoLossFunction": lambda: grpo("token"),
        "llama4_rope.LigerLlama4RopeFunction": lambda: (
            leaf(2, 8, 4, 32),
            leaf(2, 8, 2, 32),
            (1j * data(8, 16, dtype=f32)).exp(),
        ),
        "mhc.LigerMHCCoeffsFunction": lambda: (
            *(leaf(16, 4, 32), leaf(128, 24, scale=0.1), leaf(24, dtype=f32)),
            *(leaf(dtype=f32) for _ in range(3)),
            *(False, 20, 1e-6, 0.0, 1e-6, 2.0),
        ),
        "mhc.LigerMHCPreFunction": lambda: (leaf(16, 4, 32), leaf(16, 4, dtype=f32)),
        "mhc.LigerMHCPostResFunction": lambda: (
            leaf(16, 4, 32),
            leaf(16, 32),
            leaf(16, 4, dtype=f32),
            leaf(16, 4, 4, dtype=f32),
        ),
        "mlp.LigerMLPFunction": lambda: (
            leaf(1, 128, 128),
            *(leaf(128, 128, scale=0.1) for _ in range(3)),
        ),
        "modulated_rms_norm.LigerModulatedRMSNormFunction": lambda: (
            leaf(2, 8, 96),
            leaf(96),
            leaf(2, 96),
            leaf(2, 96),
            1e-6,
        ),
        "multi_token_attention.LigerMultiTokenAttentionFunction": lambda: (
            leaf(1, 2, 20, 20, dtype=f32),
            leaf(2, 2, 3, 3, dtype=f32),
            None,
            1,
            1,
        ),
        "poly_norm.LigerPolyNormFunction": lambda: (leaf(16, 96), leaf(3), leaf()),
        "qwen2vl_mrope.LigerQwen2VLMRopeFunction": lambda: (
            leaf(2, 4, 8, 32),
            leaf(2, 2, 8, 32),
            *angles(3, 2, 8, 32),
            [4, 6, 6],
        ),
        "relu_squared.LigerReLUSquaredFunction": lambda: (leaf(16, 96),),
        "rope.LigerStridedRopeFunction": lambda: (
            leaf(8, 2, 4, 32),
            leaf(8, 2, 2, 32),
            *angles(8, 32),
        ),
        "sparsemax.LigerSparsemaxFunction": lambda: (leaf(16, 96, dtype=f32), -1),
        "swiglu.LigerFusedGateUpSiLUMulFunction": lambda: (leaf(16, 192),),
        "tvd.LigerTVDLossFunction": lambda: (
            log_p(16, 300).exp().requires_grad_(),
            log_p(16, 300).exp(),
        ),
        "vocab_parallel_cross_entropy.LigerVocabParallelCEFunction": lambda: (
            leaf(8, 2, 300),
            ids(300, 8, 2),
            None,
            -100,
            0.0,
            "pytorch",
            "local",
        ),
    }
    cases = {}
    for key, arguments in (timed | others).items():
        name = re.sub(r"^.*\.(Liger)?|Function", "", key)
        cases[name] = Case(key.partition("-")[0], arguments, is_timed=key in timed)
    return cases


def tutorial_cases(s: Sizes) -> dict[str, Case]:
    f16, f32, fp8 = torch.float16, torch.float32, torch.float8_e4m3fn
    rows, square = (s.tokens, s.width), (s.width, s.width)

    def operands(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        return data(*rows, dtype=dtype), data(*square, dtype=dtype).T

    def heads(make: Callable[..., Tensor]) -> tuple[Any, ...]:
        shape = s.batch, s.heads, 2 * s.length, s.head_size
        return *(make(*shape, dtype=f16) for _ in "qkv"), True, s.head_size**-0.5, False

    return {
        "vector-add": Case("01.add", lambda: (data(*rows, dtype=f32), data(*rows, dtype=f32))),
        "softmax": Case("02.softmax", lambda: (data(*rows, dtype=f32),)),
        "matmul-bf16": Case("03.matmul", lambda: operands(torch.bfloat16)),
        "matmul-fp8": Case("03.matmul", lambda: operands(fp8)),
        "dropout": Case("04.seeded_dropout", lambda: (data(*rows, dtype=f32), 0.5, 123)),
        "layer-norm": Case(
            "05.layer_norm",
            lambda: (
                leaf(*rows, dtype=f16),
                (s.width,),
                *(leaf(s.width, dtype=f16) for _ in "wb"),
                1e-5,
            ),
        ),
        "attention": Case("06.attention", lambda: heads(data)),
        "attention-both": Case("06.attention", lambda: heads(leaf)),
        "grouped-gemm": Case(
            "08.group_gemm_fn",
            lambda: tuple([data(*square, dtype=f16) for _ in range(4)] for _ in "ab"),
        ),
    }


def function_of(case: Case, tutorials: Path | None) -> Callable[..., Any]:
    module, _, name = case.source.rpartition(".")
    if tutorials is not None and module.isdigit():
        found = _defined_in(tutorials, module, name)
    else:
        found = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name)
    function: Callable[..., Any] = getattr(found, "apply", found)
    return function


def _defined_in(tutorials: Path, number: str, name: str) -> Any:
    """Runs a tutorial as far as that name, and so not its tests and its plots."""
    file = min(tutorials.glob(f"{number}-*.py"), default=None)
    if file is None:
        raise FileNotFoundError(f"{tutorials} has no tutorial {number}")
    module = sys.modules[f"tutorial_{number}"] = ModuleType(f"tutorial_{number}")
    module.__file__ = str(file)
    for statement in ast.parse(file.read_bytes()).body:
        if isinstance(statement, ast.Expr):  # a print
            continue
        # It may import pytest or tabulate, for what is left out.
        with contextlib.suppress(*[ImportError] * isinstance(statement, ast.Import)):
            exec(compile(ast.Module([statement], []), file, "exec"), vars(module))
        if hasattr(module, name):
            return getattr(module, name)
    raise NameError(f"{file} does not define {name}")


def run(function: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Tensor]:
    """The results, and then the gradients. Kernels work in place, so they get copies."""
    leaves = [x for x in arguments if isinstance(x, Tensor) and x.requires_grad]
    given = function(*(x.clone() if isinstance(x, Tensor) else x for x in arguments))
    outputs = [y for y in (given if isinstance(given, tuple | list) else [given]) if y is not None]
    results = [y.detach().clone() for y in outputs]
    if leaves:
        outputs = [y for y in outputs if y.requires_grad]
        seeds = [torch.randn(y.shape, dtype=y.dtype, device=DEVICE) for y in outputs]
        results += torch.autograd.grad(outputs, leaves, seeds)
    return results
