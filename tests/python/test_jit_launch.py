"""Launching, tuning and importing kernels in Python, and what is said when one is wrong."""

import copy
import functools
import importlib
import inspect
import io
import itertools
import os
import re
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch

import octile
import octile.language as tl
from jit_case import JitTest, integers, reals, zeros
from octile.language.extra import libdevice
from twins import DEVICE

STEP = tl.constexpr(1)


@octile.jit
def _increment(x, n, BLOCK: tl.constexpr = 8):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i, mask=i < n) + STEP, mask=i < n)


def blocks(arguments):
    return (octile.cdiv(arguments["n"], arguments["BLOCK"]),)


def ptx_of(kernel, *arguments, **options):
    text = kernel.warmup(*arguments, grid=(1,), **options).asm["ir"]
    command = sys.executable, "-m", "octile", "compile", "--arch=sm_90a", "/dev/stdin"
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


class Launch(JitTest):
    def test_a_buffer_with_an_address_and_a_type_is_a_pointer(self):
        x = zeros(6, dtype=torch.int32)
        buffer = SimpleNamespace(data_ptr=lambda: x.data_ptr() + 8, dtype=torch.float32)
        with self.assertRaisesRegex(TypeError, "'x': Octile lacks pointers with no storage"):
            _increment[blocks](buffer, 3)
        buffer.untyped_storage = x.untyped_storage
        _increment[blocks](buffer, 3)
        self.assertEqual(x.view(torch.float32).tolist(), [0, 0, 1, 1, 1, 0])
        buffer.data_ptr = lambda: x.data_ptr() + 24
        with self.assertRaisesRegex(ValueError, "not that of an element of its storage"):
            _increment[blocks](buffer, 3)

    def test_only_types_constants_and_alignments_compile_again(self):
        x = zeros(20)
        first = _increment[blocks](x, 20)
        self.assertIs(_increment[blocks](x[4:], n=5), first)
        self.assertIsNot(_increment[blocks](x, 20, BLOCK=4), first)
        self.assertIsNot(_increment[blocks](x.half(), 20), first)
        _increment[(0,)](x, 20)
        self.assertEqual(x.tolist(), [2] * 4 + [3] * 5 + [2] * 11)

    def test_any_start_and_any_length_are_right_whether_specialised_or_not(self):
        for options, count in (
            ({}, 6),
            ({"do_not_specialize": ["n"]}, 2),
            ({"do_not_specialize_on_alignment": [0, 1]}, 2),
        ):
            kernel, compiled = octile.jit(_increment.fn, **options), set()
            for start, n in itertools.product((0, 1, 2, 4), (1, 15, 16, 1008, 1022)):
                x, expected = zeros(1100), zeros(1100)
                compiled.add(kernel[(2,)](x[start:], n, BLOCK=512))
                expected[start : start + n] = 1
                self.assertTrue(x.equal(expected), (options, start, n))
            self.assertEqual(len(compiled), count, options)

    def test_a_compiled_kernel_says_what_it_takes_and_can_be_launched(self):
        x = zeros(4)
        kernel = _increment.warmup(x, 3, BLOCK=4, num_warps=2, grid=(1,))
        self.assertIs(kernel[(1, 1, 1)](x, 3, 4), kernel)
        self.assertEqual(x.tolist(), [1, 1, 1, 0])
        self.assertIn(kernel.n_regs, range(1, 256))
        self.assertEqual(kernel.metadata.num_warps, 2)

    def test_hints_change_no_result(self):
        @octile.jit
        def overlapped(x, KIND: tl.constexpr):
            tl.extra.cuda.gdc_wait()
            tl.store(x, 3 if tl.int8 == KIND else 4)
            tl.extra.cuda.gdc_launch_dependents()

        x = zeros(1)
        overlapped[(1,)](x, copy.deepcopy(tl.int8), launch_pdl=True, waves_per_eu=2)
        self.assertEqual(x.item(), 3)

    def test_an_attribute_or_an_item_that_changes_is_seen(self):
        @octile.jit
        def keep(x):
            tl.store(x, settings.tens * 10 + sum(settings.table["ones"]))

        x, settings = zeros(1), SimpleNamespace(tens=1, table={"ones": [2]})
        first = keep[(1,)](x)
        self.assertIs(keep[(1,)](x), first)
        settings.tens = 3
        keep[(1,)](x)
        self.assertEqual(x.item(), 32)
        settings.table["ones"].append(2)
        keep[(1,)](x)
        self.assertEqual(x.item(), 34)

    def test_a_type_in_a_users_module_that_changes_is_seen(self):
        @octile.jit
        def keep(x):
            tl.store(x, tl.cast(1.5, config.kind))

        x, config = zeros(1), ModuleType("config")
        for config.kind, expected in ((tl.float32, 1.5), (tl.int32, 1)):
            keep[(1,)](x)
            self.assertEqual(x.item(), expected)

    def test_a_global_that_changes_is_seen(self):
        x = zeros(1)
        _increment[(1,)](x, 1)
        self.addCleanup(globals().__setitem__, "STEP", STEP)
        globals()["STEP"] = 12 - STEP * 2
        _increment[(1,)](x, 1)
        self.assertEqual(x.item(), 11)

    def test_a_type_or_a_tuple_that_changes_is_seen(self):
        @octile.jit
        def keep(x):
            tl.store(x, tl.cast(values[0], kind))

        x = zeros(1)
        for values, kind, expected in (
            ((1.5,), tl.float32, 1.5),
            ((1.5,), tl.int32, 1),
            ((2.5,), tl.int32, 2),
        ):
            keep[(1,)](x)
            self.assertEqual(x.item(), expected, (values, kind))

    def test_a_whole_number_that_is_declared_a_float_is_one(self):
        @octile.jit
        def square(out, x: float):
            tl.store(out, x * x)

        out = zeros(1)
        square[(1,)](out, 2**20, maxnreg=255)
        self.assertEqual(out.item(), 2**40)

    def test_each_kind_of_argument_arrives(self):
        @octile.jit
        def keep(out, big, wide: tl.int64, real, flag, pair, nothing):
            tl.static_assert(nothing is None)
            values = big, wide << 32, real * 4, flag, tl.load(pair[0]) * pair[1]
            for i in tl.static_range(5):
                tl.store(out + i, values[i])

        out = zeros(5, dtype=torch.int64)
        keep[(1,)](out, -(2**40), 3, 0.75, True, (zeros(1) + 2, 3), None)
        self.assertEqual(out.tolist(), [-(2**40), 3 << 32, 3, 1, 6])

    def test_torch_compile_steps_around_a_launch(self):
        @torch.compile(backend="eager")
        def function(x):
            y = x * 2
            _increment[(1,)](y, 4, BLOCK=64)
            return y * 3

        for value in (1, 2):
            self.assertEqual(function(zeros(4) + value).tolist(), [6 * value + 3] * 4)

    def test_bad_launches_name_the_cause(self):
        x = zeros(8)
        for error, text, launch in (
            (TypeError, "not given 'n'", lambda: _increment[(1,)](x)),
            (TypeError, "given 'n' twice", lambda: _increment[(1,)](x, 1, n=1)),
            (TypeError, "no parameter 'warps'", lambda: _increment[(1,)](x, 1, warps=2)),
            (TypeError, "'x': .* torch.float64", lambda: _increment[(1,)](x.double(), 1)),
            (NotImplementedError, "num_ctas=2", lambda: _increment[(1,)](x, 1, num_ctas=2)),
            (ValueError, "1 to 3 axes", lambda: _increment[()](x, 1)),
            (ValueError, "grid axis 1 has 70000", lambda: _increment[(1, 70000)](x, 1)),
            (ValueError, "tensors on .* and meta", lambda: _increment[(1,)](x, x.to("meta"))),
            (octile.CompilationError, "not 3", lambda: _increment[(1,)](x, 1, num_warps=3)),
            (RuntimeError, "only be called in a kernel", lambda: _increment(x, 1)),
        ):
            with self.subTest(text), self.assertRaisesRegex(error, text):
                launch()

    def test_the_interpreter_finds_faults_by_their_line(self):
        @octile.jit
        def peek(x, at):
            assert at != 0, 'it\'s "zero" ⚠'
            tl.store(x, tl.load(x + at))

        line, x = inspect.getsourcelines(peek.fn)[1], torch.arange(8.0)
        peek[(1,)](x[2:], -1)
        peek[(1,)](x, 0)
        self.assertEqual(x[2], 1)
        stray = f"test_jit_launch.py:{line + 3}: .*'x' has memory at offsets -2 to 5, but .* 6"
        with self.assertRaisesRegex(RuntimeError, stray):
            peek[(1,)](x[2:], 6)
        with self.assertRaisesRegex(RuntimeError, f':{line + 2}: .*it\'s "zero" ⚠'):
            peek[(1,)](x, 0, debug=True)

    def test_the_command_compiles_its_ir_to_ptx_with_python_lines(self):
        ptx = ptx_of(_increment, zeros(8), 8)
        self.assertIn(".entry _increment", ptx)
        self.assertIn('"test_jit_launch.py"', ptx)
        self.assertIn(f".loc\t1 {inspect.getsourcelines(_increment.fn)[1] + 3} ", ptx)

    def test_aligned_accesses_move_vectors_and_one_in_place_needs_no_barrier(self):
        x = zeros(1024)
        aligned = ptx_of(_increment, x, 1008, 1024)
        self.assertEqual(re.findall(r"global\S+|bar\.", aligned), ["global.v4.b32"] * 4)
        self.assertNotIn("global.v", ptx_of(_increment, x[1:], 1008, 1024))
        self.assertNotIn("global.v", ptx_of(_increment, x, 1007, 1024))

    def test_a_sort_and_a_scan_within_a_warp_use_no_shared_memory(self):
        @octile.jit
        def ranked(x):
            at = x + tl.arange(0, 256)
            tl.store(at, tl.cumprod(tl.cumsum(tl.sort(tl.load(at)))))

        ptx = ptx_of(ranked, zeros(256), num_warps=1)
        self.assertIn("shfl.sync", ptx)
        self.assertNotIn("st.shared", ptx)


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


