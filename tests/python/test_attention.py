"""Attention's layouts, masks and dropout."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import octile.pytorch as te
from twins import DEVICE, TwinTest, Weights, attend, random, randomized

LENGTHS = [11, 0, 4]
ENDS = torch.tensor([0, 11, 11, 15], dtype=torch.int32, device=DEVICE)


class Attention(TwinTest):
    def test_groups_a_scale_and_an_odd_head_size(self) -> None:
        for precision, size, scale in (("fp32", 10, None), ("bf16", 16, 0.4)):
            with self.subTest(precision):
                self.assert_matches(
                    te.DotProductAttention(4, size, 2, qkv_format="bshd", softmax_scale=scale),
                    lambda q, k, v, _, scale=scale: attend(q, k, v, scale=scale),
                    [(3, 11, 4, size), (3, 11, 2, size), (3, 11, 2, size)],
                    precision,
                )

    def test_keys_of_another_length(self) -> None:
        for mask in ("no_mask", "causal"):

            def twin(q: Tensor, k: Tensor, v: Tensor, _: Weights, mask: str = mask) -> Tensor:
                return attend(
                    *(x.transpose(0, 1) for x in (q, k, v)), causal=mask == "causal"
                ).transpose(0, 1)

            with self.subTest(mask):
                module = te.DotProductAttention(2, 16, attn_mask_type=mask)
                self.assert_matches(module, twin, [(7, 3, 2, 16), *[(11, 3, 2, 16)] * 2], "bf16")

    def test_padding_is_neither_read_nor_written(self) -> None:
        def twin(q: Tensor, k: Tensor, v: Tensor, _: Weights) -> Tensor:
            rows = [
                attend(*(x[i : i + 1, :n] for x in (q, k, v)), causal=False)
                for i, n in enumerate(LENGTHS)
            ]
            return torch.cat([F.pad(y, (0, 0, 0, 11 - y.shape[1])) for y in rows])

        mask = (torch.arange(11) >= torch.tensor(LENGTHS)[:, None]).view(3, 1, 1, 11).to(DEVICE)
        module = te.DotProductAttention(2, 16, qkv_format="bshd", attn_mask_type="padding")
        for given in (
            {"attention_mask": mask},
            {"attention_mask": [mask, mask.clone()]},
            {"cu_seqlens_q": ENDS, "cu_seqlens_kv": ENDS},
        ):
            with self.subTest(next(iter(given))):
                self.assert_matches(
                    module,
                    twin,
                    [(3, 11, 2, 16)] * 3,
                    "bf16",
                    lambda *x, given=given: module(*x, **given),
                )

    def test_packed_sequences_equal_separate_ones(self) -> None:
        packed = randomized(te.MultiheadAttention(32, 2, None, 0, qkv_format="thd"))
        alone = te.MultiheadAttention(32, 2, None, 0)
        alone.load_state_dict(packed.state_dict())
        x, angles = random(15, 32).requires_grad_(), te.RotaryPositionEmbedding(16)(11)
        y = packed(
            x,
            attn_mask_type="padding_causal",
            rotary_pos_emb=angles,
            cu_seqlens_q=ENDS,
            cu_seqlens_kv=ENDS,
        )
        expected = torch.cat(
            [alone(part[:, None], rotary_pos_emb=angles)[:, 0] for part in x.split(LENGTHS)]
        )
        self.assert_close(y, expected, 1e-5)
        ours, theirs = (torch.autograd.grad(z.square().sum(), x) for z in (y, expected))
        self.assert_close(ours, theirs, 1e-5)

    def test_padding_between_packed_sequences(self) -> None:
        slots = torch.tensor([0, 12, 14, 20], dtype=torch.int32, device=DEVICE)

        def twin(q: Tensor, k: Tensor, v: Tensor, _: Weights) -> Tensor:
            first, last = (
                attend(*(x[None, part] for x in (q, k, v)))[0]
                for part in (slice(0, 11), slice(14, 18))
            )
            return torch.cat([F.pad(first, (0, 0, 0, 3)), F.pad(last, (0, 0, 0, 3))])

        def call(*qkv: Tensor, slots: Tensor = slots) -> Tensor:
            padded = {"cu_seqlens_q_padded": slots, "cu_seqlens_kv_padded": slots}
            return module(*qkv, cu_seqlens_q=ENDS, cu_seqlens_kv=ENDS, **padded)

        module = te.DotProductAttention(2, 16, qkv_format="thd", attn_mask_type="padding_causal")
        self.assert_matches(module, twin, [(21, 2, 16)] * 3, "bf16", call)
        if DEVICE == "cpu":
            with self.assertRaisesRegex(ValueError, "room for each sequence"):
                call(*random(3, 21, 2, 16), slots=slots.clamp(max=16))

    def test_padding_between_real_tokens_is_refused(self) -> None:
        x, mask = torch.ones(3, 1, 1, 8), torch.tensor([[[[False, True, False]]]])
        with self.assertRaisesRegex(ValueError, "padding between"):
            te.DotProductAttention(1, 8, attn_mask_type="padding")(x, x, x, mask)

    def test_heads_of_256(self) -> None:
        module = te.DotProductAttention(2, 256, qkv_format="bshd")
        self.assert_matches(
            module, lambda q, k, v, _: attend(q, k, v), [(1, 9, 2, 256)] * 3, "bf16"
        )

    def test_windows_and_diagonals(self) -> None:
        ahead = (torch.arange(11) - torch.arange(7)[:, None]).to(DEVICE)  # key less query
        for mask_type, window, seen in (
            ("causal", (2, 0), (ahead <= 0) & (ahead >= -2)),
            ("causal", (0, 0), ahead == 0),
            ("causal_bottom_right", None, ahead <= 4),
            ("causal_bottom_right", (3, 0), (ahead <= 4) & (ahead >= 1)),
            ("no_mask", (1, 2), (ahead <= 6) & (ahead >= 3)),
        ):
            module = te.DotProductAttention(2, 16, None, 0, "bshd", mask_type)
            q, k, v = random(2, 7, 2, 16), random(2, 11, 2, 16), random(2, 11, 2, 16)
            with self.subTest(mask_type, window=window):
                expected = attend(q, k, v, causal=False, attn_mask=seen)
                self.assert_close(module(q, k, v, window_size=window), expected, 1e-5)

    def test_a_layers_window_reaches_its_attention(self) -> None:
        built = randomized(te.TransformerLayer(32, 32, 2, window_size=(2, 0))).eval()
        plain = te.TransformerLayer(32, 32, 2).eval()
        plain.load_state_dict(built.state_dict())
        x = random(9, 1, 32)
        # The last token's result depends on the last three alone.
        expected = plain(x[-3:])[-1]
        self.assert_close(built(x)[-1], expected, 1e-5)
        self.assert_close(plain(x, window_size=(2, 0))[-1], expected, 1e-5)
        self.assertGreater(float((plain(x)[-1] - expected).detach().abs().max()), 1e-2)


class Ragged(TwinTest):
    def assert_only_real_rows_count(
        self, call: Callable[..., Tensor], shape: tuple[int, ...], real: list[Any]
    ) -> None:
        """`real` indexes each sequence's rows. All the others are NaN, and must give zeros."""
        inputs = [torch.full((*shape, 2, 16), torch.nan, device=DEVICE) for _ in range(3)]
        d_y = torch.full((*shape, 32), torch.nan, device=DEVICE)
        expected = [torch.zeros_like(x) for x in (d_y, *inputs)]
        for rows in real:
            for x in (d_y, *inputs):
                x[rows] = random(*x[rows].shape)
            alone = [x[rows][None].clone().requires_grad_() for x in inputs]
            y = attend(*alone)
            parts = (y.detach(), *torch.autograd.grad(y, alone, d_y[rows][None]))
            for whole, part in zip(expected, parts, strict=True):
                whole[rows] = part[0]
        y = call(*(x.requires_grad_() for x in inputs))
        for ours, theirs in zip((y, *torch.autograd.grad(y, inputs, d_y)), expected, strict=True):
            self.assert_close(ours, theirs, 1e-5)

    def test_padding_on_either_side_may_hold_anything(self) -> None:
        real = [(0, slice(5, 12)), (1, slice(0, 4)), (2, slice(2, 9))]
        mask = torch.ones(4, 12, dtype=torch.bool, device=DEVICE)
        for rows in real:
            mask[rows] = False
        module = te.DotProductAttention(2, 16, None, 0, "bshd", "padding_causal")
        self.assert_only_real_rows_count(lambda *x: module(*x, mask[:, None, None]), (4, 12), real)

    def test_packed_sequences_may_be_empty_and_leave_rows_over(self) -> None:
        ends = torch.tensor([0, 0, 7, 7, 10, 10, 10], device=DEVICE)
        module = te.DotProductAttention(2, 16, None, 0, "thd", "padding_causal")

        def call(*qkv: Tensor) -> Tensor:
            y: Tensor = module(*qkv, cu_seqlens_q=ends, cu_seqlens_kv=ends)
            ends.zero_()  # as for the next batch
            return y

        self.assert_only_real_rows_count(call, (13,), [slice(0, 7), slice(7, 10)])

    def test_a_packed_layers_self_attention_needs_only_the_queries_lengths(self) -> None:
        options: dict[str, Any] = {"layer_type": "decoder", "enc_dec_attn_mask_type": "padding"}
        packed = randomized(te.TransformerLayer(32, 32, 2, attn_input_format="thd", **options))
        alone = te.TransformerLayer(32, 32, 2, layer_type="decoder")
        alone.load_state_dict(packed.state_dict())
        x, memory = random(10, 32), random(9, 32)
        queries, keys = torch.tensor([[0, 4, 10], [0, 7, 9]], device=DEVICE)
        y = packed.eval()(x, encoder_output=memory, cu_seqlens_q=queries, cu_seqlens_kv=keys)
        expected = [
            alone.eval()(part[:, None], encoder_output=encoded[:, None])[:, 0]
            for part, encoded in zip(x.split([4, 6]), memory.split([7, 2]), strict=True)
        ]
        self.assert_close(y, torch.cat(expected), 1e-5)

    def test_bad_cu_seqlens_are_refused(self) -> None:
        x, module = torch.ones(4, 1, 8), te.DotProductAttention(1, 8, qkv_format="thd")
        for ends in torch.tensor([[0, 2, 5], [0, 3, 2], [1, 2, 4]]):
            with self.subTest(ends), self.assertRaisesRegex(ValueError, "cu_seqlens must"):
                module(x, x, x, cu_seqlens_q=ends, cu_seqlens_kv=ends)


