"""A whole transformer block."""

from typing import Any

import torch

from octile.common._options import require_choice, require_defaults
from octile.pytorch._attention import DotProductAttention, Mask
from octile.pytorch._autocast import Numerics, numerics_of
from octile.pytorch._dropout import add_dropped, require_rate
from octile.pytorch._layer import Product, run_layer
from octile.pytorch._linear import LayerNormLinear, Linear
from octile.pytorch._masks import Band, Window
from octile.pytorch._mlp import FUSED_ACTIVATIONS, LayerNormMLP
from octile.pytorch._module import DeviceLike, Initializer, has_hooks
from octile.pytorch._multihead import Angles, MultiheadAttention
from octile.pytorch._native import in_dtype
from octile.pytorch._norm import LayerNorm, RMSNorm
from octile.pytorch._weight_cache import WeightCache


class TransformerLayer(torch.nn.Module):
    """h = x + dropout(attention(norm(x))), and then h + dropout(mlp(norm(h)))."""

    def __init__(
        self,
        hidden_size: int,
        ffn_hidden_size: int,
        num_attention_heads: int,
        num_gqa_groups: int | None = None,
        layernorm_epsilon: float = 1e-5,
        hidden_dropout: float = 0.1,
        attention_dropout: float = 0.1,
        *,
        kv_channels: int | None = None,
        self_attn_mask_type: str = "causal",
        window_size: Window = None,
        enc_dec_attn_mask_type: str = "no_mask",
        enc_dec_window_size: Window = None,
        attn_input_format: str = "sbhd",
        layer_type: str = "encoder",
        activation: str = "gelu",
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        bias: bool = True,
        apply_residual_connection_post_layernorm: bool = False,
        output_layernorm: bool = False,
        parallel_attention_mlp: bool = False,
        fuse_qkv_params: bool = False,
        qkv_weight_interleaved: bool = True,
        rotary_pos_interleaved: bool = False,
        init_method: Initializer | None = None,
        output_layer_init_method: Initializer | None = None,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("TransformerLayer", lacking)
        require_choice("layer_type", layer_type, ("encoder", "decoder"))
        super().__init__()
        self._is_pre_norm_encoder = layer_type == "encoder" and not (
            apply_residual_connection_post_layernorm or output_layernorm
        )
        if parallel_attention_mlp and not self._is_pre_norm_encoder:
            raise ValueError("parallel_attention_mlp needs an encoder whose norms are not moved")
        self.layer_type, self.output_layernorm = layer_type, output_layernorm
        self.parallel_attention_mlp = parallel_attention_mlp
        self.hidden_dropout = require_rate("hidden_dropout", hidden_dropout)
        self._weight_cache = WeightCache()

        placed: dict[str, Any] = {
            "zero_centered_gamma": zero_centered_gamma,
            "params_dtype": params_dtype,
            "device": device,
        }
        common: dict[str, Any] = {
            "normalization": normalization,
            "bias": bias,
            "return_layernorm_output": apply_residual_connection_post_layernorm,
            "init_method": init_method,
            "output_layer_init_method": output_layer_init_method,
            **placed,
        }

        def attention(
            kind: str, mask_type: str, window: Window, input_layernorm: bool
        ) -> MultiheadAttention:
            return MultiheadAttention(
                *(hidden_size, num_attention_heads, kv_channels),
                *(attention_dropout, layernorm_epsilon),
                num_gqa_groups=num_gqa_groups,
                attn_mask_type=mask_type,
                window_size=window,
                attention_type=kind,
                qkv_format=attn_input_format,
                input_layernorm=input_layernorm,
                fuse_qkv_params=fuse_qkv_params,
                qkv_weight_interleaved=qkv_weight_interleaved,
                rotary_pos_interleaved=rotary_pos_interleaved,
                **common,
            )

        self.self_attention = attention(
            "self", self_attn_mask_type, window_size, not output_layernorm
        )
        if layer_type == "decoder":
            self.inter_attention = attention(
                "cross", enc_dec_attn_mask_type, enc_dec_window_size, True
            )
        self.layernorm_mlp = LayerNormMLP(
            hidden_size, ffn_hidden_size, layernorm_epsilon, activation=activation, **common
        )
        if output_layernorm:
            norm = RMSNorm if normalization == "RMSNorm" else LayerNorm
            self.layernorm = norm(hidden_size, layernorm_epsilon, **placed)

    @torch.compiler.disable
    def forward(
        self,
        hidden_states: torch.Tensor,
        attention_mask: Mask = None,
        self_attn_mask_type: str | None = None,
        *,
        window_size: Window = None,
        encoder_output: torch.Tensor | None = None,
        enc_dec_attn_mask: Mask = None,
        enc_dec_attn_mask_type: str | None = None,
        enc_dec_window_size: Window = None,
        is_first_microbatch: bool | None = None,
        rotary_pos_emb: Angles = None,
        cu_seqlens_q: torch.Tensor | None = None,
        cu_seqlens_kv: torch.Tensor | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        **lacking: Any,
    ) -> torch.Tensor:
        require_defaults("TransformerLayer", lacking)
        if (encoder_output is None) != (self.layer_type == "encoder"):
            raise ValueError(
                "a layer of the type 'decoder', and only that, takes an encoder_output"
            )
        x = in_dtype(hidden_states, numerics_of(hidden_states).result)
        is_plain = attention_mask is rotary_pos_emb is cu_seqlens_q is cu_seqlens_kv is None
        if is_plain and self._can_fuse(x, self_attn_mask_type):
            numerics = self._shared_numerics(x)
            if numerics.working == x.dtype:  # or else the residual stream would lose precision
                return self._forward_fused(x, numerics, window_size, is_first_microbatch)

        for_both_attentions = {
            "is_first_microbatch": is_first_microbatch,
            "rotary_pos_emb": rotary_pos_emb,
            "cu_seqlens_q": cu_seqlens_q,
            "max_seqlen_q": max_seqlen_q,
        }
        encoders = {"cu_seqlens_kv": cu_seqlens_kv, "max_seqlen_kv": max_seqlen_kv}
        # Self-attention's keys have the queries' lengths. Without those, it says what is amiss.
        own = encoders if cu_seqlens_q is None else {}
        attended = self.self_attention(
            x,
            attention_mask,
            attn_mask_type=self_attn_mask_type,
            window_size=window_size,
            **for_both_attentions,
            **own,
        )
        if self.parallel_attention_mlp:
            return self._add(x, attended + self.layernorm_mlp(x, is_first_microbatch))
        x = self._add(x, attended)
        if encoder_output is not None:
            crossed = self.inter_attention(
                *(x, enc_dec_attn_mask, encoder_output, enc_dec_attn_mask_type),
                window_size=enc_dec_window_size,
                **for_both_attentions,
                **encoders,
            )
            x = self._add(x, crossed)
        x = self._add(x, self.layernorm_mlp(x, is_first_microbatch))
        return self.layernorm(x) if self.output_layernorm else x

    def _add(self, residual: torch.Tensor, branch: Any) -> torch.Tensor:
        """A branch that also returns its norm's output has that as its residual."""
        if isinstance(branch, tuple):
            branch, residual = branch
        return add_dropped(residual, branch, self.hidden_dropout if self.training else 0.0)

    def _can_fuse(self, x: torch.Tensor, mask_type: str | None) -> bool:
        """Whether the C++ TransformerLayer computes the same as the parts would."""
        if not self._is_pre_norm_encoder or self.parallel_attention_mlp or x.dim() != 3:
            return False
        attention, mlp = self.self_attention, self.layernorm_mlp
        if not _is_untouched(attention, MultiheadAttention) or not _is_untouched(mlp, LayerNormMLP):
            return False
        core, qkv = attention.core_attention, attention.layernorm_qkv
        return (
            _is_untouched(core, DotProductAttention)
            and _is_untouched(qkv, LayerNormLinear)
            and _is_untouched(attention.proj, Linear)
            and (mask_type or core.attn_mask_type) == "causal"
            and core.qkv_format != "thd"
            and core.kv_channels % 8 == 0
            and core.softmax_scale is None
            and not (core.training and core.attention_dropout)
            and not (self.training and self.hidden_dropout)
            and mlp.activation in FUSED_ACTIVATIONS
            and mlp.eps == qkv.eps
        )

    def _shared_numerics(self, x: torch.Tensor) -> Numerics:
        attention = self.self_attention
        numerics = self.layernorm_mlp._numerics(x)
        for part in (attention.layernorm_qkv, attention.proj):
            part._scaling.last_fp8 = numerics.fp8
        return numerics

    def _forward_fused(
        self, x: torch.Tensor, numerics: Numerics, window: Window, is_first_microbatch: bool | None
    ) -> torch.Tensor:
        attention, mlp = self.self_attention, self.layernorm_mlp
        core, qkv = attention.core_attention, attention.layernorm_qkv
        parts = [qkv._norm(), self._ordered(qkv._product()), attention.proj._product()]
        batch, length = (x.shape[core.qkv_format.index(axis)] for axis in "bs")
        band = Band.of("causal", core.window_size if window is None else window, same_lengths=True)
        return run_layer(
            "transformer_layer",
            x,
            [*parts, mlp._norm(), *mlp._products()],
            numerics,
            self._weight_cache.entries(self, is_first_microbatch),
            heads=core.num_attention_heads,
            kv_heads=core.num_gqa_groups,
            head_size=core.kv_channels,
            window=band.window,
            batch=batch,
            length=length,
            sequence_first=core.qkv_format == "sbhd" and batch > 1,
            **mlp._spec(),
        )

    def _ordered(self, qkv: Product) -> Product:
        """With the rows of all the queries, then the keys, then the values."""
        if not self.self_attention.qkv_weight_interleaved:
            return qkv
        core = self.self_attention.core_attention
        groups, size = core.num_gqa_groups, core.kv_channels
        sizes = [core.num_attention_heads // groups * size, size, size]

        def by_kind(rows: torch.Tensor) -> list[torch.Tensor]:
            return [part.flatten(0, 1) for part in rows.unflatten(0, (groups, -1)).split(sizes, 1)]

        biases = by_kind(qkv.bias[0]) if qkv.bias else []
        return qkv._replace(weight=by_kind(qkv.weight[0]), bias=biases)


def _is_untouched(part: torch.nn.Module, kind: type) -> bool:
    """Whether nothing would miss a call of this part, as a hook, a wrapper or FSDP would."""
    return type(part) is kind and not has_hooks(part)
