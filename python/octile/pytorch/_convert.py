"""Puts Octile's layers into an existing model, and says how much of a model is Octile's."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

import torch
from torch.nn.parameter import is_lazy

from octile.pytorch._converted import ConvertedLinear
from octile.pytorch._hub import layers
from octile.pytorch._hub.block import FusedBlock
from octile.pytorch._hub.decoder import FusedDecoder
from octile.pytorch._hub.families import family_of
from octile.pytorch._hub.language_model import FusedLoss
from octile.pytorch._hub.linear import ModelLinear
from octile.pytorch._hub.parts import is_conv1d, is_patched
from octile.pytorch._module import Module

# Reasons for leaving a module that need no warning.
_NOT_CHOSEN = "a stock Linear"
_ADAPTER = "an adapter, which is too narrow to gain from FP8"
_ROUTER = "a router, which is never FP8"

_Filter = Callable[[str, torch.nn.Linear], bool]


def convert_linears(model: torch.nn.Module, filter: _Filter | None = None) -> torch.nn.Module:
    """Replaces each torch.nn.Linear that `filter(name, layer)` accepts, and returns the model.

    The parameters stay the same objects, so ties between them and optimizers still hold. It warns
    of matrices that it cannot convert, and conversion_report() lists everything.
    """
    return _convert_linears("convert_linears", model, filter, ConvertedLinear)


def convert_model(model: torch.nn.Module, *, fused_loss: bool = True) -> torch.nn.Module:
    """Converts all but the heads and the routers, in place, and returns the model.

    A `transformers` model of a family that Octile supports also gets fused blocks and experts. With
    `fused_loss`, a call with labels in training gives the loss, and no logits.
    """
    for module in model.modules():
        _override(module, fused_loss)
    heads = tuple(_heads(model))

    def accepts(name: str, layer: torch.nn.Linear) -> bool:
        return not f"{name}.".startswith(heads) and not _is_router(name)

    return _convert_linears("convert_model", model, accepts, ModelLinear)


def _override(module: torch.nn.Module, fused_loss: bool) -> None:
    if isinstance(module, FusedLoss):
        module._is_wanted = fused_loss
    if "forward" in vars(module):  # which would go on calling the stock class's
        return
    family, name = family_of(type(module)), type(module).__name__
    if family is None and not is_conv1d(module):
        return
    is_double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
    if is_double or is_patched(type(module).forward):
        return
    if family is None:
        layers.Conv1D.apply_to(module)
    elif name == family.decoder:
        FusedDecoder.apply_to(module)
        for block in module.modules():  # which run fused only when their decoder says so
            if family_of(type(block)) and type(block).__name__ == family.block:
                FusedBlock.apply_to(block)
        cast(FusedDecoder, module).note_layer_types()
        norm = getattr(module, family.final_norm)
        if family_of(type(norm)) or type(norm) is torch.nn.LayerNorm:
            layers.FinalNorm.apply_to(norm)
    elif name == family.language_model and fused_loss:
        FusedLoss.apply_to(module)
    elif name.endswith("Experts") and layers.Experts.can_hold(module):
        layers.Experts.apply_to(module)


def _heads(model: torch.nn.Module) -> Iterator[str]:
    """How the names of what gives a model's logits begin."""
    for name, module in model.named_modules():
        for child in "lm_head", "embed_out", "score", "classifier", "qa_outputs":
            if child in module._modules:
                yield f"{name}.{child}.".lstrip(".")
    output = getattr(model, "get_output_embeddings", lambda: None)()
    yield from (f"{name}." for name, module in model.named_modules() if module is output)


def _is_router(name: str) -> bool:
    return name.removesuffix(".base_layer").endswith(("mlp.gate", "moe.gate", ".router"))


def _convert_linears(
    caller: str, model: torch.nn.Module, filter: _Filter | None, kind: type[ConvertedLinear]
) -> torch.nn.Module:
    replacements: dict[torch.nn.Module, ConvertedLinear] = {}
    unconvertible: dict[str, str] = {}
    chosen = []
    for name, layer, reason in _layers(model):
        if reason in (None, _ADAPTER, _ROUTER):
            continue
        if isinstance(layer, torch.nn.Linear) and filter is not None and not filter(name, layer):
            continue
        if reason == _NOT_CHOSEN:
            chosen.append((name, layer))
        else:
            unconvertible[name] = reason
    if unconvertible:
        warnings.warn(
            f"{caller} converts {len(chosen)} Linears, but leaves these out of FP8:\n"
            + _listed(unconvertible.items()),
            stacklevel=3,
        )

    for name, layer in chosen:
        if layer not in replacements:
            replacements[layer] = kind.sharing(layer)
        if not name:
            return replacements[layer]
        parent, _, child = name.rpartition(".")
        setattr(model.get_submodule(parent), child, replacements[layer])
    return model


