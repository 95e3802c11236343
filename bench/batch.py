#!/usr/bin/env python3
"""Times generation for many prompts, in Octile and in `transformers`, with random Llama weights.

Speed is relative to the fastest peer. Peers need PyTorch and `transformers`, and run in BF16.
"""

import argparse
import copy
import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from command import Row, Table, make_parser, run_octile

COLUMNS = {"lengths": "", "side": "", "tokens_per_s": ".1f", "speed": ".2f"}
HEAD_SIZE = 128
LENGTHS = ["equal", "mixed"]
VOCABULARIES = {"cuda": 128256, "cpu": 256}  # as in `octile bench batch`

Requests = list[tuple[list[int], int]]  # a prompt, and how many tokens follow it


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--shape", help="WIDTHxHIDDENxLAYERS, as for `octile bench batch`")
    parser.add_argument("--device", choices=VOCABULARIES, default="cuda")
    peers = ["static", "continuous"]
    parser.add_argument("--peers", nargs="*", choices=[*peers, "compiled"], default=peers)
    parser.add_argument("--lengths", nargs="+", choices=LENGTHS, default=LENGTHS)
    parser.add_argument("--cache", choices=["bf16", "fp8"], help="Octile's only type of KV cache")
    parser.add_argument(
        "--batches", nargs="+", type=int, default=[128, 256, 1000], help="for static batching"
    )
    parser.add_argument(
        "--attention", default="sdpa", help="the peers' attn_implementation; try flash_attention_3"
    )
    return parser.parse_args()


def make_peer(shape: str, device: str, attention: str) -> Any:
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    # cuDNN would compile a plan for each length of the KV cache.
    torch.backends.cuda.enable_cudnn_sdp(False)
    width, hidden, layers = map(int, shape.split("x"))
    heads = width // HEAD_SIZE
    config = LlamaConfig(
        vocab_size=VOCABULARIES[device],
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads if heads % 4 else heads // 4,
        eos_token_id=None,
        pad_token_id=0,
    )
    with torch.device(device):
        options = {"dtype": torch.bfloat16, "attn_implementation": attention}
        return AutoModelForCausalLM.from_config(config, **options).eval()


def in_static_batches(model: Any, requests: Requests, batch: int, **options: Any) -> None:
    """Sorted by their completions' lengths, which a real job would not know."""
    import torch

    ordered = sorted(requests, key=lambda request: request[1])
    for first in range(0, len(ordered), batch):
        prompts, counts = zip(*ordered[first : first + batch], strict=True)
        longest = max(map(len, prompts))
        ids = torch.tensor([[0] * (longest - len(p)) + p for p in prompts], device=model.device)
        mask = (ids != 0).long()
        model.generate(ids, attention_mask=mask, max_new_tokens=max(counts), **options).tolist()


@contextmanager
def torch_flash_attention(model: Any) -> Iterator[None]:
    """Continuous batching needs FlashAttention to be fast, and PyTorch has a copy of version 2."""
    import torch
    from transformers.integrations import flash_paged

    def varlen(*arguments: Any, softmax_scale: float, causal: bool, **_: Any) -> Any:
        flash = torch.ops.aten._flash_attention_forward
        return flash(*arguments, 0.0, causal, False, scale=softmax_scale)[0]

    with (
        patch.object(flash_paged, "lazy_import_paged_flash_attention", lambda _: (varlen, None)),
        patch.object(model.config, "_attn_implementation_internal", "paged|flash_attention_2"),
    ):
        yield


@contextmanager
def batching_manager(model: Any, attention: str) -> Iterator[Any]:
    from transformers import ContinuousBatchingConfig

    options: dict[str, Any] = {}
    with ExitStack() as stack:
        if model.device.type == "cpu":  # where its cache would take most of the memory
            options = {"num_blocks": 16, "max_batch_tokens": 256}
        elif attention == "sdpa":
            stack.enter_context(torch_flash_attention(model))
            # That copy cannot read a page table, and a graph would be captured for each KV length.
            options = {
                "max_blocks_per_request": 0,
                "use_cuda_graph": False,
                "use_async_batching": True,
            }
        config = ContinuousBatchingConfig(**options)
        generation = copy.deepcopy(model.generation_config)  # which the manager changes
        yield stack.enter_context(
            model.continuous_batching_context_manager(generation, continuous_batching_config=config)
        )
    model.set_attn_implementation(attention)


