#!/usr/bin/env python3
"""Times causal attention: Octile's, in BF16 and FP8, beside cuDNN's in BF16, through PyTorch."""

import statistics
from collections.abc import Callable

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from command import Table, make_parser, run_octile

SHAPES = ["32x12x1024x64", "8x16x2048x128", "2x16x8192x128"]
COLUMNS = {"shape": "", "pass": "", "tflops": ".0f", "cudnn_tflops": ".0f", "ratio": ".3f"}
# In units of batch x heads x length^2 x head size.
OPERATIONS = {"forward": 2, "backward": 5}


def milliseconds(work: Callable[[], object], launches: int = 10, samples: int = 7) -> float:
    times = []
    for _ in range(1 + samples):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()  # keeps the GPU busy while the host queues the timed launches
        start.record()
        for _ in range(launches):
            work()
        stop.record()
        stop.synchronize()
        times.append(float(start.elapsed_time(stop)) / launches)
    return statistics.median(times[1:])


def time_cudnn(batch: int, heads: int, length: int, size: int) -> dict[str, float]:
    # Heads lie side by side in memory, as they come out of a projection.
    layout = (batch, length, heads, size)
    q, k, v = inputs = [
        torch.randn(layout, device="cuda", dtype=torch.bfloat16).transpose(1, 2).requires_grad_()
        for _ in "qkv"
    ]

    def forward() -> torch.Tensor:
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        output = forward()
        gradient = torch.randn_like(output)
        return {
            "forward": milliseconds(forward),
            "backward": milliseconds(
                lambda: torch.autograd.grad(output, inputs, gradient, retain_graph=True)
            ),
        }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="BATCHxHEADSxLENGTHxSIZE")
    arguments = parser.parse_args()

    table = Table(COLUMNS, arguments.json)
    for shape in arguments.shapes:
        command = ("bench", "attention", "--device=cuda", f"--shape={shape}")
        rows = run_octile(arguments.octile, *command)
        batch, heads, length, size = map(int, shape.split("x"))
        peer = time_cudnn(batch, heads, length, size)
        for row in rows[:-1]:
            direction = row["op"].removeprefix("attention_")
            ms, peer_ms = row["ms"], peer[direction]
            gigaflops = OPERATIONS[direction] * batch * heads * length**2 * size / 1e9
            rates = {"tflops": gigaflops / ms, "cudnn_tflops": gigaflops / peer_ms}
            name = f"{row['variant'].split()[0]} {direction}"
            table.add({"shape": shape, "pass": name, **rates, "ratio": peer_ms / ms})


if __name__ == "__main__":
    main()
