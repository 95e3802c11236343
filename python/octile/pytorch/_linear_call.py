"""A Linear on its own, whose kernels may take less time than describing its call does."""

from typing import Any

import torch

from octile._native import in_dtype, needs_dispatch
from octile.pytorch._autocast import Numerics
from octile.pytorch._layer import Product, layer_call, packed, run_layer
from octile.pytorch._operator import run_eagerly
from octile.pytorch._recording import MOST_RECORDINGS, Call
from octile.pytorch._weight_cache import Copies

_calls: dict[tuple[Any, ...], Call] = {}  # by all that layer_call() reads


def run_linear(
    x: torch.Tensor,
    product: Product,
    numerics: Numerics,
    cache: Copies | None,
    save_original_input: bool,
) -> torch.Tensor:
    """As run_layer, for a product with scaling state and no adapter."""
    weights, biases, scaling, number, _ = product
    assert scaling is not None
    fp8, working, result = numerics
    if cache is not None or len(weights) > 1 or needs_dispatch(x) or (fp8 and fp8.needs_seed):
        options = _options(product, save_original_input)
        return run_layer("linear", x, [product], numerics, cache, **options)

    x, weight = in_dtype(x, working), weights[0]
    tensors = [x, packed([biases]), weight] if biases else [x, weight]
    follows = torch.is_grad_enabled() and tuple([tensor.requires_grad for tensor in tensors])
    recipe = fp8 and fp8.key
    key = x.shape, weight.shape, type(weight), len(biases), follows, recipe, save_original_input
    if (call := _calls.get(key)) is None:
        if len(_calls) >= MOST_RECORDINGS:
            _calls.clear()
        options = _options(product, save_original_input)
        call = _calls[key] = layer_call("linear", x, [product], numerics, None, options)[0]
    return in_dtype(run_eagerly(call, tensors, fp8, [(scaling, number)])[0], result)


def _options(product: Product, save_original_input: bool) -> dict[str, Any]:
    return {
        "outputs": sum([piece.shape[0] for piece in product.weight]),
        "save_original_input": save_original_input,
        "fast_accumulation": False,
    }
