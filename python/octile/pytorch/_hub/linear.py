"""The Linear of convert_model(), which leaves decoding to PyTorch."""

import torch
import torch.nn.functional as F

from octile.pytorch._converted import ConvertedLinear

_LARGEST_BATCH = 256


def is_decoding(x: torch.Tensor) -> bool:
    """For one token of each sequence, casting a weight takes longer than multiplying by it."""
    is_one_token = x.dim() > 1 and x.shape[-2] == 1 and len(x) <= _LARGEST_BATCH
    return is_one_token and not torch.is_grad_enabled()


class ModelLinear(ConvertedLinear):
    def forward(  # type: ignore[override]
        self, input: torch.Tensor, is_first_microbatch: bool | None = None
    ) -> torch.Tensor:
        if is_decoding(input) and type(weight := self.weight) is torch.nn.Parameter:
            return F.linear(input, weight, self.bias)
        return super().forward(input, is_first_microbatch)
