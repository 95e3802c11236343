"""Attention with its projections."""

from typing import Any, TypeAlias

import torch
import torch.nn.functional as F

from octile.common._options import require_defaults
from octile.pytorch._attention import DotProductAttention, Mask
from octile.pytorch._inference import InferenceParams
from octile.pytorch._layer import Norm
from octile.pytorch._linear import LayerNormLinear, Linear, with_extras
from octile.pytorch._masks import Window
from octile.pytorch._module import DeviceLike, Initializer
from octile.pytorch._norm import LayerNorm, RMSNorm, normalize
from octile.pytorch._parallel import TensorParallel, require_parallel_mode
from octile.pytorch._qk_norm import new_qk_norm
from octile.pytorch._rng import GetTracker
from octile.pytorch._rotary import apply_rotary_pos_emb, require_angles

# One table for both, or the queries' and the keys'.
Angles: TypeAlias = torch.Tensor | tuple[torch.Tensor, torch.Tensor] | None


class MultiheadAttention(torch.nn.Module, TensorParallel):
    """proj(attention(qkv(x))), and then proj's bias and the norm's output if asked."""

    qk_norm_type: str | None = None

    def __init__(
        self,
        hidden_size: int,
        num_attention_heads: int,
        kv_channels: int | None = None,
        attention_dropout: float = 0.1,
        layernorm_epsilon: float = 1e-5,
        *,
        num_gqa_groups: int | None = None,
        attn_mask_type: str = "causal",
        window_size: Window = None,
        attention_type: str = "self",
        qkv_format: str = "sbhd",
        input_layernorm: bool = False,
        normalization: str = "LayerNorm",
        zero_centered_gamma: bool = False,
        bias: bool = True,
        return_bias: bool = False,
        return_layernorm_output: bool = False,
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
        require_defaults("MultiheadAttention", lacking)
        super().__init__()
        if kv_channels is None:
            if num_attention_heads < 1 or hidden_size % num_attention_heads:
                raise ValueError(f"{num_attention_heads} heads cannot share {hidden_size} features")
            kv_channels = hidden_size // num_attention_heads
        self._join(tp_group, tp_size, sequence_parallel)
        require_parallel_mode("MultiheadAttention", self.tp_size, set_parallel_mode)
        parallel: dict[str, Any] = {
            "tp_group": tp_group,
            "tp_size": tp_size,
            "sequence_parallel": sequence_parallel,
            "get_rng_state_tracker": get_rng_state_tracker,
        }
        core = DotProductAttention(
            *(num_attention_heads, kv_channels, num_gqa_groups),
            *(attention_dropout, qkv_format, attn_mask_type),
            window_size=window_size,
            attention_type=attention_type,
            layer_number=layer_number,
            **parallel,
        )
        self.attention_type, self.input_layernorm = attention_type, input_layernorm
        self.return_bias = return_bias
        self.return_layernorm_output = return_layernorm_output and input_layernorm
        self.qkv_weight_interleaved = qkv_weight_interleaved and fuse_qkv_params
        self.rotary_pos_interleaved = rotary_pos_interleaved
        self.layer_number = layer_number
        self.qk_norm_type, self.qk_norm_before_rope = qk_norm_type, qk_norm_before_rope
        self.q_norm, self.k_norm = (
            new_qk_norm(qk_norm_type, kv_channels, qk_norm_eps, params_dtype, device) for _ in "qk"
        )

        column, row = ("column", "row") if set_parallel_mode else (None, None)
        common: dict[str, Any] = {
            "bias": bias,
            "fuse_wgrad_accumulation": fuse_wgrad_accumulation,
            "params_dtype": params_dtype,
            "device": device,
            **parallel,
        }

        def projection(sizes: dict[str, int], normed: bool, split: bool = True) -> torch.nn.Module:
            shape = hidden_size, sum(sizes.values())
            own = {**common, "init_method": init_method, "parallel_mode": column}
            own["parameters_split"] = sizes if split and not fuse_qkv_params else None
            if not normed:
                return Linear(*shape, **own)
            return LayerNormLinear(
                *shape,
                layernorm_epsilon,
                normalization=normalization,
                zero_centered_gamma=zero_centered_gamma,
                return_layernorm_output=return_layernorm_output,
                **own,
            )

        query = {"query": num_attention_heads * kv_channels}
        key_value = dict.fromkeys(
            ("key", "value"), core.num_gqa_groups * self.tp_size * kv_channels
        )
        if attention_type == "self":
            self._first = "layernorm_qkv" if input_layernorm else "qkv"
            self.add_module(self._first, projection(query | key_value, input_layernorm))
        else:
            self._first = "layernorm_query" if input_layernorm else "query_layer"
            self.add_module(self._first, projection(query, input_layernorm, split=input_layernorm))
            self.key_value = projection(key_value, normed=False)
        self.core_attention = core
        self.proj = Linear(
            query["query"],
            hidden_size,
            return_bias=return_bias,
            init_method=output_layer_init_method,
            parallel_mode=row,
            **common,
        )

    def forward(
        self,
        hidden_states: torch.Tensor,
        attention_mask: Mask = None,
        encoder_output: torch.Tensor | None = None,
        attn_mask_type: str | None = None,
        *,
        window_size: Window = None,
        is_first_microbatch: bool | None = None,
        rotary_pos_emb: Angles = None,
        inference_params: InferenceParams | None = None,
        cu_seqlens_q: torch.Tensor | None = None,
        cu_seqlens_kv: torch.Tensor | None = None,
        max_seqlen_q: int | None = None,
        max_seqlen_kv: int | None = None,
        **lacking: Any,
    ) -> Any:
        require_defaults("MultiheadAttention", lacking)
        if (encoder_output is None) != (self.attention_type == "self"):
            raise ValueError("cross-attention, and only that, takes an encoder_output")
        if inference_params is not None and encoder_output is not None:
            raise NotImplementedError("Octile lacks inference_params in cross-attention")
        core = self.core_attention
        heads, groups = core.num_attention_heads, core.num_gqa_groups
        projected, normed = getattr(self, self._first)(hidden_states, is_first_microbatch), None
        if self.return_layernorm_output:
            projected, normed = projected
        if encoder_output is None:
            q, k, v = self._split_heads(projected, [heads, groups, groups])
            if cu_seqlens_kv is None:
                cu_seqlens_kv, max_seqlen_kv = cu_seqlens_q, max_seqlen_q
        else:
            q = projected.unflatten(-1, (heads, -1))
            k, v = self._split_heads(
                self.key_value(encoder_output, is_first_microbatch), [groups] * 2
            )

        if self.qk_norm_type and self.qk_norm_before_rope:
            q, k = self._normalize_heads(q, k)
        if rotary_pos_emb is not None:
            angles = (
                rotary_pos_emb
                if isinstance(rotary_pos_emb, (tuple, list))
                else (rotary_pos_emb,) * 2
            )
            q = self._rotate(q, angles[0], cu_seqlens_q, max_seqlen_q, inference_params)
            k = self._rotate(k, angles[1], cu_seqlens_kv, max_seqlen_kv, inference_params)
        if self.qk_norm_type and not self.qk_norm_before_rope:
            q, k = self._normalize_heads(q, k)
        attended = core(
            *(q, k, v, attention_mask),
            attn_mask_type=attn_mask_type,
            window_size=window_size,
            cu_seqlens_q=cu_seqlens_q,
            cu_seqlens_kv=cu_seqlens_kv,
            max_seqlen_q=max_seqlen_q,
            max_seqlen_kv=max_seqlen_kv,
            inference_params=inference_params,
        )
        y = self.proj(attended, is_first_microbatch)
        y, bias = y if self.return_bias else (y, None)
        return with_extras(y, bias, normed)

    def _split_heads(self, features: torch.Tensor, counts: list[int]) -> list[torch.Tensor]:
        """The last axis of a projection as so many heads of each kind: [..., count, head size]."""
        core = self.core_attention
        # Interleaved, each group has its queries, its key and its value before the next group's.
        runs = core.num_gqa_groups if self.qkv_weight_interleaved else 1
        by_run = features.unflatten(-1, (runs, sum(counts) // runs, core.kv_channels))
        return [part.flatten(-3, -2) for part in by_run.split([n // runs for n in counts], -2)]

    def _normalize_heads(
        self, q: torch.Tensor, k: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        def normalized(x: torch.Tensor, module: Any) -> torch.Tensor:
            if self.tp_size == 1 or not isinstance(module, LayerNorm | RMSNorm):
                return module(x)
            gain, bias, eps = module._norm()  # which the heads of all ranks share
            bias = None if bias is None else self._replicated(bias)
            return normalize(x, Norm(self._replicated(gain), bias, eps))

        return normalized(q, self.q_norm), normalized(k, self.k_norm)

    def _rotate(
        self,
        x: torch.Tensor,
        angles: torch.Tensor,
        cu_seqlens: torch.Tensor | None,
        longest: int | None,
        cache: InferenceParams | None,
    ) -> torch.Tensor:
        layout, starts = self.core_attention.qkv_format, None
        if cache is not None:
            step = cache._step_on(x.device)
            require_angles(angles, step.longest, x.shape[-1])
            cu_seqlens, starts = step.cu_seqlens_q, step.start_positions
            if layout != "thd":  # padding may lie beyond the table
                starts = starts[: x.shape[layout.index("b")]]
                angles = F.pad(angles, (0, 0, 0, 0, 0, 0, 0, x.shape[layout.index("s")]))
        elif layout == "thd":
            require_angles(angles, longest or 0, x.shape[-1])
        return apply_rotary_pos_emb(
            x, angles, layout, starts, self.rotary_pos_interleaved, cu_seqlens=cu_seqlens
        )
