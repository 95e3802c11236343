#!/usr/bin/env python3
"""Runs the same source under Octile and under Triton: the kernels of the installed liger_kernel,
and those of a folder of Triton's tutorials. Compares their results, each kernel's time, the time to
the first launch with empty caches, and a launch's host time. A ratio above 1 favours Octile."""

import argparse
import contextlib
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

import octile
import triton_cases
from command import Row, Table, table_parser
from triton_cases import DEVICE, Case

COLUMNS = {"case": "", "measure": "", "octile": ".4g", "triton": ".4g", "ratio": ".3f", "note": ""}
ALLOWED_ERROR = 0.02  # relative, in the 2-norm; most results are in BF16
MOST_COMPARED = 2**20  # elements of a result


def cases_of(options: argparse.Namespace) -> dict[str, Case]:
    sizes = triton_cases.SMALL if options.small else triton_cases.LLAMA
    cases = triton_cases.liger_cases(sizes)
    cases |= triton_cases.tutorial_cases(sizes) if options.tutorials else {}
    if unknown := set(options.cases or ()) - set(cases):
        sys.exit(f"the cases are {', '.join(cases)}, not {', '.join(sorted(unknown))}")
    return {name: cases[name] for name in options.cases or cases}


# ---- One compiler, in a process of its own, since a library is imported only once ----


def seconds(work: Callable[[], object]) -> float:
    synchronize = torch.cuda.synchronize if DEVICE == "cuda" else torch.cpu.synchronize
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


def kernel_milliseconds(work: Callable[[], object], rounds: int) -> dict[str, float]:
    """Of each jitted kernel in one run, and so of none of PyTorch's."""
    jitted = {x.fn.__name__ for x in gc.get_objects() if type(x).__name__ == "JITFunction"}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(rounds):
            work()
        torch.cuda.synchronize()
    times: dict[str, float] = defaultdict(float)
    for event in profile.events():
        if event.name in jitted:
            times[event.name] += event.device_time / 1000 / rounds
    return dict(times)


def measure(case: Case, options: argparse.Namespace) -> Row:
    function = triton_cases.function_of(case, options.tutorials)
    torch.manual_seed(0)
    arguments = case.arguments()

    def work() -> list[torch.Tensor]:
        torch.manual_seed(1)
        return triton_cases.run(function, arguments)

    first, later = seconds(work), seconds(work)
    samples = [x.flatten()[:: x.numel() // MOST_COMPARED | 1].float().cpu() for x in work()]
    is_timed = case.is_timed and DEVICE == "cuda"
    kernels = kernel_milliseconds(work, options.rounds) if is_timed else {}
    return {"results": samples, "cold": first - later, "kernels": kernels}


def launch_microseconds() -> float:
    import triton
    import triton.language as tl

    def copy(source, target, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        at = tl.arange(0, BLOCK)
        tl.store(target + at, tl.load(source + at, mask=at < count), mask=at < count)

    kernel, (x, y) = triton.jit(copy), torch.zeros(2, 128, device=DEVICE)

    def launches() -> None:
        for _ in range(1000):
            kernel[(1,)](x, y, 100, BLOCK=128)

    return min(seconds(launches) for _ in range(5)) * 1000


def run_side(options: argparse.Namespace) -> None:
    compiler, file = options.side
    found: dict[str, Any] = {}
    with octile.as_triton() if compiler == "octile" else contextlib.nullcontext():
        found["launch"] = launch_microseconds()  # which also pays for starting the compiler
        for name, case in cases_of(options).items():
            try:
                found[name] = measure(case, options)
            except Exception as error:
                found[name] = {"failure": f"{compiler}: {error!r}"}
            torch.save(found, file)  # since the next kernel may end the process


# ---- Both ----


def side(compiler: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        caches = {f"{name}_CACHE_DIR": f"{folder}/{name}" for name in ("OCTILE", "TRITON")}
        environment = os.environ | caches | {"CUDA_CACHE_DISABLE": "1"}
        file = Path(folder, "found.pt")
        subprocess.run([sys.executable, *sys.argv, "--side", compiler, file], env=environment)
        if not file.exists():
            sys.exit(f"nothing ran under {compiler}")
        return dict(torch.load(file))


def figures(case: str, what: str, ours: float, theirs: float | None) -> Row:
    row = {"case": case, "measure": what, "octile": ours}
    return row if theirs is None else row | {"triton": theirs, "ratio": theirs / ours}


def rows_of(name: str, case: Case, ours: Row, theirs: Row | None) -> Iterator[Row]:
    if failure := ours.get("failure") or (theirs or {}).get("failure"):
        yield {"case": name, "measure": "error", "note": failure}
        return
    if theirs is not None:
        pairs = zip(ours["results"], theirs["results"], strict=True)
        errors = torch.stack([(a - b).norm() / b.norm().clamp(min=1e-30) for a, b in pairs])
        note = "agrees" if errors.max() <= ALLOWED_ERROR else "differs"
        yield {"case": name, "measure": "error", "octile": float(errors.max()), "note": note}
    else:
        note = "runs" if all(x.isfinite().all() for x in ours["results"]) else "not finite"
        yield {"case": name, "measure": "error", "note": note}
    if case.is_timed:
        yield figures(name, "cold s", ours["cold"], theirs["cold"] if theirs else None)
    for kernel, ms in ours["kernels"].items():
        peer = theirs["kernels"].get(kernel) if theirs else None
        yield figures(name, "kernel ms", ms, peer) | {"note": kernel}


def summary(rows: list[Row], cases: dict[str, Case]) -> Iterator[Row]:
    of_liger = [row for row in rows if not cases[row["case"]].source[0].isdigit()]
    for what in ("kernel ms", "cold s"):
        if ratios := [
            r["ratio"] for r in of_liger if r["measure"] == what and r.get("ratio", 0) > 0
        ]:
            mean, note = (
                statistics.geometric_mean(ratios),
                f"geometric mean; least {min(ratios):.2f}",
            )
            yield {"case": "Liger", "measure": what, "ratio": mean, "note": note}
    good = sum(row.get("note") in ("agrees", "runs") for row in rows)
    yield {"case": "all", "measure": "error", "note": f"{good} of {len(cases)} cases pass"}


def main() -> None:
    parser = table_parser(__doc__)
    parser.add_argument(
        "--tutorials", type=Path, metavar="FOLDER", help="Triton's python/tutorials"
    )
    parser.add_argument("--cases", nargs="+", metavar="NAME", help="only these")
    parser.add_argument("--rounds", type=int, default=20, help="timed runs of each case (20)")
    parser.add_argument("--small", action="store_true", help="sizes that suit the CPU")
    parser.add_argument("--alone", action="store_true", help="leave Triton out")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        return run_side(options)
    if DEVICE == "cpu" and not (options.small and options.alone):
        parser.error("with no GPU, give --small and --alone")

    cases, ours = cases_of(options), side("octile")
    theirs = None if options.alone else side("triton")
    table, ended = Table(COLUMNS, options.json), {"failure": "its process had ended"}
    for name, case in cases.items():
        peer = theirs.get(name, ended) if theirs else None
        for row in rows_of(name, case, ours.get(name, ended), peer):
            table.add(row)
    for row in list(summary(table.rows, cases)):
        table.add(row)
    table.add(figures("launch", "host us", ours["launch"], theirs["launch"] if theirs else None))


if __name__ == "__main__":
    main()
