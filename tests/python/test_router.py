"""The routing functions, against loops over each token's experts."""

import math

import torch

from octile.pytorch import router
from twins import TwinTest, random


def softmax(row: list[float]) -> list[float]:
    return [math.exp(x) / sum(map(math.exp, row)) for x in row]


def best(row: list[float], count: int) -> list[int]:
    return sorted(range(len(row)), key=lambda expert: -row[expert])[:count]


class Router(TwinTest):
    def test_softmax_before_and_after_the_choice(self) -> None:
        logits = random(5, 6)
        for is_before in (False, True):
            weights, mask = router.fused_topk_with_score_function(
                logits, 2, is_before, None, None, None, "softmax", None
            )
            expected = torch.zeros_like(logits)
            for token, row in enumerate(logits.tolist()):
                chosen = best(row, 2)
                after = dict(zip(chosen, softmax([row[e] for e in chosen]), strict=True))
                for expert in chosen:
                    expected[token, expert] = (softmax(row) if is_before else after)[expert]
            self.assert_close(weights, expected, 1e-6)
            self.assertTrue(torch.equal(mask, expected > 0))

    def test_sigmoid_with_a_bias_and_groups(self) -> None:
        logits, bias = random(9, 6), random(6)
        weights, _ = router.fused_topk_with_score_function(
            logits, 2, False, 2, 1, 2.5, "sigmoid", bias
        )
        expected = torch.zeros_like(logits)
        for token, row in enumerate(logits.sigmoid()):
            halves = [half.tolist() for half in (row + bias).chunk(2)]
            group = best([sum(sorted(half)[1:]) for half in halves], 1)[0]
            chosen = [3 * group + expert for expert in best(halves[group], 2)]
            expected[token, chosen] = 2.5 * row[chosen] / row[chosen].sum()
        self.assert_close(weights, expected, 1e-6)

    def test_the_loss_is_its_coefficient_when_balanced_and_more_when_not(self) -> None:
        balanced = 30 * torch.eye(4)
        for logits, expected in ((balanced, 0.1), (balanced[[0, 0, 0, 0]], 0.4)):
            mask, scores = router.fused_compute_score_for_moe_aux_loss(logits, 1, "softmax")
            loss = router.fused_moe_aux_loss(scores, mask.sum(0), 4, 4, 1, 0.1)
            self.assertAlmostEqual(float(loss), expected, 6)
