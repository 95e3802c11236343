"""The TransformerLayer as one native layer, against the same module run part by part."""

import copy
import unittest
from typing import Any

import torch
from torch import Tensor

import octile.pytorch as te
import twins
from octile.common import recipe
from twins import DELAYED, DEVICE, TwinTest, random

WIDTH, HEADS, SIZE, LENGTH = 32, 2, 16, 16


def layer(**options: Any) -> Any:
    options = {"hidden_dropout": 0, "attention_dropout": 0, "attn_input_format": "bshd", **options}
    return twins.randomized(te.TransformerLayer(WIDTH, 48, HEADS, 1, **options))


def angles(length: int = LENGTH, **options: Any) -> Tensor:
    return te.RotaryPositionEmbedding(SIZE, rotary_base=50, **options)(length)


def integers(*values: int) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def results(module: Any, x: Tensor, **arguments: Any) -> list[Tensor]:
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    y = module(x, **arguments)
    d_y = torch.linspace(-9, 9, y.numel(), device=DEVICE).sin().view_as(y).to(y.dtype)
    return [y, *torch.autograd.grad(y, [x, *module.parameters()], d_y)]


class Fused(TwinTest):
    def calls_parts(self, module: Any, x: Tensor, **arguments: Any) -> bool:
        """A global hook sees each call, and does not keep a layer from fusing."""
        called: list[Any] = []
        with torch.nn.modules.module.register_module_forward_pre_hook(
            lambda m, _: called.append(m)
        ):
            module(x, **arguments)
        return len(called) > 1

    def assert_fuses(self, module: Any, shape: tuple[int, ...], **arguments: Any) -> None:
        x, in_parts = random(*shape), copy.deepcopy(module)
        in_parts.layernorm_mlp.register_forward_hook(lambda *_: None)
        self.assertFalse(self.calls_parts(module, x, **arguments))
        expected = results(in_parts, x, **arguments)
        for ours, theirs in zip(results(module, x, **arguments), expected, strict=True):
            torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)
        for _ in range(2):  # the second step casts inside the kernels that produce each tensor
            with te.autocast(recipe=DELAYED):
                self.assert_close(results(module, x.bfloat16(), **arguments), expected, 0.22)

    def test_rope(self) -> None:
        llama = layer(normalization="RMSNorm", activation="swiglu", bias=False, window_size=(4, 0))
        self.assert_fuses(llama, (2, LENGTH, WIDTH), rotary_pos_emb=angles(40))
        partial = angles(
            rotary_percent=0.5, seq_len_interpolation_factor=3, pretrained_max_position_embeddings=8
        )
        self.assert_fuses(layer(attn_input_format="sbhd"), (9, 3, WIDTH), rotary_pos_emb=partial)

    def test_qk_norms(self) -> None:
        for kind, before in ("RMSNorm", True), ("RMSNorm", False), ("L2Normalization", False):
            with self.subTest(kind=kind, before=before):
                module = layer(qk_norm_type=kind, qk_norm_before_rope=before, qk_norm_eps=0.1)
                self.assert_fuses(module, (2, LENGTH, WIDTH), rotary_pos_emb=angles())

    def test_packed_sequences(self) -> None:
        module = layer(attn_input_format="thd", self_attn_mask_type="padding_causal")
        packed = {"cu_seqlens_q": integers(0, 5, 5, 21, 28), "rotary_pos_emb": angles()}
        self.assert_fuses(module, (32, WIDTH), **packed)
        too_long = {"cu_seqlens_q": integers(0, 32).cpu(), "rotary_pos_emb": angles().cpu()}
        with self.assertRaisesRegex(ValueError, "shorter than a sequence"):
            module.cpu()(random(32, WIDTH).cpu(), **too_long)  # on a GPU the check is fatal

    def test_padding_and_attention_that_looks_ahead(self) -> None:
        mask = torch.zeros(2, 1, 1, LENGTH, dtype=torch.bool, device=DEVICE)
        mask[0, ..., :3] = mask[1, ..., 11:] = True
        module = layer(self_attn_mask_type="padding")
        self.assert_fuses(module, (2, LENGTH, WIDTH), attention_mask=mask)
        lengths = {"cu_seqlens_q": integers(0, 7, 23), "self_attn_mask_type": "padding_causal"}
        self.assert_fuses(module, (2, LENGTH, WIDTH), **lengths)

    def test_dropout(self) -> None:
        module = layer(hidden_dropout=0.2, attention_dropout=0.3)
        if DEVICE == "cpu":  # whose generator gives the same seeds at once as one by one
            self.assert_fuses(module, (2, LENGTH, WIDTH))
        x = random(2, LENGTH, WIDTH)
        self.assertGreater(twins.error_of(module(x), module(x)), 0.1)
        self.assert_close(module.eval()(x), module(x))

    def test_a_table_that_has_no_frequencies_is_left_to_the_parts(self) -> None:
        module, x, table = layer(), random(2, LENGTH, WIDTH), angles()
        before = module(x, rotary_pos_emb=table)
        table[5] += 1
        self.assertTrue(self.calls_parts(module, x, rotary_pos_emb=table))
        self.assertGreater(twins.error_of(module(x, rotary_pos_emb=table), before), 0.01)
        self.assertFalse(self.calls_parts(module, x[:, :4], rotary_pos_emb=angles()[:4]))
        self.assertTrue(self.calls_parts(module, x, rotary_pos_emb=angles().bfloat16()))

    @unittest.skipUnless(DEVICE == "cuda", "needs a GPU")
    def test_a_graph_follows_a_refilled_table(self) -> None:
        module, x, table = layer(), random(2, LENGTH, WIDTH), angles()
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad():
            before = module(x, rotary_pos_emb=table)
            with torch.cuda.graph(graph):
                y = module(x, rotary_pos_emb=table)
            table /= 4
            graph.replay()
            self.assertGreater(twins.error_of(y, before), 0.01)
            torch.testing.assert_close(y, module(x, rotary_pos_emb=table))

    def test_fast_accumulation_changes_only_the_rounding_of_gradients(self) -> None:
        module, x = layer(), random(32, LENGTH, WIDTH, dtype=torch.bfloat16)
        found = []
        for split in True, False:
            sums = recipe.MMParams(use_split_accumulator=split)
            scaling = recipe.Float8CurrentScaling(fp8_gemm_dgrad=sums, fp8_gemm_wgrad=sums)
            with te.autocast(recipe=scaling):
                found.append(results(module, x))
        self.assertTrue(torch.equal(found[0][0], found[1][0]))
        self.assert_close(found[1], found[0], 0.03)
        with self.assertRaisesRegex(NotImplementedError, "fp8_gemm_fprop"):
            recipe.DelayedScaling(fp8_gemm_fprop=recipe.MMParams(use_split_accumulator=True))
