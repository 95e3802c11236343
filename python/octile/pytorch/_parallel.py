"""Tensor and sequence parallelism, as Megatron has them.

A column-parallel product holds some of the weight's rows, and a row-parallel one the matching
columns of the next weight. Outside such a pair every rank holds the whole activation or, with
sequence parallelism, its share of the first axis.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.distributed as dist

from octile.pytorch._derivatives import first_order_only

_Collective: TypeAlias = Callable[[torch.Tensor, Any], torch.Tensor]


def _collective(name: str, older_name: str) -> Any:
    return getattr(dist, name if hasattr(dist, name) else older_name)


def _identity(x: torch.Tensor, group: Any) -> torch.Tensor:
    return x.view_as(x)


def _all_reduce(x: torch.Tensor, group: Any) -> torch.Tensor:
    total = x.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, group=group)
    return total


def _all_gather(x: torch.Tensor, group: Any) -> torch.Tensor:
    whole = x.new_empty(len(x) * group.size(), *x.shape[1:])
    _collective("all_gather_single", "all_gather_into_tensor")(whole, x.contiguous(), group)
    return whole


def _reduce_scatter(x: torch.Tensor, group: Any) -> torch.Tensor:
    part = x.new_empty(share_of(len(x), group.size(), "positions"), *x.shape[1:])
    _collective("reduce_scatter_single", "reduce_scatter_tensor")(part, x.contiguous(), group=group)
    return part


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: torch.Tensor, group: Any, forward: _Collective, backward: _Collective
    ) -> torch.Tensor:
        ctx.group, ctx.collective = group, backward
        return forward(x, group)

    @staticmethod
    @first_order_only
    def backward(ctx: Any, d_y: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        return ctx.collective(d_y, ctx.group), None, None, None


def share_of(size: int, ranks: int, what: str) -> int:
    if size % ranks:
        raise ValueError(f"{ranks} tensor-parallel ranks cannot share {size} {what}")
    return size // ranks


def size_of(tp_group: Any, tp_size: int) -> int:
    """`tp_size` stands in for a group that is set later."""
    if tp_size < 1:
        raise ValueError(f"tp_size must be at least 1, not {tp_size}")
    return tp_size if tp_group is None else int(dist.get_world_size(tp_group))


def require_parallel_mode(owner: str, ranks: int, set_parallel_mode: bool) -> None:
    if ranks > 1 and not set_parallel_mode:
        raise ValueError(f"{owner} needs set_parallel_mode=True to run on {ranks} ranks")


class TensorParallel:
    """A module's place in a tensor-parallel group. By default it is alone."""

    tp_group: Any = None
    tp_size = 1
    sequence_parallel = False

    def set_tensor_parallel_group(self, tp_group: Any) -> None:
        """For a module that was made with only `tp_size`."""
        if size_of(tp_group, self.tp_size) != self.tp_size:
            raise ValueError(f"the module is for {self.tp_size} ranks, not {tp_group.size()}")
        module: Any = self
        for part in module.modules():
            if isinstance(part, TensorParallel):
                part.tp_group = tp_group

    def _join(self, tp_group: Any, tp_size: int, sequence_parallel: bool) -> None:
        self.tp_group, self.tp_size = tp_group, size_of(tp_group, tp_size)
        self.sequence_parallel = sequence_parallel and self.tp_size > 1

    def _to_columns(self, x: torch.Tensor) -> torch.Tensor:
        """The input of a column-parallel product."""
        if self.sequence_parallel:
            return self._exchange(x, _all_gather, _reduce_scatter)
        return self._replicated(x)

    def _from_rows(self, y: torch.Tensor) -> torch.Tensor:
        """The sum of a row-parallel product's parts."""
        if self.sequence_parallel:
            return self._exchange(y, _reduce_scatter, _all_gather)
        return self._exchange(y, _all_reduce, _identity)

    def _replicated(self, x: torch.Tensor) -> torch.Tensor:
        """`x`, which every rank holds and uses differently, so that its gradients add up."""
        return self._exchange(x, _identity, _all_reduce)

    def _exchange(
        self, x: torch.Tensor, forward: _Collective, backward: _Collective
    ) -> torch.Tensor:
        if self.tp_size == 1:
            return x
        if self.tp_group is None:
            raise RuntimeError(
                f"tp_size={self.tp_size} needs a tp_group: pass it, or call "
                "set_tensor_parallel_group"
            )
        return _Exchange.apply(x, self.tp_group, forward, backward)
