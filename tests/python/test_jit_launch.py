"""Launching kernels in Python: arguments, recompiling, and what a launch gives back."""

import copy
import inspect
import itertools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch

import octile
import octile.language as tl
from jit_case import JitTest, ptx_of, zeros
from twins import DEVICE

STEP = tl.constexpr(1)


@octile.jit
def _increment(x, n, BLOCK: tl.constexpr = 8):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i, mask=i < n) + STEP, mask=i < n)


def blocks(arguments):
    return (octile.cdiv(arguments["n"], arguments["BLOCK"]),)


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


class Example(JitTest):
    def test_the_tutorials_kernel_is_right_and_shares_the_disk_cache(self):
        example = Path(__file__).parents[2] / "examples/softmax.py"
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"OCTILE_CACHE_DIR": cache}
            subprocess.run([sys.executable, example], env=environment, check=True)
            files = (file for file in Path(cache).rglob("*") if file.is_file())
            kept = [file for file in files if b".entry softmax" in file.read_bytes()]
            self.assertEqual(bool(kept), DEVICE == "cuda")  # the CPU compiles nothing

    def test_the_tutorials_matmul_passes_its_own_checks(self):
        example = Path(__file__).parents[2] / "examples/matmul.py"
        result = subprocess.run([sys.executable, example], capture_output=True, text=True)
        self.assertEqual(result.returncode, 0, result.stderr)
