"""Softmax attention on queries, keys and values."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from octile.common._options import require_choice, require_defaults
from octile.pytorch._autocast import numerics_of
from octile.pytorch._derivatives import first_order_only
from octile.pytorch._dropout import new_seed, require_rate
from octile.pytorch._masks import Band, Window, checked_mask_type, checked_window
from octile.pytorch._module import Module
from octile.pytorch._native import aligned, device_of
from octile.pytorch._sequences import FORMATS, packed_starts, spans_of_ends, spans_of_mask

Mask: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor] | None

_LARGEST_HEAD, _HEAD_MULTIPLE = 256, 8


class DotProductAttention(Module):
    """softmax(q @ k.T * scale) @ v, never in FP8. The result has its heads side by side."""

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
        **lacking: Any,
    ) -> None:
        require_defaults("DotProductAttention", lacking)
        require_choice("qkv_format", qkv_format, FORMATS)
        require_choice("attention_type", attention_type, ("self", "cross"))
        super().__init__()
        groups = num_attention_heads if num_gqa_groups is None else num_gqa_groups
        if min(groups, num_attention_heads) < 1 or num_attention_heads % groups:
            raise ValueError(f"{num_attention_heads} heads cannot form {groups} equal groups")
        if not isinstance(kv_channels, int) or not 1 <= kv_channels <= _LARGEST_HEAD:
            raise NotImplementedError(
                f"Octile lacks kv_channels={kv_channels}: it is one size, up to {_LARGEST_HEAD}"
            )
        if softmax_scale is not None and not softmax_scale > 0:
            raise ValueError(f"softmax_scale must be positive, not {softmax_scale}")
        self.num_attention_heads, self.num_gqa_groups = num_attention_heads, groups
        self.kv_channels, self.softmax_scale = kv_channels, softmax_scale
        self.attention_dropout = require_rate("attention_dropout", attention_dropout)
        self.qkv_format, self.attn_mask_type = qkv_format, checked_mask_type(attn_mask_type)
        self.window_size = checked_window(window_size)

    @torch.compiler.disable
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
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        attn_mask_type: str | None = None,
        window_size: Window = None,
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

        if layout == "thd":
            if attention_mask is not None:
                warnings.warn("the format 'thd' does not read attention_mask", stacklevel=1)
            queries = keys = packed_starts(cu_seqlens_q, len(q), max_seqlen_q)
            if cu_seqlens_kv is not cu_seqlens_q or len(k) != len(q):
                keys = packed_starts(cu_seqlens_kv, len(k), max_seqlen_kv)
            _require_one_batch_size(len(queries), len(keys))
            band = Band.of(mask_type, window, same_lengths=keys is queries)
            y = self._attend(
                *(q[None], k[None], v[None], "bshd", band), cu_seqlens_q=queries, cu_seqlens_k=keys
            )[0]
        elif "padding" in mask_type:
            ends = cu_seqlens_q, cu_seqlens_kv
            queries, keys = _spans(q, k, layout, mask_type, attention_mask, ends)
            band = Band.of(mask_type, window, same_lengths=keys is queries)
            y = self._attend(q, k, v, layout, band, spans_q=queries, spans_k=keys)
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

    def _attend(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        layout: str,
        band: Band,
        **bounds: torch.Tensor,
    ) -> torch.Tensor:
        """`bounds` say where the sequences lie, under the names that the kernels give them."""
        _require_one_batch_size(*(x.shape[layout.index("b")] for x in (q, k)))
        scale = self.softmax_scale
        if padding := -self.kv_channels % _HEAD_MULTIPLE:
            q, k, v = (F.pad(x, (0, padding)) for x in (q, k, v))
            scale = scale or self.kv_channels**-0.5
        rate = self.attention_dropout if self.training else 0.0
        options = {
            **band._asdict(),
            **bounds,
            "spans": "spans_q" in bounds,
            "sequences": len(bounds["cu_seqlens_q"]) - 1 if "cu_seqlens_q" in bounds else 0,
            "softmax_scale": float(scale or 0),
            "dropout_rate": rate,
            "dropout_seed": new_seed(q.device) if rate else None,
        }
        y = _Attention.apply(q, k, v, [layout.index(axis) for axis in "bhsd"], options)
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
        given = mask if isinstance(mask, tuple) else (mask, mask)
        read = functools.partial(spans_of_mask, batch=batch)
    else:
        raise ValueError(f"the mask type '{mask_type}' needs attention_mask or both cu_seqlens")
    queries = read(given[0], length)
    keys = queries if given[1] is given[0] and key_length == length else read(given[1], key_length)
    _require_one_batch_size(batch, queries.shape[1], keys.shape[1])
    return queries, keys


def _require_one_batch_size(*sizes: int) -> None:
    if len(set(sizes)) > 1:
        raise ValueError("the queries, the keys and their lengths differ in their batch size")


class _Attention(torch.autograd.Function):
    """`order` takes the tensors' axes to the kernels': batch, heads, length and head size."""

    @staticmethod
    def forward(
        ctx: Any,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        order: list[int],
        options: dict[str, Any],
    ) -> torch.Tensor:
        q, k, v = aligned(q), aligned(k), aligned(v)
        batch, heads, length, _ = q.permute(order).shape
        lse = q.new_empty(batch, heads, length + -length % 4, dtype=torch.float32)[..., :length]
        ctx.is_empty = q.numel() == 0 or k.numel() == 0
        o = q.new_zeros(q.shape) if ctx.is_empty else q.new_empty(q.shape)
        if not ctx.is_empty:
            _run("attention", order, {"q": q, "k": k, "v": v, "o": o}, log_sum=lse, **options)
        ctx.save_for_backward(q, k, v, o, lse)
        ctx.order, ctx.options = order, options
        return o

    @staticmethod
    @first_order_only
    def backward(ctx: Any, d_o: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k, v, o, lse = ctx.saved_tensors
        if ctx.is_empty:
            return *(torch.zeros_like(x) for x in (q, k, v)), None, None
        d_q, d_k, d_v = (x.new_empty(x.shape) for x in (q, k, v))
        _run(
            "attention_backward",
            ctx.order,
            dict(q=q, k=k, v=v, o=o, d_o=aligned(d_o), d_q=d_q, d_k=d_k, d_v=d_v),
            log_sum=lse,
            deterministic=torch.are_deterministic_algorithms_enabled(),
            **ctx.options,
        )
        return d_q, d_k, d_v, None, None


def _run(function: str, order: list[int], heads: dict[str, torch.Tensor], **others: Any) -> None:
    ordered = {name: tensor.permute(order) for name, tensor in heads.items()}
    device_of(heads["q"].device).call(function, **ordered, **others)
