"""Attention's layouts, masks and dropout."""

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
        for given in ({"attention_mask": mask}, {"cu_seqlens_q": ENDS, "cu_seqlens_kv": ENDS}):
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

    def test_padding_in_front_is_refused(self) -> None:
        x, mask = torch.ones(2, 1, 1, 8), torch.tensor([[[[True, False]]]])
        with self.assertRaisesRegex(ValueError, "padding that is not at the end"):
            te.DotProductAttention(1, 8, attn_mask_type="padding")(x, x, x, mask)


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
