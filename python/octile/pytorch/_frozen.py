"""Puts a model's frozen weights into FP8."""

from collections import defaultdict

import torch

from octile.pytorch._fp8_weight import Fp8Weight
from octile.pytorch._module import Module


def quantize_frozen(model: torch.nn.Module) -> torch.nn.Module:
    """Holds each frozen matrix of Octile's modules in FP8 alone, and returns the model.

    A matrix that another kind of module has too, as a tied embedding does, stays as it is.
    """
    owners: dict[int, list[tuple[torch.nn.Module, str]]] = defaultdict(list)
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            owners[id(parameter)].append((module, name))
    chosen = [
        places
        for places in owners.values()
        if all(_is_frozen_matrix(module, name) for module, name in places)
    ]
    if not chosen and not any(isinstance(p, Fp8Weight) for p in model.parameters()):
        raise ValueError(
            "no Linear of Octile's has a frozen matrix, and a Conv1D or stacked experts stay as "
            "they are; convert and freeze the model first"
        )
    for places in chosen:
        _require_values(*places[0])
    for places in chosen:  # one at a time, so that each wide matrix is freed before the next
        held = torch.nn.Parameter(Fp8Weight.of(getattr(*places[0])), requires_grad=False)
        for module, name in places:
            module.register_parameter(name, held)
    return model


def _is_frozen_matrix(module: torch.nn.Module, name: str) -> bool:
    weight = getattr(module, name)
    has_products = isinstance(module, Module) and module._scaling.has_products
    is_matrix = weight.dim() == 2 and not isinstance(weight, Fp8Weight)
    return has_products and is_matrix and not weight.requires_grad


def _require_values(module: torch.nn.Module, name: str) -> None:
    weight, what = getattr(module, name), f"{type(module).__name__}'s '{name}'"
    if type(weight) is not torch.nn.Parameter:
        raise NotImplementedError(f"Octile lacks FP8 for {what}, a {type(weight).__name__}")
    if not weight.is_meta and not weight.isfinite().all():
        raise ValueError(f"{what} is not finite, so it has no FP8 form")
