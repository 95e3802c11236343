"""Transformer Engine's routing functions for a mixture of experts, computed by PyTorch in FP32."""

import torch
import torch.nn.functional as F

from octile.common._options import require_choice

__all__ = [
    "fused_compute_score_for_moe_aux_loss",
    "fused_moe_aux_loss",
    "fused_topk_with_score_function",
]


def fused_topk_with_score_function(
    logits: torch.Tensor,
    topk: int,
    use_pre_softmax: bool,
    num_groups: int | None,
    group_topk: int | None,
    scaling_factor: float | None,
    score_function: str,
    expert_bias: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each token's weight for each expert, and a mask of the `topk` experts that it goes to.

    `expert_bias` sways the choice and not the weights. With `group_topk`, a token chooses within
    that many of `num_groups` equal groups of experts.
    """
    is_softmax = score_function == "softmax"
    if is_softmax and expert_bias is not None:
        raise ValueError("expert_bias does not go with the score function 'softmax'")
    is_late = is_softmax and not use_pre_softmax
    scores = logits.float() if is_late else _scores(logits, score_function)
    ranked = scores.detach() if expert_bias is None else scores.detach() + expert_bias
    if group_topk is not None and group_topk > 0:
        ranked = _within_best_groups(ranked, topk, num_groups, group_topk)
    chosen = _best(ranked, topk)
    if is_late:
        weights = scores.masked_fill(~chosen, -torch.inf).softmax(-1)
    else:
        weights = scores * chosen
        if not is_softmax and topk > 1:
            weights = _normalized(weights)
    if scaling_factor is not None:
        weights = weights * scaling_factor
    return weights.to(logits.dtype), chosen


def fused_compute_score_for_moe_aux_loss(
    logits: torch.Tensor, topk: int, score_function: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """A mask of each token's `topk` experts, and its scores for all of them, which add up to 1."""
    scores = _normalized(_scores(logits, score_function))
    return _best(scores, topk), scores


def fused_moe_aux_loss(
    probs: torch.Tensor,
    tokens_per_expert: torch.Tensor,
    total_num_tokens: int,
    num_experts: int,
    topk: int,
    coeff: float,
) -> torch.Tensor:
    """The Switch Transformer's load-balancing loss."""
    load = (probs.float().sum(0) * tokens_per_expert).sum()
    return (load * (coeff * num_experts / (topk * total_num_tokens**2))).to(probs.dtype)


def _scores(logits: torch.Tensor, function: str) -> torch.Tensor:
    require_choice("score_function", function, ("softmax", "sigmoid", "sqrtsoftplus"))
    if function == "softmax":
        return logits.float().softmax(-1)
    return logits.float().sigmoid() if function == "sigmoid" else F.softplus(logits.float()).sqrt()


def _normalized(scores: torch.Tensor) -> torch.Tensor:
    return scores / (scores.sum(-1, keepdim=True) + 1e-20)


def _best(scores: torch.Tensor, count: int) -> torch.Tensor:
    if not 1 <= count <= scores.shape[-1]:
        raise ValueError(f"cannot choose the top {count} of {scores.shape[-1]}")
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(-1, scores.topk(count)[1], True)


def _within_best_groups(
    scores: torch.Tensor, topk: int, groups: int | None, kept: int
) -> torch.Tensor:
    experts = scores.shape[-1]
    if not groups or groups < 0 or experts % groups or not kept <= topk <= experts // groups * kept:
        raise ValueError(
            f"cannot choose {topk} of {experts} experts with group_topk={kept} "
            f"and num_groups={groups}"
        )
    grouped = scores.unflatten(-1, (groups, -1))
    is_kept = _best(grouped.topk(topk // kept)[0].sum(-1), kept)
    return grouped.masked_fill(~is_kept[..., None], -torch.inf).flatten(-2)
