"""Runs a TransformerLayer as the C++ one, where that computes what its parts would."""

from typing import Any, NamedTuple

import torch

from octile.pytorch._attention import DotProductAttention, Mask
from octile.pytorch._block import Block, QkNorm, Rope, Sequences, run_block
from octile.pytorch._frequencies import frequencies_of
from octile.pytorch._layer import Gain, Norm, Product
from octile.pytorch._linear import LayerNormLinear, Linear
from octile.pytorch._masks import Band, Window, checked_mask_type
from octile.pytorch._mlp import FUSED_ACTIVATIONS, LayerNormMLP
from octile.pytorch._module import has_hooks
from octile.pytorch._multihead import Angles, MultiheadAttention
from octile.pytorch._norm import RMSNorm
from octile.pytorch._qk_norm import L2Normalization
from octile.pytorch._rotary import require_angles
from octile.pytorch._sequences import check, packed_starts, spans_of_ends, spans_of_mask


class Call(NamedTuple):
    """The arguments of TransformerLayer.forward() that bear on self-attention."""

    mask: Mask
    mask_type: str | None
    window: Window
    angles: Angles
    cu_seqlens_q: torch.Tensor | None
    cu_seqlens_kv: torch.Tensor | None
    max_seqlen: int | None
    is_first_microbatch: bool | None


def can_fuse(layer: Any, x: torch.Tensor) -> bool:
    if not layer._is_pre_norm_encoder or layer.parallel_attention_mlp:
        return False
    attention, mlp = layer.self_attention, layer.layernorm_mlp
    if not _is_untouched(attention, MultiheadAttention) or not _is_untouched(mlp, LayerNormMLP):
        return False
    core, qkv = attention.core_attention, attention.layernorm_qkv
    return (
        _is_untouched(core, DotProductAttention)
        and _is_untouched(qkv, LayerNormLinear)
        and _is_untouched(attention.proj, Linear)
        and x.dim() == len(core.qkv_format) - 1
        and core.kv_channels % 8 == 0
        and mlp.activation in FUSED_ACTIVATIONS
        and mlp.eps == qkv.eps
        and (attention.qk_norm_type is None or _has_rms_qk_norms(attention))
        and not (mlp._exposes_products() or mlp.fuse_wgrad_accumulation)
    )


def forward(layer: Any, x: torch.Tensor, call: Call) -> torch.Tensor | None:
    """For a layer that can_fuse(). None if this call needs the parts after all."""
    attention, mlp = layer.self_attention, layer.layernorm_mlp
    core, qkv = attention.core_attention, attention.layernorm_qkv
    numerics = mlp._numerics(x)
    if numerics.working != x.dtype:  # the residual stream would lose precision
        return None
    mask_type = checked_mask_type(call.mask_type or core.attn_mask_type)
    window = core.window_size if call.window is None else call.window
    band = Band.of(mask_type, window, same_lengths=True)
    sequences = None if band.window_ahead else _sequences(x, core.qkv_format, mask_type, call)
    rope = sequences and _rope(attention, sequences, call)
    if not sequences or not rope:
        return None

    for part in (qkv, attention.proj):
        part._scaling.recipes.note(numerics.fp8)
    products = [_ordered(attention, qkv._product()), attention.proj._product(), *mlp._products()]
    qk_norms = _qk_norms(attention, x)
    block = Block(
        heads=core.num_attention_heads,
        kv_heads=core.num_gqa_groups,
        head_size=core.kv_channels,
        **mlp._spec(),
        qkv_bias=len(products[0].bias) > 0,
        projection_bias=len(products[1].bias) > 0,
        mlp_bias=len(products[2].bias) > 0,
        causal=band.causal,
        window=band.window,
        softmax_scale=float(core.softmax_scale or 0),
        qk_norm=QkNorm.PER_HEAD if qk_norms else QkNorm.NONE,
        qk_norm_epsilon=float(qk_norms[0].epsilon) if qk_norms else 0.0,
        qk_norm_follows_rope=not attention.qk_norm_before_rope,
        attention_dropout=float(core.attention_dropout if core.training else 0),
        hidden_dropout=float(layer.hidden_dropout if layer.training else 0),
    )
    gains = [Gain(norm.gain) for norm in qk_norms]
    parts = [qkv._norm(), products[0], *gains, products[1], mlp._norm(), *products[2:]]
    cache = layer._weight_cache.entries(layer, call.is_first_microbatch)
    return run_block(x, block, parts, sequences, rope, numerics, cache)


