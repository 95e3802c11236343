"""A whole transformer block."""

from typing import Any

import torch

from octile._native import in_dtype
from octile.common._options import require_choice, require_defaults
from octile.pytorch import _fused_layer
from octile.pytorch._attention import Mask
from octile.pytorch._autocast import numerics_of
from octile.pytorch._dropout import add_dropped, require_rate
from octile.pytorch._inference import InferenceParams
from octile.pytorch._masks import Window
from octile.pytorch._mlp import LayerNormMLP
from octile.pytorch._module import DeviceLike, Initializer
from octile.pytorch._multihead import Angles, MultiheadAttention
from octile.pytorch._norm import LayerNorm, RMSNorm
from octile.pytorch._parallel import TensorParallel, require_parallel_mode
from octile.pytorch._rng import GetTracker
from octile.pytorch._weight_cache import WeightCache


class TransformerLayer(torch.nn.Module, TensorParallel):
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
        qk_norm_type: str | None = None,
        qk_norm_eps: float = 1e-6,
        qk_norm_before_rope: bool = False,
        layer_number: int | None = None,
        set_parallel_mode: bool = False,
        tp_group: Any = None,
        tp_size: int = 1,
        sequence_parallel: bool = False,
        get_rng_state_tracker: GetTracker = None,
        fuse_wgrad_accumulation: bool = False,
        params_dtype: torch.dtype | None = None,
        device: DeviceLike = None,
        **lacking: Any,
    ) -> None:
        require_defaults("TransformerLayer", lacking)
        require_choice("layer_type", layer_type, ("encoder", "decoder"))
        super().__init__()
        self._join(tp_group, tp_size, sequence_parallel)
        require_parallel_mode("TransformerLayer", self.tp_size, set_parallel_mode)
        self._is_pre_norm_encoder = layer_type == "encoder" and not (
            apply_residual_connection_post_layernorm or output_layernorm
        )
        if parallel_attention_mlp and not self._is_pre_norm_encoder:
            raise ValueError("parallel_attention_mlp needs an encoder whose norms are not moved")
        self.layer_type, self.output_layernorm = layer_type, output_layernorm
        self.parallel_attention_mlp, self.layer_number = parallel_attention_mlp, layer_number
        self.hidden_dropout = require_rate("hidden_dropout", hidden_dropout)
        self._weight_cache = WeightCache()

        placed: dict[str, Any] = {
            "zero_centered_gamma": zero_centered_gamma,
            "sequence_parallel": self.sequence_parallel,
            "params_dtype": params_dtype,
            "device": device,
        }
        common: dict[str, Any] = {
            "normalization": normalization,
            "bias": bias,
            "return_layernorm_output": apply_residual_connection_post_layernorm,
            "init_method": init_method,
            "output_layer_init_method": output_layer_init_method,
            "set_parallel_mode": set_parallel_mode,
            "tp_group": tp_group,
            "tp_size": tp_size,
            "get_rng_state_tracker": get_rng_state_tracker,
            "fuse_wgrad_accumulation": fuse_wgrad_accumulation,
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
                qk_norm_type=qk_norm_type,
                qk_norm_eps=qk_norm_eps,
                qk_norm_before_rope=qk_norm_before_rope,
                layer_number=layer_number,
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
        inference_params: InferenceParams | None = None,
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
        if inference_params is None and _fused_layer.can_fuse(self, x):
            call = _fused_layer.Call(
                *(attention_mask, self_attn_mask_type, window_size, rotary_pos_emb),
                *(cu_seqlens_q, cu_seqlens_kv, max_seqlen_q, is_first_microbatch),
            )
            if (y := _fused_layer.forward(self, x, call)) is not None:
                return y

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
            inference_params=inference_params,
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
        return in_dtype(self.layernorm(x), x.dtype) if self.output_layernorm else x

    def _add(self, residual: torch.Tensor, branch: Any) -> torch.Tensor:
        """A branch that also returns its norm's output has that as its residual."""
        if isinstance(branch, tuple):
            branch, residual = branch
        return add_dropped(residual, branch, self.hidden_dropout if self.training else 0.0)