class Refusals(JitTest):
    def test_each_names_the_file_the_line_and_the_cause(self):
        folder = self.new_folder()
        for number, (body, cause) in enumerate(
            (
                ("tl.map_elementwise(i, i)", "Octile lacks tl.map_elementwise"),
                ("x.to(tl.pointer_type(tl.float64))", "Octile lacks the type fp64"),
                ("y = 2**64", "does not fit in 64 bits"),
                ("tl.atomic_max(x.to(tl.pointer_type(tl.uint64)), 1)", "atomic max of uint64"),
                ("tl.make_tensor_descriptor(x, [4], [1], [4]).y", "lacks a descriptor's 'y'"),
                ("tl.dot_scaled(i, None, 'e3m2', i, None, 'e3m2')", "unknown format 'e3m2'"),
                (
                    "tl.inline_asm_elementwise('brev.b32 $0, $1;', '=r,r', [i], i.dtype, True, 1)",
                    "lacks the inline assembly 'brev.b32",
                ),
                (
                    "tl.inline_asm_elementwise('mov.b32 $0, $1;', '=r,r', [i], i.dtype, True, 1)",
                    "anything but single fp32",
                ),
                ("i.dtype.kind()", "Octile lacks a type's 'kind'"),
                ("tl.exp(y=0.5)", "exp has no parameter 'y'"),
                ("tl.topk(i, 8)", "fewer than 8 elements"),
                ("tl.dot(i[None, :, None], i[None, :])", "tl.dot takes"),
                ("i.item()", "Octile lacks a tensor's 'item'"),
                ("i.to(tl.float64)", "Octile lacks the type fp64"),
                ("y = 1e300", "Octile lacks the type fp64"),
                ("tl.atomic_add(x, 1, scope='sys')", "scope 'sys'"),
                ("tl.atomic_or(x, 1)", "no atomic or of f32"),
                ("tl.load(x).to(tl.float16, 'rtz')", "the rounding 'rtz'"),
                ("for j in range(n): break", "Octile lacks `break`"),
                ("for j in range(n): return", "`return` in a loop"),
                ("with x: pass", "Octile lacks `with`"),
                ("y = lambda: 1", "Octile lacks Python's Lambda"),
                ("[].append(i)", "has no attribute 'append'"),
                (
                    "tl.load(x.to(tl.pointer_type(tl.int8)), volatile=True)",
                    "volatile loads of a single int8",
                ),
                ("i[0] = 1", "assignment to i\\[0\\]"),
                ("y = i[0]", "a tensor's index is None"),
                ("y = *i, n", "a tensor cannot be unpacked"),
                ("y = z", "'z' is not defined"),
                ("tl.arange(0, n)", "must be a constexpr"),
                ("tl.arange(0, 6)", "power of two"),
                ("i + tl.arange(0, 8)", "\\[4\\] and \\[8\\] do not broadcast"),
                ("i.to(tl.int8) + 300", "300 is out of the range of int8"),
                ("i // i.to(tl.uint32)", "differ in sign"),
                ("x + 0.5", "a pointer moves by an integer"),
                ("tl.store(x, i)", "a single pointer takes no mask or value"),
                ("if i > 0: pass", "a condition is one value"),
                ("for j in range(n): n += 0.5", "type of 'n', which is int32 and also fp32"),
                ("if n > 0: y = 1\n    y + 1", "'y' is assigned on only one side"),
                ("if n > 0: n = i\n    n + 1", "'n' is int32\\[4\\] and also int32"),
                ("for j in range(n): y = j\n    y + 1", "'y' is first assigned in a loop"),
                ("tl.static_assert(1 > 2, 'why')", "static assertion is false: why"),
            )
        ):
            file = folder / f"kernel{number}.py"
            file.write_text(f"def kernel(x, n):\n    i = tl.arange(0, 4)\n    {body}\n")
            names = {"tl": tl}
            exec(compile(file.read_text(), file, "exec"), names)
            place = f"{file.name}:{len(body.splitlines()) + 2}: "
            with (
                self.subTest(body),
                self.assertRaisesRegex(octile.CompilationError, f"{place}.*{cause}"),
            ):
                octile.jit(names["kernel"])[(1,)](zeros(4), 4)


