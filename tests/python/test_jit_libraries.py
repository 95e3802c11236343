"""What libraries of kernels use beside the language: tuning, and the rest of `triton`."""

import functools
import importlib
import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch

import octile
import octile.language as tl
from jit_case import JitTest, reals, zeros
from test_jit_launch import _increment, blocks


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
