"""A norm and then a two-layer MLP."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from octile.common._options import require_choice, require_defaults
from octile.pytorch._layer import Product, run_layer
from octile.pytorch._linear import with_extras
from octile.pytorch._module import DeviceLike, Initializer
from octile.pytorch._norm import normalize
from octile.pytorch._parallel import require_parallel_mode
from octile.pytorch._projection import Projecting
from octile.pytorch._rng import GetTracker

_PLAIN: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "qgelu": lambda x: x * torch.sigmoid(1.702 * x),
    "relu": F.relu,
    "srelu": lambda x: F.relu(x).square(),
    "silu": F.silu,
}
# What the first half of fc1's output goes through, before it multiplies the second.
_GATES = {
    "glu": torch.sigmoid,
    "geglu": _PLAIN["gelu"],
    "qgeglu": _PLAIN["qgelu"],
    "reglu": _PLAIN["relu"],
    "sreglu": _PLAIN["srelu"],
    "swiglu": _PLAIN["silu"],
}
# The C++ layers have these inside their own kernels. PyTorch computes the others.
_NATIVE = (("gelu", "geglu"), ("relu", "reglu"), ("srelu", "sreglu"), ("silu", "swiglu"))
FUSED_ACTIVATIONS = {
    name: {"activation": index, "gated": name in _GATES}
    for index, names in enumerate(_NATIVE)
    for name in names
}


def _activate(name: str, x: torch.Tensor) -> torch.Tensor:
    if name in _PLAIN:
        return _PLAIN[name](x)
    gate, up = x.chunk(2, -1)
    return _GATES[name](gate) * up


class LayerNormMLP(Projecting):
    """fc2(activation(fc1(norm(x)))), and then fc2's bias and the norm's output if asked."""

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        eps: float = 1e-5,
        *,
        bias: bool = True,
        normalization: str = "LayerNorm",
        activation: str = "gelu",
        zero_centered_gamma: bool = False,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
        init_method: Initializer | None = None,
        output_layer_init_method: Initializer | None = None,
        set_parallel_mode: bool = False,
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
        require_defaults("LayerNormMLP", lacking)
        require_choice("activation", activation, [*_PLAIN, *_GATES], lacking=["clamped_swiglu"])
        super().__init__(2, params_dtype, device)
        self._configure(
            *(tp_group, tp_size, sequence_parallel),
            *(get_rng_state_tracker, rng_tracker_name, fuse_wgrad_accumulation),
        )
        require_parallel_mode("LayerNormMLP", self.tp_size, set_parallel_mode)
        self.hidden_size, self.ffn_hidden_size = hidden_size, ffn_hidden_size
        self.activation, self.use_bias = activation, bias
        self.return_bias, self.return_layernorm_output = return_bias, return_layernorm_output
        fc1_outputs = ffn_hidden_size * (2 if activation in _GATES else 1)
        self._add_norm(
            "layer_norm_",
            (hidden_size,),
            normalization,
            eps,
            zero_centered_gamma,
            self.sequence_parallel,
        )
        fc1, fc2 = (fc1_outputs, hidden_size), (hidden_size, ffn_hidden_size)
        column, row = ("column", "row") if set_parallel_mode else (None, None)
        self._add_shard("fc1_weight", "fc1_bias", fc1, bias, init_method, column)
        self._add_shard("fc2_weight", "fc2_bias", fc2, bias, output_layer_init_method, row)

    def forward(self, inp: torch.Tensor, is_first_microbatch: bool | None = None) -> Any:
        numerics = self._numerics(inp)
        cache = self._weight_cache.entries(self, is_first_microbatch)
        norm = self._norm()
        fc1, fc2 = (self._accumulating(fc, is_first_microbatch) for fc in self._products())
        in_parts = self.return_layernorm_output or self._exposes_products()
        if self.activation in FUSED_ACTIVATIONS and not in_parts:
            normed = None
            y = run_layer("mlp", inp, [norm, fc1, fc2], numerics, cache, **self._spec())
        else:
            normed = normalize(inp, norm)
            hidden = self._project(normed, fc1, "column", numerics, cache)
            y = self._project(_activate(self.activation, hidden), fc2, "row", numerics, cache)

        bias = None
        if self.return_bias:
            bias = self.fc2_bias.to(y.dtype) if self.use_bias else y.new_empty(0)
        return with_extras(y, bias, normed if self.return_layernorm_output else None)

    def _spec(self) -> dict[str, Any]:
        return {"hidden": self.ffn_hidden_size, **FUSED_ACTIVATIONS[self.activation]}

    def _products(self) -> tuple[Product, Product]:
        biases: tuple[list[torch.Tensor], ...] = [], []
        if self.use_bias:
            # A C++ layer has biases in all of its products or in none.
            last = torch.zeros_like(self.fc2_bias) if self.return_bias else self.fc2_bias
            biases = [self.fc1_bias], [last]
        return (
            Product([self.fc1_weight], biases[0], self._scaling, 0),
            Product([self.fc2_weight], biases[1], self._scaling, 1),
        )

    def extra_repr(self) -> str:
        return f"{self.hidden_size}, {self.ffn_hidden_size}, activation={self.activation}"
