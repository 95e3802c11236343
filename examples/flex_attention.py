"""A sliding window with a soft cap, and a GEMM's epilogue, as functions in Python."""

import torch

import octile
import octile.language as tl
from octile.language.extra import libdevice
from octile.pytorch import create_block_mask, flex_attention, linear_with_epilogue

device = "cuda" if torch.cuda.is_available() else "cpu"
WINDOW, CAP = 100, 30.0


@octile.jit
def window(b, h, q_idx, kv_idx):
    return 0 <= q_idx - kv_idx < WINDOW


@octile.jit
def soft_cap(score, b, h, q_idx, kv_idx):
    return CAP * libdevice.fast_tanhf(score / CAP)


q, k, v = torch.randn(3, 1, 2, 512, 128, device=device, dtype=torch.bfloat16, requires_grad=True)
block_mask = create_block_mask(window, B=None, H=None, Q_LEN=512, KV_LEN=512, device=device)
y = flex_attention(q, k, v, score_mod=soft_cap, block_mask=block_mask)
y.sum().backward()
print(f"attention skips {block_mask.sparsity():.0f}% of the blocks")


@octile.jit
def scaled_swish(x, scale, bias, residual):
    x = x * scale + bias
    return residual + x * tl.sigmoid(x)


x, weight = torch.randn(2, 256, 256, device=device).to(torch.float8_e4m3fn)
bias, residual = torch.randn(256, device=device), torch.randn(256, 256, device=device).bfloat16()
y = linear_with_epilogue(x, weight, scaled_swish, 0.05, bias, residual)

expected = residual + torch.nn.functional.silu(x.float() @ weight.float().T * 0.05 + bias)
torch.testing.assert_close(y.float(), expected, rtol=0.02, atol=0.02)
