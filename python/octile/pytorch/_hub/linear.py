"""The Linear of convert_model(), which leaves decoding to PyTorch."""

import torch
import torch.nn.functional as F

from octile.pytorch._converted import ConvertedLinear

_LARGEST_BATCH = 256


def is_decoding(x: torch.Tensor) -> bool:
    """For one token of each sequence, casting a weight takes longer than multiplying by it."""
    if torch.is_grad_enabled() or x.is_nested:
        return False
    shape = x.shape
    return len(shape) > 1 and shape[-2] == 1 and shape[0] <= _LARGEST_BATCH


class ModelLinear(ConvertedLinear):
    def forward(  # type: ignore[override]
        self, input: torch.Tensor, is_first_microbatch: bool | None = None
    ) -> torch.Tensor:
        if is_decoding(input) and type(weight := self.weight) is torch.nn.Parameter:
            return F.linear(input, weight, self.bias)
        return super().forward(input, is_first_microbatch)
