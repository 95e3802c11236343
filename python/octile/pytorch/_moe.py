"""Moves tokens into a group of rows for each expert, and back. See docs/experts.md."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F

from octile.common._options import require_choice
from octile.pytorch._moe_operators import (
    move_probabilities,
    move_rows,
    route_by_index,
    route_by_mask,
    sort_chunks,
)
from octile.pytorch._sequences import require_integers

_MAP_TYPES = ("mask", "index")


class _Permutation(NamedTuple):
    rows: torch.Tensor  # [tokens, choices]
    sources: torch.Tensor  # [permuted rows]

    def row_id_map(self) -> torch.Tensor:
        """Both tensors in one: `rows`, and below it `sources` in rows of the same length."""
        choices = self.rows.shape[1]
        sources = F.pad(self.sources, (0, -len(self.sources) % choices), value=-1)
        return torch.cat([self.rows, sources.view(-1, choices)])

    @classmethod
    def of(cls, row_id_map: torch.Tensor, size: int) -> "_Permutation":
        is_a_map = row_id_map.dtype == torch.int32 and row_id_map.dim() == 2 and row_id_map.shape[1]
        tokens = len(row_id_map) + -size // row_id_map.shape[1] if is_a_map else -1
        if tokens < 0:
            raise ValueError(f"row_id_map is not what moe_permute gave with these {size} rows")
        return cls(row_id_map[:tokens], row_id_map[tokens:].flatten()[:size])


def _permute(x: torch.Tensor, permutation: _Permutation) -> torch.Tensor:
    return move_rows(x, None, *permutation, True)


def _permute_probabilities(probabilities: torch.Tensor, permutation: _Permutation) -> torch.Tensor:
    return move_probabilities(probabilities.float(), *permutation, True).to(probabilities.dtype)


def _by_mask(mask: torch.Tensor, size: int, alignment: int = 1) -> _Permutation:
    if size < 0:
        size = int(mask.count_nonzero())
    return _Permutation(*route_by_mask(mask.bool(), int(size), alignment))


def _by_index(ids: torch.Tensor, size: int) -> _Permutation:
    require_integers("an index map", ids)
    return _Permutation(*route_by_index(ids, int(size) if size > 0 else ids.numel()))


def _by_chunks(x: torch.Tensor, sizes: torch.Tensor, order: torch.Tensor) -> _Permutation:
    require_integers("split_sizes", sizes)
    require_integers("sorted_index", order)
    sizes, order = (tensor.to(x.device, torch.int32) for tensor in (sizes, order))
    return _Permutation(*sort_chunks(sizes, order, len(x)))


def moe_permute(
    inp: torch.Tensor,
    routing_map: torch.Tensor,
    num_out_tokens: int = -1,
    max_token_num: int = -1,
    map_type: str = "mask",
) -> tuple[torch.Tensor, torch.Tensor]:
    """The rows grouped by expert, and the map that moe_unpermute takes.

    `routing_map` is a mask of [tokens, experts], or with "index" the ids [tokens, choices].
    """
    del max_token_num  # which sizes a workspace in Transformer Engine
    require_choice("map_type", map_type, _MAP_TYPES)
    permutation = (_by_mask if map_type == "mask" else _by_index)(routing_map, num_out_tokens)
    return _permute(inp, permutation), permutation.row_id_map()


def moe_permute_with_probs(
    inp: torch.Tensor, probs: torch.Tensor, routing_map: torch.Tensor, num_out_tokens: int = -1
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """As moe_permute by a mask, with each row's probability between the two results."""
    permutation = _by_mask(routing_map, num_out_tokens)
    moved = _permute(inp, permutation), _permute_probabilities(probs, permutation)
    return *moved, permutation.row_id_map()


@torch.compiler.disable  # its result's size depends on the routing
def moe_permute_and_pad_with_probs(
    inp: torch.Tensor,
    probs: torch.Tensor,
    routing_map: torch.Tensor,
    tokens_per_expert: torch.Tensor,
    align_size: int,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor | None, torch.Tensor]:
    """Also pads each group with zeros, and returns the padding before each and their sizes."""
    if align_size < 1:
        raise ValueError(f"align_size must be at least 1, not {align_size}")
    given, counted = tokens_per_expert.tolist(), routing_map.bool().sum(0).tolist()
    if given != counted:
        raise ValueError(f"tokens_per_expert is {given}, but routing_map gives {counted}")
    padding = -tokens_per_expert % align_size
    padded = tokens_per_expert + padding
    permutation = _by_mask(routing_map, int(padded.sum()), align_size)
    moved = _permute(inp, permutation), _permute_probabilities(probs, permutation)
    offsets = padding.cumsum(0) - padding if padding.any() else None
    return *moved, permutation.row_id_map(), offsets, padded


def moe_unpermute(
    inp: torch.Tensor,
    row_id_map: torch.Tensor,
    merging_probs: torch.Tensor | None = None,
    restore_shape: Sequence[int] | None = None,
    map_type: str = "mask",
    pad_offsets: torch.Tensor | None = None,
) -> torch.Tensor:
    """The sum of each token's rows, weighted by `merging_probs`, which has the routing's shape."""
    del pad_offsets  # the map has the padding in it
    require_choice("map_type", map_type, _MAP_TYPES)
    permutation = _Permutation.of(row_id_map, len(inp))
    shape = len(permutation.rows), inp.shape[-1]
    if restore_shape is not None and tuple(restore_shape) != shape:
        raise ValueError(f"restore_shape is {list(restore_shape)}, but the map gives {list(shape)}")
    weights = None if merging_probs is None else merging_probs.float()
    return move_rows(inp, weights, *permutation, False)


def moe_sort_chunks_by_index(
    inp: torch.Tensor, split_sizes: torch.Tensor, sorted_index: torch.Tensor
) -> torch.Tensor:
    """Chunk j of the result is chunk sorted_index[j] of the input."""
    return _permute(inp, _by_chunks(inp, split_sizes, sorted_index))


def moe_sort_chunks_by_index_with_probs(
    inp: torch.Tensor, probs: torch.Tensor, split_sizes: torch.Tensor, sorted_index: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The same, moving each row's probability too."""
    permutation = _by_chunks(inp, split_sizes, sorted_index)
    return _permute(inp, permutation), _permute_probabilities(probs[:, None], permutation)
