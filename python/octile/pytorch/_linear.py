"""Linear layers: alone, after a norm, and one for each group of tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from octile.common._options import require_defaults
from octile.pytorch._layer import Pieces, Product, run_layer
from octile.pytorch._module import DeviceLike, Initializer, Module
from octile.pytorch._norm import normalize

Split = Sequence[str] | Mapping[str, int] | None


def _split_sizes(split: Split, outputs: int) -> dict[str, int]:
    """The rows of each part, by the prefix of its parameters' names."""
    if split is None:
        return {"": outputs}
    sizes = split if isinstance(split, Mapping) else {name: outputs // len(split) for name in split}
    if sum(sizes.values()) != outputs:
        raise ValueError(f"parameters_split={split} does not share out {outputs} features")
    return {name.rstrip("_") + "_": size for name, size in sizes.items()}


class _AnyLinear(Module):
    """One matrix product, whose weight and bias may each be several parameters."""

    def _add_linear(
        self,
        inputs: int,
        pieces: Mapping[tuple[str, str], int],
        bias: bool,
        return_bias: bool,
        init_method: Initializer | None,
    ) -> None:
        self.use_bias, self.return_bias = bias, return_bias
        self.weight_names = [weight for weight, _ in pieces]
        self.bias_names = [name for _, name in pieces]
        for names, outputs in pieces.items():
            self._add_product(*names, (outputs, inputs), bias, init_method)

    def _biases(self) -> Pieces:
        biases = [getattr(self, name) for name in self.bias_names]
        if not self.use_bias and any(bias is not None for bias in biases):
            raise ValueError("a layer that was made with bias=False cannot be given a bias")
        return biases if self.use_bias else []

    def _product(self) -> Product:
        weights = [getattr(self, name) for name in self.weight_names]
        return Product(weights, [] if self.return_bias else self._biases(), self._scaling)

    def _returned_bias(self, like: torch.Tensor) -> torch.Tensor:
        return torch.cat(self._biases()).to(like.dtype) if self.use_bias else like.new_empty(0)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, bias={self.use_bias}"


def _split_pieces(split: Split, outputs: int) -> dict[tuple[str, str], int]:
    sizes = _split_sizes(split, outputs)
    return {(prefix + "weight", prefix + "bias"): size for prefix, size in sizes.items()}


class Linear(_AnyLinear):
    """x @ weight.T + bias. With `return_bias`, the bias is returned too, and not added."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        return_bias: bool = False,
        init_method: Initializer | None = None,
        parameters_split: Split = None,
        save_original_input: bool = False,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("Linear", lacking)
        super().__init__(1, params_dtype, device)
        self.in_features, self.out_features = in_features, out_features
        self.save_original_input = save_original_input
        pieces = _split_pieces(parameters_split, out_features)
        self._add_linear(in_features, pieces, bias, return_bias, init_method)

    @torch.compiler.disable
    def forward(
        self, inp: torch.Tensor, is_first_microbatch: bool | None = None, **lacking: Any
    ) -> Any:
        require_defaults("Linear", lacking)
        y = run_layer(
            "linear",
            inp,
            [self._product()],
            self._numerics(inp),
            self._weight_cache.entries(self, is_first_microbatch),
            outputs=self.out_features,
            save_original_input=self.save_original_input,
        )
        return (y, self._returned_bias(y)) if self.return_bias else y


class LayerNormLinear(_AnyLinear):
    """linear(norm(x)), and then the bias and the norm's output if asked."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        eps: float = 1e-5,
        *,
        bias: bool = True,
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
        init_method: Initializer | None = None,
        parameters_split: Split = None,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("LayerNormLinear", lacking)
        super().__init__(1, params_dtype, device)
        self.in_features, self.out_features = in_features, out_features
        self.return_layernorm_output = return_layernorm_output
        self._add_norm("layer_norm_", (in_features,), normalization, eps, zero_centered_gamma)
        pieces = _split_pieces(parameters_split, out_features)
        self._add_linear(in_features, pieces, bias, return_bias, init_method)

    @torch.compiler.disable
    def forward(
        self, inp: torch.Tensor, is_first_microbatch: bool | None = None, **lacking: Any
    ) -> Any:
        require_defaults("LayerNormLinear", lacking)
        normed = normalize(inp, self._norm()) if self.return_layernorm_output else None
        y = run_layer(
            "norm_linear" if normed is None else "linear",
            inp if normed is None else normed,
            [self._norm(), self._product()] if normed is None else [self._product()],
            self._numerics(inp),
            self._weight_cache.entries(self, is_first_microbatch),
            outputs=self.out_features,
            save_original_input=False,
        )
        return with_extras(y, self._returned_bias(y) if self.return_bias else None, normed)


def with_extras(y: torch.Tensor, *extras: torch.Tensor | None) -> Any:
    given = [extra for extra in extras if extra is not None]
    return (y, *given) if given else y


class GroupedLinear(_AnyLinear):
    """A Linear for each group of consecutive tokens, all in one launch and under shared scales."""

    _OUTPUT_MULTIPLE = 16  # so that each group's part of a transposed FP8 weight is aligned

    def __init__(
        self,
        num_gemms: int,
        in_features: int,
        out_features: int,
        *,
        bias: bool = True,
        return_bias: bool = False,
        init_method: Initializer | None = None,
        save_original_input: bool = False,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("GroupedLinear", lacking)
        if num_gemms < 1:
            raise ValueError(f"num_gemms must be at least 1, not {num_gemms}")
        super().__init__(1, params_dtype, device)
        self.num_gemms, self.in_features, self.out_features = num_gemms, in_features, out_features
        self.save_original_input = save_original_input
        pieces = {(f"weight{group}", f"bias{group}"): out_features for group in range(num_gemms)}
        self._add_linear(in_features, pieces, bias, return_bias, init_method)

    @torch.compiler.disable
    def forward(
        self,
        inp: torch.Tensor,
        m_splits: Sequence[int] | torch.Tensor,
        is_first_microbatch: bool | None = None,
    ) -> Any:
        sizes = torch.as_tensor(m_splits)
        if sizes.is_floating_point():
            raise TypeError(f"m_splits must hold integers, not {sizes.dtype}")
        if sizes.shape != (self.num_gemms,):
            raise ValueError(f"m_splits must hold {self.num_gemms} sizes, not {list(sizes.shape)}")
        tokens = inp.shape[:-1].numel()
        if sizes.is_cpu and sizes.sum() != tokens:
            raise ValueError(
                f"m_splits add up to {int(sizes.sum())}, but there are {tokens} tokens"
            )

        product = self._product()
        if padding := -self.out_features % self._OUTPUT_MULTIPLE:
            product = product._replace(
                weight=[F.pad(weight, (0, 0, 0, padding)) for weight in product.weight],
                bias=[F.pad(bias, (0, padding)) for bias in product.bias],
            )
        y = run_layer(
            "grouped_linear",
            inp,
            [product],
            self._numerics(inp),
            self._weight_cache.entries(self, is_first_microbatch),
            outputs=self.out_features + padding,
            save_original_input=self.save_original_input,
            sizes=sizes.to(inp.device, torch.int32, copy=True),
        )
        if padding:
            y = y[..., :-padding].contiguous()
        return (y, [bias.to(y.dtype) for bias in self._biases()]) if self.return_bias else y
