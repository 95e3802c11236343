"""The FP8 or BF16 copies of weights, kept from one micro-batch to the next."""

import functools
import threading
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from octile.pytorch._native import Object

_lock = threading.Lock()  # guards the set of caches in use


class WeightCache:
    """A module's copies, which last until any optimizer steps or a parameter is written to."""

    def __init__(self) -> None:
        self._stamp: tuple[Any, ...] = ()
        self._copies: dict[Hashable, Object] = {}

    def entries(
        self, module: torch.nn.Module, is_first_microbatch: bool | None
    ) -> dict[Hashable, Object] | None:
        """Where one forward pass finds and leaves its copies, or None if it is to keep none."""
        if is_first_microbatch is None:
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
