"""Softmax attention on queries, keys and values."""

import warnings
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from octile.common._options import require_choice, require_defaults
from octile.pytorch._autocast import numerics_of
from octile.pytorch._derivatives import first_order_only
from octile.pytorch._dropout import new_seed, require_rate
from octile.pytorch._module import Module
from octile.pytorch._native import aligned, device_of
from octile.pytorch._sequences import FORMATS, Packing, lengths_of_ends, lengths_of_mask

Mask: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor] | None

_MASK_TYPES = (
    *("no_mask", "causal", "causal_bottom_right"),
    *("padding", "padding_causal", "padding_causal_bottom_right"),
)
_LARGEST_HEAD, _HEAD_MULTIPLE = 128, 8


def checked_mask_type(mask_type: str) -> str:
    mask_type = mask_type.replace(",", "_").replace("causal_padding", "padding_causal")
    require_choice("attn_mask_type", mask_type, _MASK_TYPES, lacking=["arbitrary"])
    return mask_type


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
        **lacking: Any,
    ) -> torch.Tensor:
        require_defaults("DotProductAttention", lacking)
        layout = qkv_format or self.qkv_format
        require_choice("qkv_format", layout, FORMATS)
        mask_type = checked_mask_type(attn_mask_type or self.attn_mask_type)
        self._check_shapes(query_layer, key_layer, value_layer, layout)
        numerics = numerics_of(query_layer)
        q, k, v = (x.to(numerics.working) for x in (query_layer, key_layer, value_layer))

        if layout == "thd":
            if attention_mask is not None:
                warnings.warn("the format 'thd' does not read attention_mask", stacklevel=1)
            queries = keys = Packing.of(len(q), cu_seqlens_q, max_seqlen_q)
            if cu_seqlens_kv is not cu_seqlens_q or len(k) != len(q):
                keys = Packing.of(len(k), cu_seqlens_kv, max_seqlen_kv)
            causal = _is_causal(mask_type, same_lengths=keys is queries, one_query=False)
            q, k, v = queries.pad(q), keys.pad(k), keys.pad(v)
            y = queries.pack(self._attend(q, k, v, "bshd", causal, keys.lengths))
        elif "padding" in mask_type:
            ends = cu_seqlens_q, cu_seqlens_kv
            y = self._attend_padded(q, k, v, layout, mask_type, attention_mask, ends)
        else:
            if any(x is not None for x in (attention_mask, cu_seqlens_q, cu_seqlens_kv)):
                unread = "cu_seqlens" if attention_mask is None else "attention_mask"
                warnings.warn(f"the mask type '{mask_type}' does not read {unread}", stacklevel=1)
            length, key_length = (x.shape[layout.index("s")] for x in (q, k))
            causal = _is_causal(mask_type, length == key_length, one_query=length == 1)
            y = self._attend(q, k, v, layout, causal, None)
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

    def _attend_padded(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        layout: str,
        mask_type: str,
        mask: Mask,
        ends: tuple[torch.Tensor | None, torch.Tensor | None],
    ) -> torch.Tensor:
        batch, along = q.shape[layout.index("b")], layout.index("s")
        if ends[0] is not None and ends[1] is not None:
            given = ends
            queries, keys = (
                lengths_of_ends(e, x.shape[along]) for e, x in zip(ends, (q, k), strict=True)
            )
        elif mask is not None:
            given = mask if isinstance(mask, tuple) else (mask, mask)
            queries, keys = (
                lengths_of_mask(m, batch, x.shape[along])
                for m, x in zip(given, (q, k), strict=True)
            )
        else:
            raise ValueError(f"the mask type '{mask_type}' needs attention_mask or both cu_seqlens")
        causal = _is_causal(mask_type, given[0] is given[1], one_query=q.shape[along] == 1)
        y = self._attend(q, k, v, layout, causal, keys)
        is_padding = torch.arange(q.shape[along], device=q.device) >= queries[:, None]
        return y.masked_fill((is_padding.T if along == 0 else is_padding)[..., None, None], 0)

    def _attend(
        self,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        layout: str,
        causal: bool,
        lengths: torch.Tensor | None,
    ) -> torch.Tensor:
        batches = {x.shape[layout.index("b")] for x in (q, k)}
        if len(batches if lengths is None else batches | {len(lengths)}) > 1:
            raise ValueError("the queries, the keys and their lengths differ in their batch size")
        scale = self.softmax_scale
        if padding := -self.kv_channels % _HEAD_MULTIPLE:
            q, k, v = (F.pad(x, (0, padding)) for x in (q, k, v))
            scale = scale or self.kv_channels**-0.5
        rate = self.attention_dropout if self.training else 0.0
        options = {
            "causal": causal,
            "lengths": lengths,
            "softmax_scale": float(scale or 0),
            "dropout_rate": rate,
            "dropout_seed": new_seed(q.device) if rate else None,
        }
        y = _Attention.apply(q, k, v, [layout.index(axis) for axis in "bhsd"], options)
        return y[..., :-padding] if padding else y


def _is_causal(mask_type: str, same_lengths: bool, one_query: bool) -> bool:
    """Kernels put a causal mask's corner at the top left."""
    if not mask_type.endswith("bottom_right") or same_lengths:
        return "causal" in mask_type
    if one_query:
        return False
    raise NotImplementedError(
        f"Octile lacks attn_mask_type='{mask_type}' for queries and keys of different lengths"
    )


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
        log_sum = q.new_empty(batch, heads, length + -length % 4, dtype=torch.float32)[..., :length]
        ctx.is_empty = q.numel() == 0 or k.numel() == 0
        o = q.new_zeros(q.shape) if ctx.is_empty else q.new_empty(q.shape)
        if not ctx.is_empty:
            _run("attention", order, {"q": q, "k": k, "v": v, "o": o}, log_sum=log_sum, **options)
        ctx.save_for_backward(q, k, v, o, log_sum)
        ctx.order, ctx.options = order, options
        return o

    @staticmethod
    @first_order_only
    def backward(ctx: Any, d_o: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        q, k, v, o, log_sum = ctx.saved_tensors
        if ctx.is_empty:
            return *(torch.zeros_like(x) for x in (q, k, v)), None, None
        d_q, d_k, d_v = (x.new_empty(x.shape) for x in (q, k, v))
        _run(
            "attention_backward",
            ctx.order,
            dict(q=q, k=k, v=v, o=o, d_o=aligned(d_o), d_q=d_q, d_k=d_k, d_v=d_v),
            log_sum=log_sum,
            deterministic=torch.are_deterministic_algorithms_enabled(),
            **ctx.options,
        )
        return d_q, d_k, d_v, None, None


def _run(function: str, order: list[int], heads: dict[str, torch.Tensor], **others: Any) -> None:
    ordered = {name: tensor.permute(order) for name, tensor in heads.items()}
    device_of(heads["q"].device).call(function, **ordered, **others)
