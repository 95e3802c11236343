"""A peer's training step in PyTorch, as fast as that peer makes it.

On a GPU: FP32 weights and moments, BF16 autocast and fused AdamW. On a CPU: FP32, but for experts.
"""

import contextlib
import dataclasses
import gc
import importlib
import math
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from peers import Peer
from torch_gpt import Gpt
from workloads import WARM_UP_STEPS, Measurement, Workload

Step = Callable[[Tensor], Tensor]  # from a batch to its loss


def make_model(peer: Peer, work: Workload) -> Gpt:
    if peer.package == "transformer_engine":
        from te_blocks import Blocks

        model = Gpt(work, Blocks(work, peer.scaling))
        model.head.compile(dynamic=False)  # its blocks bring their own fused kernels
        return model

    model = Gpt(work)
    if peer.package == "torchao":
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model.blocks)
    # A launch-bound model gains from being compiled whole. A large one does not, and its blocks
    # then share one compilation.
    if peer.compiled:
        for part in [model] if work.launch_bound else [*model.blocks, model.head]:
            part.compile(dynamic=False)
    return model


def step_of(model: Gpt, work: Workload, device: str) -> Step:
    on_gpu = device == "cuda"
    parameters = list(model.parameters())
    capturable = on_gpu and work.launch_bound
    optimizer = torch.optim.AdamW(parameters, 3e-4, fused=True, capturable=capturable)

    def step(windows: Tensor) -> Tensor:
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
        return loss.detach()

    return step


def in_graph(step: Step, example: Tensor) -> Step:
    windows, stream, graph = example.clone(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(windows)
    with torch.cuda.graph(graph, stream=stream):
        loss = step(windows)

    def replay(new_windows: Tensor) -> Tensor:
        windows.copy_(new_windows)
        graph.replay()
        return loss

    return replay


def time_steps(peer: Peer, work: Workload, device: str) -> Measurement:
    on_gpu = device == "cuda"
    wait = torch.cuda.synchronize if on_gpu else torch.cpu.synchronize
    warm_up = WARM_UP_STEPS[device]
    batches = torch.randint(work.vocabulary, (64, work.batch, work.length + 1), device=device)
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    with torch.device(device):
        model = make_model(peer, work)
    step = step_of(model, work, device)
    run = in_graph(step, batches[0]) if on_gpu and work.launch_bound else step
    for i in range(warm_up + work.timed_steps):
        if i == warm_up:
            wait()
            start = time.perf_counter()
        loss = run(batches[i % len(batches)])
    wait()
    milliseconds = 1000 * (time.perf_counter() - start) / work.timed_steps
    if not math.isfinite(loss.item()):
        raise FloatingPointError(f"the loss is {loss.item()}, so the time means nothing")
    return Measurement(milliseconds, torch.cuda.max_memory_allocated() if on_gpu else None)


def release_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def load(peer: Peer, work: Workload, device: str) -> None:
    importlib.import_module(peer.package)


def prepare(peer: Peer, work: Workload, device: str) -> None:
    """Compiles on a shallow model, so that several processes can do so at once."""
    if peer.compiled:
        shallow = work if work.launch_bound else dataclasses.replace(work, layers=1)
        measure(peer, dataclasses.replace(shallow, timed_steps=1), device)


def measure(peer: Peer, work: Workload, device: str) -> Measurement:
    measurement = time_steps(peer, work, device)
    release_memory()
    return measurement
