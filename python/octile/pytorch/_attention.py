"""Softmax attention on queries, keys and values."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from octile.common._options import require_choice, require_defaults
from octile.pytorch._attention_operator import attention
from octile.pytorch._autocast import numerics_of
from octile.pytorch._dropout import new_seed, require_rate
from octile.pytorch._inference import InferenceParams
from octile.pytorch._masks import Band, Window, checked_mask_type, checked_window
from octile.pytorch._module import Module
from octile.pytorch._parallel import TensorParallel, share_of
from octile.pytorch._rng import GetTracker, forked
from octile.pytorch._sequences import (
    FORMATS,
    packed_starts,
    repacked,
    slot_starts,
    spans_of_ends,
    spans_of_mask,
)

Mask: TypeAlias = torch.Tensor | Sequence[torch.Tensor] | None

LARGEST_HEAD, HEAD_MULTIPLE = 256, 8


class DotProductAttention(Module, TensorParallel):
    """softmax(q @ k.T * scale) @ v, never in FP8. The result has its heads side by side."""

    get_rng_state_tracker: GetTracker = None
    layer_number: int | None = None

    def __init__(
        self,
        num_attention_heads: int,
        kv_channels: int,
        num_gqa_groups: int | None = None,
        attention_dropout: float = 0.0,
        qkv_format: str = "sbhd",
        attn_mask_type: str = "causal",
        *,
        window_size: Window = None,
        attention_type: str = "self",
        softmax_scale: float | None = None,
        layer_number: int | None = None,
        tp_group: Any = None,
        tp_size: int = 1,
        sequence_parallel: bool = False,
        get_rng_state_tracker: GetTracker = None,
        **lacking: Any,
    ) -> None:
        require_defaults("DotProductAttention", lacking)
        require_choice("qkv_format", qkv_format, FORMATS)
        require_choice("attention_type", attention_type, ("self", "cross"))
        super().__init__()
        groups = num_attention_heads if num_gqa_groups is None else num_gqa_groups
        if min(groups, num_attention_heads) < 1 or num_attention_heads % groups:
            raise ValueError(f"{num_attention_heads} heads cannot form {groups} equal groups")
        if not isinstance(kv_channels, int) or not 1 <= kv_channels <= LARGEST_HEAD:
            raise NotImplementedError(
                f"Octile lacks kv_channels={kv_channels}: it is one size, up to {LARGEST_HEAD}"
            )
        if softmax_scale is not None and not softmax_scale > 0:
            raise ValueError(f"softmax_scale must be positive, not {softmax_scale}")
        self._join(tp_group, tp_size, sequence_parallel)
        self.get_rng_state_tracker, self.layer_number = get_rng_state_tracker, layer_number
        self.num_gqa_groups = share_of(groups, self.tp_size, "heads of keys and values")
        self.num_attention_heads = num_attention_heads // self.tp_size
        self.kv_channels, self.softmax_scale = kv_channels, softmax_scale
        self.attention_dropout = require_rate("attention_dropout", attention_dropout)
        self.qkv_format, self.attn_mask_type = qkv_format, checked_mask_type(attn_mask_type)
        self.window_size = checked_window(window_size)

    def forward(
        self,
        query_layer: torch.Tensor,
        key_layer: torch.Tensor,
        value_layer: torch.Tensor,
        attention_mask: Mask = None,
        qkv_format: str | None = None,
        cu_seqlens_q: torch.Tensor | None = None,
        cu_seqlens_kv: torch.Tensor | None = None,
        *,
        cu_seqlens_q_padded: torch.Tensor | None = None,
        cu_seqlens_kv_padded: torch.Tensor | None = None,
        pad_between_seqs: bool | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        attn_mask_type: str | None = None,
        window_size: Window = None,
        inference_params: InferenceParams | None = None,
        **lacking: Any,
    ) -> torch.Tensor:
        require_defaults("DotProductAttention", lacking)
        layout = qkv_format or self.qkv_format
        require_choice("qkv_format", layout, FORMATS)
        mask_type = checked_mask_type(attn_mask_type or self.attn_mask_type)
        self._check_shapes(query_layer, key_layer, value_layer, layout)
        numerics = numerics_of(query_layer)
        q, k, v = (x.to(numerics.working) for x in (query_layer, key_layer, value_layer))
        window = self.window_size if window_size is None else window_size
        if pad_between_seqs is False:
            cu_seqlens_q_padded = cu_seqlens_kv_padded = None
        has_gaps = cu_seqlens_q_padded is not None or cu_seqlens_kv_padded is not None
        if has_gaps and (layout != "thd" or inference_params is not None):
            raise ValueError("cu_seqlens_*_padded is for the format 'thd', with no KV cache")

        if inference_params is not None:
            y = self._attend_to_cache(q, k, v, layout, mask_type, window, inference_params)
        elif layout == "thd":
            if attention_mask is not None:
                warnings.warn("the format 'thd' does not read attention_mask", stacklevel=1)
            queries = keys = packed_starts(cu_seqlens_q, len(q), max_seqlen_q)
            if cu_seqlens_kv is not cu_seqlens_q or len(k) != len(q):
                keys = packed_starts(cu_seqlens_kv, len(k), max_seqlen_kv)
            _require_one_batch_size(len(queries), len(keys))
            band = Band.of(mask_type, window, same_lengths=keys is queries)
            query_slots = slot_starts(cu_seqlens_q_padded, cu_seqlens_q, queries, len(q))
            key_slots = slot_starts(cu_seqlens_kv_padded, cu_seqlens_kv, keys, len(k))
            y = self._attend_packed(q, k, v, band, (queries, query_slots), (keys, key_slots))
        elif "padding" in mask_type:
            ends = cu_seqlens_q, cu_seqlens_kv
            queries, keys = _spans(q, k, layout, mask_type, attention_mask, ends)
            band = Band.of(mask_type, window, same_lengths=keys is queries)
            y = self._attend(q, k, v, layout, band, (queries, keys))
        else:
            if any(x is not None for x in (attention_mask, cu_seqlens_q, cu_seqlens_kv)):
                unread = "cu_seqlens" if attention_mask is None else "attention_mask"
                warnings.warn(f"the mask type '{mask_type}' does not read {unread}", stacklevel=1)
            length, key_length = (x.shape[layout.index("s")] for x in (q, k))
            y = self._attend(q, k, v, layout, Band.of(mask_type, window, length == key_length))
        return y.flatten(-2).to(numerics.result)

    def _check_shapes(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, layout: str) -> None:
        if not (
            q.dim() == k.dim() == len(layout)
            and k.shape == v.shape
            and q.shape[-2:] == (self.num_attention_heads, self.kv_channels)
            and k.shape[-2:] == (self.num_gqa_groups, self.kv_channels)
        ):
            raise ValueError(
                f"expected '{layout}' with {self.num_attention_heads} heads of queries and "
                f"{self.num_gqa_groups} of keys and values, each of {self.kv_channels}, not "
                f"{list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
            )

    def _attend_packed(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        band: Band,
        queries: tuple[torch.Tensor, torch.Tensor],
        keys: tuple[torch.Tensor, torch.Tensor],
    ) -> torch.Tensor:
        """Each pair is the sequences' starts without, and with, the padding between them."""
        (q_starts, q_slots), (k_starts, k_slots) = queries, keys
        if q_slots is not q_starts:
            q = repacked(q, q_slots, q_starts, q_starts.diff())
        if k_slots is not k_starts:
            k, v = (repacked(x, k_slots, k_starts, k_starts.diff()) for x in (k, v))
        y = self._attend(q[None], k[None], v[None], "bshd", band, (q_starts, k_starts), True)[0]
        return y if q_slots is q_starts else repacked(y, q_starts, q_slots, q_starts.diff())

    @torch.compiler.disable  # a graph would be specific to the lengths
    def _attend_to_cache(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        layout: str,
        mask_type: str,
        window: Window,
        cache: InferenceParams,
    ) -> torch.Tensor:
        """Adds the keys and values to the cache. The lengths are those given to `pre_step`."""
        step, tokens = cache._step_on(q.device), len(q)
        q, k, v = (step.batched(x, layout) for x in (q, k, v))
        layer = id(self) if self.layer_number is None else self.layer_number
        k, v = (x.to(q.dtype) for x in cache._append(layer, k, v))
        mask_type = "causal_bottom_right" if "causal" in mask_type else "no_mask"
        spans = (
            spans_of_ends(step.cu_seqlens_q[: len(q) + 1], q.shape[1]),
            spans_of_ends(step.cu_seqlens_kv[: len(q) + 1], k.shape[1]),
        )
        y = self._attend(q, k, v, "bshd", Band.of(mask_type, window, same_lengths=False), spans)
        return step.unbatched(_Unfollowed.apply(y), layout, tokens)

    def _new_seed(self, device: torch.device) -> torch.Tensor:
        # Under sequence parallelism the caller has already given each rank its own generator.
        with forked(None if self.sequence_parallel else self.get_rng_state_tracker):
            return new_seed(device)

    def _attend(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        layout: str,
        band: Band,
        bounds: tuple[torch.Tensor | None, torch.Tensor | None] = (None, None),
        packed: bool = False,
    ) -> torch.Tensor:
        """`bounds` are the spans of the queries and the keys, or if `packed` their cu_seqlens."""
        _require_one_batch_size(*(x.shape[layout.index("b")] for x in (q, k)))
        scale = self.softmax_scale
        if padding := -self.kv_channels % HEAD_MULTIPLE:
            q, k, v = (F.pad(x, (0, padding)) for x in (q, k, v))
            scale = scale or self.kv_channels**-0.5
        rate = self.attention_dropout if self.training else 0.0
        seed = self._new_seed(q.device) if rate else None
        y, _ = attention(q, k, v, *bounds, seed, layout, packed, *band, float(scale or 0), rate)
        return y[..., :-padding] if padding else y