def _is_untouched(part: torch.nn.Module, kind: type) -> bool:
    """Whether nothing would miss a call of this part, as a hook, a wrapper or FSDP would."""
    return type(part) is kind and not has_hooks(part)


def _has_rms_qk_norms(attention: Any) -> bool:
    norms = attention.q_norm, attention.k_norm
    kind = L2Normalization if attention.qk_norm_type == "L2Normalization" else RMSNorm
    return all([_is_untouched(norm, kind) for norm in norms]) and norms[0].eps == norms[1].eps


def _qk_norms(attention: Any, x: torch.Tensor) -> list[Norm]:
    if attention.qk_norm_type is None:
        return []
    if isinstance(attention.q_norm, RMSNorm):
        return [attention.q_norm._norm(), attention.k_norm._norm()]
    size = attention.core_attention.kv_channels
    gain = x.new_full((size,), size**-0.5, dtype=torch.float32)
    return [Norm(gain, None, attention.q_norm.eps / size)] * 2


def _sequences(x: torch.Tensor, layout: str, mask_type: str, call: Call) -> Sequences | None:
    """None for arguments that the parts would read otherwise, warn of or refuse."""
    mask, ends = call.mask, call.cu_seqlens_q
    if layout == "thd":
        if mask is not None or ends is None:
            return None
        return Sequences(1, len(x), cu_seqlens=packed_starts(ends, len(x), call.max_seqlen))

    batch, length = x.shape[layout.index("b")], x.shape[layout.index("s")]
    dense = Sequences(batch, length, sequence_first=layout == "sbhd" and batch > 1)
    if "padding" not in mask_type:
        return dense if mask is ends is call.cu_seqlens_kv is None else None
    if ends is not None and len(ends) == batch + 1:
        spans = spans_of_ends(ends, length)
    elif ends is None and isinstance(mask, torch.Tensor):
        spans = spans_of_mask(mask, length, batch)
    else:
        return None
    return dense._replace(query_spans=spans, key_spans=spans)


def _rope(attention: Any, sequences: Sequences, call: Call) -> Rope | None:
    angles = call.angles
    if isinstance(angles, tuple) and angles[0] is angles[1]:
        angles = angles[0]
    if angles is None:
        return Rope()
    if isinstance(angles, tuple) or attention.rotary_pos_interleaved:
        return None
    starts = sequences.cu_seqlens
    longest = sequences.length if starts is None else call.max_seqlen or 0
    require_angles(angles, longest, attention.core_attention.kv_channels)
    if starts is not None and len(angles) < sequences.length:
        check((starts.diff() <= len(angles)).all(), "rotary_pos_emb is shorter than a sequence")
    frequencies = frequencies_of(angles)
    return None if frequencies is None else Rope(frequencies)


def _ordered(attention: Any, qkv: Product) -> Product:
    """With the rows of all the queries, then the keys, then the values."""
    if not attention.qkv_weight_interleaved:
        return qkv
    core = attention.core_attention
    groups, size = core.num_gqa_groups, core.kv_channels
    sizes = [core.num_attention_heads // groups * size, size, size]

    def by_kind(rows: torch.Tensor) -> list[torch.Tensor]:
        return [part.flatten(0, 1) for part in rows.unflatten(0, (groups, -1)).split(sizes, 1)]

    biases = by_kind(qkv.bias[0]) if qkv.bias else []
    return qkv._replace(weight=by_kind(qkv.weight[0]), bias=biases)
