"""The workloads' model in stock PyTorch: GPT-2's block, and what surrounds any family's blocks."""

from torch import Tensor, nn
from torch.nn import functional

import torch_llama
from workloads import Workload


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        return x + self.fc2(functional.gelu(self.fc1(self.mlp_norm(x)), approximate="tanh"))


def make_blocks(work: Workload) -> nn.Module:
    if work.llama:
        return torch_llama.make_blocks(work)
    return nn.Sequential(*(Block(work.width, work.heads) for _ in range(work.layers)))


class Head(nn.Module):
    """The last norm, the logits and the loss, which compile into fused kernels."""

    def __init__(self, work: Workload, vocabulary: int) -> None:
        super().__init__()
        self.norm = torch_llama.rms_norm(work.width) if work.llama else nn.LayerNorm(work.width)
        self.logits = nn.Linear(work.width, vocabulary, bias=False)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(self.norm(x)).flatten(0, 1), targets)


class Gpt(nn.Module):
    """Has stock blocks, unless it is given others. A tied vocabulary is padded for the GEMMs."""

    def __init__(self, work: Workload, blocks: nn.Module | None = None) -> None:
        super().__init__()
        rows = -(-work.vocabulary // 64) * 64 if work.tied_head else work.vocabulary
        self.tokens = nn.Embedding(rows, work.width)
        self.positions = None if work.llama else nn.Embedding(work.length, work.width)
        self.blocks = make_blocks(work) if blocks is None else blocks
        self.head = Head(work, rows)
        if work.tied_head:
            self.head.logits.weight = self.tokens.weight
        for parameter in self.parameters():
            if parameter.dim() >= 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, windows: Tensor) -> Tensor:
        x = self.tokens(windows[:, :-1])
        if self.positions is not None:
            x = x + self.positions.weight
        return self.head(self.blocks(x.bfloat16() if x.is_cuda else x), windows[:, 1:].flatten())
