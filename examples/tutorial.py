#!/usr/bin/env python3
"""Trains a small GPT in BF16 and in FP8, and compares their speed, memory and what they generate.

Each sequence counts up in a stride of its own, which the model must find and continue. With no GPU
the model is smaller, and FP8 is emulated.
"""

import dataclasses
import sys
import time

import torch
from torch import Tensor, nn

import octile.pytorch as te
from octile.common.recipe import DelayedScaling, Format

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RECIPE = DelayedScaling(fp8_format=Format.HYBRID, amax_history_len=16, amax_compute_algo="max")
WARM_UP_STEPS = 5  # in which kernels are compiled


@dataclasses.dataclass(frozen=True)
class Size:
    vocabulary: int = 96
    width: int = 768
    heads: int = 12
    layers: int = 4
    length: int = 256
    batch: int = 16
    steps: int = 140
    learning_rate: float = 3e-4


SIZE = Size() if DEVICE == "cuda" else Size(16, 64, 4, 1, 16, 16, 200, 5e-3)


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(SIZE.vocabulary, SIZE.width)
        self.positions = nn.Embedding(SIZE.length, SIZE.width)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        self.blocks = nn.Sequential(*(self.block() for _ in range(SIZE.layers)))
        self.norm = nn.LayerNorm(SIZE.width)
        self.head = nn.Linear(SIZE.width, SIZE.vocabulary, bias=False)

    @staticmethod
    def block() -> nn.Module:
        return te.TransformerLayer(
            SIZE.width,
            4 * SIZE.width,
            SIZE.heads,
            hidden_dropout=0,
            attention_dropout=0,
            attn_input_format="bshd",  # the default has the sequence first
        )

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.head(self.norm(self.blocks(x.bfloat16()).float()))


def sequences(count: int) -> Tensor:
    first = torch.randint(SIZE.vocabulary, (count, 1), device=DEVICE)
    stride = torch.randint(1, 7, (count, 1), device=DEVICE)
    return (first + stride * torch.arange(SIZE.length + 1, device=DEVICE)) % SIZE.vocabulary


def train(model: Gpt, fp8: bool) -> tuple[float, float]:
    """The last loss, and the milliseconds of a step."""
    optimizer = torch.optim.AdamW(model.parameters(), SIZE.learning_rate, fused=True)
    for step in range(SIZE.steps):
        if step == WARM_UP_STEPS:
            start = time.perf_counter()
        batch = sequences(SIZE.batch)
        with te.autocast(enabled=fp8, recipe=RECIPE):
            logits = model(batch[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), batch[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        last_loss = loss.item()
    return last_loss, 1000 * (time.perf_counter() - start) / (SIZE.steps - WARM_UP_STEPS)


def continues_the_stride(model: Gpt, fp8: bool) -> bool:
    expected = sequences(1)[:, :32]
    tokens = expected[:, :8]
    with torch.no_grad(), te.autocast(enabled=fp8, recipe=RECIPE):
        while tokens.shape != expected.shape:
            tokens = torch.cat([tokens, model(tokens)[:, -1:].argmax(-1)], 1)
    print("  generated:", *tokens[0].tolist())
    return bool(torch.equal(tokens, expected))


def run(fp8: bool) -> bool:
    torch.manual_seed(1234)
    model = Gpt().to(DEVICE)
    loss, milliseconds = train(model, fp8)
    print(f"{'FP8' if fp8 else 'BF16'} on {DEVICE}: loss {loss:.3f}, {milliseconds:.2f} ms a step")
    if DEVICE == "cuda":
        print(f"  peak memory: {torch.cuda.max_memory_allocated() / 2**30:.2f} GiB")
        torch.cuda.reset_peak_memory_stats()
    if fp8:
        scales = model.blocks[0].layernorm_mlp.fp8_meta["scaling_fwd"].scale
        print(f"  the first MLP's scales: input {scales[0]:.1f}, weight {scales[1]:.1f}")
    return continues_the_stride(model, fp8)


def main() -> None:
    learned = [run(fp8) for fp8 in (False, True)]
    if not all(learned):
        sys.exit("a model did not continue the stride")


if __name__ == "__main__":
    main()
