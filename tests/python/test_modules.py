"""Each module against its twin, at sizes that 16 does not divide."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import octile.pytorch as te
import twins
from twins import PRECISIONS, TwinTest, Weights, linear, norm, within

WIDTH, HIDDEN, HEADS, SIZE = 40, 52, 4, 16
SHAPE = 3, 11, WIDTH


def layer(**options: Any) -> Any:
    defaults: dict[str, Any] = {
        "hidden_dropout": 0,
        "attention_dropout": 0,
        "attn_input_format": "bshd",
    }
    return te.TransformerLayer(WIDTH, HIDDEN, HEADS, kv_channels=SIZE, **defaults | options)


class Linears(TwinTest):
    def test_linear(self) -> None:
        for precision in PRECISIONS:
            with self.subTest(precision):
                self.assert_matches(te.Linear(37, 21), linear, [(3, 11, 37)], precision)

    def test_split_parameters_and_a_returned_bias(self) -> None:
        def twin(x: Tensor, w: Weights) -> Tensor:
            return torch.cat([linear(x, w, "a_"), linear(x, w, "b_")], -1)

        module = te.Linear(37, 21, parameters_split={"a": 16, "b": 5}, return_bias=True)
        self.assert_matches(module, twin, [(3, 11, 37)], call=lambda x: torch.add(*module(x)))

    def test_saving_the_original_input(self) -> None:
        module = te.Linear(37, 21, save_original_input=True)
        self.assert_matches(module, linear, [(3, 11, 37)], "delayed")

    def test_grouped_linear(self) -> None:
        sizes = [20, 0, 13]

        def twin(x: Tensor, w: Weights) -> Tensor:
            groups = enumerate(x.split(sizes))
            return torch.cat([F.linear(rows, w[f"weight{i}"], w[f"bias{i}"]) for i, rows in groups])

        for precision in ("fp32", "delayed"):
            with self.subTest(precision):
                module = te.GroupedLinear(3, 37, 21)
                self.assert_matches(
                    module, twin, [(33, 37)], precision, lambda x, module=module: module(x, sizes)
                )


class Norms(TwinTest):
    def test_norms(self) -> None:
        for kind, shape in ((te.LayerNorm, 37), (te.RMSNorm, 37), (te.LayerNorm, (11, 37))):
            with self.subTest(kind=kind, shape=shape):
                self.assert_matches(kind(shape), lambda x, w: norm(x, w, ""), [(3, 11, 37)])

    def test_zero_centered_gamma(self) -> None:
        def twin(x: Tensor, w: Weights) -> Tensor:
            return F.layer_norm(x, [37], 1 + w["weight"], w["bias"])

        module = te.LayerNorm(37, zero_centered_gamma=True)
        self.assertFalse(module.weight.any())
        self.assert_matches(module, twin, [(3, 11, 37)], "bf16")

    def test_layer_norm_linear(self) -> None:
        for precision in ("fp32", "delayed"):
            with self.subTest(precision):
                module = te.LayerNormLinear(37, 21)
                self.assert_matches(
                    module, lambda x, w: linear(norm(x, w), w), [(3, 11, 37)], precision
                )


class Mlps(TwinTest):
    def test_activations(self) -> None:
        activations = {
            "gelu": twins.gelu,
            "swiglu": twins.swiglu,
            "srelu": lambda x: x.clamp(min=0) ** 2,
            "geglu": lambda x: twins.gelu(x[..., :HIDDEN]) * x[..., HIDDEN:],
        }
        for name, function in activations.items():
            for precision in ("fp32", "delayed"):
                with self.subTest(name=name, precision=precision):
                    self.assert_matches(
                        te.LayerNormMLP(WIDTH, HIDDEN, activation=name),
                        lambda x, w, function=function: twins.mlp(x, w, function),
                        [SHAPE],
                        precision,
                    )

    def test_a_returned_bias_is_not_added(self) -> None:
        module = te.LayerNormMLP(WIDTH, HIDDEN, return_bias=True)
        self.assert_matches(module, twins.mlp, [SHAPE], call=lambda x: torch.add(*module(x)))


class Blocks(TwinTest):
    def test_every_precision(self) -> None:
        for precision in PRECISIONS:
            with self.subTest(precision):
                self.assert_matches(
                    layer(), lambda x, w: twins.block(x, w, SIZE), [SHAPE], precision
                )

    def test_the_default_layout_has_the_sequence_first(self) -> None:
        def twin(x: Tensor, w: Weights) -> Tensor:
            return twins.block(x.transpose(0, 1), w, SIZE).transpose(0, 1)

        for precision in ("fp32", "delayed"):
            with self.subTest(precision):
                module = te.TransformerLayer(WIDTH, HIDDEN, HEADS, kv_channels=SIZE).eval()
                self.assert_matches(module, twin, [(16, 3, WIDTH)], precision)

    def test_a_hook_on_a_part_is_called(self) -> None:
        module, calls = layer(), []
        module.self_attention.proj.register_forward_hook(lambda *_: calls.append(1))
        self.assert_matches(module, lambda x, w: twins.block(x, w, SIZE), [SHAPE], "delayed")
        self.assertEqual(len(calls), 2)


class BlockOptions(TwinTest):
    def test_llama(self) -> None:
        def turn(x: Tensor) -> Tensor:
            speeds = 10000 ** -(torch.arange(SIZE // 2).double() * 2 / SIZE)
            angles = torch.arange(x.shape[1])[:, None, None] * speeds
            turned = torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles)
            return torch.cat([turned.real, turned.imag], -1)

        options: dict[str, Any] = {
            "normalization": "RMSNorm",
            "activation": "swiglu",
            "bias": False,
        }
        for angles in (None, te.RotaryPositionEmbedding(SIZE)(20)):
            with self.subTest(rotary=angles is not None):
                module = layer(num_gqa_groups=2, **options)
                turning = {} if angles is None else {"turn": turn}
                self.assert_matches(
                    module,
                    lambda x, w, turning=turning: twins.block(x, w, SIZE, twins.swiglu, **turning),
                    [SHAPE],
                    call=lambda x, module=module, angles=angles: module(x, rotary_pos_emb=angles),
                )

    def test_interleaved_weights(self) -> None:
        def twin(x: Tensor, w: Weights) -> Tensor:
            prefix, w = "self_attention.layernorm_qkv.", dict(w)
            for kind in ("weight", "bias"):
                heads = w[prefix + kind].split(SIZE)
                for name, numbers in {
                    "query": (0, 1, 4, 5),
                    "key": (2, 6),
                    "value": (3, 7),
                }.items():
                    w[f"{prefix}{name}_{kind}"] = torch.cat([heads[i] for i in numbers])
            return twins.block(x, w, SIZE)

        for in_parts in (False, True):
            with self.subTest(in_parts=in_parts):
                module = layer(num_gqa_groups=2, fuse_qkv_params=True)
                if in_parts:
                    module.layernorm_mlp.register_forward_hook(lambda *_: None)
                self.assert_matches(module, twin, [SHAPE])

    def test_a_decoder_attends_to_the_encoder(self) -> None:
        def twin(x: Tensor, memory: Tensor, w: Weights) -> Tensor:
            x = x + twins.attention(x, within(w, "self_attention."), SIZE)
            cross = within(w, "inter_attention.")
            q = linear(
                norm(x, cross, "layernorm_query.layer_norm_"), cross, "layernorm_query.query_"
            )
            k, v = (linear(memory, cross, f"key_value.{part}_") for part in ("key", "value"))
            heads = (part.unflatten(-1, (HEADS, SIZE)) for part in (q, k, v))
            x = x + linear(twins.attend(*heads, causal=False), cross, "proj.")
            return x + twins.mlp(x, within(w, "layernorm_mlp."))

        module = layer(layer_type="decoder")
        self.assert_matches(
            module, twin, [SHAPE, (3, 7, WIDTH)], call=lambda x, y: module(x, encoder_output=y)
        )

    def test_a_decoders_positions_and_lengths_reach_its_cross_attention(self) -> None:
        padded = twins.randomized(layer(layer_type="decoder"))
        packed = layer(layer_type="decoder", attn_input_format="thd")
        packed.load_state_dict(padded.state_dict())
        x, memory = twins.random(2, 5, WIDTH), twins.random(2, 5, WIDTH)
        angles = te.RotaryPositionEmbedding(SIZE)(5)

        h = x + padded.self_attention(x, rotary_pos_emb=angles)
        h = h + padded.inter_attention(h, encoder_output=memory, rotary_pos_emb=angles)
        expected = h + padded.layernorm_mlp(h)
        self.assert_close(padded(x, encoder_output=memory, rotary_pos_emb=angles), expected, 1e-5)

        ends = torch.tensor([0, 5, 10], device=x.device)
        options = {"rotary_pos_emb": angles, "cu_seqlens_q": ends, "cu_seqlens_kv": ends}
        y = packed(x.flatten(0, 1), encoder_output=memory.flatten(0, 1), **options)
        self.assert_close(y, expected, 1e-5)

    def test_other_places_for_the_norms_and_residuals(self) -> None:
        def parallel(x: Tensor, w: Weights) -> Tensor:
            attended = twins.attention(x, within(w, "self_attention."), SIZE)
            return x + attended + twins.mlp(x, within(w, "layernorm_mlp."))

        def from_norms(x: Tensor, w: Weights) -> Tensor:
            first, second = within(w, "self_attention."), within(w, "layernorm_mlp.")
            x = norm(x, first, "layernorm_qkv.layer_norm_") + twins.attention(x, first, SIZE)
            return norm(x, second) + twins.mlp(x, second)

        def norm_last(x: Tensor, w: Weights) -> Tensor:
            parts = (linear(x, w, f"self_attention.qkv.{p}_") for p in ("query", "key", "value"))
            attended = twins.attend(*(part.unflatten(-1, (HEADS, SIZE)) for part in parts))
            x = x + linear(attended, w, "self_attention.proj.")
            return norm(x + twins.mlp(x, within(w, "layernorm_mlp.")), w, "layernorm.")

        for option, twin in {
            "parallel_attention_mlp": parallel,
            "apply_residual_connection_post_layernorm": from_norms,
            "output_layernorm": norm_last,
        }.items():
            with self.subTest(option):
                self.assert_matches(layer(**{option: True}), twin, [SHAPE])
