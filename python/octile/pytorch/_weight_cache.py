"""The FP8 or BF16 copies of weights, kept from one micro-batch to the next."""

import functools
import threading
import weakref
from collections.abc import Hashable
from typing import Any, TypeAlias

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from octile._native import is_traced

# For each kind of call, the tensors of each copy.
Copies: TypeAlias = dict[Hashable, list[list[torch.Tensor]]]

_lock = threading.Lock()  # guards the set of caches in use


class WeightCache:
    """A module's copies, which last until any optimizer steps or a parameter is written to."""

    def __init__(self) -> None:
        self._stamp: tuple[Any, ...] = ()
        self._copies: Copies = {}

    def entries(self, module: torch.nn.Module, is_first_microbatch: bool | None) -> Copies | None:
        """Where one forward pass finds and leaves its copies, or None if it is to keep none."""
        if is_first_microbatch is None or is_traced():
            if self._copies:
                self.clear()
            return None
        stamp = tuple(
            (id(weight), weight.device, weight.dtype, weight.is_inference() or weight._version)
            for weight in module.parameters()
        )
        if is_first_microbatch or stamp != self._stamp:
            self.clear()
        self._stamp = stamp
        with _lock:
            _caches_in_use().add(self)
        return self._copies

    def clear(self) -> None:
        self._copies.clear()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return WeightCache, ()


@functools.cache
def _caches_in_use() -> weakref.WeakSet[WeightCache]:
    caches: weakref.WeakSet[WeightCache] = weakref.WeakSet()

    # Fused optimizers write to parameters without counting a new version.
    @torch.compiler.disable
    def clear_all(*step: object) -> None:
        with _lock:
            for cache in caches:
                cache.clear()

    register_optimizer_step_post_hook(clear_all)
    return caches
