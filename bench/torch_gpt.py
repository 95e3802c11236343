"""The presets' training step in PyTorch, as fast as stock PyTorch makes it.

On a GPU: FP32 weights and moments, BF16 autocast, fused AdamW, and a vocabulary padded to a
multiple of 64. On a CPU: eager FP32.
"""

import contextlib
import dataclasses
import gc
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from workloads import WARM_UP_STEPS, Measurement, Workload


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


class Head(nn.Module):
    """The last norm, the logits and the loss, which compile into fused kernels."""

    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.norm, self.logits = nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(self.norm(x)).flatten(0, 1), targets)


class Gpt(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        rows = -(-work.vocabulary // 64) * 64 if work.tied_head else work.vocabulary
        self.tokens = nn.Embedding(rows, work.width)
        self.positions = nn.Embedding(work.length, work.width)
        self.blocks = nn.Sequential(*(Block(work.width, work.heads) for _ in range(work.layers)))
        self.head = Head(work.width, rows)
        if work.tied_head:
            self.head.logits.weight = self.tokens.weight
        for parameter in self.parameters():
            if parameter.dim() == 2:
                nn.init.normal_(parameter, std=0.02)

    def forward(self, windows: Tensor) -> Tensor:
        x = self.tokens(windows[:, :-1]) + self.positions.weight
        return self.head(self.blocks(x.bfloat16() if x.is_cuda else x), windows[:, 1:].flatten())


def make_step(work: Workload, compiled: bool, device: str) -> Callable[[Tensor], None]:
    with torch.device(device):
        model = Gpt(work)
    # A launch-bound model gains from being compiled whole. A large one does not, and its blocks
    # then share one compilation.
    if compiled:
        for part in [model] if work.launch_bound else [*model.blocks, model.head]:
            part.compile()
    return step_of(model, work, device)


def step_of(model: Gpt, work: Workload, device: str) -> Callable[[Tensor], None]:
    on_gpu = device == "cuda"
    parameters = list(model.parameters())
    capturable = on_gpu and work.launch_bound
    optimizer = torch.optim.AdamW(parameters, 3e-4, fused=True, capturable=capturable)

    def step(windows: Tensor) -> None:
        with contextlib.ExitStack() as modes:
            if on_gpu:
                modes.enter_context(torch.autocast(device, torch.bfloat16, cache_enabled=False))
            if on_gpu and not work.launch_bound:
                modes.enter_context(sdpa_kernel(SDPBackend.CUDNN_ATTENTION))
            loss = model(windows)
        loss.backward()
        if work.clip:
            nn.utils.clip_grad_norm_(parameters, work.clip)
        optimizer.step()
        optimizer.zero_grad()

    return step


def in_graph(step: Callable[[Tensor], None], example: Tensor) -> Callable[[Tensor], None]:
    windows, stream, graph = example.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(windows)
    with torch.cuda.graph(graph, stream=stream):
        step(windows)

    def replay(new_windows: Tensor) -> None:
        windows.copy_(new_windows)
        graph.replay()

    return replay


def time_steps(work: Workload, compiled: bool, device: str) -> Measurement:
    on_gpu = device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    warm_up = WARM_UP_STEPS[device]
    batches = torch.randint(work.vocabulary, (64, work.batch, work.length + 1), device=device)
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    step = make_step(work, compiled, device)
    run = in_graph(step, batches[0]) if on_gpu and work.launch_bound else step
    for i in range(warm_up + work.timed_steps):
        if i == warm_up:
            wait()
            start = time.perf_counter()
        run(batches[i % len(batches)])
    wait()
    milliseconds = 1000 * (time.perf_counter() - start) / work.timed_steps
    return Measurement(milliseconds, torch.cuda.max_memory_allocated() if on_gpu else None)


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def prepare(work: Workload, compiled: bool, device: str) -> None:
    """Compiles on a shallow model, so that many processes can do so at once."""
    if compiled:
        shallow = work if work.launch_bound else dataclasses.replace(work, layers=2)
        time_steps(dataclasses.replace(shallow, timed_steps=1), compiled, device)
        release_memory()


def measure(work: Workload, compiled: bool, device: str) -> Measurement:
    measurement = time_steps(work, compiled, device)
    release_memory()
    return measurement
