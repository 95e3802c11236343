"""What may surround a matrix product: collectives, calibration and Megatron's gradient buffers."""

from typing import Any

import torch

from octile.common._options import require_choice
from octile.common.recipe import DelayedScaling
from octile.pytorch._autocast import Numerics, current_region
from octile.pytorch._layer import Product
from octile.pytorch._linear_call import run_linear
from octile.pytorch._module import Initializer, Module
from octile.pytorch._parallel import TensorParallel, share_of
from octile.pytorch._rng import GetTracker, forked
from octile.pytorch._weight_cache import Copies


class Projecting(Module, TensorParallel):
    """A module with weight matrices."""

    fuse_wgrad_accumulation = False
    get_rng_state_tracker: GetTracker = None
    rng_tracker_name: str | None = None

    def _configure(
        self,
        tp_group: Any,
        tp_size: int,
        sequence_parallel: bool,
        get_rng_state_tracker: GetTracker,
        rng_tracker_name: str | None,
        fuse_wgrad_accumulation: bool,
    ) -> None:
        self._join(tp_group, tp_size, sequence_parallel)
        self.get_rng_state_tracker, self.rng_tracker_name = get_rng_state_tracker, rng_tracker_name
        self.fuse_wgrad_accumulation = fuse_wgrad_accumulation

    def _add_shard(
        self,
        weight: str,
        bias: str,
        shape: tuple[int, int],
        has_bias: bool,
        init_method: Initializer | None,
        mode: str | None,
    ) -> None:
        """This rank's part of a product whose whole weight has `shape`."""
        if mode is not None:
            require_choice("parallel_mode", mode, ("column", "row"))
            axis, sizes = int(mode == "row"), list(shape)
            sizes[axis] = share_of(shape[axis], self.tp_size, "features")
            shape = sizes[0], sizes[1]
        self._add_product(weight, bias, shape, has_bias, init_method)
        if mode is not None:
            self._mark(weight, tensor_model_parallel=True, partition_dim=axis, partition_stride=1)
        if mode == "column":
            self._mark(bias, tensor_model_parallel=True, partition_dim=0, partition_stride=1)
        elif mode == "row":
            self._mark(bias, sequence_parallel=self.sequence_parallel)

    def _initialize(self, name: str) -> None:
        is_drawn = getattr(self, name).dim() == 2 and not getattr(self, name).is_meta
        with forked(self.get_rng_state_tracker if is_drawn else None, self.rng_tracker_name):
            super()._initialize(name)

    def _exposes_products(self) -> bool:
        """Whether something must see each product's input, which a fused layer would hide."""
        return self.tp_size > 1 or current_region().calibration is not None

    def _project(
        self,
        x: torch.Tensor,
        product: Product,
        mode: str | None,
        numerics: Numerics,
        cache: Copies | None,
        save_original_input: bool = False,
    ) -> torch.Tensor:
        """One product on its own."""
        if mode == "column":
            x = self._to_columns(x)
        calibrate(x, product)
        is_partial = mode == "row" and self.tp_size > 1
        own = product._replace(bias=[]) if is_partial else product
        y = run_linear(x, own, numerics, cache, save_original_input)
        if not is_partial:
            return y
        y = self._from_rows(y)
        return y + torch.cat(product.bias).to(y.dtype) if product.bias else y

    def _accumulating(self, product: Product, is_first_microbatch: bool | None) -> Product:
        """With `fuse_wgrad_accumulation`, the weights' gradients go to their `main_grad`."""
        if not self.fuse_wgrad_accumulation:
            return product
        overwrites = bool(is_first_microbatch)
        return product._replace(weight=[_IntoMainGrad.apply(w, overwrites) for w in product.weight])


class _IntoMainGrad(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, overwrites: bool) -> torch.Tensor:
        ctx.weight, ctx.overwrites = weight, overwrites
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, None]:
        weight = ctx.weight
        # Megatron's FSDP makes the buffer only when it is asked for.
        if hasattr(weight, "get_main_grad"):
            weight.main_grad = weight.get_main_grad()
        if getattr(weight, "main_grad", None) is None:
            raise RuntimeError("fuse_wgrad_accumulation needs a `main_grad` on each weight")
        if ctx.overwrites or getattr(weight, "overwrite_main_grad", False):
            weight.main_grad.copy_(gradient)
        else:
            weight.main_grad.add_(gradient)
        if not hasattr(weight, "grad_added_to_main_grad"):
            return None, None
        # Megatron's DDP hooks run only if there is a gradient, which they then drop.
        weight.grad_added_to_main_grad = True
        return torch.zeros_like(gradient), None


def calibrate(x: torch.Tensor, product: Product) -> None:
    """Under `calibrating`, records the amaxes that delayed scaling will cast this product by."""
    if current_region().calibration is not None:
        _record_amaxes(x, product)


@torch.compiler.disable
def _record_amaxes(x: torch.Tensor, product: Product) -> None:
    region = current_region()
    fp8 = region.calibration
    if fp8 is None or not isinstance(fp8.recipe, DelayedScaling) or x.numel() == 0:
        return
    assert product.scaling
    slots = product.scaling.bind(fp8, x.device, product.number).slots
    with torch.no_grad():
        weight = torch.stack([piece.abs().max() for piece in product.weight]).max()
        slots.record(product.number, torch.stack([x.abs().max().float(), weight.float()]))
    region.calibrated.setdefault(slots.table, set()).add(slots)
