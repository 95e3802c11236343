"""Norms of each head's queries and keys."""

import torch

from octile.common._options import require_choice
from octile.pytorch._layer import Norm
from octile.pytorch._module import DeviceLike
from octile.pytorch._norm import LayerNorm, RMSNorm, normalize


class L2Normalization(torch.nn.Module):
    """x / sqrt(sum(x * x) + eps), which is an RMSNorm with a constant weight."""

    def __init__(self, eps: float) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        size = x.shape[-1]
        gain = x.new_full((size,), size**-0.5, dtype=torch.float32)
        return normalize(x, Norm(gain, None, self.eps / size))


def new_qk_norm(
    kind: str | None, size: int, eps: float, dtype: torch.dtype | None, device: DeviceLike
) -> torch.nn.Module | None:
    if kind is None:
        return None
    require_choice("qk_norm_type", kind, ("L2Normalization", "RMSNorm", "LayerNorm"))
    if kind == "L2Normalization":
        return L2Normalization(eps)
    return (RMSNorm if kind == "RMSNorm" else LayerNorm)(size, eps, dtype=dtype, device=device)
