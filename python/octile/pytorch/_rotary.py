"""Rotary positions."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from octile.common._options import require_choice, require_defaults
from octile.pytorch._module import default_device
from octile.pytorch._sequences import (
    FORMATS,
    check,
    packed_positions,
    packed_starts,
    require_integers,
)


class RotaryPositionEmbedding(torch.nn.Module):
    """Gives the angles that `rotary_pos_emb` takes: float32 [positions, 1, 1, rotated features].

    Positions are interpolated only if both options for that are given.
    """

    seq_len_interpolation_factor: float | None = None
    pretrained_max_position_embeddings: int | None = None

    inv_freq: torch.Tensor

    def __init__(
        self,
        dim: int,
        rotary_percent: float = 1.0,
        seq_len_interpolation_factor: float | None = None,
        pretrained_max_position_embeddings: int | None = None,
        rotary_base: float = 10000.0,
        interleaved: bool = False,
    ) -> None:
        super().__init__()
        self._rotated, self._base = int(dim * min(rotary_percent, 1)), rotary_base
        self.register_buffer("inv_freq", self._frequencies(default_device()))
        self.interleaved = interleaved
        self.seq_len_interpolation_factor = seq_len_interpolation_factor
        self.pretrained_max_position_embeddings = pretrained_max_position_embeddings
        if seq_len_interpolation_factor is not None and pretrained_max_position_embeddings is None:
            warnings.warn(
                "seq_len_interpolation_factor does nothing without "
                "pretrained_max_position_embeddings",
                stacklevel=2,
            )

    def reset_parameters(self) -> None:
        device = default_device() if self.inv_freq.is_meta else self.inv_freq.device
        self.inv_freq = self._frequencies(device)

    def _frequencies(self, device: torch.device) -> torch.Tensor:
        pairs = torch.arange(0, self._rotated, 2, dtype=torch.float32, device=device)
        return self._base ** -(pairs / self._rotated)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Any:
        """The frequencies follow a model to its device, and keep their type and values.

        Rounded to 16 bits, they would be whole radians off within a few thousand positions.
        """
        before = self.inv_freq
        super()._apply(fn, recurse)
        device = self.inv_freq.device
        self.inv_freq = self._frequencies(device) if before.is_meta else before.to(device)
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Gives back their precision to frequencies that were stored rounded."""
        stored = state.get(key := prefix + "inv_freq")
        if stored is not None and stored.element_size() < 4 and not stored.is_meta:
            exact = self._frequencies(stored.device)
            state[key] = exact if torch.equal(exact.to(stored.dtype), stored) else stored.float()
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, max_seq_len: int, offset: int = 0) -> torch.Tensor:
        positions = torch.arange(offset, offset + max_seq_len, device=self.inv_freq.device)
        angles = positions[:, None, None, None].float() * self.inv_freq.float()
        factor, trained = self.seq_len_interpolation_factor, self.pretrained_max_position_embeddings
        if factor is not None and trained is not None:
            angles = angles / max(factor, max_seq_len / trained)
        return angles.repeat_interleave(2, -1) if self.interleaved else angles.tile(2)


def apply_rotary_pos_emb(
    t: torch.Tensor,
    freqs: torch.Tensor,
    tensor_format: str = "sbhd",
    start_positions: torch.Tensor | None = None,
    interleaved: bool = False,
    fused: bool = False,  # which only picks between Transformer Engine's kernels
    cu_seqlens: torch.Tensor | None = None,
    **lacking: Any,
) -> torch.Tensor:
    """RoPE on `t`. Each sequence's first token is at its `start_positions`, or else at 0."""
    require_defaults("apply_rotary_pos_emb", lacking)
    require_choice("tensor_format", tensor_format, FORMATS)
    if t.dim() != len(tensor_format):
        raise ValueError(f"expected a tensor of the format '{tensor_format}', not {list(t.shape)}")
    length = 0 if tensor_format == "thd" else t.shape[tensor_format.index("s")]
    require_angles(freqs, length, t.shape[-1])
    if tensor_format != "thd" and start_positions is None:
        return rotate(t, freqs[:length].transpose(0, tensor_format.index("s")).float(), interleaved)

    if tensor_format == "thd":
        starts = packed_starts(cu_seqlens, len(t), None)
        positions = packed_positions(starts, len(t))
        if start_positions is not None:
            _require_one_each(start_positions, len(starts) - 1)
            token = torch.arange(len(t), dtype=starts.dtype, device=t.device)
            sequence = torch.searchsorted(starts[1:], token, right=True)
            positions = positions + F.pad(start_positions, (0, 1))[sequence]
    else:
        _require_one_each(start_positions, t.shape[tensor_format.index("b")])
        positions = torch.arange(length, device=t.device)[:, None] + start_positions
        positions = positions.transpose(0, tensor_format.index("s"))
    is_within = (positions >= 0) & (positions < len(freqs))
    check(is_within.all(), "rotary_pos_emb is shorter than a sequence")
    return rotate(t, freqs[positions, 0].float(), interleaved)


def require_angles(angles: torch.Tensor, length: int, head_size: int) -> None:
    if angles.shape[1:-1] != (1, 1) or len(angles) < length or angles.shape[-1] > head_size:
        raise ValueError(
            f"rotary_pos_emb must be [at least {length}, 1, 1, at most {head_size}], "
            f"not {list(angles.shape)}"
        )
    if angles.shape[-1] % 2:
        raise ValueError(f"rotary_pos_emb rotates pairs, so not {angles.shape[-1]} features")


def _require_one_each(start_positions: torch.Tensor, sequences: int) -> None:
    require_integers("start_positions", start_positions)
    if start_positions.shape != (sequences,):
        raise ValueError(
            f"start_positions must be [{sequences}], not {list(start_positions.shape)}"
        )


def rotate(x: torch.Tensor, angles: torch.Tensor, interleaved: bool) -> torch.Tensor:
    """Turns pairs of each head's first features: neighbours, or else one from each half of them."""
    turned, rest = x[..., : angles.shape[-1]].float(), x[..., angles.shape[-1] :]
    if interleaved:
        across = torch.stack([-turned[..., 1::2], turned[..., ::2]], -1).flatten(-2)
    else:
        first, second = turned.chunk(2, -1)
        across = torch.cat([-second, first], -1)
    turned = torch.addcmul(turned * angles.cos(), across, angles.sin()).to(x.dtype)
    return torch.cat([turned, rest], -1) if rest.numel() else turned
