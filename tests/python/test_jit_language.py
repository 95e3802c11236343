"""The functions of octile.language against PyTorch's."""

import math

import torch
from torch import bfloat16, float16, float32, int8, int32, int64, uint8

import octile
import octile.language as tl
from jit_case import JitTest, integers, reals, zeros
from octile.language.extra import libdevice
from twins import DEVICE


def tensor(values, dtype=float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


class Arithmetic(JitTest):
    def test_two_tensors_meet_in_tritons_type(self):
        for left, right, both in (
            (float16, float32, float32),
            (float16, bfloat16, float16),
            (bfloat16, bfloat16, bfloat16),
            (bfloat16, int32, float32),
            (float16, int64, float16),
            (int8, uint8, uint8),
            (int8, int64, int64),
            (torch.bool, int8, int8),
        ):
            with self.subTest(left=left, right=right):
                a, b = integers(0, 100, 8, dtype=left), integers(0, 100, 8, dtype=right)
                self.assert_gives(lambda a, b: a * b, [a, b], a.to(both) * b.to(both))

    def test_a_python_number_takes_the_tensors_type(self):
        x, n = reals(16, dtype=bfloat16), integers(-128, 128, 16, dtype=int8)
        tenth = tensor(0.1, bfloat16)
        self.assert_gives(lambda x: x * 0.1, [x], x * tenth)
        self.assert_gives(lambda x: x / 0.1, [x], x.float() / tensor([0.1]))
        self.assert_gives(lambda n: 100 - n, [n], 100 - n)
        self.assert_gives(lambda n: n * 0.5, [n], n * 0.5)
        self.assert_gives(lambda n: n < 300, [n], n.int() < 300)

    def test_a_number_with_a_name_is_a_tensor(self):
        @octile.jit
        def named(x):
            tenth, seven = 0.1, -7
            SEVEN: tl.constexpr = -7
            return x * tenth + seven // 2 * 8 + SEVEN // 2

        x = reals(16, dtype=bfloat16)
        self.assert_gives(named, [x], x.float() * 0.1 - 24 - 4, atol=1e-5)

    def test_uint64_has_no_sign(self):
        @octile.jit
        def table(x, y, out, floats, BIG: tl.constexpr, big):
            i = tl.arange(0, 64)
            a, b = tl.load(x + i), tl.load(y + i)
            rows = a // b, a % b, a >> b % 64, a < b, tl.maximum(a, b), tl.min(a), tl.max(a)
            rows += a * BIG + big, a.to(tl.int64) >> b % 64, tl.load(floats + i).to(tl.uint64)
            for row in tl.static_range(len(rows)):
                tl.store(out + row * 64 + i, rows[row])
            tl.store(floats + i, a)

        values = 1, 7, 2**32 + 5, 2**63 - 1, 2**63, 2**63 + 2**39 + 1, 2**64 - 9, 2**64 - 1
        pairs, big = [(a, b) for a in values for b in values], 2**64 - 16
        x, y = (tensor(side, torch.uint64) for side in zip(*pairs, strict=True))
        floats, out = tensor([-3, 2.5, 2**63 + 2**41, 1e30] * 16), zeros(10, 64, dtype=int64)
        table[(1,)](x, y, out.view(torch.uint64), floats, big, big)
        casts = [0, 2, 2**63 + 2**41, 2**64 - 1] * 16
        for (a, b), cast, column in zip(pairs, casts, out.T.tolist(), strict=True):
            signed = a - 2**64 * (a >= 2**63)
            expected = a // b, a % b, a >> b % 64, a < b, max(a, b), 1, 2**64 - 1
            expected += a * big + big, signed >> b % 64, cast
            self.assertEqual([n % 2**64 for n in column], [n % 2**64 for n in expected])
        nearest = [1, 7, 2**32, 2**63, 2**63, 2**63 + 2**40, 2**64, 2**64]
        self.assertEqual(floats[::8].tolist(), nearest)

    def test_a_huge_float_saturates_an_integer(self):
        n = integers(0, 9, 4)
        self.assert_gives(
            lambda n: tl.full([4], -1e30, n.dtype), [n], tensor([-(2**31)] * 4, int32)
        )

    def test_one_instruction_of_inline_assembly(self):
        def running(text, constraints):
            return lambda *x: tl.inline_asm_elementwise(text, constraints, x, tl.float32, True, 1)

        x, tiny = tensor([0.25, 0.5, 1.5, 3]), tensor([2**-127, -(2**-127), 2**-126, 4])
        for name, expected in (
            *(("ex2", x.exp2()), ("lg2", x.log2()), ("sin", x.sin()), ("cos", x.cos())),
            *(("tanh", x.tanh()), ("rcp", 1 / x), ("rsqrt", x.rsqrt()), ("sqrt", x.sqrt())),
        ):
            self.assert_gives(running(f"{name}.approx.f32 $0, $1;", "=f,f"), [x], expected, 0, 1e-3)
        power = running("ex2.approx.f32 $0, $1;", "=f,f")
        self.assert_gives(power, [tensor([-130, -126])], tensor([2**-130, 2**-126]), rtol=1e-5)
        product = running("{\n mul.rn.ftz.f32 $0,$1,$2;\n}", "=r, r, r")
        self.assert_gives(product, [tiny, x * 4 - 2], tensor([0, 0, 2**-124, 40]))
        self.assert_gives(running("sub.rn.f32 $0, $1, $2;", "=f,f,f"), [x, x * 3], x * -2)

    def test_a_scaled_product_decodes_each_format(self):
        sizes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
        codes, a = integers(0, 16, 64, 16), integers(-4, 5, 16, 64).float()
        b = tensor(sizes + [-size for size in sizes])[codes]
        a_scale, b_scale = (integers(125, 130, 16, 2, dtype=uint8) for _ in range(2))
        b_scale[3, 1] = 255
        a_factor, b_factor = (2 ** (s - 127.0).repeat_interleave(32, 1) for s in (a_scale, b_scale))
        b_factor[3, 32:] = math.nan
        along_k = (codes[::2] + 16 * codes[1::2]).to(uint8)
        along_n = (codes[:, ::2] + 16 * codes[:, 1::2]).to(uint8)
        self.assert_gives(
            lambda a, s, b, t: tl.dot_scaled(a, s, "e4m3", b, t, "e2m1"),
            [a.to(torch.float8_e4m3fn).view(uint8), a_scale, along_k, b_scale],
            ((a * a_factor).double() @ (b * b_factor.T).double()).float(),
        )
        self.assert_gives(
            lambda a, b, t, c: tl.dot_scaled(a, None, "bf16", b, t, "e2m1", c, rhs_k_pack=False),
            [a.bfloat16(), along_n, b_scale, zeros(16, 16) + 1],
            (a.double() @ (b * b_factor.T).double()).float() + 1,
        )

    def test_division_truncates(self):
        a, b = integers(-99, 99, 32), integers(1, 9, 32) * tensor([1, -1] * 16, int32)
        self.assert_gives(lambda a, b: a // b, [a, b], a.div(b, rounding_mode="trunc"))
        self.assert_gives(lambda a, b: a % b, [a, b], a.fmod(b))
        x, y = tensor([7.5, -7.5, 1, 0.3]), tensor([2, 2, math.inf, -0.1])
        self.assert_gives(lambda x, y: x % y, [x, y], x.fmod(y))

    def test_a_shared_divisor_gives_what_each_division_would(self):
        specials = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, -3e-39, 2e38, 1e-30, -7.0]
        x = torch.cat([tensor(specials), reals(22)])
        self.assert_gives(lambda a, b: a[:, None] / b, [x, x], x[:, None] / x, 2e-7, 3e-45)
        signs = (x[:2, None] / x[8:16]).view(int32)
        self.assert_gives(
            lambda a, b: (a[:, None] / b).to(tl.int32, bitcast=True), [x[:2], x[8:16]], signs
        )
        n = torch.arange(1, 129.0, device=DEVICE)
        self.assert_gives(lambda n: n[:, None] * n / n, [n], n[:, None].expand(128, 128))
        huge = n * 2.6e36
        self.assert_gives(
            lambda x: x[None, :].broadcast_to(2, 128) / x, [huge], (n / n).repeat(2, 1)
        )

    def test_shifts_and_bitcasts(self):
        n, x = integers(-128, 128, 16, dtype=int8), reals(16, dtype=bfloat16)
        self.assert_gives(lambda n: (n >> 2) ^ (~n << 3), [n], (n >> 2) ^ (~n << 3))
        self.assert_gives(lambda n: n.to(tl.uint8) >> 2, [n], n.view(uint8) >> 2)
        self.assert_gives(lambda x: x.to(tl.int16, bitcast=True), [x], x.view(torch.int16))
        self.assert_gives(lambda x: x.to(tl.float16, bitcast=True), [x], x.view(float16))

    def test_nan_is_skipped_unless_asked_for(self):
        x = tensor([1, math.nan, 3, -2])
        self.assert_gives(lambda x: tl.maximum(x, 0), [x], tensor([1, 0, 3, 0]))
        self.assert_gives(lambda x: tl.clamp(x, 0, 2, tl.PropagateNan.ALL), [x], x.clamp(0, 2))
        self.assert_gives(tl.max, [x], tensor(3))

    def test_functions_of_floats_keep_their_digits(self):
        special = tensor([0, -0.0, 1, -1, 0.5, -2.5, math.inf, -math.inf, math.nan, 1 + 1e-6])
        x = torch.cat([special, reals(502) * 10 ** (reals(502) * 2).clamp(max=4)])
        names = "log log2 log10 log1p tanh erf sin cos tan floor ceil trunc sqrt isnan isinf"
        for name in names.split():
            with self.subTest(name):
                exact = getattr(torch, name)(x.double())
                expected = exact.float() if exact.is_floating_point() else exact
                self.assert_gives(getattr(libdevice, name), [x], expected, rtol=2e-6)
        self.assert_gives(libdevice.expm1, [x], x.expm1(), rtol=1e-5)
        self.assert_gives(tl.sigmoid, [x], x.sigmoid(), rtol=1e-5, atol=1e-30)
        self.assert_gives(libdevice.round, [special[2:6]], tensor([1, -1, 1, -3]))
        a, b = special[:8, None], tensor([0, 2, 3, -1, 0.5, 1, -0.5, 7])
        self.assert_gives(libdevice.pow, [a, b], a.double().pow(b.double()).float(), rtol=1e-5)

    def test_inverse_trigonometric_functions(self):
        edges = tensor([0, -0.0, 1, -1, 1e-30, 0.999999, torch.inf, -torch.inf])
        x = torch.cat([edges, tensor([torch.nan]), reals(55)])
        for name in ("asin", "acos", "atan"):
            with self.subTest(name):
                expected = getattr(torch, name)(x.double()).float()
                self.assert_gives(getattr(libdevice, name), [x], expected, rtol=1e-6)
        expected = torch.atan2(x[:, None].double(), x.double()).float()
        self.assert_gives(libdevice.atan2, [x[:, None], x], expected, rtol=1e-6)
        self.assert_gives(libdevice.signbit, [edges], edges.signbit().int())

    def test_remainders_and_quotients_towards_zero_are_exact(self):
        edges = tensor([0, 3, -6, 1e-45, 3e-39, 3e38, torch.inf, torch.nan])
        x = torch.cat([edges, integers(-(2**31), 2**31, 56).view(float32)])
        a, b = x[:, None].double().cpu(), x.double().cpu()
        self.assert_gives(libdevice.fmod, [x[:, None], x], a.fmod(b).to(x))
        nearest = (a / b).float()
        lower = nearest.nextafter(torch.zeros_like(nearest))
        expected = torch.where(nearest.abs() > (a / b).abs(), lower, nearest)
        self.assert_gives(libdevice.div_rz, [x[:, None], x], expected.to(x))

    def test_logical_methods_and_types_by_name(self):
        @octile.jit
        def either(a, b):
            both = a.logical_and(b).to(tl.dtype("int8"))
            return tl.core.where(a.logical_or(b), both + 1, tl.standard.zeros_like(both))

        a, b = tensor([0, 2, 0, 2], int32), tensor([0, 0, 1, 1], int32)
        self.assert_gives(either, [a, b], tensor([0, 1, 1, 2], int8))

    def test_random_bits_become_uniform_numbers(self):
        bits = tensor([0, 2**29, -(2**30), -1], int32)
        self.assert_gives(tl.uint_to_uniform_float, [bits], tensor([0, 0.25, 0.5, 0]), rtol=1e-6)

    def test_products(self):
        a, b = integers(-128, 128, 16, 64, dtype=int8), integers(-128, 128, 64, 32, dtype=int8)
        self.assert_gives(tl.dot, [a, b], (a.double() @ b.double()).int())
        for dtype in (float16, bfloat16, float32):
            x, y, acc = (a // 16).to(dtype), (b // 16).to(dtype), integers(0, 9, 16, 32).float()
            self.assert_gives(tl.dot, [x, y, acc], (x.double() @ y.double()).float() + acc)

    def test_products_of_a_batch(self):
        a, b = integers(-9, 9, 4, 16, 32).half(), integers(-9, 9, 4, 32, 16).half()
        self.assert_gives(tl.dot, [a, b], a.float() @ b.float())

    def test_a_kernel_asks_about_types(self):
        @octile.jit
        def bits(x, ONE: tl.constexpr = 1):
            tl.static_assert(isinstance(ONE, tl.constexpr), f"{ONE=}")
            tl.static_assert(not isinstance(x, tl.constexpr) and x.type.is_block())
            kind = tl.core.get_int_dtype(x.dtype.primitive_bitwidth, signed=True)
            tl.static_assert(kind.is_int16() and not kind.is_uint16())
            return x.to(kind, bitcast=True) + tl.standard._log2(kind.int_bitwidth)

        x = reals(8, dtype=float16)
        self.assert_gives(bits, [x], x.view(torch.int16) + 4)

    def test_operands_may_be_named(self):
        x = tensor([0.5, 1.5, -2.5, 7])
        self.assert_gives(lambda x: tl.fma(x, z=1.0, y=2.0), [x], x * 2 + 1)
        self.assert_gives(lambda x: libdevice.llrint(x=x), [x], x.round().long())

    def test_random_numbers(self):
        # The first of Random123's known answers.
        words = tl.randint4x
        first = tensor([[0x6627E8D5, 0xE169C58D], [0xBC57AC4C, 0x9B00DBD8]], int64)
        self.assert_gives(
            lambda n: tl.join(*map(tl.join, words(n, n)[:2], words(n, n)[2:])).to(tl.int64),
            [tensor(0, int32)],
            first,
        )

        @octile.jit
        def draw(uniform, normal, seed):
            i = tl.program_id(0) * 256 + tl.arange(0, 256)
            tl.store(uniform + i, tl.rand(seed, i))
            tl.store(normal + i, tl.randn(seed, i))

        uniform, normal = zeros(8192), zeros(8192)
        draw[(32,)](uniform, normal, 7)
        even = torch.linspace(0, 1, 8192, device=DEVICE)
        self.assertLess((uniform.sort()[0] - even).abs().max(), 0.02)
        self.assertLess((torch.special.ndtr(normal).sort()[0] - even).abs().max(), 0.02)


class Shapes(JitTest):
    def test_a_scalar_may_be_indexed_as_a_vector(self):
        x = integers(0, 9, 4, 8)
        self.assert_gives(lambda x: x * tl.max(x)[:, None], [x], x * x.max())

    def test_three_axes_broadcast(self):
        a, b, c = integers(0, 99, 2, 8), integers(0, 99, 4, 8), integers(0, 99, 4)

        def mixed(a, b, c):
            return a[:, None, :] * b[None, :, :] + c[:, None]

        self.assert_gives(mixed, [a, b, c], mixed(a, b, c))

    def test_elements_move_as_in_pytorch(self):
        x = integers(0, 999, 4, 8, 2, dtype=torch.int16)
        index = integers(0, 8, 4, 16, 2, dtype=int64)
        self.assert_gives(lambda x: x.permute(2, 0, 1), [x], x.permute(2, 0, 1))
        self.assert_gives(lambda x: x.reshape(8, 8).T, [x], x.reshape(8, 8).T)
        self.assert_gives(lambda x: tl.flip(x, 1), [x], x.flip(1))
        self.assert_gives(lambda x: tl.split(x)[1], [x], x[..., 1])
        self.assert_gives(lambda x: tl.join(*tl.split(x)[::-1]), [x], x.flip(2))
        self.assert_gives(lambda x: tl.interleave(*x.split()), [x], x.view(4, 16))
        self.assert_gives(lambda x: tl.expand_dims(x, (0, -1)), [x], x[None, ..., None])
        self.assert_gives(lambda x, i: tl.gather(x, i, 1), [x, index], x.gather(1, index))
        self.assert_gives(tl.cat, [x[0, 0], x[0, 1]], x.flatten()[:4])

    def test_each_axis_reduces_scans_and_sorts(self):
        x = integers(-9, 9, 2, 8, 4)
        for axis in (0, 1, -1):
            with self.subTest(axis):
                self.check_axis(x, axis)
        self.assert_gives(lambda x: x.to(tl.int8).sum(), [x * 9], (x * 9).sum().int())
        self.assert_gives(lambda x: tl.argmin(x, None), [x], x.argmin().int())
        self.assert_gives(lambda x: tl.xor_sum(x, 0), [x], x[0] ^ x[1])

    def test_scans_and_sorts_span_lanes_and_warps(self):
        x = integers(-9, 9, 16, 256)
        for axis in (0, 1):
            self.check_axis(x, axis)

    def check_axis(self, x, axis):
        backwards = x.flip(axis).cumsum(axis).flip(axis).int()
        self.assert_gives(lambda x: tl.sum(x, axis), [x], x.sum(axis).int())
        self.assert_gives(lambda x: tl.min(x, axis, keep_dims=True), [x], x.amin(axis, True))
        self.assert_gives(lambda x: tl.argmax(x, axis), [x], x.argmax(axis).int())
        self.assert_gives(lambda x: tl.cumsum(x, axis, reverse=True), [x], backwards)
        self.assert_gives(lambda x: tl.cumprod(x, axis), [x], x.cumprod(axis).int())
        self.assert_gives(lambda x: tl.reduce(x, axis, tl.mul), [x], x.prod(axis).int())
        self.assert_gives(lambda x: tl.sort(x, axis, axis == 1), [x], x.sort(axis, axis == 1)[0])

    def test_the_largest_and_the_counts(self):
        x, n = reals(4, 16), integers(-2, 10, 64)
        self.assert_gives(lambda x: tl.topk(x, 4), [x], x.topk(4)[0])
        counts = n[(n > 0) & (n < 8)].bincount(minlength=8).int()
        self.assert_gives(lambda n: tl.histogram(n, 8, mask=n != 0), [n], counts)

    def test_a_scan_of_pairs_keeps_their_order(self):
        @octile.jit
        def compose(gain, term, later_gain, later_term):
            return gain * later_gain, term * later_gain + later_term

        gains, terms = integers(-2, 3, 16), integers(-9, 9, 16)
        states = [0]
        for gain, term in zip(gains.tolist(), terms.tolist(), strict=True):
            states.append(states[-1] * gain + term)
        expected = tensor(states[1:], int32)
        self.assert_gives(
            lambda *x: tl.associative_scan(x, 0, compose)[1], [gains, terms], expected
        )
        self.assert_gives(
            lambda *x: tl.associative_scan(x, 0, compose, reverse=True)[1],
            [gains.flip(0), terms.flip(0)],
            expected.flip(0),
        )


class Control(JitTest):
    def test_ranges_visit_what_pythons_do(self):
        @octile.jit
        def visit(out, start, end, STEP: tl.constexpr):
            for i in range(start, end, STEP):
                tl.store(out, i)
                out += 1

        for bounds in ((2, 9, 3), (9, 2, -3), (5, 5, 1), (2, 9, -1), (2**33, 2**33 + 5, 2)):
            out, expected = zeros(4, dtype=int64), list(range(*bounds))
            visit[(1,)](out, *bounds)
            self.assertEqual(out.tolist(), expected + [0] * (4 - len(expected)))

    def test_a_loop_carries_what_changes_only_in_its_second_turn(self):
        @octile.jit
        def fibonacci(n):
            a = 1
            b = a
            for _ in range(n):
                a, b = b, a + b
            return a

        self.assert_gives(fibonacci, [tensor(10, int32)], tensor(89, int32))

    def test_while_and_if(self):
        @octile.jit
        def collatz(n):
            steps = 0
            while n != 1 and steps < 1000:
                if n % 2 == 0:
                    n //= 2
                else:
                    n = 3 * n + 1
                steps += 1
            return steps

        self.assert_gives(collatz, [tensor(27, int32)], tensor(111, int32))

    def test_a_return_may_come_early(self):
        @octile.jit
        def sign(x):
            if x > 0:
                return 1
            elif x < 0:
                return -1
            return 0

        @octile.jit
        def signs(x, n):
            if tl.program_id(0) >= n:
                return
            tl.store(x + tl.program_id(0), sign(tl.load(x + tl.program_id(0))))

        x = tensor([5, -5, 0, 5])
        signs[(4,)](x, 3)
        self.assertEqual(x.tolist(), [1, -1, 0, 5])


class Memory(JitTest):
    def test_a_pointer_is_true_unless_it_is_null(self):
        @octile.jit
        def scale(x, weight):
            if weight:
                tl.store(x, tl.load(x) * tl.load(weight))
            tl.store(x + 1, not weight)
            tl.store(x + 2, (x and weight) or False)

        for weight, expected in (
            (tensor([3]), [6, 0, 1]),
            (None, [2, 1, 0]),
            (zeros(0), [2, 1, 0]),
        ):
            x = tensor([2, 9, 9])
            scale[(1,)](x, weight)
            self.assertEqual(x.tolist(), expected)

    def test_masks_and_other(self):
        @octile.jit
        def shift(x, y, n):
            i = tl.arange(0, 16)
            tl.store(y + i, tl.load(x + i - 1, mask=(i > 0) & (i < n), other=-1), mask=i < n)

        x, y = reals(10, dtype=float16), zeros(12)
        shift[(1,)](x, y, 10)
        self.assertEqual(y.tolist(), [-1, *x[:9].tolist(), 0, 0])

    def test_block_pointers_and_descriptors_stop_at_the_edges(self):
        @octile.jit
        def matmul(a, b, c, M, N, K):
            row, column = tl.program_id(0) * 16, tl.program_id(1) * 16
            left = tl.make_block_ptr(a, (M, K), (K, 1), (row, 0), (16, 16), (1, 0))
            total = tl.zeros((16, 16), tl.float32)
            for k in range(0, K, 16):
                total += tl.dot(tl.load(left, boundary_check=(0, 1)), b.load([k, column]))
                left = tl.advance(left, (0, 16))
            tl.make_tensor_descriptor(c, [M, N], [N, 1], [16, 16]).store([row, column], total)

        a, b, c = integers(-9, 9, 20, 40).half(), integers(-9, 9, 40, 24).half(), zeros(20, 24)
        matmul[(2, 2)](a, octile.TensorDescriptor.from_tensor(b, [16, 16]), c, 20, 24, 40)
        self.assertEqual(c.tolist(), (a.double() @ b.double()).tolist())

    def test_a_descriptor_is_read_and_written_however_it_lies(self):
        @octile.jit
        def double(x, y):
            at = [1, tl.program_id(0) * 8, 8]
            x.store(at, x.load(at) * 2)
            y.atomic_add(at, x.load(at))

        # The first is a tensor of the IR. The others are not aligned, or not contiguous.
        for x in (reals(2, 12, 20), reals(2, 12, 21), reals(2, 20, 12).transpose(1, 2)):
            y, before = torch.ones_like(x), x.clone()
            double[(2,)](*(octile.TensorDescriptor.from_tensor(t, [1, 8, 16]) for t in (x, y)))
            before[1, :, 8:] *= 2
            self.assertEqual(x.tolist(), before.tolist())
            self.assertEqual(y[1, :, 8:].tolist(), (before[1, :, 8:] + 1).tolist())
            self.assertEqual(y[1, :, :8].unique().tolist() + y[0].unique().tolist(), [1, 1])

    def test_a_descriptor_gathers_and_scatters_rows(self):
        @octile.jit
        def move(x, y, rows):
            i = tl.arange(0, 8)
            y.scatter(x.gather(tl.load(rows + i), 8), 7 - i, 8)

        rows = tensor([0, 4, -1, 4, 9, 2, 1, 3], int32)
        for width in (20, 21):  # the first makes tensors of the IR
            x, y = reals(5, width), zeros(7, width) + 1
            move[(1,)](*(octile.TensorDescriptor.from_tensor(t, [1, 16]) for t in (x, y)), rows)
            tails = [x[row, 8:].tolist() if 0 <= row < 5 else [0] * (width - 8) for row in rows]
            self.assertEqual(y.tolist(), [[1] * 8 + tail for tail in tails[:0:-1]])

    def test_a_descriptor_does_not_give_its_pointer_away(self):
        @octile.jit
        def shifted(d):
            tl.store(d.base + 16, 1)

        with self.assertRaisesRegex(octile.CompilationError, "base"):
            shifted[(1,)](octile.TensorDescriptor.from_tensor(zeros(16, 32), [16, 16]))

    def test_pointers_are_chosen_cast_and_loaded(self):
        @octile.jit
        def collect(out, a, b, table):
            i = tl.program_id(0)
            tl.store(out + i, tl.load((a if i == 0 else b) + 1))
            tl.store(out + 2 + i, tl.load(tl.where(i == 0, b, a)))
            tl.store(out + 4 + i, tl.load(tl.load(table + i).to(tl.pointer_type(tl.int32))))
            tl.store(out + 6 + i, tl.load((b + 1).to(tl.pointer_type(tl.uint8)) + i))

        a, b, out = tensor([1, 2], int32), tensor([3, 0x504], int32), zeros(8, dtype=int32)
        collect[(2,)](out, a, b, tensor([a.data_ptr(), b.data_ptr()], int64))
        self.assertEqual(out.tolist(), [2, 0x504, 3, 1, 1, 3, 4, 5])

    def test_loops_and_branches_swap_tensors(self):
        @octile.jit
        def ping_pong(a, b, turns):
            pair = a + tl.arange(0, 4), b + tl.arange(0, 4)
            for _ in range(turns):
                tl.store(pair[1], tl.load(pair[0]) * 2)
                pair = pair[1], pair[0]
            if turns > 2:
                pair = a + tl.arange(0, 4), pair[1]
            tl.store(pair[0], -tl.load(pair[0]), mask=pair[0] > a + 1)

        a, b = tensor([1, 2, 3, 4]), zeros(4)
        ping_pong[(1,)](a, b, 3)
        self.assertEqual((a.tolist(), b.tolist()), ([4, 8, -12, -16], [8, 16, 24, 32]))

    def test_integers_may_be_padded_with_infinity(self):
        @octile.jit
        def largest(x, n):
            i = tl.arange(0, 8)
            tl.store(x, tl.max(tl.load(x + i, mask=i < n, other=-float("inf"))))

        x = tensor([-9, -4, -7], int8)
        largest[(1,)](x, 3)
        self.assertEqual(x[0], -4)

    def test_atomics(self):
        @octile.jit
        def summarise(x, bins, counts, halves, extremes):
            i = tl.program_id(0) * 32 + tl.arange(0, 32)
            tl.atomic_add(counts + tl.load(bins + i), 1)
            tl.atomic_add(halves + i % 2, 0.5, sem="relaxed")
            tl.atomic_max(extremes, tl.max(tl.load(x + i)))
            tl.atomic_min(extremes + 1, tl.min(tl.load(x + i)))

        x, bins, extremes = reals(256) - 9, integers(0, 5, 256), tensor([-math.inf, math.inf])
        counts, halves = zeros(5, dtype=int64), zeros(2, dtype=float16)
        summarise[(8,)](x, bins, counts, halves, extremes)
        self.assertEqual(counts.tolist(), bins.bincount().tolist())
        self.assertEqual(halves.tolist(), [64, 64])
        self.assertEqual(extremes.tolist(), [x.max(), x.min()])

    def test_a_program_waits_for_the_one_before(self):
        @octile.jit
        def relay(tickets, turn, order):
            ticket = tl.atomic_add(tickets, 1)
            while tl.load(turn, volatile=True) != ticket:
                pass
            tl.store(order + ticket, tl.atomic_xchg(turn, ticket + 1))

        order = zeros(20, dtype=int32)
        relay[(20,)](zeros(1, dtype=int32), zeros(1, dtype=int32), order)
        self.assertEqual(order.tolist(), list(range(20)))

    def test_a_narrow_tile_is_loaded_afresh(self):
        @octile.jit
        def copy(x, y):
            i = tl.arange(0, 4)
            tl.store(y + i, tl.load(x + i, mask=i < 3, other=9, volatile=True))

        x, y = reals(3, dtype=bfloat16), zeros(4)
        self.assertRegex(copy[(1,)](x, y).asm["ir"], "(?s)inout x.*fence.*load x")
        self.assertEqual(y.tolist(), [*x.tolist(), 9])

    def test_a_lock_guards_a_tile(self):
        @octile.jit
        def count(lock, totals):
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
            i = tl.arange(0, 512)
            tl.store(totals + i, tl.load(totals + i) + 1)
            tl.atomic_xchg(lock, 0)

        totals = zeros(512)
        count[(100,)](zeros(1, dtype=int32), totals)
        self.assertEqual(totals.tolist(), [100] * 512)
