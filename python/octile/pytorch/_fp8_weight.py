"""A frozen weight that is held in FP8 alone. Each pass widens it, for as long as it runs."""

import math
from typing import Any

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

_aten = torch.ops.aten
_LARGEST = torch.finfo(torch.float8_e4m3fn).max


class Fp8Weight(torch.Tensor):
    """Passes for a matrix of `dtype`, and is `codes * inverse_scale` to whatever reads it."""

    codes: torch.Tensor  # E4M3
    inverse_scale: torch.Tensor  # BF16, so that no wider copy is needed to apply it

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(
        cls, codes: torch.Tensor, inverse_scale: torch.Tensor, dtype: torch.dtype
    ) -> "Fp8Weight":
        weight: Fp8Weight = cls._make_wrapper_subclass(
            cls, codes.shape, dtype=dtype, device=codes.device
        )
        weight.codes, weight.inverse_scale = codes, inverse_scale
        return weight

    @classmethod
    def of(cls, weight: torch.Tensor) -> "Fp8Weight":
        values = weight.detach().float().contiguous()
        amax = torch.linalg.vector_norm(values, math.inf)
        inverse_scale = torch.where(amax == 0, 1, amax / _LARGEST).bfloat16()
        codes = (values / inverse_scale).clamp_(-_LARGEST, _LARGEST).to(torch.float8_e4m3fn)
        return cls(codes, inverse_scale, weight.dtype)

    def dequantize(self) -> torch.Tensor:
        return self.codes.to(torch.bfloat16).mul_(self.inverse_scale).to(self.dtype)

    def __repr__(self) -> str:
        return f"Fp8Weight({self.dequantize()!r})"

    @property
    def data(self) -> torch.Tensor:
        return super().data

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        """PyTorch would take its shape and type, and leave the old codes."""
        if not isinstance(value, Fp8Weight):
            raise NotImplementedError("Octile lacks replacing a weight that is held in FP8")
        torch.Tensor.data.__set__(self, value)
        self.codes, self.inverse_scale = value.codes, value.inverse_scale

    def __setitem__(self, index: Any, value: Any) -> None:
        """PyTorch would write to a view, which here is a copy."""
        raise NotImplementedError("Octile lacks writing to part of a weight that is held in FP8")

    def __tensor_flatten__(self) -> tuple[list[str], torch.dtype]:
        return ["codes", "inverse_scale"], self.dtype

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Any], dtype: torch.dtype, *_: Any) -> "Fp8Weight":
        return Fp8Weight(parts["codes"], parts["inverse_scale"], dtype)

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, first = kwargs or {}, args[0]
        if function in (_aten.detach.default, _aten.alias.default):
            alias = cls(first.codes, first.inverse_scale, first.dtype)
            return return_and_correct_aliasing(function, args, kwargs, alias)
        if function in (_aten.clone.default, _aten._to_copy.default):
            device, dtype = kwargs.get("device", first.device), kwargs.get("dtype") or first.dtype
            if dtype in (torch.float32, torch.bfloat16, torch.float16):
                parts = first.codes, first.inverse_scale
                return cls(*[part.to(device, copy=True) for part in parts], dtype)  # type: ignore[call-arg]
        if function is _aten.copy_.default and isinstance(first, cls):
            source = args[1] if isinstance(args[1], cls) else cls.of(args[1].expand(first.shape))
            first.codes.copy_(source.codes)
            first.inverse_scale.copy_(source.inverse_scale)
            return first
        if any(isinstance(x, cls) for x in tree_leaves(_written(function, args, kwargs))):
            problem = f"Octile lacks {function} on a weight that is held in FP8"
            raise NotImplementedError(f"{problem}; to merge an adapter, load the stock model")
        args, kwargs = tree_map_only(cls, cls.dequantize, (args, kwargs))
        return function(*args, **kwargs)


def _written(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that an operator changes, which may be lists, as an optimizer's are."""
    return [
        args[i] if i < len(args) else kwargs.get(formal.name)
        for i, formal in enumerate(function._schema.arguments)
        if formal.alias_info and formal.alias_info.is_write
    ]
