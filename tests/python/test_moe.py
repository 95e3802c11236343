"""The moe_* functions against indexing."""

import torch
from torch import Tensor

import octile.pytorch as te
from twins import DEVICE, TwinTest, random

MASK = torch.tensor([[0, 1, 0], [1, 0, 1], [0, 0, 0], [1, 1, 0]], device=DEVICE)
TOKENS, EXPERTS = [1, 3, 0, 3, 1], [0, 0, 1, 1, 2]  # of each permuted row


class Moe(TwinTest):
    def assert_same_function(self, y: Tensor, expected: Tensor, *inputs: Tensor) -> None:
        d_y = torch.randn_like(y)
        self.assert_close(y, expected, 1e-6)
        ours, theirs = (
            torch.autograd.grad(z, inputs, d_y, retain_graph=True) for z in (y, expected)
        )
        self.assert_close(ours, theirs, 1e-6)

    def test_by_a_mask(self) -> None:
        x, probs, rows = (random(*shape).requires_grad_() for shape in ((4, 7), (4, 3), (5, 7)))
        y, moved, row_id_map = te.moe_permute_with_probs(x, probs, MASK, 5)
        self.assert_same_function(y, x[TOKENS], x)
        self.assert_same_function(moved, probs[TOKENS, EXPERTS], probs)
        weighted = rows * probs[TOKENS, EXPERTS][:, None]
        expected = torch.zeros_like(x).index_add(0, torch.tensor(TOKENS, device=DEVICE), weighted)
        self.assert_same_function(
            te.moe_unpermute(rows, row_id_map, probs, x.shape), expected, rows, probs
        )
        with self.assertRaisesRegex(ValueError, "needs 5 rows"):
            te.moe_permute(x, MASK, 4)

    def test_by_index_drops_the_tail(self) -> None:
        x, probs = random(3, 7).requires_grad_(), random(3, 2).requires_grad_()
        ids = torch.tensor([[9, 0], [-1, 2], [0, 9]], device=DEVICE)
        y, row_id_map = te.moe_permute(x, ids, 4, map_type="index")
        self.assert_same_function(y, x[[0, 2, 1, 0]], x)
        kept = torch.tensor([[1, 1], [0, 1], [1, 0]], device=DEVICE)
        restored = te.moe_unpermute(y, row_id_map, probs, map_type="index")
        self.assert_same_function(restored, x * (probs * kept).sum(1, keepdim=True), x, probs)

    def test_padding(self) -> None:
        x = random(4, 7)
        y, _, row_id_map, offsets, counts = te.moe_permute_and_pad_with_probs(
            x, random(4, 3), MASK, MASK.sum(0), 4
        )
        self.assertEqual((offsets.tolist(), counts.tolist()), ([0, 2, 4], [4, 4, 4]))
        expected = torch.zeros(12, 7, device=DEVICE)
        expected[[0, 1, 4, 5, 8]] = x[TOKENS]
        self.assertTrue(torch.equal(y, expected))
        restored = te.moe_unpermute(y, row_id_map, pad_offsets=offsets)
        self.assert_close(restored, x * MASK.sum(1, keepdim=True))
        with self.assertRaisesRegex(ValueError, r"routing_map gives \[2, 2, 1\]"):
            te.moe_permute_and_pad_with_probs(x, random(4, 3), MASK, 3 * MASK.sum(0), 4)

    def test_indices_must_be_integers(self) -> None:
        with self.assertRaisesRegex(TypeError, "index map must hold integers"):
            te.moe_permute(random(4, 7), random(4, 2), map_type="index")
        with self.assertRaisesRegex(TypeError, "split_sizes must hold integers"):
            te.moe_sort_chunks_by_index(random(4, 7), torch.tensor([1.5, 2.5]), torch.arange(2))

    def test_chunks(self) -> None:
        x, probs = random(6, 7).requires_grad_(), random(6).requires_grad_()
        chunks, order = (torch.tensor([2, 1, 3]), torch.tensor([2, 0, 1])), [3, 4, 5, 0, 1, 2]
        self.assert_same_function(te.moe_sort_chunks_by_index(x, *chunks), x[order], x)
        _, moved = te.moe_sort_chunks_by_index_with_probs(x, probs, *chunks)
        self.assert_same_function(moved, probs[order], probs)