def continuously(manager: Any, requests: Requests) -> None:
    for prompt, count in requests:
        manager.add_request(prompt, max_new_tokens=count)
    left = sum(count for _, count in requests)
    while left > 0:
        result = manager.get_result(timeout=1)
        if (result and result.error) or not manager.is_running():
            raise RuntimeError(f"continuous batching failed: {result and result.error}")
        left -= len(result.generated_tokens) if result and result.is_finished() else 0


def tokens_per_s(
    generate: Callable[[Requests], None], requests: Requests, warm_up: Requests
) -> float:
    # Reversed prompts leave nothing of use in a prefix cache.
    generate([(prompt[::-1], count) for prompt, count in warm_up])
    start = time.perf_counter()
    generate(requests)
    return sum(count for _, count in requests) / (time.perf_counter() - start)


def time_peers(model: Any, lengths: list[list[int]], arguments: argparse.Namespace) -> Any:
    """Yields a name and a rate for each."""
    import torch

    vocabulary = model.config.vocab_size
    requests = [(torch.randint(1, vocabulary, (n,)).tolist(), count) for n, count in lengths]
    few = [(prompt, min(count, 8)) for prompt, count in requests[: len(requests) // 8 + 1]]

    def at_each_batch_size(name: str, warm_up: Requests, **options: Any) -> Any:
        for batch in arguments.batches:
            try:
                generate = partial(in_static_batches, model, batch=batch, **options)
                yield f"{name} {batch}", tokens_per_s(generate, requests, warm_up)
            except torch.OutOfMemoryError:
                print(f"transformers {name} {batch}: out of memory", file=sys.stderr)

    if "static" in arguments.peers:
        yield from at_each_batch_size("static", few)
    if "continuous" in arguments.peers:
        torch.cuda.empty_cache()
        with batching_manager(model, arguments.attention) as manager:
            rate = tokens_per_s(partial(continuously, manager), requests, few)
        del manager  # whose KV cache fills the GPU
        yield "continuous", rate
    if "compiled" in arguments.peers:
        gc.collect()
        # Every shape must be compiled before the timed run.
        yield from at_each_batch_size("compiled", requests, cache_implementation="static")


def time_octile(arguments: argparse.Namespace, lengths: str) -> list[Row]:
    flags = [f"--device={arguments.device}"]
    if arguments.shape:
        flags.append(f"--shape={arguments.shape}")
    only = f"{arguments.cache or ''} cache, {lengths} lengths"
    return run_octile(arguments.octile, "bench", "batch", *flags, f"--only={only}")[:-1]


def main() -> None:
    arguments = parse_arguments()
    rows = {kind: time_octile(arguments, kind) for kind in arguments.lengths}
    shape = rows[arguments.lengths[0]][0]["shape"]
    model = arguments.peers and make_peer(shape, arguments.device, arguments.attention)
    table = Table(COLUMNS, arguments.json)
    for kind, ours in rows.items():
        sides = {row["variant"].rpartition(",")[0]: row["tokens_per_s"] for row in ours}
        # A peer can take many minutes, and the table waits for all of them.
        print(f"{kind} lengths, tokens a second: {sides}", file=sys.stderr)
        peers = {}
        for name, rate in time_peers(model, ours[0]["lengths"], arguments) if model else ():
            print(f"transformers {name}: {rate:.1f}", file=sys.stderr)
            peers[name] = rate
        for side, rate in (sides | {f"transformers {k}": v for k, v in peers.items()}).items():
            speed = {"speed": rate / max(peers.values())} if peers else {}
            table.add({"lengths": kind, "side": side, "tokens_per_s": rate, **speed})


if __name__ == "__main__":
    main()
