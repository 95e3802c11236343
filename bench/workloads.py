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
    llama: bool = False  # RMSNorm, RoPE, SwiGLU and no biases; only then do the rest apply
    kv_heads: int = 0
    hidden: int = 0  # of the MLP, or of each expert
    experts: int = 0
    top_k: int = 0

    @property
    def head_size(self) -> int:
        return self.width // self.heads


WORKLOADS = {
    "tutorial": Workload(
        96, 768, 12, 4, 256, 32, tied_head=False, clip=0, launch_bound=True, timed_steps=100
    ),
    "gpt2": Workload(50257, 768, 12, 12, 1024, 32),
    "wide": Workload(50257, 2048, 16, 12, 2048, 8),
    "llama-1b": Workload(128256, 2048, 32, 16, 2048, 8, llama=True, kv_heads=8, hidden=8192),
    # Llama 3 8B with a quarter of its layers and of its vocabulary.
    "llama-8b-quarter": Workload(
        32000, 4096, 32, 8, 8192, 2, tied_head=False, llama=True, kv_heads=8, hidden=14336
    ),
    "moe": Workload(
        32000,
        2048,
        16,
        6,
        4096,
        4,
        tied_head=False,
        llama=True,
        kv_heads=4,
        hidden=768,
        experts=64,
        top_k=8,
    ),
}


@dataclass(frozen=True)
class Measurement:
    milliseconds: float
    peak_bytes: int | None
