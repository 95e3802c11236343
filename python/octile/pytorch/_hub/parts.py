"""Reads a stock module as a part of a C++ layer, if skipping its call would change nothing."""

import functools
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import torch

from octile.pytorch._converted import ConvertedLinear
from octile.pytorch._hub.linear import ModelLinear
from octile.pytorch._layer import Adapter, Norm, Product
from octile.pytorch._scaling import Scaling

# Their classes' names, among _block.py's ACTIVATIONS.
_ACTIVATIONS = {
    **dict.fromkeys(("GELUTanh", "NewGELUActivation", "FastGELUActivation"), "gelu_tanh"),
    **dict.fromkeys(("SiLU", "SiLUActivation"), "silu"),
    "GELUActivation": "gelu",
    "ReLU": "relu",
    "ReLUSquaredActivation": "squared_relu",
}
_FLOATS = torch.float32, torch.bfloat16, torch.float16
_STOCK_PACKAGES = "transformers.", "torch.", "kernels."


def is_patched(function: Any) -> bool:
    """Whether other code defined it. Unlike its __module__, its globals outlast functools.wraps."""
    return isinstance(function, FunctionType) and not (
        function.__globals__.get("__name__", "").startswith(_STOCK_PACKAGES)
    )


def is_hooked(module: torch.nn.Module) -> bool:
    """The hooks that collect a model's outputs stay for good, and are idle unless asked."""
    return bool(
        module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in vars(module)
        or any(
            getattr(hook, "__name__", "") != "output_capturing_hook"
            for hook in module._forward_hooks.values()
        )
    )


def may_change_arguments(module: torch.nn.Module, positional_too: bool) -> bool:
    """Whether a pre-hook sees them. PyTorch's own, as FSDP has, only move and cast them."""
    for key, hook in module._forward_pre_hooks.items():
        if positional_too or key in module._forward_pre_hooks_with_kwargs:
            function = hook.func if isinstance(hook, functools.partial) else hook
            if not str(getattr(function, "__module__", "")).startswith("torch."):
                return True
    return False


def is_conv1d(module: torch.nn.Module) -> bool:
    """GPT-2's Linear, whose weight is [inputs, outputs]."""
    return (type(module).__module__, type(module).__name__) == (
        "transformers.pytorch_utils",
        "Conv1D",
    )


def is_plain_linear(module: Any) -> bool:
    is_known = type(module) in (torch.nn.Linear, ConvertedLinear, ModelLinear) or is_conv1d(module)
    return is_known and module.weight.dtype in _FLOATS and not is_hooked(module)


def is_plain_dropout(module: torch.nn.Module) -> bool:
    return type(module) in (torch.nn.Dropout, torch.nn.Identity) and not is_hooked(module)


def activation_of(module: torch.nn.Module) -> str | None:
    return _ACTIVATIONS.get(type(module).__name__)


def is_plain_norm(module: Any) -> bool:
    """It has a gain, and a bias if it is a LayerNorm, since that is how a Norm tells its kind."""
    names = ("weight", "bias") if isinstance(module, torch.nn.LayerNorm) else ("weight",)
    return all(getattr(module, name, None) is not None for name in names)


def epsilon_of(module: Any) -> float:
    return float(module.variance_epsilon if hasattr(module, "variance_epsilon") else module.eps)


def norm_of(module: Any, gain_offset: int) -> Norm:
    gain = module.weight.float() + gain_offset if gain_offset else module.weight
    return Norm(gain, getattr(module, "bias", None), epsilon_of(module))


def _is_lora(module: torch.nn.Module) -> bool:
    return (type(module).__module__, type(module).__name__) == ("peft.tuners.lora.layer", "Linear")


def _base_of(module: Any) -> Any:
    return module.base_layer if _is_lora(module) else module


def has_bias(module: Any) -> bool:
    return _base_of(module).bias is not None


def adapters_of(module: Any) -> list[str]:
    """The names of those that a call would add."""
    if not _is_lora(module) or module.disable_adapters or module.merged:
        return []
    return [name for name in module.active_adapters if name in module.lora_A]


def product_obstacle(modules: Sequence[Any]) -> str | None:
    """Why the modules' outputs, side by side, are not those of product_of()."""
    bases = [_base_of(module) for module in modules]
    if any(map(is_hooked, modules)) or not all(map(is_plain_linear, bases)):
        return "a Linear has a hook, or is of another kind"
    if len({has_bias(module) for module in modules}) > 1:
        return "only some of its Linears have a bias"
    for module in modules:
        if _is_lora(module) and module.merged and module.disable_adapters:
            return "a disabled adapter is still merged"
        for name in adapters_of(module):
            dropout = module.lora_dropout[name]
            if dropout.training and getattr(dropout, "p", 0):
                return "an adapter has dropout"
            factors = module.lora_A[name], module.lora_B[name]
            is_plain = all(is_plain_linear(factor) and factor.bias is None for factor in factors)
            if name in module.lora_variant or not is_plain or not is_plain_dropout(dropout):
                return "an adapter is not plain LoRA"
            if any(base.weight.requires_grad for base in bases):
                return "an adapter's base is not frozen"
    return None


def product_of(modules: Sequence[Any], scaling: Scaling, number: int) -> Product:
    bases = [_base_of(module) for module in modules]
    weights = [base.weight.T if is_conv1d(base) else base.weight for base in bases]
    biases = [base.bias for base in bases if base.bias is not None]
    return Product(weights, biases, scaling, number, _adapter_of(modules, weights))


def _adapter_of(modules: Sequence[Any], weights: list[torch.Tensor]) -> Adapter | None:
    """All their adapters as one, whose `up` has a block for each module."""
    names = [adapters_of(module) for module in modules]
    if not any(names):
        return None
    downs = [
        module.lora_A[name].weight * module.scaling[name]
        for module, own in zip(modules, names, strict=True)
        for name in own
    ]
    ups = [
        _joined([module.lora_B[name].weight for name in own], 1)
        if own
        else downs[0].new_empty(len(weight), 0)
        for module, own, weight in zip(modules, names, weights, strict=True)
    ]
    return Adapter(_joined(downs, 0), ups[0] if len(ups) == 1 else torch.block_diag(*ups))


def _joined(tensors: list[torch.Tensor], axis: int) -> torch.Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, axis)
