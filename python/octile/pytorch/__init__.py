"""Transformer Engine's PyTorch interface on Octile's layers. See docs/pytorch.md."""

from octile.pytorch import (
    attention,
    distributed,
    fp8,
    graph,
    module,
    optimizers,
    permutation,
    quantization,
    router,
    tensor,
    transformer,
    utils,
)
from octile.pytorch._attention import DotProductAttention
from octile.pytorch._autocast import autocast, fp8_autocast
from octile.pytorch._checkpoint import checkpoint
from octile.pytorch._convert import conversion_report, convert_linears, convert_model
from octile.pytorch._epilogue import linear_with_epilogue
from octile.pytorch._flex_attention import BlockMask, create_block_mask, flex_attention
from octile.pytorch._foreign import load_function
from octile.pytorch._frozen import quantize_frozen
from octile.pytorch._inference import InferenceParams
from octile.pytorch._linear import GroupedLinear, LayerNormLinear, Linear
from octile.pytorch._loss import linear_cross_entropy
from octile.pytorch._mlp import LayerNormMLP
from octile.pytorch._moe import (
    moe_permute,
    moe_permute_and_pad_with_probs,
    moe_permute_with_probs,
    moe_sort_chunks_by_index,
    moe_sort_chunks_by_index_with_probs,
    moe_unpermute,
)
from octile.pytorch._multihead import MultiheadAttention
from octile.pytorch._norm import LayerNorm, RMSNorm
from octile.pytorch._padding import Fp8Padding, Fp8Unpadding
from octile.pytorch._rng import CudaRNGStatesTracker
from octile.pytorch._rotary import RotaryPositionEmbedding
from octile.pytorch._transformer import TransformerLayer
from octile.pytorch.graph import make_graphed_callables
from octile.pytorch.quantization import (
    fp8_model_init,
    get_default_recipe,
    is_fp8_available,
    is_fp8_block_scaling_available,
    is_mxfp8_available,
    is_nvfp4_available,
    quantized_model_init,
)
from octile.pytorch.tensor import QuantizedTensor
from octile.pytorch.utils import get_device_compute_capability, is_bf16_available

__all__ = [
    "BlockMask",
    "CudaRNGStatesTracker",
    "DotProductAttention",
    "Fp8Padding",
    "Fp8Unpadding",
    "GroupedLinear",
    "InferenceParams",
    "LayerNorm",
    "LayerNormLinear",
    "LayerNormMLP",
    "Linear",
    "MultiheadAttention",
    "QuantizedTensor",
    "RMSNorm",
    "RotaryPositionEmbedding",
    "TransformerLayer",
    "attention",
    "autocast",
    "checkpoint",
    "conversion_report",
    "convert_linears",
    "convert_model",
    "create_block_mask",
    "distributed",
    "flex_attention",
    "fp8",
    "fp8_autocast",
    "fp8_model_init",
    "get_default_recipe",
    "get_device_compute_capability",
    "graph",
    "is_bf16_available",
    "is_fp8_available",
    "is_fp8_block_scaling_available",
    "is_mxfp8_available",
    "is_nvfp4_available",
    "linear_cross_entropy",
    "linear_with_epilogue",
    "load_function",
    "make_graphed_callables",
    "module",
    "moe_permute",
    "moe_permute_and_pad_with_probs",
    "moe_permute_with_probs",
    "moe_sort_chunks_by_index",
    "moe_sort_chunks_by_index_with_probs",
    "moe_unpermute",
    "optimizers",
    "permutation",
    "quantization",
    "quantize_frozen",
    "quantized_model_init",
    "router",
    "tensor",
    "transformer",
    "utils",
]
