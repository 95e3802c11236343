"""Rotary positions."""

import torch


class RotaryPositionEmbedding(torch.nn.Module):
    """Gives the angles that `rotary_pos_emb` takes: float32 [positions, 1, 1, rotated features]."""

    def __init__(
        self,
        dim: int,
        rotary_percent: float = 1.0,
        *,
        rotary_base: float = 10000.0,
        interleaved: bool = False,
    ) -> None:
        super().__init__()
        dim = int(dim * min(rotary_percent, 1))
        device = "cuda" if torch.cuda.is_available() else None
        exponents = torch.arange(0, dim, 2, dtype=torch.float32, device=device) / dim
        self.register_buffer("inv_freq", rotary_base**-exponents)
        self.interleaved = interleaved

    def forward(self, max_seq_len: int, offset: int = 0) -> torch.Tensor:
        positions = torch.arange(offset, offset + max_seq_len, device=self.inv_freq.device)
        angles = positions[:, None, None, None].float() * self.inv_freq.float()
        return angles.repeat_interleave(2, -1) if self.interleaved else angles.tile(2)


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