class Dropout(TwinTest):
    def test_attention_drops_weights_and_its_gradient_drops_the_same(self) -> None:
        module = te.DotProductAttention(1, 16, None, 0.25, "bshd", "no_mask")
        zeros = torch.zeros(8, 16, 1, 16, device=DEVICE)
        v = (zeros + torch.eye(16, device=DEVICE)[:, None]).requires_grad_()
        weights = module(zeros, zeros, v)  # as the values are the identity
        self.assertAlmostEqual(float((weights == 0).float().mean()), 0.25, delta=0.04)
        self.assertAlmostEqual(float(weights.detach().max()), 1 / 16 / 0.75, places=5)
        d_y = random(8, 16, 16)
        weights.backward(d_y)
        self.assert_close(v.grad[:, :, 0], weights.mT @ d_y, 1e-5)
        self.assertFalse(torch.equal(module(zeros, zeros, v), weights))
        self.assertTrue(module.eval()(zeros, zeros, v).all())

    def test_packed_sequences_drop_different_weights_and_keep_them_for_backward(self) -> None:
        module = te.DotProductAttention(1, 16, None, 0.25, "thd", "padding")
        zeros, ends = torch.zeros(128, 1, 16, device=DEVICE), torch.arange(9, device=DEVICE) * 16
        v = torch.eye(16, device=DEVICE).repeat(8, 1)[:, None].requires_grad_()
        weights = module(zeros, zeros, v, cu_seqlens_q=ends, cu_seqlens_kv=ends).view(8, 16, 16)
        self.assertFalse(torch.equal(weights[0], weights[1]))
        d_y = random(8, 16, 16)
        weights.backward(d_y)
        self.assert_close(v.grad.view(8, 16, 16), weights.mT @ d_y, 1e-5)

    def test_a_block_drops_its_branches(self) -> None:
        module = te.TransformerLayer(32, 32, 2, hidden_dropout=0.25)
        with torch.no_grad():
            module.self_attention.proj.weight.zero_()
            module.layernorm_mlp.fc2_weight.zero_()
            module.layernorm_mlp.fc2_bias.fill_(3)
        x = random(16, 4, 32)
        y = module(x)
        added = (y - x).detach().round()
        self.assertEqual(added.unique().tolist(), [0, 4])
        self.assertAlmostEqual(float((added == 0).float().mean()), 0.25, delta=0.04)
        y.sum().backward()
        self.assert_close(module.layernorm_mlp.fc2_bias.grad, added.sum((0, 1)) / 3, 1e-5)
