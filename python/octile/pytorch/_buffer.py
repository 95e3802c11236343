"""Where kernels expect a tensor's elements, which is not always where PyTorch has them."""

import math
from collections.abc import Sequence

import torch

from octile.pytorch._fp8_weight import Fp8Weight

_ALIGNMENT = 16  # bytes, of every row


class Buffer:
    """How the kernels find a tensor of `shape` in memory, which is as one of `extents`."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        extents: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> None:
        """By default each row has the least padding that aligns the next."""
        multiple = _ALIGNMENT // dtype.itemsize
        self.shape, self.dtype, self.extents = tuple(shape), dtype, tuple(extents)
        self.strides = tuple(_strides(extents, multiple) if strides is None else strides)
        last = sum((size - 1) * step for size, step in zip(extents, self.strides, strict=True))
        span = last + 1 if math.prod(extents) else 0
        self.is_dense = span + -span % multiple == math.prod(extents)
        self.size = self.shape if self.is_dense else (span + -span % multiple,)  # to allocate
        self._is_read_in_place = self.is_dense or len(extents) == 1

    def holding(self, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor` itself, if it lies as the kernels expect."""
        if type(tensor) is Fp8Weight:
            tensor = tensor.dequantize()
        if self._is_read_in_place and tensor.is_contiguous() and not tensor.data_ptr() % _ALIGNMENT:
            return tensor
        memory = tensor.new_empty(self.size)
        memory.as_strided(self.extents, self.strides).copy_(tensor.reshape(self.extents))
        return memory

    def contents(self, memory: torch.Tensor) -> torch.Tensor:
        if self.is_dense:
            return memory
        tensor = memory.new_empty(self.shape)  # not a view, which could not be changed in place
        tensor.view(self.extents).copy_(memory.as_strided(self.extents, self.strides))
        return tensor


def _strides(shape: Sequence[int], multiple: int) -> list[int]:
    strides = [1]
    for size in reversed(shape[1:]):
        strides.insert(0, strides[0] * size + -strides[0] * size % multiple)
    return strides