class Tuning(JitTest):
    configs = tuple(octile.Config({"BLOCK": block}) for block in (8, 32, 16))

    def test_the_fastest_runs_once_on_the_callers_data(self):
        times = iter([3, 1, 2, 3, 2, 1])

        def do_bench(launch, quantiles):
            launch(), launch()
            self.assertTrue(torch.equal(x[:n], before[:n] + 1))
            return next(times)

        tuned, x = octile.autotune(self.configs, ["n"], do_bench=do_bench)(_increment), reals(50)
        for n, block in ((50, 32), (20, 16), (50, 32)):
            before = x.clone()
            tuned[blocks](x, n)
            self.assertEqual(tuned.best_config.kwargs, {"BLOCK": block})
            self.assertTrue(torch.equal(x, torch.cat([before[:n] + 1, before[n:]])))

    def test_configurations_are_pruned_or_fail_their_assertions(self):
        def prune(configs, arguments, **named):
            return [config for config in configs if config.kwargs["BLOCK"] <= arguments["n"]]

        @octile.autotune(self.configs, ["n"], {"early_config_prune": prune})
        @octile.heuristics({"HALF": lambda arguments: arguments["BLOCK"] // 2})
        @octile.jit
        def add_half(x, n, BLOCK: tl.constexpr, HALF: tl.constexpr):
            tl.static_assert(BLOCK > 8)
            tl.atomic_add(x, HALF)

        x = zeros(1)
        add_half[(1,)](x, 20)
        self.assertEqual(x.item(), 8)
        with self.assertRaisesRegex(octile.CompilationError, "static assertion"):
            add_half[(1,)](x, 8)
        with self.assertRaisesRegex(ValueError, "'BLOCK' is tuned"):
            add_half[(1,)](x, 20, BLOCK=16)

    def test_a_write_through_a_chosen_pointer_is_undone_and_hooks_surround_it(self):
        calls = []

        @octile.autotune(
            self.configs[:2],
            [],
            pre_hook=lambda values, reset_only=False: calls.append(reset_only or values["BLOCK"]),
            post_hook=lambda values, exception: calls.append(exception),
            do_bench=lambda launch, quantiles: launch() or 1,
        )
        @octile.jit
        def count(x, y, BLOCK: tl.constexpr):
            tl.atomic_add(x if tl.program_id(0) == 0 else y, 1)

        x, y = zeros(1), zeros(1)
        count[(3,)](x, y)
        self.assertEqual((x.item(), y.item()), (1, 2))
        self.assertEqual(calls, [8, None, 32, None, True])

    def test_the_helpers_on_the_host(self):
        self.assertEqual([octile.next_power_of_2(n) for n in (1, 2, 3, 1025)], [1, 2, 4, 2048])
        four = tl.constexpr(4)
        self.assertEqual([-four, 2**four, four > 3, four <= 3], [-4, 16, True, False])
        self.assertEqual([octile.cdiv(n, 4) for n in (0, 4, 5)], [0, 1, 2])


class AsTriton(JitTest):
    def imported_by(self, module, statement):
        names = {"__name__": module, "importlib": importlib}
        try:
            exec(statement, names)
        except ImportError:
            return None
        return names["it"]

    def test_libraries_get_octile_but_pytorch_does_not(self):
        statements = (
            "import triton.language as it",
            "from triton import language as it",
            "it = importlib.import_module('triton.language')",
        )
        real = self.imported_by("library", statements[0])
        for statement in statements:
            with octile.as_triton():
                self.assertIs(self.imported_by("library", statement), tl)
                self.assertIs(self.imported_by("torch._inductor", statement), real)
            self.assertIs(self.imported_by("library", statement), real)

    def test_a_library_may_derive_from_the_autotuner(self):
        with octile.as_triton():
            base = importlib.import_module("triton.runtime.autotuner").Autotuner
            driver = importlib.import_module("triton.runtime.driver").active

        class Twice(base):
            def run(self, *arguments, **named):
                super().run(*arguments, **named)
                return super().run(*arguments, **named)

        x, bench = zeros(20), functools.partial(driver.get_benchmarker(), warmup=0, rep=0)
        Twice(_increment, [], Tuning.configs, ["n"], None, None, do_bench=bench)[blocks](x, 20)
        self.assertEqual(x.tolist(), [2] * 20)
        self.assertGreater(driver.utils.get_device_properties(0)["multiprocessor_count"], 0)

    def test_a_derived_tuner_may_search_by_itself_under_heuristics(self):
        with octile.as_triton():
            runtime = importlib.import_module("triton.runtime")
        times, seen = iter([2, 1]), {}

        class Searching(runtime.Autotuner):
            def run(self, *arguments, **named):
                self.nargs = dict(zip(self.arg_names, arguments, strict=False))
                for config in self.prune_configs(named):
                    seen[config] = self._bench(*arguments, config=config, **named)[0]
                return self.fn.run(*arguments, **named, **min(seen, key=seen.get).all_kwargs())

        tuner = Searching(
            *(_increment, [], Tuning.configs, [], None, None),
            prune_configs_by={"early_config_prune": lambda configs, arguments, **_: configs[1:]},
            do_bench=lambda launch, quantiles: launch() or next(times),
        )
        x = zeros(40)
        octile.heuristics({"n": lambda arguments: 40})(tuner)[(1,)](x)
        self.assertEqual(x.tolist(), [1] * 16 + [0] * 24)
        self.assertEqual(seen, {octile.Config({"BLOCK": 32}): 2, octile.Config({"BLOCK": 16}): 1})
        self.assertIs(tuner.base_fn, _increment.fn)

    def test_a_library_may_inspect_a_kernel(self):
        kernel = octile.jit(_increment.fn, do_not_specialize=["n"])
        self.assertEqual(
            [(p.num, p.name, p.is_constexpr, p.do_not_specialize) for p in kernel.params],
            [(0, "x", False, False), (1, "n", False, True), (2, "BLOCK", True, False)],
        )
        self.assertTrue(kernel.src.startswith("def _increment(x, n,"))
        self.assertIs(kernel.__globals__, globals())

        def calling(callee):
            @octile.jit
            def caller(x):
                callee(x, 1)

            return caller

        self.assertEqual(calling(kernel).cache_key, calling(_increment).cache_key)
        self.assertNotEqual(calling(kernel).cache_key, calling(calling(kernel)).cache_key)

    def test_a_kernel_may_be_launched_in_a_triton_op(self):
        original = torch.library.wrap_triton
        with octile.as_triton():
            wrap_triton = torch.library.wrap_triton
        self.assertIs(torch.library.wrap_triton, original)

        @torch.library.triton_op("octile_tests::increment", mutates_args={"x"})
        def increment(x: torch.Tensor) -> None:
            wrap_triton(_increment)[blocks](x, 3)

        x = zeros(4)
        increment(x)
        self.assertEqual(x.tolist(), [1, 1, 1, 0])

    def test_peak_rates_can_be_imported_but_not_asked_for(self):
        with octile.as_triton():
            testing = importlib.import_module("triton.testing")
        self.assertRaisesRegex(NotImplementedError, "lacks .*get_dram_gbps", testing.get_dram_gbps)

    def test_a_benchmark_fills_its_table(self):
        with octile.as_triton():
            testing = importlib.import_module("triton.testing")
        table = testing.Benchmark(["m", "n"], [2, (3, 4)], "by", [1, 10], ["a", "b"], "t", {"k": 5})

        @testing.perf_report(table)
        def report(m, n, k, by):
            weight = zeros(1).requires_grad_()
            step = weight.sum().backward
            times = testing.do_bench(step, 0, 0, grad_to_none=[weight], quantiles=[0.2, 0.8])
            self.assertEqual((len(times), weight.grad.item()), (2, 1))
            return m * n * k * by, *times

        with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()) as printed:
            report.run(print_data=True, save_path=folder)
            saved = Path(folder, "t.csv").read_text().split()
        self.assertEqual(saved, ["m,n,a,b", "2,2,20,200", "3,4,60,600"])
        self.assertIn("3  4  60  600", printed.getvalue())

    def test_a_module_that_octile_lacks_is_named(self):
        with octile.as_triton(), self.assertRaisesRegex(ImportError, "lacks the module 'triton.x'"):
            importlib.import_module("triton.x")


class Example(JitTest):
    def test_the_tutorials_kernel_is_right_and_shares_the_disk_cache(self):
        example = Path(__file__).parents[2] / "examples/softmax.py"
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"OCTILE_CACHE_DIR": cache}
            subprocess.run([sys.executable, example], env=environment, check=True)
            files = (file for file in Path(cache).rglob("*") if file.is_file())
            kept = [file for file in files if b".entry softmax" in file.read_bytes()]
            self.assertEqual(bool(kept), DEVICE == "cuda")  # the CPU compiles nothing
