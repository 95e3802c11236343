"""Rounds each expert's rows up to a multiple, which GroupedLinear itself never needs."""

from collections.abc import Sequence

import torch


class _Alignment(torch.nn.Module):
    def __init__(self, num_gemms: int, align_size: int | None = None) -> None:
        super().__init__()
        self.num_gemms, self.align_size = num_gemms, 16 if align_size is None else align_size
        if self.align_size < 1:
            raise ValueError(f"align_size must be at least 1, not {align_size}")

    def _sizes(self, m_splits: Sequence[int] | torch.Tensor) -> tuple[list[int], list[int]]:
        """Each group's rows, without padding and with it."""
        sizes = torch.as_tensor(m_splits).tolist()
        if len(sizes) != self.num_gemms or min(sizes) < 0:
            raise ValueError(f"m_splits must hold {self.num_gemms} sizes, not {sizes}")
        return sizes, [size + -size % self.align_size for size in sizes]


def _groups(rows: torch.Tensor, sizes: list[int]) -> Sequence[torch.Tensor]:
    if sum(sizes) != len(rows):
        raise ValueError(f"m_splits call for {sum(sizes)} rows, but there are {len(rows)}")
    groups: Sequence[torch.Tensor] = rows.split(sizes)
    return groups


class Fp8Padding(_Alignment):
    """Puts rows of zeros after each group's, and returns the new sizes too."""

    def forward(
        self, inp: torch.Tensor, m_splits: Sequence[int] | torch.Tensor
    ) -> tuple[torch.Tensor, list[int]]:
        sizes, padded = self._sizes(m_splits)
        groups = _groups(inp, sizes)
        if sizes == padded:
            return inp, padded
        zeros = inp.new_zeros(self.align_size, *inp.shape[1:])
        pairs = [(rows, zeros[: -len(rows) % self.align_size]) for rows in groups]
        return torch.cat([rows for pair in pairs for rows in pair]), padded


class Fp8Unpadding(_Alignment):
    """Undoes Fp8Padding, given the sizes from before it."""

    def forward(self, inp: torch.Tensor, m_splits: Sequence[int] | torch.Tensor) -> torch.Tensor:
        sizes, padded = self._sizes(m_splits)
        runs = [n for size, whole in zip(sizes, padded, strict=True) for n in (size, whole - size)]
        groups = _groups(inp, runs)
        return inp if sizes == padded else torch.cat(groups[::2])
