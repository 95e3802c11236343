"""Where each family's modules keep what a block needs. docs/families.md lists the families."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from octile.pytorch._block import QkNorm


def _no_window(config: Any, layer_type: str | None) -> int | None:
    return None


def _window_everywhere(config: Any, layer_type: str | None) -> int | None:
    window: int | None = config.sliding_window
    return window


def _window_by_type(config: Any, layer_type: str | None) -> int | None:
    return config.sliding_window if layer_type == "sliding_attention" else None


class Family(NamedTuple):
    """The defaults are Llama's."""

    # Classes.
    block: str
    decoder: str
    language_model: str

    # Children of the decoder.
    blocks: str = "layers"
    final_norm: str = "norm"
    # Of a block. A pair has attention's and then the MLP's.
    attention: str = "self_attn"
    pre_norms: tuple[str, ...] = ("input_layernorm", "post_attention_layernorm")
    post_norms: tuple[str, ...] = ()
    dropouts: tuple[str, ...] = ()
    # Of its attention.
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    projection: str = "o_proj"
    # Of its MLP.
    fc1: tuple[str, ...] = ("gate_proj", "up_proj")
    fc2: str = "down_proj"
    activation: str = "act_fn"

    has_positional_mask: bool = False  # in the call of a block
    gated: bool = True
    qk_norm: QkNorm = QkNorm.NONE
    gain_offset: int = 0  # a norm's gain is its weight plus this
    window: Callable[[Any, str | None], int | None] = _no_window
    # Keys of the config.
    attention_cap: str | None = None
    logit_cap: str | None = None
    logit_divisor: str | None = None


def _family(prefix: str, **differences: Any) -> Family:
    classes = Family(prefix + "DecoderLayer", prefix + "Model", prefix + "ForCausalLM")
    return classes._replace(**differences)


_GEMMA = {
    "pre_norms": ("input_layernorm", "pre_feedforward_layernorm"),
    "post_norms": ("post_attention_layernorm", "post_feedforward_layernorm"),
    "gain_offset": 1,
    "window": _window_by_type,
    "logit_cap": "final_logit_softcapping",
}

# By their packages in transformers.models.
_FAMILIES = {
    "gpt2": Family(
        *("GPT2Block", "GPT2Model", "GPT2LMHeadModel"),
        blocks="h",
        final_norm="ln_f",
        attention="attn",
        pre_norms=("ln_1", "ln_2"),
        dropouts=("attn.resid_dropout", "mlp.dropout"),
        qkv=("c_attn",),
        projection="c_proj",
        fc1=("c_fc",),
        fc2="c_proj",
        activation="act",
        has_positional_mask=True,
        gated=False,
    ),
    "llama": _family("Llama"),
    "mistral": _family("Mistral", window=_window_everywhere),
    "mixtral": _family("Mixtral", window=_window_everywhere),
    "qwen2": _family("Qwen2", window=_window_by_type),
    "qwen3": _family("Qwen3", window=_window_by_type, qk_norm=QkNorm.PER_HEAD),
    "qwen3_moe": _family("Qwen3Moe", window=_window_everywhere, qk_norm=QkNorm.PER_HEAD),
    "gemma2": _family("Gemma2", **_GEMMA, attention_cap="attn_logit_softcapping"),
    "gemma3": _family("Gemma3", **_GEMMA, decoder="Gemma3TextModel", qk_norm=QkNorm.PER_HEAD),
    "phi3": _family(
        "Phi3",
        window=_window_everywhere,
        dropouts=("resid_attn_dropout", "resid_mlp_dropout"),
        qkv=("qkv_proj",),
        fc1=("gate_up_proj",),
        activation="activation_fn",
    ),
    "smollm3": _family("SmolLM3", window=_window_by_type),
    "olmo2": _family(
        "Olmo2",
        pre_norms=(),
        post_norms=("post_attention_layernorm", "post_feedforward_layernorm"),
        qk_norm=QkNorm.ACROSS_HEADS,
    ),
    "granite": _family("Granite", logit_divisor="logits_scaling"),
}
_BY_SOURCE = {
    f"transformers.models.{name}.modeling_{name}": family for name, family in _FAMILIES.items()
}


def family_of(kind: type[torch.nn.Module]) -> Family | None:
    """Of a class that `transformers` itself defines. Its modules differed before version 5."""
    family = _BY_SOURCE.get(kind.__module__)
    if family is None or int(sys.modules["transformers"].__version__.partition(".")[0]) < 5:
        return None
    decoder = getattr(sys.modules[kind.__module__], family.decoder)
    # Until a family could record its outputs, its blocks returned tuples.
    return family if decoder._can_record_outputs else None
