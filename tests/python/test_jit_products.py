"""Products in Python kernels: their pipelines and their precision."""

import itertools

import torch

import octile
import octile.language as tl
from jit_case import JitTest, integers, ptx_of, reals, zeros
from octile.language.extra import libdevice
from test_jit_launch import _increment, blocks
from twins import DEVICE


@octile.jit
def _matmul(a, b, c, n, k, b_down, b_across, STAGES: tl.constexpr = None):
    rows, terms = tl.arange(0, 128)[:, None], tl.arange(0, 64)
    columns = tl.program_id(0) * 128 + tl.arange(0, 128)[None, :]
    a += rows * k + terms[None, :]
    b += terms[:, None] * b_down + columns % n * b_across
    total = tl.zeros((128, 128), tl.int32 if a.dtype.element_ty.is_int() else tl.float32)
    for left in tl.range(0, k, 64, num_stages=STAGES):
        is_inside = terms < k - left
        total = tl.dot(tl.load(a, is_inside[None, :], 0), tl.load(b, is_inside[:, None], 0), total)
        a, b = a + 64, b + 64 * b_down
    tl.store(c + rows * n + columns, total, columns < n)


@octile.jit
def _attend(q, k, v, out, length):
    first = tl.program_id(0) * 128
    queries, total = q.load([first, 0]), tl.zeros((128, 64), tl.float32)
    largest, weight = tl.full((128, 1), -1e9, tl.float32), tl.zeros((128, 1), tl.float32)
    for key in range(0, length, 64):
        scores = tl.dot(queries, k.load([key, 0]).T)
        raised = tl.maximum(largest, tl.max(scores, 1, keep_dims=True))
        powers, fade, largest = tl.exp(scores - raised), tl.exp(largest - raised), raised
        weight = weight * fade + tl.sum(powers, 1, keep_dims=True)
        total = tl.dot(powers.to(tl.float16), v.load([key, 0]), total * fade)
    out.store([first, 0], total / weight)


class Products(JitTest):
    def test_a_loop_over_pointers_is_pipelined(self):
        for dtype, by_rows in itertools.product(
            (torch.bfloat16, torch.float8_e4m3fn, torch.int8, torch.float32), (True, False)
        ):
            if DEVICE == "cuda" and torch.cuda.get_device_capability() < (8, 9):
                self.skipTest("no FP8")
            a, b = integers(-3, 4, 128, 336, dtype=dtype), integers(-3, 4, 336, 144, dtype=dtype)
            b, c = b if by_rows else b.T.contiguous().T, zeros(128, 144)
            _matmul[(2,)](a, b, c, 144, 336, *b.stride(), num_warps=8)
            self.assertEqual(c.tolist(), (a.double() @ b.double()).tolist())

        arguments = a.half(), b.half().contiguous(), c, 144, 336, 144, 1
        for options, pending in ({"num_stages": 4}, 2), ({"num_stages": 4, "STAGES": 5}, 3):
            ptx = ptx_of(_matmul, *arguments, **options)
            self.assertIn(f"cp.async.wait_group {pending}", ptx)
            # Each thread copies 8 vectors of `a` and 8 of `b` in each stage, and `a` alone in the
            # loop for negative columns.
            self.assertEqual(ptx.count("cp.async.cg"), 16 * (pending + 2) + 8)
            self.assertNotIn(" mma.sync", ptx)

    def test_alignment_that_comes_from_memory_is_tested_as_the_kernel_runs(self):
        @octile.jit
        def gram(table, c):
            a = tl.load(table).to(tl.pointer_type(tl.float16))
            i = tl.arange(0, 64)
            a += i[:, None] * tl.load(table + 1) + i[None, :]
            total = tl.zeros((64, 64), tl.float32)
            for _ in range(3):
                tile = tl.load(a)
                total, a = tl.dot(tile, tile.T, total), a + 64
            tl.store(c + i[:, None] * 64 + i[None, :], total)

        c = zeros(64, 64)
        for width, first in (200, 8), (200, 1), (201, 0):
            a = integers(-3, 4, 64, width).half()[:, first : first + 192]
            table = torch.tensor([a.data_ptr(), width], device=DEVICE)
            gram[(1,)](table, c)
            self.assertEqual(c.tolist(), (a.double() @ a.double().T).tolist())
        self.assertIn("wgmma.wait_group.sync.aligned 1", ptx_of(gram, table, c))

    def test_a_loop_over_descriptors_uses_tma(self):
        q, k, v = (reals(320, 64, dtype=torch.float16) / 2 for _ in "qkv")
        out, describe = zeros(320, 64), octile.TensorDescriptor.from_tensor
        blocks = [describe(x, [rows, 64]) for x, rows in ((q, 128), (k, 64), (v, 64), (out, 128))]
        expected = (q.float() @ k.float().T).softmax(1) @ v.float()
        for warps, stages in (4, 2), (8, 3):
            _attend[(3,)](*blocks, 320, num_warps=warps, num_stages=stages)
            torch.testing.assert_close(out, expected, rtol=0, atol=2e-3)
            out.zero_()
        ptx = ptx_of(_attend, *blocks, 320, num_warps=8)
        self.assertIn("cp.async.bulk.tensor", ptx)
        self.assertEqual(ptx.count("wgmma.mma_async"), 8)

    def test_a_parameter_may_be_named_num_stages(self):
        @octile.jit
        def note(x, num_stages: tl.constexpr):
            tl.store(x, num_stages)

        x = zeros(1)
        note.warmup(x, num_stages=4, grid=(1,))[(1,)](x, 4)
        self.assertEqual(x.item(), 4)
        with self.assertRaisesRegex(ValueError, "num_stages is a count, not -1"):
            _increment[blocks](x, 1, num_stages=-1)

    def test_fp32_is_cut_to_tf32_unless_asked(self):
        @octile.jit
        def square(x, y, PRECISION: tl.constexpr):
            at = tl.arange(0, 256).reshape(16, 16)
            tile = tl.load(x + at)
            tl.store(y + at, tl.dot(tile, tile, input_precision=PRECISION))

        x, y = reals(16, 16), zeros(16, 16)
        for precision, error in (None, 5e-2), ("ieee", 1e-5):
            square[(1,)](x, y, precision)
            torch.testing.assert_close(y, (x.double() @ x.double()).float(), rtol=0, atol=error)
            self.assertEqual(".tf32" in ptx_of(square, x, y, precision), precision is None)

    def test_a_product_is_rounded_before_its_sum_if_asked(self):
        @octile.jit
        def plain(x):
            tl.store(x, tl.load(x) * tl.load(x) + tl.load(x + 1))

        @octile.jit
        def spelled(x):
            a, b = tl.load(x), tl.load(x + 1)
            tl.store(x, libdevice.mul_rn(a, a) + b)
            tl.store(x + 1, libdevice.add_rn(a * b, a) + libdevice.sub_rn(b, b * b))

        for kernel, options in (plain, {"enable_fp_fusion": False}), (spelled, {}):
            x = torch.tensor([1 + 2**-12, -1], device=DEVICE)
            kernel[(1,)](x, **options)
            self.assertEqual(x[0].item(), 2**-11)  # without the 2**-24 of the exact square
        self.assertEqual(x[1].item(), -2)
        self.assertIn("add.f32", ptx_of(plain, x, enable_fp_fusion=False))
