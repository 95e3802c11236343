"""Llama's block in stock PyTorch, with a dense MLP or a mixture of experts."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads import Workload


def rms_norm(width: int) -> nn.Module:
    return nn.RMSNorm(width, eps=1e-5)


def swiglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, dim=-1)
    return functional.silu(gate) * up


class Rope(nn.Module):
    def __init__(self, length: int, size: int) -> None:
        super().__init__()
        frequencies = 10000.0 ** (torch.arange(size // 2) * (-2 / size))
        angles = torch.outer(torch.arange(length), frequencies)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(self, x: Tensor) -> Tensor:
        low, high = x.float().chunk(2, dim=-1)
        halves = low * self.cos - high * self.sin, high * self.cos + low * self.sin
        return torch.cat(halves, dim=-1).type_as(x)


class Mlp(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.fc1 = nn.Linear(work.width, 2 * work.hidden, bias=False)
        self.fc2 = nn.Linear(work.hidden, work.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(swiglu(self.fc1(x)))


class Router(nn.Module):
    """Gives each token's top k probabilities, which sum to 1, and their experts."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.top_k, self.logits = work.top_k, nn.Linear(work.width, work.experts, bias=False)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        top = self.logits(tokens).float().softmax(dim=-1).topk(self.top_k)
        return top.values / top.values.sum(dim=-1, keepdim=True), top.indices


def grouped_linear(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """Autocast does not cover the grouped GEMM, which compiles only in BF16."""
    return torch._grouped_mm(x, weights.bfloat16().mT, offs=ends)


class Experts(nn.Module):
    """The groups' sizes stay on the device, so the block compiles into one graph."""

    def __init__(self, work: Workload) -> None:
        super().__init__()
        self.router = Router(work)
        self.fc1 = nn.Parameter(torch.empty(work.experts, 2 * work.hidden, work.width))
        self.fc2 = nn.Parameter(torch.empty(work.experts, work.width, work.hidden))

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.flatten(0, 1)
        probabilities, choices = self.router(tokens)
        sorted_choices, order = choices.flatten().sort()
        experts = torch.arange(len(self.fc1), device=x.device)
        ends = torch.searchsorted(sorted_choices, experts, right=True).int()
        permuted = tokens.bfloat16()[order // self.router.top_k]
        hidden = swiglu(grouped_linear(permuted, self.fc1, ends))
        outputs = grouped_linear(hidden, self.fc2, ends)[order.argsort()]
        weighted = outputs.unflatten(0, choices.shape) * probabilities.unsqueeze(-1)
        return weighted.sum(dim=1).bfloat16().view_as(x)


class Block(nn.Module):
    def __init__(self, work: Workload, rope: Rope) -> None:
        super().__init__()
        self.heads, self.rope = (work.heads, work.kv_heads, work.kv_heads), rope
        self.attention_norm, self.mlp_norm = rms_norm(work.width), rms_norm(work.width)
        self.qkv = nn.Linear(work.width, sum(self.heads) * work.head_size, bias=False)
        self.projection = nn.Linear(work.width, work.width, bias=False)
        self.mlp = Experts(work) if work.experts else Mlp(work)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (sum(self.heads), -1))
        q, k, v = (part.transpose(1, 2) for part in heads.split(self.heads, dim=2))
        attended = functional.scaled_dot_product_attention(
            self.rope(q), self.rope(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))


def make_blocks(work: Workload) -> nn.Module:
    rope = Rope(work.length, work.head_size)
    return nn.Sequential(*(Block(work, rope) for _ in range(work.layers)))
