"""Transformer Engine's optimizers, on PyTorch's kernels."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from octile.common._options import require_defaults

__all__ = ["FusedAdam", "FusedSGD"]

_LATE_STEP = 2**30  # by which bias correction has faded to nothing


class FusedAdam(torch.optim.Optimizer):
    """AdamW, or Adam with L2 regularization, computed in FP32 whatever the parameters' type.

    With `master_weights`, a 16-bit parameter is rounded from an FP32 copy that takes the updates.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        bias_correction: bool = True,
        adam_w_mode: bool = True,
        master_weights: bool = False,
        master_weight_dtype: torch.dtype = torch.float32,
        exp_avg_dtype: torch.dtype = torch.float32,
        exp_avg_sq_dtype: torch.dtype = torch.float32,
        use_decoupled_grad: bool = False,
        set_grad_none: bool | None = None,
        **lacking: Any,
    ) -> None:
        require_defaults("FusedAdam", {"amsgrad": amsgrad, **lacking})
        moments = torch.float32, torch.bfloat16
        for name, dtype, choices in (
            ("master_weight_dtype", master_weight_dtype, (torch.float32,)),
            ("exp_avg_dtype", exp_avg_dtype, moments),
            ("exp_avg_sq_dtype", exp_avg_sq_dtype, moments),
        ):
            if dtype not in choices:
                raise NotImplementedError(f"FusedAdam: Octile lacks {name}={dtype}")
        if min(lr, eps, weight_decay, *betas) < 0 or max(betas) >= 1:
            raise ValueError("lr, eps and weight_decay must be at least 0, and betas in [0, 1)")
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "bias_correction": bias_correction})
        self.adam_w_mode, self.master_weights = adam_w_mode, master_weights
        self.use_decoupled_grad, self.set_grad_none = use_decoupled_grad, set_grad_none
        self._dtypes = {
            "exp_avg": exp_avg_dtype,
            "exp_avg_sq": exp_avg_sq_dtype,
            "master_param": master_weight_dtype,
        }

    def __getstate__(self) -> dict[str, Any]:
        own = "adam_w_mode", "master_weights", "use_decoupled_grad", "set_grad_none", "_dtypes"
        return {**super().__getstate__(), **{name: getattr(self, name) for name in own}}

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        if set_to_none is None:
            set_to_none = self.set_grad_none is not False
        super().zero_grad(set_to_none)
        for group in self.param_groups if self.use_decoupled_grad else ():
            for parameter in group["params"]:
                if (gradient := self._gradient_of(parameter)) is not None:
                    parameter.decoupled_grad = None if set_to_none else gradient.zero_()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)  # which rounds all state to its parameter's type
        for stored, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(stored["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(key, {}).items():
                    if name in self._dtypes:
                        dtype = self._dtypes[name]
                        self.state[parameter][name] = value.to(parameter.device, dtype, copy=True)

    def initialize_state(
        self, param: torch.Tensor, store_param_remainders: bool = False
    ) -> dict[str, torch.Tensor]:
        """Makes whichever of a parameter's moments and master copy are missing."""
        require_defaults("FusedAdam", {"store_param_remainders": store_param_remainders})
        state: dict[str, torch.Tensor] = self.state[param]
        for name in ("exp_avg", "exp_avg_sq"):
            if name not in state:
                state[name] = torch.zeros_like(param, dtype=self._dtypes[name])
        if self.master_weights and param.dtype != torch.float32 and "master_param" not in state:
            state["master_param"] = param.detach().float()
        return state

    def get_unscaled_state(self, param: torch.Tensor, state_name: str) -> torch.Tensor:
        """One tensor of a parameter's state, in FP32."""
        return self._state_of(param, state_name).float()

    def set_scaled_state(
        self, param: torch.Tensor, state_name: str, unscaled_state: torch.Tensor
    ) -> None:
        self._state_of(param, state_name).copy_(unscaled_state)

    def _state_of(self, parameter: torch.Tensor, name: str) -> torch.Tensor:
        # A parameter with no master copy is its own.
        return {"master_param": parameter.detach(), **self.initialize_state(parameter)}[name]

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            parameters = [p for p in group["params"] if self._gradient_of(p) is not None]
            if not parameters:
                continue
            group["step"] = group.get("step", 0) + 1
            in_place = []
            for parameter in parameters:
                tensors = self._tensors_of(parameter)
                if all(_suits_kernel(tensor) for tensor in tensors):
                    in_place.append(tensors)
                else:  # one at a time, so that the FP32 copies are few
                    self._update_copies(group, tensors)
            self._update(group, in_place)
            for parameter in parameters:
                if (master := self.state[parameter].get("master_param")) is not None:
                    parameter.copy_(master)
        return loss

    def _gradient_of(self, parameter: torch.Tensor) -> torch.Tensor | None:
        return getattr(parameter, "decoupled_grad" if self.use_decoupled_grad else "grad", None)

    def _tensors_of(self, parameter: torch.Tensor) -> list[torch.Tensor]:
        """This rank's part of the weight, its gradient and its two moments."""
        gradient = self._gradient_of(parameter)
        if parameter.dtype not in (torch.float32, torch.bfloat16, torch.float16):
            raise TypeError(f"FusedAdam cannot update a parameter of {parameter.dtype}")
        if gradient is None or gradient.is_sparse:
            raise TypeError("FusedAdam needs dense gradients")
        state = self.initialize_state(parameter)
        if getattr(gradient, "placements", None) != getattr(parameter, "placements", None):
            gradient = gradient.redistribute(placements=parameter.placements)
        whole = (
            state.get("master_param", parameter),
            gradient,
            state["exp_avg"],
            state["exp_avg_sq"],
        )
        return [tensor.to_local() if hasattr(tensor, "to_local") else tensor for tensor in whole]

    def _update_copies(self, group: dict[str, Any], tensors: list[torch.Tensor]) -> None:
        copies = [tensor.float().contiguous() for tensor in tensors]
        self._update(group, [copies])
        for written in (0, 2, 3):
            if copies[written] is not tensors[written]:
                tensors[written].copy_(copies[written])

    def _update(self, group: dict[str, Any], batch: list[list[torch.Tensor]]) -> None:
        if not batch:
            return
        weights, gradients, averages, squares = map(list, zip(*batch, strict=True))
        taken = group["step"] - 1 if group["bias_correction"] else _LATE_STEP
        counts = {
            device: iter(torch.full((len(batch),), taken, dtype=torch.float32, device=device))
            for device in {weight.device for weight in weights}
        }
        (adamw if self.adam_w_mode else adam)(
            *(weights, gradients, averages, squares, []),
            [next(counts[weight.device]) for weight in weights],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{name: group[name] for name in ("lr", "weight_decay", "eps")},
        )


class FusedSGD(torch.optim.SGD):
    """PyTorch's SGD, with Transformer Engine's arguments."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        **lacking: Any,
    ) -> None:
        require_defaults("FusedSGD", lacking)
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov)


def _suits_kernel(tensor: torch.Tensor) -> bool:
    return bool(tensor.dtype == torch.float32 and tensor.is_contiguous())
