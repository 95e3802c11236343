"""The Linear that stands in for PyTorch's own."""

from collections.abc import Callable
from typing import Any

import torch

from octile.pytorch._dtensor import distributed_linear, is_dtensor
from octile.pytorch._layer import Product
from octile.pytorch._linear import Linear
from octile.pytorch._linear_call import run_linear
from octile.pytorch._module import DeviceLike


class _NotInStateDict:
    """A method for extra state that state_dict() passes over, since it asks the class for it."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, module: torch.nn.Module | None, owner: type) -> Any:
        if module is None:
            return getattr(torch.nn.Module, self._method.__name__)
        return self._method.__get__(module, owner)


class ConvertedLinear(torch.nn.Linear, Linear):
    """A torch.nn.Linear, with its arguments, first values and state_dict, on Octile's kernels."""

    get_extra_state = _NotInStateDict(Linear.get_extra_state)
    set_extra_state = _NotInStateDict(Linear.set_extra_state)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        device = torch.get_default_device() if device is None else device
        Linear.__init__(
            self, in_features, out_features, bias=bias, params_dtype=dtype, device=device
        )
        self.reset_parameters()

    @classmethod
    def sharing(cls, layer: torch.nn.Linear) -> "ConvertedLinear":
        """One that has the parameters, hooks and attributes of `layer`, and draws no numbers."""
        ours = cls(layer.in_features, layer.out_features, layer.bias is not None, device="meta")
        # Some hooks refer to `layer` weakly, and a compiled call would run it instead.
        ours.__dict__.update(layer.__dict__, _stock=layer, _compiled_call_impl=None)
        return ours

    def reset_parameters(self, defer_init: bool = False) -> None:
        if not defer_init:
            super().reset_parameters()
            self._scaling.forget()

    def forward(  # type: ignore[override]
        self, input: torch.Tensor, is_first_microbatch: bool | None = None
    ) -> torch.Tensor:
        if type(input) is not torch.Tensor or input.is_nested:
            if isinstance(input, torch.fx.Proxy):
                raise NotImplementedError("Octile lacks torch.fx.symbolic_trace; use torch.export")
            if is_dtensor(input):
                return distributed_linear(self._linear, input, self.weight, self.bias)
            if input.is_nested:
                return self._nested(input, is_first_microbatch)
        return self._linear(input, self.weight, self.bias, is_first_microbatch)

    def _nested(self, input: Any, is_first_microbatch: bool | None) -> torch.Tensor:
        if input.layout == torch.jagged:
            y = self._linear(input.values(), self.weight, self.bias, is_first_microbatch)
            return torch.nested.nested_tensor_from_jagged(
                y, input.offsets(), input.lengths(), input._ragged_idx
            )
        parts = input.unbind()
        y = self._linear(torch.cat(parts), self.weight, self.bias, is_first_microbatch)
        return torch.nested.as_nested_tensor(list(y.split([len(part) for part in parts])))

    def _linear(
        self,
        input: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        is_first_microbatch: bool | None = None,
    ) -> torch.Tensor:
        # Callers swap in parameters of other shapes, and nn.Linear goes by those alone.
        return run_linear(
            input,
            Product([weight], [] if bias is None else [bias], self._scaling),
            self._numerics(input),
            self._weight_cache.entries(self, is_first_microbatch),
            self.save_original_input,
        )
