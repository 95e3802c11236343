"""What the modules share: their parameters' first values, and their scaling state."""

import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeAlias

import torch

from octile.common._options import require_choice
from octile.pytorch._autocast import Numerics, numerics_of
from octile.pytorch._fp8_weight import Fp8Weight
from octile.pytorch._layer import Norm
from octile.pytorch._scaling import Scaling
from octile.pytorch._weight_cache import WeightCache

Initializer = Callable[[torch.Tensor], Any]
DeviceLike: TypeAlias = torch.device | str | int | None

holds_fp8_weights = ContextVar("holds_fp8_weights", default=False)  # see quantized_model_init


def _normal(weight: torch.Tensor) -> None:
    torch.nn.init.normal_(weight, std=0.023)


def default_device() -> torch.device:
    """PyTorch's, but the GPU in place of the CPU if there is one."""
    default = torch.get_default_device()
    return torch.device("cuda") if default.type == "cpu" and torch.cuda.is_available() else default


def _materialize(parameter: torch.Tensor) -> None:
    """Gives memory to a parameter on the meta device. It stays the same object, so ties hold."""
    memory = torch.empty_like(parameter, device=default_device())
    made = torch.nn.Parameter(memory, parameter.requires_grad)
    vars(made).update(vars(parameter))
    torch.utils.swap_tensors(parameter, made)


def _in_fp8(weight: torch.Tensor) -> torch.nn.Parameter:
    if torch.is_grad_enabled() or weight.is_meta:
        raise NotImplementedError(
            "Octile lacks quantized_model_init(enabled=True) for training and on the meta device. "
            "Make a model for inference under torch.no_grad(), or pass enabled=False, with which "
            "`autocast` still runs the products in FP8"
        )
    return torch.nn.Parameter(Fp8Weight.of(weight), requires_grad=False)


def has_hooks(module: torch.nn.Module) -> bool:
    """Whether anything but its own forward() runs when `module` is called."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    )


class Module(torch.nn.Module):
    """A module that runs kernels itself, `products` of them matrix products with weights."""

    _marks: Mapping[str, Mapping[str, Any]] = {}

    def __init__(
        self, products: int = 0, params_dtype: torch.dtype | None = None, device: DeviceLike = None
    ) -> None:
        super().__init__()
        device = default_device() if device is None else device
        self._placement = {"dtype": params_dtype, "device": device}
        self._initializers: dict[str, Initializer] = {}
        self._scaling = Scaling(products)
        self._weight_cache = WeightCache()

    @property
    def fp8_meta(self) -> dict[str, Any]:
        """The last forward pass's "recipe", and live views: "scaling_fwd" and "scaling_bwd"."""
        fp8 = self._scaling.recipes.last
        return {"recipe": fp8.recipe if fp8 else None, **self._scaling.views()}

    def reset_parameters(self, defer_init: bool = False) -> None:
        """Parameters on the meta device get memory first. With `defer_init`, nothing happens."""
        if defer_init:
            return
        for name in self._initializers:
            if (parameter := getattr(self, name)).is_meta:
                _materialize(parameter)
            self._initialize(name)
        self._scaling.forget()

    def __prepare_scriptable__(self) -> None:
        raise NotImplementedError("Octile lacks torch.jit.script; use torch.export")

    def get_extra_state(self) -> torch.Tensor:
        return self._scaling.stored_state()

    def set_extra_state(self, state: Any) -> None:
        if isinstance(state, torch.Tensor) and state.is_meta:
            state = None
        if isinstance(state, torch.Tensor) and state.is_floating_point() and state.numel():
            self._scaling.restore(state)
            return
        self._scaling.forget()  # since scales that suited the old weights may saturate the new
        if state is not None and (not isinstance(state, torch.Tensor) or state.numel()):
            warnings.warn(
                "Transformer Engine's scaling state is a pickle, which Octile does not open; "
                "scales are found again from the next step on",
                stacklevel=1,
            )

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        for name, parameter in self._parameters.items():
            if isinstance(parameter, Fp8Weight) and not keep_vars:  # which a file cannot hold
                wide = parameter.dequantize()  # the GPU may lack room for them all
                state[prefix + name] = wide if wide.is_meta else wide.cpu()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        key = prefix + "_extra_state"
        if key not in state:  # `state` is PyTorch's own copy
            has_weights = any(prefix + name in state for name in self._parameters)
            state[key] = None if has_weights else self.get_extra_state()
        if type(self).set_extra_state is torch.nn.Module.set_extra_state:
            self.set_extra_state(state.pop(key))  # which PyTorch would call unexpected
        super()._load_from_state_dict(state, prefix, *rest)

    def _numerics(self, x: torch.Tensor) -> Numerics:
        return numerics_of(x, self._scaling.recipes.enter())

    def _add_parameter(self, name: str, shape: tuple[int, ...], initializer: Initializer) -> None:
        if min(shape) < 1:
            raise ValueError(f"{type(self).__name__}'s '{name}' cannot have the shape {shape}")
        self.register_parameter(name, torch.nn.Parameter(torch.empty(shape, **self._placement)))
        self._initializers[name] = initializer
        self._initialize(name)

    def _add_product(
        self,
        weight: str,
        bias: str,
        shape: tuple[int, int],
        has_bias: bool,
        init_method: Initializer | None,
    ) -> None:
        self._add_parameter(weight, shape, init_method or _normal)
        if holds_fp8_weights.get():
            setattr(self, weight, _in_fp8(getattr(self, weight)))
        if has_bias:
            self._add_parameter(bias, shape[:1], torch.nn.init.zeros_)
        else:
            self.register_parameter(bias, None)

    def _add_norm(
        self,
        prefix: str,
        shape: tuple[int, ...],
        normalization: str,
        eps: float,
        zero_centered_gamma: bool,
        sequence_parallel: bool = False,
    ) -> None:
        require_choice("normalization", normalization, ("LayerNorm", "RMSNorm"))
        self.eps, self.zero_centered_gamma = eps, zero_centered_gamma
        self._norm_names = prefix + "weight", prefix + "bias"
        gain, bias = self._norm_names
        zeros, ones = torch.nn.init.zeros_, torch.nn.init.ones_
        self._add_parameter(gain, shape, zeros if zero_centered_gamma else ones)
        if normalization == "LayerNorm":
            self._add_parameter(bias, shape, zeros)
        else:
            self.register_parameter(bias, None)
        if sequence_parallel:
            for name in self._norm_names:
                self._mark(name, sequence_parallel=True)

    def _mark(self, name: str, **attributes: Any) -> None:
        """Tells Megatron how a parameter is shared out. `reset_parameters` says it again."""
        if (parameter := getattr(self, name)) is not None:
            self._marks = {**self._marks, name: attributes}
            vars(parameter).update(attributes)

    def _norm(self) -> Norm:
        gain, bias = (getattr(self, name) for name in self._norm_names)
        return Norm(gain.float() + 1 if self.zero_centered_gamma else gain, bias, self.eps)

    def _initialize(self, name: str) -> None:
        parameter = getattr(self, name)
        with torch.no_grad():
            values = parameter.dequantize() if isinstance(parameter, Fp8Weight) else parameter
            self._initializers[name](values)
            if values is not parameter:
                parameter.copy_(values)
        vars(parameter).update(self._marks.get(name, {}))
