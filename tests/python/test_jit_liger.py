"""Liger's Triton kernels, unchanged, against PyTorch in float64: results and gradients."""

import importlib
import importlib.util
import unittest

import torch
import torch.nn.functional as F
from torch import bfloat16, float32, int64

import octile
from jit_case import JitTest, integers, reals
from twins import DEVICE


def rms(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()


def rotated(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos[:, None] + torch.cat([-high, low], -1) * sin[:, None]


def jensen_shannon(log_q, log_p):
    log_m = ((log_q.exp() + log_p.exp()) / 2).log()
    return sum((x.exp() * (x - log_m)).sum() for x in (log_q, log_p)) / (2 * len(log_q))


@unittest.skipUnless(importlib.util.find_spec("liger_kernel"), "liger-kernel is not installed")
class LigerTest(JitTest):
    def setUp(self):
        super().setUp()
        alias = octile.as_triton()
        alias.__enter__()
        self.addCleanup(alias.__exit__, None, None, None)

    def check(self, path, inputs, rest, reference, dtypes=(float32, bfloat16), f32_bound=2e-5):
        """`inputs` have gradients, and come before the `rest` of the function's arguments."""
        module, name = path.rsplit(".", 1)
        function = getattr(importlib.import_module(f"liger_kernel.ops.{module}"), name)
        for dtype in dtypes:
            with self.subTest(path, dtype=dtype):
                exact = [x.to(dtype).double().requires_grad_() for x in inputs]
                given = [x.detach().to(dtype).requires_grad_() for x in exact]
                expected = reference(*exact)
                expected = expected if isinstance(expected, tuple) else (expected,)
                actual = function.apply(*(x.clone() for x in given), *rest)
                actual = (actual if isinstance(actual, tuple) else (actual,))[: len(expected)]
                seeds = [torch.randn_like(y).to(dtype) for y in expected]
                expected += torch.autograd.grad(expected, exact, [x.double() for x in seeds])
                results = [y.clone() for y in actual]  # since a backward pass may work in place
                results += torch.autograd.grad(actual, given, seeds)
                for ours, theirs in zip(results, expected, strict=True):
                    error = (ours - theirs).norm() / theirs.norm()
                    self.assertLess(error.item(), f32_bound if dtype == float32 else 0.03)


class Liger(LigerTest):
    def test_activations(self):
        a, b = reals(2, 3, 50), reals(2, 3, 50)
        self.check("swiglu.LigerSiLUMulFunction", [a, b], (), lambda a, b: F.silu(a) * b)
        self.check(
            "geglu.LigerGELUMulFunction", [a, b], (), lambda a, b: F.gelu(a, approximate="tanh") * b
        )
        self.check("relu_squared.LigerReLUSquaredFunction", [a], (), lambda a: a.relu() ** 2)
        self.check("softmax.LigerSoftmaxFunction", [a], (), lambda a: a.softmax(-1))

    def test_norms(self):
        x, residual, w, b = reals(6, 50), reals(6, 50), reals(50), reals(50)
        self.check("rms_norm.LigerRMSNormFunction", [x, w], [1e-6], lambda x, w: rms(x) * w)
        self.check(
            "fused_add_rms_norm.LigerFusedAddRMSNormFunction",
            [x, residual, w],
            [1e-6, 1.0, "gemma"],
            lambda x, r, w: (rms(x + r) * (w + 1), x + r),
        )
        self.check(
            "layer_norm.LigerLayerNormFunction",
            [x, w, b],
            [1e-5],
            lambda x, w, b: F.layer_norm(x, [50], w, b),
        )
        self.check(
            "group_norm.LigerGroupNormFunction",
            [reals(2, 6, 20), w[:6], b[:6]],
            [6, 3, 1e-5],
            lambda x, w, b: F.group_norm(x, 3, w, b),
        )

    def test_rope(self):
        q, k, angles = reals(2, 3, 5, 12), reals(2, 1, 5, 12), reals(1, 5, 6).repeat(1, 1, 2)
        turn = angles.cos(), angles.sin()
        self.check(
            "rope.LigerRopeFunction",
            [q, k],
            turn,
            lambda q, k: (rotated(q, *turn), rotated(k, *turn)),
        )

    def test_losses(self):
        x, labels, other = (
            reals(6, 70),
            integers(0, 70, 6, dtype=int64),
            reals(6, 70).log_softmax(1),
        )
        labels[1] = -100
        self.check(
            "cross_entropy.LigerCrossEntropyFunction",
            [x],
            [labels, None, -100, 0.0, 0.1, "mean", 3.0],
            lambda x: F.cross_entropy(3 * (x / 3).tanh(), labels, label_smoothing=0.1),
        )
        self.check(
            "fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction",
            [reals(6, 16), reals(70, 16) / 4],
            [labels],
            lambda x, w: F.cross_entropy(x @ w.T, labels),
        )
        self.check(
            "kl_div.LigerKLDivLossFunction",
            [x.log_softmax(1)],
            [other.exp()],
            lambda x: F.kl_div(x, other.exp().double(), reduction="batchmean"),
        )
        self.check(
            "jsd.LigerJSDFunction",
            [x.log_softmax(1)],
            [other],
            lambda x: jensen_shannon(x, other.double()),
        )

    def test_embedding(self):
        ids = integers(0, 9, 2, 7, dtype=int64)
        self.check(
            "experimental.embedding.LigerEmbeddingFunction",
            [reals(9, 20)],
            [ids],
            lambda w: w[ids],
            [float32],
        )

    def test_neighborhood_attention(self):
        places = torch.arange(20, device=DEVICE)
        near = (places[:, None] - places).abs() <= 2
        self.check(
            "fused_neighborhood_attention.LigerFusedNeighborhoodAttentionFunction",
            [reals(1, 2, 20, 16) for _ in "qkv"],
            [5],
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, near),
            [float32],
            3e-3 if DEVICE == "cuda" else 2e-5,  # a GPU multiplies in TF32, as under Triton
        )
