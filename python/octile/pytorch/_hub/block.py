"""A decoder layer that runs as one C++ TransformerLayer."""

import sys
from typing import Any

import torch

from octile.pytorch._autocast import Numerics
from octile.pytorch._block import ACTIVATIONS, Block, Rope, run_block
from octile.pytorch._hub import parts
from octile.pytorch._hub.batch import Batch
from octile.pytorch._hub.layers import Experts
from octile.pytorch._hub.override import Override
from octile.pytorch._layer import Gain, Part, Product

_LARGEST_HEAD, _HEAD_MULTIPLE = 256, 8
_MOST_EXPERTS = 1024
# Of a family's module. Its attention calls them, so replacing one changes every block.
_FUNCTIONS = "apply_rotary_pos_emb", "rotate_half"


class FusedBlock(Override):
    """It reads its children anew at each call, since adapters and hooks come and go."""

    _PRODUCTS = 4

    # The decoder keeps it up to date. A graph that read the block's number instead would guard on
    # it, and blocks that are compiled one by one could not share that graph.
    _layer_type: str | None = None

    def forward(
        self,
        hidden_states: torch.Tensor,
        *args: Any,
        octile_batch: Batch | None = None,
        **kwargs: Any,
    ) -> Any:
        if octile_batch is None or not (octile_batch.is_all_fused or self._is_in(octile_batch)):
            return super().forward(hidden_states, *args, **kwargs)
        if torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling():
            # torch.export cannot load a no_grad region, as the stock RoPE is, that nothing reads.
            for table in kwargs.get("position_embeddings") or ():
                torch.ops.aten._assert_tensor_metadata(table, dtype=table.dtype)
        products = self._products()
        return run_block(
            hidden_states,
            self._block(products),
            self._parts(products),
            octile_batch.sequences,
            octile_batch.ropes[self._layer_type] if self._has_rope() else Rope(),
            self._octile._numerics(hidden_states),
            fast_accumulation=True,
        )

    def obstacle(self, numerics: Numerics | None = None) -> str | None:
        """Why the fused layer would not compute what the children do, if there is a reason."""
        if "forward" in vars(self) or parts.is_patched(self._stock.forward):
            return "its forward() was replaced"
        source = sys.modules[self._stock.__module__]
        for name in _FUNCTIONS:
            if parts.is_patched(getattr(source, name, None)):
                return f"{name} was replaced"
        attention, mlp, family = self._attention(), self._mlp(), self._family
        if self._forward_pre_hooks and parts.may_change_arguments(self, family.has_positional_mask):
            return "it has a hook that could change its mask or its RoPE"
        norms = [self._modules[name] for name in family.pre_norms + family.post_norms]
        if not all(map(self._is_stock, [attention, mlp, *norms])):
            return "its attention, its MLP or a norm has a hook, or is of another kind"
        qk_norms = self._qk_norms()
        if not all(map(self._is_stock, qk_norms)):
            return "a QK norm has a hook, or is of another kind"
        for norm in qk_norms + (norms if family.gain_offset else []):
            if isinstance(norm, torch.nn.LayerNorm):
                return "a LayerNorm has replaced one of its norms"
        for group in norms, qk_norms:
            if not all(map(parts.is_plain_norm, group)):
                return "a norm lacks its gain or its bias"
            if any(_setting_of(norm) != _setting_of(group[0]) for norm in group):
                return "its norms differ in their kind or their epsilon"
        if attention.head_dim > _LARGEST_HEAD or attention.head_dim % _HEAD_MULTIPLE:
            return f"its heads have a size of {attention.head_dim}"
        if not attention.is_causal:
            return "its attention is not causal"
        if self._has_experts() and (reason := self._experts_obstacle()):
            return reason
        activation = self._activation()
        if parts.activation_of(activation) is None or parts.is_hooked(activation):
            return f"its activation is {type(activation).__name__}, or has a hook"
        dropouts = self._dropouts()
        for dropout in *dropouts, attention._modules.get("attn_dropout"):
            if dropout is not None and not parts.is_plain_dropout(dropout):
                return "a dropout has a hook, or is of another kind"
        if len({_rate(dropout) for dropout in dropouts}) > 1:
            return "its two dropouts differ"

        linears = self._linears()
        for modules in linears:
            if reason := parts.product_obstacle(modules):
                return reason
        if len({parts.has_bias(modules[0]) for modules in linears[2:]}) > 1:
            return "only some of its MLP's Linears have a bias"
        # A frozen BF16 weight would round a small update away. FP8's rounding falls at random.
        is_bf16 = numerics and not numerics.fp8 and numerics.working != torch.float32
        if is_bf16 and any(parts.adapters_of(module) for modules in linears for module in modules):
            return "adapters are fused in FP8 and in FP32, but not in BF16"
        return None

    def note_layer_type(self, layer_type: str) -> None:
        """A wrapper passes a call on, but would keep an attribute that is set on it."""
        self._layer_type = layer_type

    def _experts_obstacle(self) -> str | None:
        mlp = self._mlp()
        if not isinstance(mlp.experts, Experts) or not all(map(self._is_stock, mlp.children())):
            return "its router or its experts have a hook, or are not converted"
        if mlp.gate.num_experts > _MOST_EXPERTS:
            return f"it has {mlp.gate.num_experts} experts"
        if mlp.training and getattr(mlp, "jitter_noise", 0):
            return "its router has jitter"
        return None

    def _is_stock(self, module: torch.nn.Module) -> bool:
        kind = module._stock if isinstance(module, Override) else type(module)
        is_known = kind.__module__ == self._stock.__module__ or kind is torch.nn.LayerNorm
        return is_known and not parts.is_hooked(module) and not parts.is_patched(kind.forward)

    def _attention(self) -> Any:
        return self._modules[self._family.attention]

    def _mlp(self) -> Any:
        return self._modules["mlp"]

    def _number(self) -> int | None:
        """None if a wrapper hides it."""
        return getattr(self._attention(), "layer_idx", None)

    def _is_in(self, batch: Batch) -> bool:
        return self._number() in batch.fused

    def _has_rope(self) -> bool:
        return bool(self._attention().__dict__.get("use_rope", True))

    def _has_experts(self) -> bool:
        return "experts" in self._mlp()._modules

    def _dropouts(self) -> list[Any]:
        found = []
        for path in self._family.dropouts:  # faster than get_submodule()
            module: Any = self
            for name in path.split("."):
                module = module._modules[name]
            found.append(module)
        return found

    def _activation(self) -> Any:
        mlp = self._mlp()
        return getattr(mlp.experts if self._has_experts() else mlp, self._family.activation)

    def _qk_norms(self) -> list[Any]:
        attention = self._attention()
        return [attention.q_norm, attention.k_norm] if self._family.qk_norm else []

    def _linears(self) -> list[list[Any]]:
        """The modules of each product, but for those of experts."""
        family = self._family
        owners = [(self._attention(), family.qkv), (self._attention(), (family.projection,))]
        if not self._has_experts():
            owners += (self._mlp(), family.fc1), (self._mlp(), (family.fc2,))
        return [[owner._modules[name] for name in names] for owner, names in owners]

    def _products(self) -> list[Product]:
        scaling = self._octile._scaling
        products = [
            parts.product_of(modules, scaling, i) for i, modules in enumerate(self._linears())
        ]
        if self._has_experts():
            gate, experts = self._mlp().gate, self._mlp().experts
            products.append(Product([gate.weight], [], None))
            for number, stack in (2, experts.gate_up_proj), (3, experts.down_proj):
                products.append(Product([stack.flatten(0, 1)], [], scaling, number))
        return products

    def _parts(self, products: list[Product]) -> list[Part]:
        family = self._family
        pre, post = (
            [parts.norm_of(getattr(self, name), family.gain_offset) for name in names]
            for names in (family.pre_norms, family.post_norms)
        )
        gains = [Gain(parts.norm_of(norm, family.gain_offset).gain) for norm in self._qk_norms()]
        qkv, projection, *mlp = products
        return [*pre[:1], qkv, *gains, projection, *post[:1], *pre[1:], *mlp, *post[1:]]

    def _block(self, products: list[Product]) -> Block:
        attention, family = self._attention(), self._family
        config, size = attention.config, attention.head_dim
        qkv, projection, *_, fc2 = products
        heads = projection.weight[0].shape[1] // size
        # With "sdpa", `transformers` leaves the cap out, and converting is to change no result.
        cap_key = None if config._attn_implementation == "sdpa" else family.attention_cap
        qk_norms = self._qk_norms()
        block = Block(
            heads=heads,
            kv_heads=(sum(map(len, qkv.weight)) // size - heads) // 2,
            head_size=size,
            hidden=fc2.weight[0].shape[1],
            activation=ACTIVATIONS.index(parts.activation_of(self._activation())),
            gated=family.gated,
            qkv_bias=len(qkv.bias) > 0,
            projection_bias=len(projection.bias) > 0,
            mlp_bias=len(fc2.bias) > 0,
            window=family.window(config, self._layer_type) or 0,
            # The usual scale goes unnamed, as in the problems that have tuned kernels.
            softmax_scale=0.0 if attention.scaling == size**-0.5 else float(attention.scaling),
            soft_cap=float(getattr(config, cap_key) or 0) if cap_key else 0.0,
            qk_norm=family.qk_norm,
            qk_norm_epsilon=parts.epsilon_of(qk_norms[0]) if qk_norms else 0.0,
            pre_norm=len(family.pre_norms) > 0,
            post_norm=len(family.post_norms) > 0,
            residual_scale=float(self.__dict__.get("residual_multiplier", 1)),
            attention_dropout=_attention_rate(attention),
            hidden_dropout=_rate(self._dropouts()[0]) if family.dropouts else 0.0,
        )
        if not self._has_experts():
            return block
        gate = self._mlp().gate
        normalizes = bool(getattr(gate, "norm_topk_prob", True))
        return block._replace(
            experts=gate.num_experts, top_k=gate.top_k, normalizes_routing=normalizes
        )


def _setting_of(norm: torch.nn.Module) -> tuple[bool, float]:
    """What the C++ layer has one of, for all its norms."""
    return isinstance(norm, torch.nn.LayerNorm), parts.epsilon_of(norm)


def _rate(dropout: Any) -> float:
    return float(getattr(dropout, "p", 0) if dropout.training else 0)


def _attention_rate(attention: Any) -> float:
    dropout = attention._modules.get("attn_dropout")  # GPT-2's
    rate = attention.attention_dropout if dropout is None else getattr(dropout, "p", 0)
    return float(rate if attention.training else 0)
