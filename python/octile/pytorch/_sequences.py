"""The layouts of attention's inputs, and sequences of unequal lengths."""

from typing import NamedTuple

import torch

FORMATS = ("sbhd", "bshd", "thd")


def check(condition: torch.Tensor, message: str) -> None:
    """On a GPU this fails later and fatally, since waiting would stall every call."""
    if not condition.is_cpu:
        torch._assert_async(condition, message)
    elif not condition:
        raise ValueError(message)


def require_integers(name: str, tensor: torch.Tensor) -> None:
    if tensor.is_floating_point():
        raise TypeError(f"{name} must hold integers, not {tensor.dtype}")


def lengths_of_mask(mask: torch.Tensor, batch: int, length: int) -> torch.Tensor:
    """True marks padding."""
    if mask.dtype != torch.bool or mask.shape != (batch, 1, 1, length):
        raise ValueError(
            f"a padding mask must be bool {[batch, 1, 1, length]}, "
            f"not {mask.dtype} {list(mask.shape)}"
        )
    mask = mask[:, 0, 0]
    check((mask[:, 1:] >= mask[:, :-1]).all(), "Octile lacks padding that is not at the end")
    return (~mask).sum(1, dtype=torch.int32)


def lengths_of_ends(cu_seqlens: torch.Tensor, longest: int) -> torch.Tensor:
    require_integers("cu_seqlens", cu_seqlens)
    lengths = cu_seqlens.diff().to(torch.int32)
    fits = ((lengths >= 0) & (lengths <= longest)).all() & (cu_seqlens[0] == 0)
    check(fits, f"cu_seqlens must start at 0, and rise by at most {longest} at a time")
    return lengths


class Packing(NamedTuple):
    """Where each of the tokens of "thd" lies in a padded batch."""

    sequence: torch.Tensor
    position: torch.Tensor
    lengths: torch.Tensor
    longest: int

    @classmethod
    def of(cls, tokens: int, cu_seqlens: torch.Tensor | None, longest: int | None) -> "Packing":
        if cu_seqlens is None or cu_seqlens.dim() != 1 or len(cu_seqlens) < 2:
            raise ValueError(
                "the format 'thd' needs cu_seqlens_q and cu_seqlens_kv, of [batch + 1]"
            )
        if longest is None:
            longest = int(cu_seqlens.diff().max())
        check(
            cu_seqlens[-1] == tokens, f"cu_seqlens must end at the {tokens} tokens that there are"
        )
        lengths = lengths_of_ends(cu_seqlens, longest)
        token = torch.arange(tokens, dtype=cu_seqlens.dtype, device=cu_seqlens.device)
        sequence = torch.searchsorted(cu_seqlens[1:].contiguous(), token, right=True)
        return cls(sequence, (token - cu_seqlens[sequence]).long(), lengths, longest)

    def pad(self, packed: torch.Tensor) -> torch.Tensor:
        padded = packed.new_zeros(len(self.lengths) * self.longest, *packed.shape[1:])
        return padded.index_copy_(0, self._rows(), packed).unflatten(0, (len(self.lengths), -1))

    def pack(self, padded: torch.Tensor) -> torch.Tensor:
        return padded.flatten(0, 1).index_select(0, self._rows())

    def _rows(self) -> torch.Tensor:
        return self.sequence * self.longest + self.position
