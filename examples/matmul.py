"""A pipelined, autotuned GEMM in Python. It runs on the GPU if there is one, or on the CPU."""

import torch

import octile
import octile.language as tl


@octile.jit
def matmul(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    c: tl.tensor_descriptor,  # receives a @ b.T
    K: int,
    BLOCK: tl.constexpr,
) -> None:
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    acc = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, K, BLOCK):
        acc = tl.dot(a.load([row, k]), b.load([column, k]).T, acc)
    c.store([row, column], acc.to(tl.bfloat16))


device = "cuda" if torch.cuda.is_available() else "cpu"
a, b, c = torch.randn(3, 256, 256, device=device, dtype=torch.bfloat16)
descriptors = [octile.TensorDescriptor.from_tensor(t, [64, 64]) for t in (a, b, c)]
matmul[(4, 4)](*descriptors, 256, BLOCK=64, num_stages=3)
expected = (a.float() @ b.float().T).bfloat16()
torch.testing.assert_close(c, expected, atol=1e-3, rtol=0.01)

c.zero_()
configs = [octile.Config({}, num_stages=stages) for stages in (2, 3, 4)]
tuned = octile.autotune(configs, key=["K"])(matmul)
tuned[(4, 4)](*descriptors, 256, BLOCK=64)
torch.testing.assert_close(c, expected, atol=1e-3, rtol=0.01)
