"""The part of `triton.testing` that Triton's tutorials use."""

import csv
import functools
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

_SUMMARIES = {
    "min": torch.min,
    "max": torch.max,
    "mean": torch.mean,
    "median": torch.median,
    "all": torch.clone,
}
_Call = Callable[[], Any]


def _on_the_host(fn: _Call, prepare: _Call, runs: int) -> list[float]:
    times = []
    for _ in range(runs):
        prepare()
        start = time.perf_counter()
        fn()
        times.append(1000 * (time.perf_counter() - start))
    return times


def _on_the_gpu(fn: _Call, prepare: _Call, runs: int) -> list[float]:
    larger_than_l2 = torch.empty(2**26, dtype=torch.int32, device="cuda")
    spans = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
    for start, end in spans:
        prepare()
        larger_than_l2.zero_()
        start.record()
        fn()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in spans]


def do_bench(
    fn: _Call,
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Sequence[torch.Tensor] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> Any:
    """The milliseconds that `fn` takes from a cold L2. `warmup` and `rep` are milliseconds too."""
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode is one of {', '.join(_SUMMARIES)}, not '{return_mode}'")

    def drop_gradients() -> None:
        for tensor in grad_to_none or ():
            tensor.grad = None

    timer = _on_the_gpu if torch.cuda.is_available() else _on_the_host
    measure = functools.partial(timer, fn, drop_gradients)
    fn()  # which may compile
    estimate = max(min(measure(2)), 0.1)  # about what clearing the L2 takes
    measure(int(warmup / estimate))
    times = torch.tensor(measure(max(int(rep / estimate), 1)))
    if quantiles is None:
        return _SUMMARIES[return_mode](times).tolist()
    return times.quantile(times.new_tensor(quantiles)).squeeze().tolist()


@dataclass
class Benchmark:
    """A table, with a row for each of `x_vals` and a column for each of `line_vals`."""

    x_names: Sequence[str]
    x_vals: Sequence[Any]
    line_arg: str
    line_vals: Sequence[Any]
    line_names: Sequence[str]
    plot_name: str
    args: dict[str, Any]
    xlabel: str = ""
    ylabel: str = ""
    x_log: bool = False
    y_log: bool = False
    styles: Any = None


def _table(fn: Callable[..., Any], benchmark: Benchmark) -> list[list[Any]]:
    names = benchmark.x_names
    rows: list[list[Any]] = [[*names, *benchmark.line_names]]
    for x in benchmark.x_vals:
        row = list(x) if isinstance(x, tuple | list) else [x] * len(names)
        arguments = dict(zip(names, row, strict=True)) | benchmark.args
        for line in benchmark.line_vals:
            result = fn(**arguments, **{benchmark.line_arg: line})
            row.append(result[0] if isinstance(result, tuple | list) else result)
        rows.append(row)
    return rows


def _print(title: str, rows: list[list[Any]]) -> None:
    cells = [[f"{x:.6g}" if isinstance(x, float) else str(x) for x in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print(title, *("  ".join(map(str.rjust, row, widths)) for row in cells), sep="\n")


@dataclass
class Report:
    benchmarks: Sequence[Benchmark]
    fn: Callable[..., Any]

    def run(
        self, show_plots: bool = False, print_data: bool = False, save_path: str = "", **named: Any
    ) -> None:
        """Prints each table, or saves it as CSV. `named` goes to the function."""
        if show_plots:
            warnings.warn("Octile lacks show_plots, and prints tables instead", stacklevel=2)
        for benchmark in self.benchmarks:
            rows = _table(functools.partial(self.fn, **named), benchmark)
            if print_data or show_plots:
                _print(f"{benchmark.plot_name}: {benchmark.ylabel}", rows)
            if save_path:
                Path(save_path).mkdir(parents=True, exist_ok=True)
                with Path(save_path, f"{benchmark.plot_name}.csv").open("w", newline="") as file:
                    csv.writer(file).writerows(rows)


def perf_report(benchmarks: Benchmark | Sequence[Benchmark]) -> Callable[..., Report]:
    listed = [benchmarks] if isinstance(benchmarks, Benchmark) else benchmarks
    return functools.partial(Report, listed)
