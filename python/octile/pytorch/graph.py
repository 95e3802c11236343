"""Modules whose forward and backward passes are replayed from CUDA graphs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from octile.common._options import require_defaults
from octile.common.recipe import Recipe
from octile.pytorch._autocast import Region, autocast
from octile.pytorch._module import Module

__all__ = ["make_graphed_callables"]

_OLDER_NAMES = {
    "fp8_enabled": "enabled",
    "fp8_calibrating": "calibrating",
    "fp8_recipe": "recipe",
    "fp8_group": "amax_reduction_group",
    "fp8_weight_caching": "cache_quantized_params",
}


def make_graphed_callables(
    modules: torch.nn.Module | tuple[torch.nn.Module, ...],
    sample_args: tuple[Any, ...],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    sample_kwargs: Any = None,
    *,
    pool: Any = None,
    **options: Any,
) -> Any:
    """`torch.cuda.make_graphed_callables`, under the `autocast` that `options` describe.

    Give several modules as a tuple, in the order in which they run, with a tuple of samples.
    Warming up and capturing leave the scales and the random state as they were.
    """
    if not isinstance(modules, tuple):
        one = (modules,), (sample_args,), num_warmup_iters, allow_unused_input, (sample_kwargs,)
        return make_graphed_callables(*one, pool=pool, **options)[0]
    if num_warmup_iters < 2:  # one to find the scales, and one to compile the kernels that use them
        raise ValueError(f"num_warmup_iters must be at least 2, not {num_warmup_iters}")
    for older, name in _OLDER_NAMES.items():
        if options.get(older) is not None and options.get(name) is not None:
            raise ValueError(f"pass '{name}' or its older name '{older}', not both")
    given = {_OLDER_NAMES.get(name, name): v for name, v in options.items() if v is not None}
    regions = _regions(len(modules), **given)
    sample_kwargs = sample_kwargs or (None,) * len(modules)
    if not len(modules) == len(sample_args) == len(sample_kwargs) == len(regions):
        raise ValueError("sample_args, sample_kwargs and enabled must have one entry per module")

    calls = tuple(map(_FlatCall, modules, regions, sample_args, sample_kwargs))
    forwards = [_GraphedForward(call) for call in calls]
    if any(tensor.is_cuda for call in calls for tensor in (*call.samples, *call.parameters())):
        _capture(calls, num_warmup_iters, allow_unused_input, pool, forwards)
    for module, forward in zip(modules, forwards, strict=True):
        module.forward = forward
    return modules


def _regions(
    count: int,
    enabled: bool | tuple[bool, ...] = False,
    calibrating: bool = False,
    recipe: Recipe | None = None,
    amax_reduction_group: Any = None,
    **lacking: Any,
) -> list[Region]:
    require_defaults("make_graphed_callables", lacking)
    switches = enabled if isinstance(enabled, tuple) else (enabled,) * count
    return [autocast(on, calibrating, recipe, amax_reduction_group) for on in switches]


def _flatten(args: Sequence[Any], kwargs: dict[str, Any] | None) -> tuple[list[Any], Any]:
    named = dict(sorted((kwargs or {}).items()))
    named.pop("is_first_microbatch", None)  # each replay casts the weights
    flat: tuple[list[Any], Any] = pytree.tree_flatten((tuple(args), named))
    return flat


def _described(leaves: list[Any]) -> list[Any]:
    return [(list(x.shape), x.dtype) if isinstance(x, torch.Tensor) else x for x in leaves]


class _FlatCall(torch.nn.Module):
    """A module's call as PyTorch can capture it: on tensors alone, and with its own recipe."""

    def __init__(
        self,
        module: torch.nn.Module,
        region: Region,
        args: Sequence[Any],
        kwargs: dict[str, Any] | None,
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"make_graphed_callables takes modules, not {type(module).__name__}")
        if isinstance(args, torch.Tensor):
            raise TypeError("a module's sample_args must be a tuple, not a tensor")
        if any(getattr(part, "fuse_wgrad_accumulation", False) for part in module.modules()):
            raise NotImplementedError(
                "make_graphed_callables: Octile lacks graphs with fuse_wgrad_accumulation"
            )
        super().__init__()
        self.module, self.own_forward, self._region = module, module.forward, region
        self._leaves, self._structure = _flatten(args, kwargs)
        self.samples = tuple(  # copies, since each replay overwrites them
            x.detach().clone().requires_grad_(x.requires_grad)
            for x in self._leaves
            if isinstance(x, torch.Tensor)
        )

    def tensors_of(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[torch.Tensor]:
        leaves, structure = _flatten(args, kwargs)
        if structure != self._structure or _described(leaves) != _described(self._leaves):
            raise ValueError(
                f"a graphed module takes arguments like its samples, {_described(self._leaves)}, "
                f"and by the same names, not {_described(leaves)}"
            )
        tensors = [x for x in leaves if isinstance(x, torch.Tensor)]
        if torch.is_grad_enabled() and any(
            x.requires_grad > sample.requires_grad
            for x, sample in zip(tensors, self.samples, strict=True)
        ):
            raise ValueError(
                "an argument of a graphed module requires grad, but its sample did not"
            )
        return tensors

    def run(self, *tensors: torch.Tensor) -> Any:
        unused = iter(tensors)
        leaves = [next(unused) if isinstance(x, torch.Tensor) else x for x in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        with self._region:
            return self.own_forward(*args, **kwargs)

    def forward(self, *tensors: torch.Tensor) -> Any:
        results = self.run(*tensors)
        if torch.cuda.is_current_stream_capturing():
            return results
        return pytree.tree_map_only(torch.Tensor, _with_random_gradient, results)


def _with_random_gradient(y: torch.Tensor) -> torch.Tensor:
    """PyTorch warms up on uninitialised gradients, from which no scale may come."""
    if y.requires_grad:
        y = y.view_as(y)
        y.register_hook(torch.randn_like)
    return y


class _GraphedForward:
    def __init__(self, call: _FlatCall) -> None:
        self._call, self._training = call, call.module.training
        self._replay: Callable[..., Any] | None = None
        self._scaled: list[Module] = []  # the parts whose scales the graphs read
        self._scales: list[Any] = []  # keeps those alive

    def adopt(self, replay: Callable[..., Any]) -> None:
        parts = _own_parts(self._call)
        self._replay = replay
        self._scaled = [part for part in parts if part._scaling.is_steady]
        self._scales = [part._scaling.views() for part in parts]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call.module.training != self._training:
            return self._call.own_forward(*args, **kwargs)
        tensors = self._call.tensors_of(args, kwargs)
        if self._replay is None or not all(part._scaling.is_steady for part in self._scaled):
            return self._call.run(*tensors)  # which finds the first scales
        results = self._replay(*tensors)
        for node in {y.grad_fn for y in pytree.tree_leaves(results)} - {None}:
            node.register_hook(_copied)
        return results


def _copied(gradients: tuple[Any, ...], _: object) -> tuple[Any, ...]:
    """Autograd would keep the graph's own memory as `.grad`, which the next replay overwrites."""
    return tuple(None if gradient is None else gradient.clone() for gradient in gradients)


def _own_parts(module: torch.nn.Module) -> list[Module]:
    parts = (getattr(part, "_octile", part) for part in module.modules())  # as convert_model has it
    return [part for part in parts if isinstance(part, Module)]


def _capture(
    calls: tuple[_FlatCall, ...],
    warmups: int,
    allow_unused_input: bool,
    pool: Any,
    forwards: list[_GraphedForward],
) -> None:
    states = {part: part.get_extra_state() for call in calls for part in _own_parts(call)}
    samples = tuple(call.samples for call in calls)
    try:
        with torch.random.fork_rng([torch.cuda.current_device()]):
            replays = torch.cuda.make_graphed_callables(
                calls, samples, warmups, allow_unused_input, pool
            )
        for forward, replay in zip(forwards, replays, strict=True):
            forward.adopt(replay.forward)
    finally:
        for part, state in states.items():
            part.set_extra_state(state)
