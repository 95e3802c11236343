"""Norms on their own."""

from collections.abc import Sequence
from typing import Any

import torch

from octile._native import in_dtype
from octile.common._options import require_defaults
from octile.pytorch._autocast import is_autocast_enabled, numerics_of
from octile.pytorch._layer import Norm, run_layer
from octile.pytorch._module import DeviceLike, Module


def normalize(x: torch.Tensor, norm: Norm) -> torch.Tensor:
    return run_layer("norm", x, [norm], numerics_of(x))


class _AnyNorm(Module):
    _NORMALIZATION: str

    def __init__(
        self,
        normalized_shape: int | Sequence[int] | None = None,
        eps: float = 1e-5,
        *,
        zero_centered_gamma: bool = False,
        sequence_parallel: bool | None = None,
        device: DeviceLike = None,
        dtype: torch.dtype | None = None,
        hidden_size: int | None = None,  # the older names of normalized_shape and dtype
        params_dtype: torch.dtype | None = None,
        **lacking: Any,
    ) -> None:
        require_defaults(self._NORMALIZATION, lacking)
        shape = hidden_size if normalized_shape is None else normalized_shape
        if shape is None:
            raise TypeError(f"{self._NORMALIZATION} needs a normalized_shape")
        super().__init__(0, dtype or params_dtype, device)
        self.normalized_shape = (shape,) if isinstance(shape, int) else tuple(shape)
        self._add_norm(
            "",
            self.normalized_shape,
            self._NORMALIZATION,
            eps,
            zero_centered_gamma,
            bool(sequence_parallel),
        )
        if zero_centered_gamma and not self.weight.is_meta:
            self._is_hf_initialized = True  # or else transformers sets the weight to 1

    def forward(self, inp: torch.Tensor) -> torch.Tensor:
        axes = len(self.normalized_shape)
        if inp.shape[-axes:] != self.normalized_shape:
            raise ValueError(
                f"the input must end in {list(self.normalized_shape)}, but is {list(inp.shape)}"
            )
        if inp.is_floating_point() and not is_autocast_enabled(inp):
            inp = in_dtype(inp, self.weight.dtype)
        if axes == 1:
            return normalize(inp, self._norm())
        gain, bias, epsilon = self._norm()
        flat = Norm(gain.flatten(), None if bias is None else bias.flatten(), epsilon)
        return normalize(inp.flatten(-axes), flat).view(inp.shape)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, eps={self.eps}"


class LayerNorm(_AnyNorm):
    """(x - mean) / sqrt(variance + eps) * weight + bias, over the last axes."""

    _NORMALIZATION = "LayerNorm"


class RMSNorm(_AnyNorm):
    """x / sqrt(mean(x * x) + eps) * weight, over the last axes."""

    _NORMALIZATION = "RMSNorm"
