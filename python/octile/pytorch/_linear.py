"""Linear layers: alone, after a norm, and one for each group of tokens."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from octile._native import needs_dispatch
from octile.common._options import require_defaults
from octile.pytorch._layer import Pieces, Product, run_layer
from octile.pytorch._module import DeviceLike, Initializer
from octile.pytorch._norm import normalize
from octile.pytorch._projection import Projecting, calibrate
from octile.pytorch._rng import GetTracker
from octile.pytorch._sequences import check

Split = Sequence[str] | Mapping[str, int] | None


def _split_sizes(split: Split, outputs: int) -> dict[str, int]:
    """The rows of each part, by the prefix of its parameters' names."""
    if split is None:
        return {"": outputs}
    sizes = split if isinstance(split, Mapping) else {name: outputs // len(split) for name in split}
    if sum(sizes.values()) != outputs:
        raise ValueError(f"parameters_split={split} does not share out {outputs} features")
    return {name.rstrip("_") + "_": size for name, size in sizes.items()}


class _AnyLinear(Projecting):
    """One matrix product, whose weight and bias may each be several parameters."""

    parallel_mode: str | None = None

    def _add_linear(
        self,
        inputs: int,
        pieces: Mapping[tuple[str, str], int],
        bias: bool,
        return_bias: bool,
        init_method: Initializer | None,
        parallel_mode: str | None,
    ) -> None:
        self.use_bias, self.return_bias, self.parallel_mode = bias, return_bias, parallel_mode
        self.weight_names = [weight for weight, _ in pieces]
        self.bias_names = [name for _, name in pieces]
        for names, outputs in pieces.items():
            self._add_shard(*names, (outputs, inputs), bias, init_method, parallel_mode)
        if parallel_mode == "column":
            self.out_features //= self.tp_size
        elif parallel_mode == "row":
            self.in_features //= self.tp_size

    def _biases(self) -> Pieces:
        biases = [getattr(self, name) for name in self.bias_names]
        if not self.use_bias and any(bias is not None for bias in biases):
            raise ValueError("a layer that was made with bias=False cannot be given a bias")
        return biases if self.use_bias else []

    def _product(self, is_first_microbatch: bool | None = None) -> Product:
        weights = [getattr(self, name) for name in self.weight_names]
        product = Product(weights, [] if self.return_bias else self._biases(), self._scaling)
        return self._accumulating(product, is_first_microbatch)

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
        parallel_mode: str | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        sequence_parallel: bool = False,
        get_rng_state_tracker: GetTracker = None,
        rng_tracker_name: str | None = None,
        fuse_wgrad_accumulation: bool = False,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("Linear", lacking)
        super().__init__(1, params_dtype, device)
        self._configure(
            *(tp_group, tp_size, sequence_parallel),
            *(get_rng_state_tracker, rng_tracker_name, fuse_wgrad_accumulation),
        )
        self.in_features, self.out_features = in_features, out_features
        self.save_original_input = save_original_input
        pieces = _split_pieces(parameters_split, out_features)
        self._add_linear(in_features, pieces, bias, return_bias, init_method, parallel_mode)

    def forward(
        self, inp: torch.Tensor, is_first_microbatch: bool | None = None, **lacking: Any
    ) -> Any:
        require_defaults("Linear", lacking)
        y = self._project(
            inp,
            self._product(is_first_microbatch),
            self.parallel_mode,
            self._numerics(inp),
            self._weight_cache.entries(self, is_first_microbatch),
            self.save_original_input,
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
        parallel_mode: str | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        sequence_parallel: bool = False,
        get_rng_state_tracker: GetTracker = None,
        rng_tracker_name: str | None = None,
        fuse_wgrad_accumulation: bool = False,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("LayerNormLinear", lacking)
        if parallel_mode == "row":
            raise NotImplementedError("LayerNormLinear: Octile lacks parallel_mode='row'")
        super().__init__(1, params_dtype, device)
        self._configure(
            *(tp_group, tp_size, sequence_parallel),
            *(get_rng_state_tracker, rng_tracker_name, fuse_wgrad_accumulation),
        )
        self.in_features, self.out_features = in_features, out_features
        self.return_layernorm_output = return_layernorm_output
        self._add_norm(
            "layer_norm_",
            (in_features,),
            normalization,
            eps,
            zero_centered_gamma,
            self.sequence_parallel,
        )
        pieces = _split_pieces(parameters_split, out_features)
        self._add_linear(in_features, pieces, bias, return_bias, init_method, parallel_mode)

    def forward(
        self, inp: torch.Tensor, is_first_microbatch: bool | None = None, **lacking: Any
    ) -> Any:
        require_defaults("LayerNormLinear", lacking)
        norm, product = self._norm(), self._product(is_first_microbatch)
        numerics = self._numerics(inp)
        cache = self._weight_cache.entries(self, is_first_microbatch)
        if self.return_layernorm_output or self._exposes_products():
            normed = normalize(inp, norm)
            y = self._project(normed, product, self.parallel_mode, numerics, cache)
        else:
            y = run_layer(
                "norm_linear",
                inp,
                [norm, product],
                numerics,
                cache,
                outputs=self.out_features,
                save_original_input=False,
            )
        bias = self._returned_bias(y) if self.return_bias else None
        return with_extras(y, bias, normed if self.return_layernorm_output else None)


# transformers sets `weight` to 1 in any class that has "LayerNorm" in its __name__.
LayerNormLinear.__name__ = "NormLinear"


def with_extras(y: torch.Tensor, *extras: torch.Tensor | None) -> Any:
    given = [extra for extra in extras if extra is not None]
    return (y, *given) if given else y


def _check_sizes(sizes: torch.Tensor, tokens: int) -> None:
    """Sizes on a GPU may leave rows over, as a routing with spare capacity does."""
    if needs_dispatch(sizes):
        check((sizes.sum() <= tokens) & (sizes >= 0).all(), "m_splits must share out the tokens")
    elif not (sizes.is_cuda and torch.cuda.is_current_stream_capturing()):
        given = sizes.tolist()
        if min(given) < 0:
            raise ValueError(f"m_splits cannot hold a negative size, as {given} does")
        if sum(given) > tokens or (sizes.is_cpu and sum(given) < tokens):
            raise ValueError(f"m_splits add up to {sum(given)}, but there are {tokens} tokens")


class GroupedLinear(_AnyLinear):
    """A Linear for each group of consecutive tokens, all in one launch and under shared scales.

    `parallel_mode` shares out the weights, and leaves the collectives to the caller.
    """

    _OUTPUT_MULTIPLE = 16  # so that each group's part of a transposed FP8 weight is aligned

    # Megatron reads these and "fp8_checkpoint" to ask whether `_extra_state` is a pickle that it
    # should split by group. Told no, it stores a copy for each group.
    fp8 = fp8_calibration = False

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
        parallel_mode: str | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        sequence_parallel: bool = False,
        get_rng_state_tracker: GetTracker = None,
        rng_tracker_name: str | None = None,
        fuse_wgrad_accumulation: bool = False,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("GroupedLinear", lacking)
        if num_gemms < 1:
            raise ValueError(f"num_gemms must be at least 1, not {num_gemms}")
        super().__init__(1, params_dtype, device)
        self._configure(
            *(tp_group, tp_size, sequence_parallel),
            *(get_rng_state_tracker, rng_tracker_name, fuse_wgrad_accumulation),
        )
        if parallel_mode == "row" and self.tp_size > 1 and bias and not return_bias:
            raise ValueError("each rank would add the bias; pass bias=False or return_bias=True")
        self.num_gemms, self.in_features, self.out_features = num_gemms, in_features, out_features
        self.save_original_input = save_original_input
        pieces = {(f"weight{group}", f"bias{group}"): out_features for group in range(num_gemms)}
        self._add_linear(in_features, pieces, bias, return_bias, init_method, parallel_mode)

    @property
    def fp8_meta(self) -> dict[str, Any]:
        return {**super().fp8_meta, "fp8_checkpoint": False}

    def init_fp8_metadata(self, num_gemms: int = 1) -> None:
        """Megatron calls this before loading. Scaling state needs no setting up to be loaded."""

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for group in range(1, self.num_gemms):
            state.pop(f"{prefix}_extra_state{group}", None)
        super()._load_from_state_dict(state, prefix, *rest)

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
        _check_sizes(sizes, math.prod(inp.shape[:-1]))

        product = self._product(is_first_microbatch)
        calibrate(inp, product)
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