@dataclass(frozen=True)
class ConversionReport:
    """A model's modules that hold matrices, by name. Embeddings are in neither part."""

    converted: list[str]
    left: dict[str, str]  # each with what it is
    # The blocks that convert_model() made one layer, and the heads that it joined to their loss.
    fused: list[str] = field(default_factory=list)
    unfused: dict[str, str] = field(default_factory=dict)  # those that cannot be so now, and why

    def __str__(self) -> str:
        counts = f"{len(self.converted)} converted, {len(self.left)} left"
        if self.fused or self.unfused:
            counts += f", {len(self.fused)} fused"
        entries = [
            *((name, "fused") for name in self.fused),
            *((name, f"not fused, since {why}") for name, why in self.unfused.items()),
            *((name, "converted") for name in self.converted),
            *self.left.items(),
        ]
        return f"{counts}\n{_listed(entries)}".rstrip()


def conversion_report(model: torch.nn.Module) -> ConversionReport:
    """Which of the model's matrix products are Octile's now, and which are not."""
    obstacles = {}
    for name, module in model.named_modules():
        if isinstance(module, FusedBlock):
            obstacles[name] = module.obstacle()
        elif isinstance(module, FusedLoss):
            obstacles[f"{name}.lm_head".lstrip(".")] = module.obstacle()
    fused = [name for name, why in obstacles.items() if why is None]
    reasons = {name: reason for name, _, reason in _layers(model) if name not in fused}
    return ConversionReport(
        [name for name, reason in reasons.items() if reason is None],
        {name: reason for name, reason in reasons.items() if reason is not None},
        fused,
        {name: why for name, why in obstacles.items() if why is not None},
    )


def _layers(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, str | None]]:
    """Each module that holds a matrix, with why it is not Octile's, or None if it is."""
    adapters: tuple[str, ...] = ()
    for name, module in model.named_modules(remove_duplicate=False):
        # PEFT's layers name their children that are adapters.
        children = getattr(type(module), "adapter_layer_names", ())
        adapters += tuple(f"{name}.{child}.".lstrip(".") for child in children)
        has_matrix = any(is_lazy(p) or p.dim() > 1 for p in module.parameters(recurse=False))
        if not has_matrix or isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag):
            continue
        if isinstance(module, Module | layers.Conv1D | layers.Experts):
            yield name, module, None
        else:
            yield name, module, _ADAPTER if f"{name}.".startswith(adapters) else _kind_of(module)


def _kind_of(module: torch.nn.Module) -> str:
    if type(module).__name__.endswith("TopKRouter"):
        return _ROUTER
    if any(map(is_lazy, module.parameters(recurse=False))):
        return f"{type(module).__name__}, which has no parameters yet; call it before converting"
    if type(module) is not torch.nn.Linear:
        relation = "a subclass of" if isinstance(module, torch.nn.Linear) else "not an"
        return f"{type(module).__name__}, which is {relation} nn.Linear"
    weight = module.weight
    if "forward" in vars(module):
        return "a Linear whose forward() was replaced; convert it before that"
    if type(weight) not in (torch.nn.Parameter, torch.Tensor):
        return f"a Linear with a {type(weight).__name__} as its weight; convert it before that"
    if weight.dtype not in (torch.float32, torch.bfloat16, torch.float16) or not weight.numel():
        return f"a Linear with a weight of {weight.dtype} {list(weight.shape)}"
    return _NOT_CHOSEN


def _listed(entries: Iterable[tuple[str, str]]) -> str:
    """A line for each, but one for all those whose names differ only in a layer's number."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, text in entries:
        groups.setdefault((re.sub(r"\b\d+\b", "*", name), text), []).append(name or "the model")
    return "\n".join(
        f"  {names[0] if len(names) == 1 else f'{pattern} ({len(names)})'}: {text}"
        for (pattern, text), names in groups.items()
    )
