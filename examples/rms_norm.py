#!/usr/bin/env python3
"""Runs the kernel of rms_norm_op.cpp on PyTorch's tensors, and checks it against PyTorch."""

import argparse

import torch

import octile.pytorch as te


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="librms_norm_op.so")
    rms_norm = te.load_function(parser.parse_args().library, "rms_norm")

    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.randn(9, 1024, dtype=torch.bfloat16, device=device)
    gain = torch.rand(1024, device=device)
    y = torch.empty_like(x, dtype=torch.float8_e4m3fn)
    rms_norm(x=x, gain=gain, y=y, scale=50.0)

    expected = 50 * torch.nn.functional.rms_norm(x.float(), [1024], gain, 1e-5)
    torch.testing.assert_close(y.float(), expected, rtol=1 / 16, atol=0.01)  # half a step of E4M3
    print(f"rms_norm on {device} agrees with PyTorch")


if __name__ == "__main__":
    main()
