#!/usr/bin/env python3
"""Times causal attention: Octile's, in BF16 and FP8, beside cuDNN's in BF16, through PyTorch."""

import argparse
from collections.abc import Callable, Iterator

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from command import Row, Table
from timing import Work, benchmark, checked_error, load_ops, make_parser

SHAPES = ["32x12x1024x64", "8x16x2048x128", "2x16x8192x128"]
COLUMNS = {
    "shape": "",
    "pass": "",
    "tflops": ".0f",
    "cudnn_tflops": ".0f",
    "ratio": ".3f",
    "error": ".1e",
}


def in_fp8(**operands: torch.Tensor) -> dict[str, torch.Tensor]:
    """With their inverse scales, under the names that the op gives them."""
    named = {}
    for name, tensor in operands.items():
        inverse_scale = tensor.abs().amax().float().reshape(1) / 448
        named[name] = (tensor / inverse_scale).to(torch.float8_e4m3fn)
        named[f"{name[0]}_inverse_scale"] = inverse_scale
    return named


def compare(
    method: argparse.Namespace,
    forward: Callable[..., None],
    backward: Callable[..., None],
    shape: str,
) -> Iterator[Row]:
    batch, heads, length, size = map(int, shape.split("x"))
    # Heads lie side by side in memory, as they come out of a projection.
    q, k, v, o, d_o, d_q, d_k, d_v = (
        torch.randn(batch, length, heads, size, device="cuda", dtype=torch.bfloat16).transpose(1, 2)
        for _ in range(8)
    )
    outputs = {"o": o, "log_sum": torch.empty(batch, heads, length, device="cuda")}
    quantized = in_fp8(q=q, k=k, v_transposed=v.mT.contiguous())
    leaves = [tensor.detach().requires_grad_() for tensor in (q, k, v)]

    def cudnn_forward() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return functional.scaled_dot_product_attention(*leaves, is_causal=True)

    cudnn_o = cudnn_forward()

    def cudnn_backward() -> tuple[torch.Tensor, ...]:
        return tuple(torch.autograd.grad(cudnn_o, leaves, d_o, retain_graph=True))

    def timed(name: str, products: int, ours: Work, theirs: Work) -> Row:
        ms, peer_ms = benchmark(method, ours, theirs)
        gigaflops = products * batch * heads * length**2 * size / 1e9
        rates = {"tflops": gigaflops / ms, "cudnn_tflops": gigaflops / peer_ms}
        return {"shape": shape, "pass": name, **rates, "ratio": peer_ms / ms}

    row = timed("bf16 forward", 2, lambda: forward(q=q, k=k, v=v, **outputs), cudnn_forward)
    yield row | {"error": checked_error(o, cudnn_o.detach(), allowed=0.01)}

    gradients = {"d_o": d_o, "d_q": d_q, "d_k": d_k, "d_v": d_v}
    row = timed(
        "bf16 backward", 5, lambda: backward(q=q, k=k, v=v, **outputs, **gradients), cudnn_backward
    )
    ours, theirs = torch.stack((d_q, d_k, d_v)), torch.stack(cudnn_backward())
    yield row | {"error": checked_error(ours, theirs, allowed=0.01)}

    row = timed("fp8 forward", 2, lambda: forward(**quantized, **outputs), cudnn_forward)
    yield row | {"error": checked_error(o, cudnn_o.detach(), allowed=0.08)}


def tabulate(
    arguments: argparse.Namespace, columns: dict[str, str], rows_of: Callable[..., Iterator[Row]]
) -> None:
    """Prints `rows_of` each shape, which takes the same arguments as `compare`."""
    forward, backward = load_ops(arguments.ops, "attention_forward", "attention_backward")
    table = Table(columns, arguments.json)
    for shape in arguments.shapes:
        for row in rows_of(arguments, forward, backward, shape):
            table.add(row)


if __name__ == "__main__":
    parser = make_parser(__doc__, SHAPES, "BATCHxHEADSxLENGTHxSIZE")
    tabulate(parser.parse_args(), COLUMNS, compare)
