"""Puts Octile's Linear into an existing model."""

from collections.abc import Callable

import torch

from octile.pytorch._linear import Linear
from octile.pytorch._module import has_hooks


def convert_linears(
    model: torch.nn.Module, filter: Callable[[str, torch.nn.Linear], bool] | None = None
) -> torch.nn.Module:
    """Replaces each torch.nn.Linear that `filter(name, layer)` accepts, and returns the model.

    The parameters stay the same objects, so ties between them and optimizers still hold.
    """
    chosen = [
        (name, layer)
        for name, layer in model.named_modules(remove_duplicate=False)
        if type(layer) is torch.nn.Linear and (filter is None or filter(name, layer))
    ]
    for name, layer in chosen:
        if has_hooks(layer):
            raise ValueError(
                f"'{name}' has hooks, which would be lost; convert first, or filter it"
            )
    replacements = {layer: _converted(layer) for _, layer in chosen}
    for name, layer in chosen:
        if not name:
            return replacements[layer]
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, replacements[layer])
    return model


def _converted(layer: torch.nn.Linear) -> Linear:
    ours = Linear(layer.in_features, layer.out_features, bias=layer.bias is not None, device="meta")
    ours.weight, ours.bias = layer.weight, layer.bias
    ours.train(layer.training)
    return ours
