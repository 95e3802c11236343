"""What bench/step.py times. Both sides take their sizes from here."""

from dataclasses import dataclass

WARM_UP_STEPS = {"cuda": 10, "cpu": 1}


@dataclass(frozen=True)
class Workload:
    vocabulary: int
    width: int
    heads: int
    layers: int
    length: int
    batch: int
    tied_head: bool = True
    clip: float = 1
    launch_bound: bool = False  # PyTorch's whole step then goes into a CUDA graph
    timed_steps: int = 30


WORKLOADS = {
    "tutorial": Workload(
        96, 768, 12, 4, 256, 32, tied_head=False, clip=0, launch_bound=True, timed_steps=100
    ),
    "gpt2": Workload(50257, 768, 12, 12, 1024, 32),
    "wide": Workload(50257, 2048, 16, 12, 2048, 8),
}


@dataclass(frozen=True)
class Measurement:
    milliseconds: float
    peak_bytes: int | None
