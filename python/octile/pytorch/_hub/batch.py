"""A decoder's masks and positions, as its fused blocks take them."""

from typing import Any

import torch
import torch.nn.functional as F

from octile.pytorch._block import Rope, Sequences


class Batch:
    """What a decoder hands its blocks. It is no container, since wrappers cast what is in those."""

    def __init__(
        self,
        sequences: Sequences,
        ropes: dict[str | None, Rope],
        fused: list[int],
        is_all_fused: bool,
    ) -> None:
        self.sequences = sequences
        self.ropes = ropes  # by the layers' types
        self.fused = fused  # the numbers of the blocks that are to run so
        self.is_all_fused = is_all_fused


def sequences_of(
    shape: tuple[int, int],
    mask: torch.Tensor | None,
    position_ids: torch.Tensor | None,
    packs_under_mask: bool,
) -> Sequences | None:
    """None if padding lies between real tokens. A mask or positions cost a wait for the device."""
    dense = Sequences(*shape)
    if position_ids is not None:
        position_ids = position_ids.expand(shape)
        dense = dense._replace(positions=position_ids.float().flatten().contiguous())
    if mask is not None:
        is_real = mask.bool()
        begin = (is_real.cumsum(1) == 0).sum(1)
        end = begin + is_real.sum(1)
        is_beyond = torch.arange(shape[1], device=mask.device) >= end[:, None]
        is_full, has_gaps = torch.stack([is_real.all(), (is_real & is_beyond).any()]).tolist()
        if has_gaps:
            return None
        if not is_full:
            # As in `transformers`, padding that follows the real tokens still attends to them.
            queries = torch.stack([begin, torch.full_like(end, shape[1])]).int()
            return dense._replace(query_spans=queries, key_spans=torch.stack([begin, end]).int())
    if position_ids is None or (mask is not None and not packs_under_mask):
        return dense

    # A sequence starts with each row, and wherever a position does not follow the one before it.
    starts = F.pad(position_ids.diff() != 1, (1, 0), value=True).flatten()
    cu_seqlens = F.pad(starts, (0, 1), value=True).nonzero()[:, 0].int()
    if len(cu_seqlens) == shape[0] + 1:
        return dense
    return dense._replace(batch=1, length=len(starts), cu_seqlens=cu_seqlens)


def rope_of(rotary: Any, layer_type: str | None, x: torch.Tensor, positions: torch.Tensor) -> Rope:
    """`layer_type` is for a module that has frequencies for each."""
    kind = rotary.rope_type[layer_type] if layer_type else rotary.rope_type
    if "dynamic" in kind or kind == "longrope":  # whose frequencies a call brings up to date
        rotary(x, positions, *([layer_type] if layer_type else []))
    prefix = f"{layer_type}_" if layer_type else ""
    frequencies = getattr(rotary, prefix + "inv_freq").to(x.device, torch.float32)
    return Rope(frequencies, float(getattr(rotary, prefix + "attention_scaling")))
