"""The stack of blocks, which decides for each call which of them run fused."""

import sys
import warnings
from typing import Any

import torch
from torch._dynamo import symbolic_convert
from torch._subclasses import FakeTensor

from octile.pytorch._autocast import Numerics
from octile.pytorch._block import Rope
from octile.pytorch._hub.batch import Batch, rope_of, sequences_of
from octile.pytorch._hub.override import Override
from octile.pytorch._hub.parts import is_hooked, is_patched

_ATTENTIONS = "eager", "sdpa", "flex_attention"


class FusedDecoder(Override):
    config: Any

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = self._by_name(args, kwargs)
        if self._wants_cache(given):
            return super().forward(*args, **kwargs)
        # For unfused blocks too, since `transformers` sees no packed sequences beside a cache.
        given["use_cache"] = False
        batch = self._batch(given)
        if batch is None:
            return super().forward(**given)
        given["octile_batch"] = batch
        if batch.is_all_fused:
            # A mask of four axes passes for a finished one, so none is built for nothing.
            given["attention_mask"] = _tokens_of(given).new_empty(0, 0, 0, 0)
        return super().forward(**given)

    def note_layer_types(self) -> None:
        types = getattr(self.config, "layer_types", None) or []
        for block, layer_type in zip(self._blocks(), types, strict=False):
            if getattr(block, "_layer_type", layer_type) != layer_type:
                block.note_layer_type(layer_type)

    def _blocks(self) -> Any:
        return getattr(self, self._family.blocks)

    def _wants_cache(self, given: dict[str, Any]) -> bool:
        """The config's default is for generation, and training would only throw the cache away."""
        asked = given.get("use_cache")
        by_default = asked is None and self.config.use_cache and not self.training
        return bool(asked or by_default or given.get("past_key_values") is not None)

    def _batch(self, given: dict[str, Any]) -> Batch | None:
        if (given.get("input_ids") is None) == (given.get("inputs_embeds") is None):
            return None  # for the stock decoder to refuse
        if reason := self._obstacle(given):
            self._note_unfused(reason)
            return None
        tokens, position_ids = _tokens_of(given), given.get("position_ids")
        x = given.get("inputs_embeds")
        if x is None:  # something that has the embeddings' type
            x = tokens.new_empty(0, dtype=next(self.parameters()).dtype)
        numerics = self._octile._numerics(x)

        fused, is_all_fused = self._fused_blocks(numerics)
        if not fused:
            return None

        shape = tokens.shape[0], tokens.shape[1]
        mask, is_flash = given.get("attention_mask"), "flash" in self.config._attn_implementation
        sequences = sequences_of(shape, mask, position_ids, packs_under_mask=is_flash)
        if sequences is None:
            self._note_unfused("padding lies between real tokens")
            return None
        if position_ids is None:
            position_ids = torch.arange(shape[1], device=x.device)[None]
        ropes = self._ropes(list(fused.values()), x, position_ids)
        return Batch(sequences, ropes, list(fused), is_all_fused)

    def _fused_blocks(self, numerics: Numerics) -> tuple[dict[int, Any], bool]:
        """Those that are to run fused, by their numbers, and whether that is all of them."""
        types = getattr(self.config, "layer_types", None) or []
        fused: dict[int, Any] = {}
        unfused: list[int | None] = []
        self.note_layer_types()
        for place, block in enumerate(self._blocks()):  # or wrappers, which pass attributes on
            if not hasattr(block, "obstacle"):
                self._note_unfused("it is not converted")
                unfused.append(None)
                continue
            number, reason = block._number(), block.obstacle(numerics)
            # The stock decoder goes by a block's place, which pruning or reordering changes.
            if not reason and types[place : place + 1] != types[number : number + 1]:
                reason = "its layer_idx and its place have different layer_types"
            if reason:
                self._note_unfused(reason)
                unfused.append(number)
            else:
                fused[number] = block
        # A Batch knows blocks by their numbers, and a copy of a block keeps its number.
        return {n: block for n, block in fused.items() if n not in unfused}, not unfused

    def _obstacle(self, given: dict[str, Any]) -> str | None:
        config, tokens = self.config, _tokens_of(given)
        for key in "output_attentions", "output_router_logits":
            if given.get(key) or (given.get(key) is None and getattr(config, key, False)):
                return f"{key} is set"
        attention = config._attn_implementation
        if attention not in _ATTENTIONS and "flash" not in str(attention):
            return f"its attention is '{attention}'"
        if is_patched(self._stock.forward):
            return "the decoder's forward() was replaced"
        if is_patched(self._attention_function(attention)):
            return f"the function for '{attention}' attention was replaced"
        if given.get("is_causal", getattr(config, "is_causal", None)) is False:
            return "its attention is not causal"
        if given.get("encoder_hidden_states") is not None:
            return "it attends to an encoder"
        rotary = self._modules.get("rotary_emb")
        if rotary and (
            type(rotary).__module__ != self._stock.__module__
            or is_hooked(rotary)
            or is_patched(type(rotary).forward)
        ):
            return "its rotary embedding has a hook, or is of another kind"

        is_batch = tokens.dim() == (3 if given.get("input_ids") is None else 2) and tokens.numel()
        if not is_batch or tokens.device.type not in ("cpu", "cuda", "meta"):
            return "its input is no batch of sequences on a CPU or a GPU"
        mask, position_ids = given.get("attention_mask"), given.get("position_ids")
        if mask is not None and getattr(mask, "shape", None) != tokens.shape[:2]:
            return "attention_mask is not [batch, length]"
        if position_ids is not None and position_ids.shape[1:] != tokens.shape[1:2]:
            return "position_ids is not [batch, length]"
        if position_ids is None and given.get("cu_seq_lens_q") is not None:
            return "its packed sequences have no position_ids"
        for tensor in mask, position_ids:
            if tensor is not None and tensor.device != tokens.device:
                return "attention_mask or position_ids is on another device"
            if tensor is not None and (tensor.is_meta or isinstance(tensor, FakeTensor)):
                return "attention_mask or position_ids has no values"
            if tensor is not None and _is_one_graph():
                return "a single graph cannot read attention_mask or position_ids"
            if tensor is not None and tensor.is_cuda and torch.cuda.is_current_stream_capturing():
                return "a CUDA graph cannot read attention_mask or position_ids"
        return None

    def _attention_function(self, name: str) -> Any:
        source = sys.modules[self._stock.__module__]
        if name == "eager":
            return source.eager_attention_forward
        return source.ALL_ATTENTION_FUNCTIONS.get(name)

    def _ropes(
        self, blocks: list[Any], x: torch.Tensor, positions: torch.Tensor
    ) -> dict[str | None, Rope]:
        rotary: Any = self._modules.get("rotary_emb")
        types = dict.fromkeys([block._layer_type for block in blocks])
        if rotary and isinstance(rotary.rope_type, dict):
            return {kind: rope_of(rotary, kind, x, positions) for kind in types}
        return dict.fromkeys(types, rope_of(rotary, None, x, positions) if rotary else Rope())

    def _note_unfused(self, reason: str) -> None:
        if self.training and torch.is_grad_enabled() and not torch.compiler.is_compiling():
            warnings.warn(f"a block trains unfused, which is slower, since {reason}", stacklevel=1)


@torch.compiler.assume_constant_result
def _is_one_graph() -> bool:
    """Whether a tracer is at work that may not stop for a tensor's values."""
    dynamo = getattr(symbolic_convert.tls, "current_tx", None)
    return bool(dynamo.one_graph) if dynamo else torch.compiler.is_compiling()


def _tokens_of(given: dict[str, Any]) -> torch.Tensor:
    ids: torch.Tensor | None = given.get("input_ids")
    return given["inputs_embeds"] if ids is None else ids
