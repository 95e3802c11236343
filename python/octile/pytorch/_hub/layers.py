"""Single layers, for outside a fused block and for the calls that one cannot serve."""

from typing import Any

import torch

from octile.pytorch._hub.linear import is_decoding
from octile.pytorch._hub.override import Override
from octile.pytorch._hub.parts import is_patched, is_plain_norm, norm_of
from octile.pytorch._layer import Product, run_layer
from octile.pytorch._moe import moe_permute, moe_unpermute
from octile.pytorch._norm import normalize


class Conv1D(Override):
    _PRODUCTS = 1

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        if is_decoding(x):
            return super().forward(x)
        product = Product([self.weight.T], [self.bias], self._octile._scaling)
        numerics = self._octile._numerics(x)
        return run_layer(
            "linear", x, [product], numerics, outputs=self.nf, save_original_input=False
        )


class FinalNorm(Override):
    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        # Outside training, its few tokens gain nothing, and its result keeps its precision.
        if not self.training or not is_plain_norm(self) or is_patched(self._stock.forward):
            return super().forward(x)
        return normalize(x, norm_of(self, self._family.gain_offset if self._family else 0))


class Experts(Override):
    """Gated MLPs, whose matrices are stacked in two parameters."""

    _PRODUCTS = 2

    @staticmethod
    def can_hold(module: Any) -> bool:
        """Each expert's part of a transposed FP8 weight must start on a 16-byte boundary."""
        stacks = [module._parameters.get(name) for name in ("gate_up_proj", "down_proj")]
        return all(
            type(stack) is torch.nn.Parameter and stack.shape[1] % 16 == 0 for stack in stacks
        )

    def forward(
        self: Any,
        hidden_states: torch.Tensor,
        top_k_index: torch.Tensor,
        top_k_weights: torch.Tensor,
    ) -> torch.Tensor:
        if is_decoding(hidden_states) or is_patched(self._stock.forward):
            return super().forward(hidden_states, top_k_index, top_k_weights)
        numerics = self._octile._numerics(hidden_states)
        ids = top_k_index.flatten()
        sizes = ids.new_zeros(len(self.down_proj)).scatter_add_(0, ids, torch.ones_like(ids)).int()

        def project(x: torch.Tensor, stack: torch.Tensor, number: int) -> torch.Tensor:
            return run_layer(
                "grouped_linear",
                x,
                [Product([stack.flatten(0, 1)], [], self._octile._scaling, number)],
                numerics,
                outputs=stack.shape[1],
                save_original_input=False,
                sizes=sizes,
            )

        rows, row_id_map = moe_permute(hidden_states, top_k_index, map_type="index")
        gate, up = project(rows, self.gate_up_proj, 0).chunk(2, -1)
        rows = project(self.act_fn(gate) * up, self.down_proj, 1)
        merged = moe_unpermute(rows, row_id_map, top_k_weights, hidden_states.shape, "index")
        return merged.to(hidden_states.dtype)
