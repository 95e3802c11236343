"""Times Octile's ops against PyTorch's in one process, by the method of `octile bench`."""

import argparse
import math
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch

import octile.pytorch as te
from command import BUILD, table_parser

Work = Callable[[], object]


def make_parser(description: str | None, shapes: list[str], form: str) -> argparse.ArgumentParser:
    parser = table_parser(description)
    parser.add_argument("--shapes", nargs="+", default=shapes, metavar=form)
    parser.add_argument("--burst", type=float, default=1.5, metavar="MS", help="of a turn (1.5)")
    parser.add_argument("--rounds", type=int, default=101, help="turns of each side (101)")
    library = BUILD / "liboctile_torch_ops.so"
    parser.add_argument("--ops", type=Path, default=library, help="bench/torch_ops.cpp, built")
    return parser


def require_gpu() -> None:
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")


def prepare_gpu() -> None:
    """Leaves PyTorch on a stream that can be captured. Each op is tuned at its first use."""
    require_gpu()
    os.environ.setdefault("OCTILE_AUTOTUNE", "1")
    torch.cuda.set_stream(torch.cuda.Stream())


def load_ops(library: Path, *names: str) -> list[Callable[..., None]]:
    prepare_gpu()
    if not library.is_file():
        sys.exit(f"{library} does not exist; scripts/build makes it")
    return [te.load_function(library, name) for name in names]


def checked_error(ours: torch.Tensor, theirs: torch.Tensor, allowed: float) -> float:
    """Relative, in the 2-norm."""
    error = float((ours.float() - theirs.float()).norm() / theirs.float().norm())
    if not error <= allowed:
        sys.exit(f"the results differ by {error:.1e}, where {allowed:.1e} is allowed")
    return error


def mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


class Burst:
    def __init__(self, work: Work, milliseconds: float) -> None:
        work()
        start = mark()
        work()
        stop = mark()
        stop.synchronize()
        self.runs = max(math.ceil(milliseconds / start.elapsed_time(stop)), 4)
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            for _ in range(self.runs):
                work()
        self.spans: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    def replay(self) -> None:
        start = mark()
        self.graph.replay()
        self.spans.append((start, mark()))

    def milliseconds(self) -> float:
        """Of one run. The first replay also sends the graph to the device."""
        times = [float(start.elapsed_time(stop)) for start, stop in self.spans[1:]]
        return statistics.median(times) / self.runs


def benchmark(method: argparse.Namespace, *sides: Work) -> list[float]:
    """The milliseconds that each takes. They take turns, with no idle time between them."""
    bursts = [Burst(work, method.burst) for work in sides]
    for turn in range(1 + max(method.rounds, 1)):
        for burst in bursts[:: -1 if turn % 2 else 1]:
            burst.replay()
    torch.cuda.synchronize()
    return [burst.milliseconds() for burst in bursts]
