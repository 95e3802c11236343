"""Runs one of the C++ layers as an operator: one native call forward, and one backward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from octile._native import in_dtype
from octile.pytorch._autocast import Numerics
from octile.pytorch._dropout import new_seed
from octile.pytorch._fp8_weight import Fp8Weight
from octile.pytorch._operator import Input, flattened, run_operator
from octile.pytorch._recording import Call
from octile.pytorch._scaling import Scaling
from octile.pytorch._weight_cache import Copies

_TRACES_STATIC_TESTS = torch.__version__ >= "2.10"  # such as statically_known_true

# One of a layer's matrices or vectors, as the parameters that are its consecutive rows.
Pieces = Sequence[torch.Tensor]


class Norm(NamedTuple):
    gain: torch.Tensor
    bias: torch.Tensor | None  # RMSNorm has none
    epsilon: float


class Gain(NamedTuple):
    """Of a norm whose kind and epsilon are among the layer's own options."""

    gain: torch.Tensor


class Adapter(NamedTuple):
    """LoRA's factors: a frozen weight counts as weight + up @ down."""

    down: torch.Tensor
    up: torch.Tensor


class Product(NamedTuple):
    weight: Pieces
    bias: Pieces  # empty if there is none
    scaling: Scaling | None  # None for a router, which is never FP8
    number: int = 0  # among the products that share `scaling`
    adapter: Adapter | None = None


Part = Norm | Gain | Product


def run_layer(
    function: str,
    x: torch.Tensor,
    parts: Sequence[Part],
    numerics: Numerics,
    cache: Copies | None = None,
    fast_accumulation: bool = False,
    **options: Any,
) -> torch.Tensor:
    """`parts` come in the order in which the C++ layer makes its own.

    `fast_accumulation` holds unless the recipe says otherwise. Options may be tensors, which then
    get no gradients.
    """
    x = in_dtype(x, numerics.working)
    options["fast_accumulation"] = fast_accumulation
    call, tensors = layer_call(function, x, parts, numerics, cache, options)
    scaled = [(p.scaling, p.number) for p in parts if isinstance(p, Product) and p.scaling]
    y, *copies = run_operator(call, tensors, numerics.fp8, scaled)
    if cache is not None and copies:
        key = _cache_key(function, parts, numerics, call.training)
        cache[key] = [[] if copy is None else [copy] for copy in copies]
    return in_dtype(y, numerics.result)


def layer_call(
    function: str,
    x: torch.Tensor,
    parts: Sequence[Part],
    numerics: Numerics,
    cache: Copies | None,
    options: dict[str, Any],
) -> tuple[Call, list[torch.Tensor]]:
    """The tensors start with `x`, the packed vectors if there are any, and the weights."""
    first = parts[0]
    width = first.weight[0].shape[1] if isinstance(first, Product) else first.gain.shape[0]
    if x.dim() == 0 or x.shape[-1] != width:
        raise ValueError(f"expected an input of [..., {width}], not of {list(x.shape)}")

    products: list[Product] = []
    vectors: list[Pieces] = []
    settings: dict[str, Any] = {"rms": False, "epsilon": 0.0, "biases": False}
    for part in parts:
        if isinstance(part, Norm):
            settings["rms"], settings["epsilon"] = part.bias is None, float(part.epsilon)
            vectors += [[part.gain]] if part.bias is None else [[part.gain], [part.bias]]
        elif isinstance(part, Gain):
            vectors.append([part.gain])
        else:
            products.append(part)
            if part.bias:
                settings["biases"] = True
                vectors.append(part.bias)

    counts, tensors = flattened(
        {
            "x": x,
            "vectors": packed(vectors) if vectors else None,
            "matrices": [product.weight for product in products],
            "adapters": _factors(products),
        }
    )
    training = torch.is_grad_enabled() and any([tensor.requires_grad for tensor in tensors])

    copies = None if cache is None else cache.get(_cache_key(function, parts, numerics, training))
    constants: dict[str, Input] = {}
    for name, value in options.items():
        (constants if isinstance(value, torch.Tensor) else settings)[name] = value
    draws = training and numerics.fp8 is not None and numerics.fp8.needs_seed
    constants["rounding_seed"] = new_seed(x.device) if draws else None
    constants["copies"] = copies or []
    more_counts, more_tensors = flattened(constants)

    may_recast = training and numerics.fp8 is not None and cache is None
    settings["recast_weights"] = may_recast and _should_recast(products, x.numel() // width)
    settings["wants_copies"] = cache is not None and copies is None
    settings["pieces"] = tuple([len(product.weight) for product in products])
    settings["frozen"] = tuple([_is_frozen(product) for product in products])
    recipe = numerics.fp8.key if numerics.fp8 else ""
    call = Call(function, counts + more_counts, tuple(settings.items()), recipe, training)
    return call, tensors + more_tensors


def packed(vectors: Sequence[Pieces]) -> torch.Tensor:
    """As one of float32 or bfloat16, in which each starts at a multiple of 4 elements."""
    flat: list[torch.Tensor] = []
    for pieces in vectors:
        flat += pieces
        if padding := -sum([piece.numel() for piece in pieces]) % 4:
            flat.append(pieces[0].new_zeros(padding))
    whole = flat[0] if len(flat) == 1 else torch.cat(flat)
    return whole if whole.dtype == torch.bfloat16 else in_dtype(whole, torch.float32)


def _factors(products: list[Product]) -> list[Pieces]:
    """Two for each product, unless none has an adapter."""
    if all([product.adapter is None for product in products]):
        return []
    factors = [factor for product in products for factor in product.adapter or (None, None)]
    return [[] if factor is None else [factor] for factor in factors]


def _is_frozen(product: Product) -> bool:
    return product.adapter is None and not any([piece.requires_grad for piece in product.weight])


def _cache_key(function: str, parts: Sequence[Part], numerics: Numerics, training: bool) -> Any:
    return function, getattr(parts[0], "number", 0), numerics, training


def _should_recast(products: list[Product], tokens: int) -> bool:
    """Whether to cast the weights again in the backward pass, rather than keep them in FP8.

    An input that is saved in FP8 spares a byte for each element. A weight's copy that outweighs
    that would make FP8 need more memory than BF16. A graph for any number of tokens casts again,
    so that it needs no guard.
    """
    excess = 0
    for product in products:
        if any([isinstance(piece, Fp8Weight) for piece in product.weight]):
            return True
        rows = sum([piece.shape[0] for piece in product.weight])
        saved_rows = 0 if _is_frozen(product) else tokens
        excess += (rows - saved_rows) * product.weight[0].shape[1]
    if torch.compiler.is_dynamo_compiling() and not _TRACES_STATIC_TESTS:
        return True
    return not statically_known_true(excess <= 0)
