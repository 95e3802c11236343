"""Masks, score functions and epilogues in Python, against PyTorch in float64."""

import gc
import json
import math
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import bfloat16, float8_e4m3fn, float32

import octile
import octile.language as tl
from jit_case import JitTest, integers, reals
from octile.language.extra import libdevice
from octile.pytorch import create_block_mask, flex_attention, linear_with_epilogue
from twins import DEVICE, error_of

ROOT = Path(__file__).parents[2]


@octile.jit
def sinks_and_window(b, h, q_idx, kv_idx):
    return kv_idx <= q_idx and (kv_idx < 4 or q_idx - kv_idx < 150)


def plain_attention(q, k, v, score_mod=None, mask_mod=None, scale=None):
    """Its functions take whole tensors."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    at = torch.meshgrid(*(torch.arange(n, device=DEVICE) for n in scores.shape), indexing="ij")
    scores = score_mod(scores, *at) if score_mod else scores
    seen = mask_mod(*at) if mask_mod else torch.ones_like(scores, dtype=torch.bool)
    return (scores.masked_fill(~seen, -1e30).softmax(-1) * seen) @ v


def heads(batch, count, length, size, dtype=float32, groups=None, keys=None):
    q = reals(batch, count, length, size, dtype=dtype)
    return q, *(reals(batch, groups or count, keys or length, size, dtype=dtype) for _ in "kv")


class AttentionTest(JitTest):
    def check(self, inputs, ours, theirs):
        """Both are options of an attention. Compares the result and the three gradients."""
        given = [x.detach().requires_grad_() for x in inputs]
        exact = [x.detach().double().requires_grad_() for x in inputs]
        actual, expected = flex_attention(*given, **ours), plain_attention(*exact, **theirs)
        seed = torch.randn_like(actual)
        results = actual, *torch.autograd.grad(actual, given, seed)
        wanted = expected, *torch.autograd.grad(expected, exact, seed.double())
        for result, reference in zip(results, wanted, strict=True):
            self.assertLess(error_of(result, reference), 2e-5 if actual.dtype == float32 else 0.012)


class Masks(AttentionTest):
    def test_a_window_with_sinks_and_a_soft_cap(self):
        @octile.jit
        def soft_cap(score, b, h, q_idx, kv_idx):
            return 2 * libdevice.tanh(score / 2)

        mask = create_block_mask(sinks_and_window, None, None, 600, 600, DEVICE)
        self.assertAlmostEqual(mask.sparsity(), 100 * 11 / 25)
        theirs = {
            "score_mod": lambda s, *_: 2 * (s / 2).tanh(),
            "mask_mod": lambda b, h, q, k: (k <= q) & ((k < 4) | (q - k < 150)),
        }
        for dtype in (float32, bfloat16):
            ours = {"score_mod": soft_cap, "block_mask": mask, "enable_gqa": True}
            self.check(heads(2, 2, 600, 20, dtype, groups=1), ours, theirs)

    def test_hidden_blocks_are_not_read(self):
        q, k, v = heads(1, 1, 640, 8)
        mask = create_block_mask(sinks_and_window, 1, 1, 640, 640, DEVICE)
        expected = flex_attention(q, k, v, block_mask=mask)
        v[:, :, 128:256] = math.nan  # which even a weight of zero would let through
        actual = flex_attention(q, k, v, block_mask=mask)
        self.assertTrue(torch.equal(actual[:, :, 512:], expected[:, :, 512:]))

    def test_a_mask_may_read_tensors_the_sequence_and_the_head(self):
        documents = integers(0, 3, 2, 300, dtype=torch.int64).sort().values
        is_real = torch.arange(300, device=DEVICE) < 290

        @octile.jit
        def same_document(b, h, q_idx, kv_idx):
            if h == 0:
                return is_real[kv_idx] and documents[b][q_idx] == documents[b, kv_idx]
            return kv_idx < q_idx - 130  # so the first block of queries sees nothing

        def plain(b, h, q, k):
            same = is_real[k] & (documents[b, q] == documents[b, k])
            return torch.where(h == 0, same, k < q - 130)

        mask = create_block_mask(same_document, 2, 2, 200, 300, DEVICE)
        inputs = heads(2, 2, 200, 8, keys=300)
        self.check(inputs, {"block_mask": mask, "scale": 0.5}, {"mask_mod": plain, "scale": 0.5})
        with self.assertRaisesRegex(ValueError, r"is for \[2, 2, 200, 300\], not for \[1, 2, 200"):
            flex_attention(*(x[:1] for x in inputs), block_mask=mask)
        with self.assertRaisesRegex(ValueError, "reads `h`, so H cannot be None"):
            create_block_mask(same_document, 2, None, 200, 300, DEVICE)
        documents[0] = 0
        with self.assertRaisesRegex(ValueError, "has changed; call create_block_mask again"):
            flex_attention(*inputs, block_mask=mask)

    def test_a_mask_may_hide_everything(self):
        @octile.jit
        def nothing(b, h, q_idx, kv_idx):
            return False

        leaves = [x.requires_grad_() for x in heads(1, 1, 130, 8)]
        y = flex_attention(*leaves, block_mask=create_block_mask(nothing, 1, 1, 130, 130, DEVICE))
        for result in (y, *torch.autograd.grad(y.sum(), leaves)):
            self.assertEqual(result.count_nonzero(), 0)


class ScoreFunctions(AttentionTest):
    def test_biases_from_tensors(self):
        slopes, by_distance, gain = reals(2).abs(), reals(2, 160)[:, ::2], reals(1)[0]

        @octile.jit
        def biased(score, b, h, q_idx, kv_idx, gain=gain):
            distance = q_idx - kv_idx
            return score * gain - slopes[h] * abs(distance) + by_distance[h, distance]

        def plain(s, b, h, q, k):
            return s * gain - slopes[h] * (q - k).abs() + by_distance[h, q - k]

        self.check(heads(2, 2, 40, 8), {"score_mod": biased}, {"score_mod": plain})
        slopes = slopes.clone().requires_grad_()
        with self.assertRaisesRegex(NotImplementedError, "gradient of a tensor .* 'slopes'"):
            flex_attention(*heads(2, 2, 40, 8), biased)

    def test_each_function_has_its_derivative(self):
        @octile.jit
        def applied(score, b, h, q_idx, kv_idx):
            return chosen.function(score)

        inputs, chosen = heads(1, 1, 24, 8), SimpleNamespace()
        pairs = [
            (getattr(libdevice, name), getattr(torch, name))
            for name in ("sin", "cos", "tanh", "erf", "abs", "exp", "expm1", "ceil")
        ]
        for name in ("log", "log2", "log10", "log1p", "sqrt", "rsqrt"):
            both = getattr(libdevice, name), getattr(torch, name)
            pairs.append([lambda x, f=f: f(x * x + 0.5) for f in both])
        pairs += [
            (lambda x: libdevice.tan(x / 8), lambda x: (x / 8).tan()),
            (lambda x: tl.sigmoid(x * 60), lambda x: (x * 60).sigmoid()),
            (lambda x: (1 - x) / (2 + x * x), lambda x: (1 - x) / (2 + x * x)),
            (lambda x: tl.clamp(-x, -0.5, 1.0), lambda x: (-x).clamp(-0.5, 1)),
            (lambda x: tl.where(x > 1, tl.sqrt(x), x), lambda x: x.where(x <= 1, x.abs().sqrt())),
            (lambda x: libdevice.pow(tl.abs(x) + 1, x / 4), lambda x: (x.abs() + 1) ** (x / 4)),
            (lambda x: tl.sqrt(tl.maximum(x, 0.0)), lambda x: x.relu().sqrt()),
            (lambda x: libdevice.copysign(x + 1, -1.0), lambda x: -(x + 1).abs()),
        ]
        for number, (chosen.function, plain) in enumerate(pairs):
            with self.subTest(number):
                theirs = {"score_mod": lambda score, *_, plain=plain: plain(score)}
                self.check(inputs, {"score_mod": applied}, theirs)

    def test_a_large_finite_score_hides_a_key(self):
        @octile.jit
        def near(score, b, h, q_idx, kv_idx):
            return tl.where(tl.abs(q_idx - kv_idx) < 9, score, -1e10)

        plain = {"mask_mod": lambda b, h, q, k: (q - k).abs() < 9}
        self.check(heads(1, 1, 300, 8), {"score_mod": near}, plain)

    def test_autocast_chooses_the_type(self):
        q, k, v = heads(1, 1, 20, 8)
        with torch.autocast(DEVICE, bfloat16):
            y = flex_attention(q, k, v.bfloat16())
        self.assertEqual(y.dtype, bfloat16)
        self.assertLess(error_of(y, plain_attention(q, k, v)), 0.012)

    def test_bad_calls_name_the_cause(self):
        @octile.jit
        def ported(score, b, h, q_idx, kv_idx):
            return torch.tanh(score)

        q, k, v = heads(1, 4, 20, 8, groups=2)
        for arguments, error, cause in (
            ((k, k, v, ported), octile.CompilationError, "torch.tanh cannot run in a kernel"),
            ((q, k, v), ValueError, "as many heads, or with enable_gqa"),
            ((k, k, v[..., :4]), ValueError, "of one batch and head size"),
            ((k, k, v.half()), TypeError, "expected one type"),
            ((k, k, v, lambda score, *_: score), TypeError, "under @octile.jit"),
            ((k, k, v, sinks_and_window), octile.CompilationError, r"takes \(score, b, h, q_idx"),
            ((k, k, v, None, q > 0), TypeError, "Octile's create_block_mask"),
            ((k, k, v, None, None, 0.0), ValueError, "scale must be positive"),
        ):
            with self.subTest(cause), self.assertRaisesRegex(error, cause):
                flex_attention(*arguments)

    def test_a_captured_tensor_goes_with_its_function(self):
        def attend(bias):
            @octile.jit
            def biased(score, b, h, q_idx, kv_idx):
                return score + bias[q_idx, kv_idx]

            flex_attention(*heads(1, 1, 4, 8), biased)
            return weakref.ref(bias)

        gc.disable()
        self.addCleanup(gc.enable)
        self.assertIsNone(attend(reals(4, 4))())

    def test_torch_compile_steps_around_it(self):
        q, k, v = heads(1, 1, 20, 8)
        mask = create_block_mask(sinks_and_window, None, None, 20, 20, DEVICE)
        model = torch.compile(lambda x: flex_attention(x + 1, k, v, None, mask), backend="eager")
        expected = F.scaled_dot_product_attention(q + 1, k, v, is_causal=True)
        self.assertLess(error_of(model(q), expected), 2e-5)


class Epilogues(JitTest):
    def test_each_kind_of_operand_and_type(self):
        @octile.jit
        def fused(x, factor, per_tensor, per_row, per_column, residual):
            x = x * factor * per_tensor * per_row + per_column
            return residual + (x if x > 0 else x / 4)

        operands = 0.1, reals(1)[0], reals(2, 35, 1), reals(50).half(), reals(35, 50).bfloat16()
        for dtype, out, allowed in (
            (float32, None, 1e-5),
            (bfloat16, float32, 1e-5),
            (float8_e4m3fn, None, 0.004),
            (float8_e4m3fn, float8_e4m3fn, 0.04),
        ):
            x, weight = reals(2, 35, 72).to(dtype), reals(50, 72).to(dtype)
            y = linear_with_epilogue(x, weight, fused, *operands, out_dtype=out)
            inner = x.double() @ weight.double().T * math.prod(operands[:3]) + operands[3]
            self.assertLess(error_of(y, operands[4] + F.leaky_relu(inner, 0.25)), allowed)
            self.assertEqual(y.dtype, out or (float32 if dtype == float32 else bfloat16))
        self.assertEqual(linear_with_epilogue(x[:, :0], weight, fused, *[1] * 5).shape, (2, 0, 50))

    def test_bad_calls_name_the_cause(self):
        @octile.jit
        def biased(x, unused):
            return x + bias[0]

        x, bias = reals(4, 8), reals(4)
        for arguments, error, cause in (
            ((x, x, biased, 0), octile.CompilationError, "cannot capture 'bias'; pass it"),
            ((x, x, biased), octile.CompilationError, "missing a required argument: 'unused'"),
            ((x, x, biased.fn, 0), TypeError, "under @octile.jit"),
            ((x, x.T, biased, 0), ValueError, r"expected \[..., K\] and \[N, K\]"),
            ((x, x, biased, bias.int()), TypeError, "a tensor of floats, not torch.int32"),
            ((x, x, biased, reals(5)), RuntimeError, "must match"),
            ((x, x.clone().requires_grad_(), biased, 0), NotImplementedError, "gradient"),
        ):
            with self.subTest(cause), self.assertRaisesRegex(error, cause):
                linear_with_epilogue(*arguments)


class Refusals(JitTest):
    def test_each_names_the_file_the_line_and_the_cause(self):
        for body, cause in (
            ("return score + tl.sum(tl.arange(0, 4))", "lacks tiles in score_mod"),
            ("return score + tl.program_id(0)", "lacks tl.program_id in score_mod"),
            ("for i in range(h): score *= 2", "lacks a loop that is no tl.static_range"),
            ("while score > 1: score /= 2", "lacks `while`"),
            ("print('score', score)", "lacks print"),
            ("return tl.load(h.to(tl.pointer_type(tl.float32)))", "lacks pointers"),
            ("return tl.exp(table[h])", "tensor that needs 1 more indices"),
            ("return score + table[h, h, h]", "3 indices are too many"),
            ("return score + table[h, score]", "an index is an integer"),
            ("return score + table.sum()", "lacks a captured tensor's 'sum'"),
            ("return score + doubles[h]", "lacks tensors of torch.float64"),
            (
                "return (score.to(tl.int32, bitcast=True) | 1).to(tl.float32, bitcast=True)",
                "lacks the derivative of a bitcast",
            ),
            ("return score > 0", "score_mod returns a number, not int1"),
        ):
            source = f"def function(score, b, h, q_idx, kv_idx):\n    {body}\n"
            names = {"table": reals(2, 2), "doubles": reals(2).double()}
            place = f"function.py:{1 if 'returns' in cause else 2}: "
            with (
                self.subTest(body),
                self.assertRaisesRegex(octile.CompilationError, f"{place}.*{cause}"),
            ):
                flex_attention(
                    *heads(1, 1, 4, 8), self.function_in_file("function", source, **names)
                )


class AheadOfTime(JitTest):
    """What the examples run is recorded, compiled for Hopper, and found in a frozen cache."""

    def test_the_examples(self):
        folder = self.new_folder()
        shapes, cache = folder / "shapes.json", folder / "cache"

        def run(*command, **variables):
            environment = os.environ | {"OCTILE_CACHE_DIR": str(cache), **variables}
            result = subprocess.run(command, env=environment, capture_output=True, text=True)
            self.assertEqual(result.returncode, 0, result.stderr)
            return result.stdout + result.stderr

        script = "import runpy, sys; [runpy.run_path(path) for path in sys.argv[1:]]"
        examples = (ROOT / "examples" / name for name in ("softmax.py", "flex_attention.py"))
        output = run(sys.executable, "-c", script, *examples, OCTILE_RECORD=str(shapes))
        self.assertIn("attention skips 56% of the blocks", output)
        ops = "kernel attention_block_lists attention_forward attention_backward gemm"
        self.assertEqual([entry["op"] for entry in json.loads(shapes.read_text())], ops.split())

        package = Path(octile.__file__).parent
        warmup = package / "bin/octile", "warmup", "--shapes", shapes, "--arch=sm_90a", "--json"
        run(*warmup)
        self.assertIn('"compiled":0', run(*warmup, OCTILE_CACHE_FROZEN="1"))

        texts = (file.read_text(errors="replace") for file in cache.rglob("*.octile"))
        found = (re.search(r"^ptx=(\w+).*?^(\.version.*)", text, re.M | re.S) for text in texts)
        kernels = dict(parts.groups() for parts in found if parts)
        self.assertIn("softmax", kernels)
        for assembler in (ROOT / "build/assemblers").glob("*est"):
            for name in ("attention_forward", "attention_backward", "gemm"):
                (source := folder / f"{name}.ptx").write_text(kernels[name])
                log = run(assembler, "-v", "-arch=sm_90a", source, "-o", f"{source}.cubin")
                self.assertIn(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill", log)
                self.assertNotIn("(C75", log)
