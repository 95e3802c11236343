"""The peers of bench/step.py, and the processes that they run in. Only those import PyTorch."""

import importlib
import importlib.util
import multiprocessing
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

from workloads import Measurement, Workload

# A model of one layer takes up to about 20 GiB, of an H100's 80.
MOST_COMPILING = 3


@dataclass(frozen=True)
class Peer:
    side: str  # in a row
    label: str  # in a chart
    package: str = "torch"
    compiled: bool = True
    scaling: str = ""  # Transformer Engine's recipe

    def why_not(self, work: Workload, device: str) -> str | None:
        """What keeps it from this workload, if anything does."""
        if self.package == "torchao" and work.experts:
            return "its FP8 Linears do not cover experts"
        if self.package != "torch" and device != "cuda":
            return "it needs a GPU"
        if not importlib.util.find_spec(self.package):
            return f"{self.package} is not installed"
        return None


PEERS = {
    "eager": Peer("torch eager", "PyTorch eager in BF16", compiled=False),
    "compiled": Peer("torch compiled", "torch.compile in BF16"),
    "torchao": Peer("torchao", "torchao in FP8", "torchao"),
    "te": Peer("te delayed", "Transformer Engine in FP8", "transformer_engine", scaling="delayed"),
    "te-block": Peer(
        "te block", "Transformer Engine, block scaling", "transformer_engine", scaling="block"
    ),
}


def notify(preset: str, peer: Peer, reason: str) -> None:
    sys.stderr.write(f"{preset} has no row for {peer.side}: {reason}\n")


def call(function: str, peer: Peer, work: Workload, device: str) -> Measurement | str | None:
    """Runs in the peer's process. An error returns as text, since its class may not unpickle."""
    try:
        torch_step = importlib.import_module("torch_step")
        result: Measurement | None = getattr(torch_step, function)(peer, work, device)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return result


class PeerProcess:
    """One peer on one workload. A failure ends the process, which frees its memory."""

    def __init__(self, preset: str, peer: Peer, work: Workload, device: str) -> None:
        self.preset, self.peer, self.work, self.device = preset, peer, work, device
        self.executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.failed = False

    def run(self, function: str) -> Measurement | None:
        """Calls a function of torch_step.py."""
        if self.failed:
            return None
        try:
            result = self.executor.submit(
                call, function, self.peer, self.work, self.device
            ).result()
        except BrokenExecutor:
            result = "its process died"
        if not isinstance(result, str):
            return result
        self.failed = True
        self.close()
        notify(self.preset, self.peer, " ".join(result.split())[:500])
        return None

    def close(self) -> None:
        self.executor.shutdown()


def prepare_all(processes: Sequence[PeerProcess]) -> None:
    """They all import at once, and then compile a few at a time."""
    gpu = threading.Semaphore(MOST_COMPILING)

    def prepare(process: PeerProcess) -> None:
        process.run("load")
        with gpu:
            process.run("prepare")

    with ThreadPoolExecutor(len(processes) or 1) as threads:
        list(threads.map(prepare, processes))
