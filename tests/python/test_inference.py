"""The KV cache against whole sequences, and RoPE and QK norms against their formulas."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import octile.pytorch as te
from octile.pytorch.attention.rope import apply_rotary_pos_emb
from twins import DEVICE, TwinTest, attend, linear, random, randomized


def turned(x: Tensor, start: int = 0) -> Tensor:
    """RoPE on [..., length, heads, size], as a product of complex numbers."""
    length, half = x.shape[-3], x.shape[-1] // 2
    rates = 10000.0 ** -(torch.arange(half, device=x.device) / half)
    angles = torch.arange(start, start + length, device=x.device)[:, None, None] * rates
    z = torch.complex(x[..., :half], x[..., half:]) * torch.exp(1j * angles)
    return torch.cat([z.real, z.imag], -1)


class KvCache(TwinTest):
    # "a" ends, "c" takes its row, and then the rows change places.
    STEPS = ({"a": 3, "b": 5}, {"a": 1, "b": 1}, {"b": 1, "c": 5}, {"c": 1, "b": 1})

    def test_steps_equal_whole_sequences(self) -> None:
        angles = te.RotaryPositionEmbedding(8)(8)
        for layout, window in (("bshd", None), ("sbhd", (2, 0)), ("thd", None)):
            options: dict[str, Any] = {"qkv_format": layout, "window_size": window}
            layers = [
                randomized(te.MultiheadAttention(32, 4, num_gqa_groups=2, **options)).eval()
                for _ in range(2)
            ]
            texts = {name: random(8, 32) for name in "abc"}
            wholes = {}
            for name, text in texts.items():
                x = text if layout == "thd" else text.unsqueeze(layout.index("b"))
                ends = torch.tensor([0, 8], device=DEVICE) if layout == "thd" else None
                for layer in layers:
                    x = layer(x, rotary_pos_emb=angles, cu_seqlens_q=ends)
                wholes[name] = x.view(8, 32)

            cache, done = te.InferenceParams(3, 8, 2, 8, torch.float32), dict.fromkeys("abc", 0)
            for step in self.STEPS:
                spans = {name: slice(done[name], done[name] + n) for name, n in step.items()}
                done |= {name: span.stop for name, span in spans.items()}
                new = [texts[name][span] for name, span in spans.items()]
                x = torch.nn.utils.rnn.pad_sequence(new, batch_first=layout == "bshd")
                x = torch.cat(new) if layout == "thd" else x
                cache.pre_step(step)
                for layer in layers:
                    x = layer(x, rotary_pos_emb=angles, inference_params=cache)
                rows = x.split([*step.values()]) if layout == "thd" else x.unbind(layout.index("b"))
                with self.subTest(layout=layout, step=step):
                    self.assert_close(
                        [row[:n] for row, n in zip(rows, step.values(), strict=True)],
                        [wholes[name][span] for name, span in spans.items()],
                        1e-4,
                    )

    def test_a_layer_decodes_and_misuse_is_refused(self) -> None:
        layer = randomized(te.TransformerLayer(32, 64, 4, layer_number=1)).eval()
        cache, x = te.InferenceParams(2, 16, 4, 8, torch.float32), random(16, 2, 32)
        with self.assertRaisesRegex(RuntimeError, "pre_step"):
            layer(x, inference_params=cache)
        parts = []
        for part in x.split(15):
            cache.pre_step({0: len(part), 1: len(part)})
            parts.append(layer(part, inference_params=cache))
        self.assert_close(torch.cat(parts), layer(x), 1e-4)
        self.assertEqual(list(cache.cache_manager.cache), [1])
        with self.assertRaisesRegex(NotImplementedError, "inference_params"):
            parts[0].sum().backward()
        with self.assertRaisesRegex(ValueError, "max_sequence_length"):
            cache.pre_step({0: 1})
        cache.reset()
        cache.pre_step({0: 4, 1: 4})
        with self.assertRaisesRegex(ValueError, "announced"):
            layer(x[:3], inference_params=cache)


class Rope(TwinTest):
    def test_each_layout_from_its_start_positions(self) -> None:
        x, angles = random(2, 5, 3, 8), te.RotaryPositionEmbedding(8)(12)
        starts, ends = (torch.tensor(n, device=DEVICE) for n in ([7, 2], [0, 5, 10]))
        expected = torch.stack([turned(x[0], 7), turned(x[1], 2)])
        for actual in (
            apply_rotary_pos_emb(x, angles, "bshd", starts),
            apply_rotary_pos_emb(x.transpose(0, 1), angles, "sbhd", starts).transpose(0, 1),
            apply_rotary_pos_emb(x.flatten(0, 1), angles, "thd", starts, cu_seqlens=ends),
        ):
            self.assert_close(actual, expected, 1e-5)
        self.assert_close(apply_rotary_pos_emb(x, angles, "bshd", fused=True), turned(x), 1e-5)

    def test_interpolation_stretches_as_far_as_it_must(self) -> None:
        plain, stretched = te.RotaryPositionEmbedding(8), te.RotaryPositionEmbedding(8, 1.0, 2, 16)
        self.assert_close(stretched(32), plain(32) / 2, 1e-6)
        self.assert_close(stretched(64), plain(64) / 4, 1e-6)

    def test_qk_norms_on_either_side_of_it(self) -> None:
        angles = te.RotaryPositionEmbedding(8)(16)
        norms: dict[str, Any] = {
            "RMSNorm": lambda x, w, n: F.rms_norm(x, (8,), w[n + "_norm.weight"], 0.1),
            "LayerNorm": lambda x, w, n: F.layer_norm(
                x, (8,), w[n + "_norm.weight"], None, 0.1
            ).add(w[n + "_norm.bias"]),
            "L2Normalization": lambda x, w, n: x / (x.square().sum(-1, True) + 0.1).sqrt(),
        }
        for (kind, norm), before in zip(norms.items(), (False, True, False), strict=True):

            def twin(x: Tensor, w: Any, norm: Any = norm, before: bool = before) -> Tensor:
                q, k, v = (
                    linear(x, w, f"qkv.{part}_").unflatten(-1, (4, 8))
                    for part in ("query", "key", "value")
                )
                q, k = (
                    turned(norm(y, w, name)) if before else norm(turned(y), w, name)
                    for y, name in ((q, "q"), (k, "k"))
                )
                return linear(attend(q, k, v), w, "proj.")

            module: Any = te.MultiheadAttention(
                *(32, 4, 8, 0),
                qkv_format="bshd",
                qk_norm_type=kind,
                qk_norm_eps=0.1,
                qk_norm_before_rope=before,
            )
            with self.subTest(kind):
                call = functools.partial(module, rotary_pos_emb=angles)
                self.assert_matches(module, twin, [(2, 16, 32)], call=call)
