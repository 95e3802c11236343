"""The layouts of attention's inputs, and sequences of unequal lengths."""

import torch
import torch.nn.functional as F

from octile._native import needs_dispatch

FORMATS = ("sbhd", "bshd", "thd")


def check(condition: torch.Tensor, message: str) -> None:
    """On a GPU or in a graph this fails later, since waiting would stall every call."""
    if not condition.is_cpu or needs_dispatch(condition):
        torch._assert_async(condition, message)
    elif not condition:
        raise ValueError(message)


def require_integers(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_floating_point():
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")


def spans_of_mask(mask: torch.Tensor, length: int, batch: int) -> torch.Tensor:
    """Where each sequence's real tokens begin and end, as [2, batch]. True marks padding."""
    if mask.dtype != torch.bool or mask.shape != (batch, 1, 1, length):
        raise ValueError(
            f"a padding mask must be bool {[batch, 1, 1, length]}, "
            f"not {mask.dtype} {list(mask.shape)}"
        )
    is_real = ~mask[:, 0, 0]
    so_far = is_real.cumsum(1)
    begin = (so_far == 0).sum(1)
    end = begin + is_real.sum(1)
    is_beyond = torch.arange(length, device=mask.device) >= end[:, None]
    check(~(is_real & is_beyond).any(), "Octile lacks padding between a sequence's real tokens")
    return torch.stack([begin, end]).int()


def spans_of_ends(cu_seqlens: torch.Tensor, longest: int) -> torch.Tensor:
    """The same, for sequences that are padded on the right."""
    require_integers("cu_seqlens", cu_seqlens)
    _check_steps(cu_seqlens, longest)
    return F.pad(cu_seqlens.diff()[None], (0, 0, 1, 0)).int()


def packed_starts(
    cu_seqlens: torch.Tensor | None, tokens: int, longest: int | None
) -> torch.Tensor:
    """`cu_seqlens` for the kernels: a copy, since the caller may refill theirs before backward."""
    if cu_seqlens is None or cu_seqlens.dim() != 1 or len(cu_seqlens) < 2:
        raise ValueError("the format 'thd' needs cu_seqlens_q and cu_seqlens_kv, of [batch + 1]")
    require_integers("cu_seqlens", cu_seqlens)
    if cu_seqlens.is_cpu:  # on a GPU the kernels check what they rely on, which saves launches
        check(cu_seqlens[-1] <= tokens, f"cu_seqlens must end within the {tokens} tokens")
        _check_steps(cu_seqlens, tokens if longest is None else longest)
    return cu_seqlens.to(torch.int32, copy=True, memory_format=torch.contiguous_format)


def packed_positions(starts: torch.Tensor, tokens: int) -> torch.Tensor:
    """Each token's position in its sequence, and 0 for those after the last sequence."""
    token = torch.arange(tokens, dtype=starts.dtype, device=starts.device)
    sequence = torch.searchsorted(starts[1:], token, right=True)
    return ((token - starts[sequence]) * (token < starts[-1])).long()


def slot_starts(
    padded: torch.Tensor | None, cu_seqlens: torch.Tensor | None, starts: torch.Tensor, tokens: int
) -> torch.Tensor:
    """Where the sequences begin if there is padding between them, or else `starts` itself."""
    if padded is None or padded is cu_seqlens:
        return starts
    if padded.shape != starts.shape:
        raise ValueError(f"cu_seqlens_*_padded must be {list(starts.shape)}, as cu_seqlens is")
    slots = packed_starts(padded, tokens, None)
    fits = (slots.diff() >= starts.diff()).all() & (slots[-1] <= tokens)
    check(fits, "cu_seqlens_*_padded must leave room for each sequence")
    return slots


def repacked(
    x: torch.Tensor, source: torch.Tensor, target: torch.Tensor, lengths: torch.Tensor
) -> torch.Tensor:
    """Moves each sequence of a 'thd' tensor from one start to another. The rest becomes zeros."""
    token = torch.arange(len(x), dtype=target.dtype, device=x.device)
    sequence = torch.searchsorted(target[1:], token, right=True)
    position = token - target[sequence]
    is_real = position < F.pad(lengths, (0, 1))[sequence]
    moved = x.index_select(0, (source[sequence] + position) * is_real)
    return moved.masked_fill(~is_real[:, None, None], 0)


def _check_steps(cu_seqlens: torch.Tensor, longest: int) -> None:
    lengths = cu_seqlens.diff()
    fits = ((lengths >= 0) & (lengths <= longest)).all() & (cu_seqlens[0] == 0)
    check(fits, f"cu_seqlens must start at 0, and rise by at most {longest} at a time")
