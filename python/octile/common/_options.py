"""Transformer Engine's options that Octile does not implement. See docs/transformer-engine.md."""

from collections.abc import Collection, Mapping
from typing import Any

# Each with the values that ask for nothing. A class that has one of them names it as a parameter.
LACKING: dict[str, tuple[Any, ...]] = {
    # Parallelism within a layer.
    "tp_group": (None,),
    "tp_size": (1,),
    "parallel_mode": (None,),
    "sequence_parallel": (False,),
    "cp_group": (None,),
    "cp_size": (1,),
    "cp_rank": (0,),
    "cp_global_ranks": (None,),
    "cp_stream": (None,),
    "cp_comm_type": ("p2p",),
    "get_rng_state_tracker": (None,),
    "rng_tracker_name": (None,),
    "distribute_saved_activations": (False,),
    "symmetric_ar_type": (None,),
    "ub_tp_comm_overlap": (False,),
    "ub_overlap_ag": (False,),
    "ub_overlap_rs": (False,),
    "ub_overlap_rs_dgrad": (False,),
    "ub_bulk_dgrad": (False,),
    "ub_bulk_wgrad": (False,),
    "return_layernorm_output_gathered": (False,),
    # Gradients and parameters.
    "fuse_wgrad_accumulation": (False,),
    "delay_wgrad_compute": (False,),
    "single_grouped_weight": (False,),
    "single_grouped_bias": (False,),
    "use_grouped_tensor": (None, False),
    "checkpoint": (False,),
    "amsgrad": (False,),
    "capturable": (False,),
    "store_param_remainders": (False,),
    "wd_after_momentum": (False,),
    # CUDA graphs.
    "_order": (None,),
    "_num_layers_per_chunk": (None,),
    "_reuse_graph_input_output_buffers": (False,),
    "retain_graph_in_backward": (False,),
    "pre_warmup_hook": (None,),
    "post_warmup_hook": (None,),
    # Attention and the layers around it.
    "bottom_right_diagonal": (None,),
    "enc_dec_bottom_right_diagonal": (None,),
    "softmax_type": ("vanilla",),
    "return_max_logit": (False,),
    "core_attention_bias_type": ("no_bias",),
    "core_attention_bias": (None,),
    "num_splits": (1,),
    "alibi_slopes": (None,),
    "inference_params": (None,),
    "custom_cache_manager": (None,),
    "qk_norm_type": (None,),
    "qk_norm_eps": (1e-6,),
    "qk_norm_before_rope": (False,),
    "cu_seqlens_q_padded": (None,),
    "cu_seqlens_kv_padded": (None,),
    "pad_between_seqs": (None, False),
    "drop_path_rate": (0,),
    "activation_params": (None,),
    # FP8.
    "fp8_output": (False,),
    "fp8_grad": (False,),
    "fp8_dpa": (False,),
    "fp8_mha": (False,),
    "interval": (1,),
    "override_linear_precision": ((False, False, False),),
    "backward_override": (None,),
    "scaling_factor_compute_algo": (None,),
    "use_power_2_scales": (False,),
    "enable_2d_quantization": (False,),
    "row_scaled_activation": (False,),
    "nvfp4_4over6": ("none",),
}

# These only tune or label Transformer Engine's own code, so any value gives the same results.
HINTS = frozenset(
    {
        "cache_quantized_params",
        "checkpoint_core_attention",
        "fast_zero_fill",
        "layer_number",
        "materialize_master_grads",
        "micro_batch_size",
        "name",
        "seq_length",
        "set_parallel_mode",
        "ub_name",
    }
)


def require_defaults(owner: str, options: Mapping[str, Any]) -> None:
    """Raises, by name, for an option that is unknown or that asks for what Octile lacks."""
    for name, value in options.items():
        if name in HINTS:
            continue
        if name not in LACKING:
            raise TypeError(f"{owner} got an unexpected keyword argument '{name}'")
        is_plain = value is None or isinstance(value, (int, float, str, tuple))
        if not is_plain or value not in LACKING[name]:
            raise NotImplementedError(
                f"{owner}: Octile lacks the option '{name}', which must be {LACKING[name][0]!r}"
            )


def require_choice(
    name: str, value: Any, choices: Collection[str], lacking: Collection[str] = ()
) -> None:
    if value in lacking:
        raise NotImplementedError(f"Octile lacks {name}={value!r}")
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