def _spans(
    q: torch.Tensor,
    k: torch.Tensor,
    layout: str,
    mask_type: str,
    mask: Mask,
    ends: tuple[torch.Tensor | None, torch.Tensor | None],
) -> tuple[torch.Tensor, torch.Tensor]:
    """Of a padded batch's real queries and keys: one tensor twice, if they are the same."""
    batch = q.shape[layout.index("b")]
    length, key_length = (x.shape[layout.index("s")] for x in (q, k))
    read: Callable[[torch.Tensor, int], torch.Tensor]
    if ends[0] is not None and ends[1] is not None:
        given, read = (ends[0], ends[1]), spans_of_ends
    elif mask is not None:
        masks = [mask] if isinstance(mask, torch.Tensor) else mask
        if len(masks) not in (1, 2):
            raise ValueError(f"expected one mask, or the queries' and the keys', not {len(masks)}")
        given = masks[0], masks[-1]
        read = functools.partial(spans_of_mask, batch=batch)
    else:
        raise ValueError(f"the mask type '{mask_type}' needs attention_mask or both cu_seqlens")
    queries = read(given[0], length)
    keys = queries if given[1] is given[0] and key_length == length else read(given[1], key_length)
    _require_one_batch_size(batch, queries.shape[1], keys.shape[1])
    return queries, keys


def _require_one_batch_size(*sizes: int) -> None:
    if any([size != sizes[0] for size in sizes]):
        raise ValueError("the queries, the keys and their lengths differ in their batch size")


class _Unfollowed(torch.autograd.Function):
    """Refuses a backward pass, which would miss the keys and values in the cache."""

    @staticmethod
    def forward(ctx: Any, y: torch.Tensor) -> torch.Tensor:
        return y.view_as(y)

    @staticmethod
    def backward(ctx: Any, d_y: torch.Tensor) -> torch.Tensor:
        raise NotImplementedError("Octile lacks gradients through inference_params")
