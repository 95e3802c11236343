#!/usr/bin/env python3
"""Times `octile train --lora` on packed examples, beside `transformers` with PEFT.

Both sides adapt every Linear of the blocks of the same model, and pack the same examples, whose
lengths are log-normal. Only real tokens count. The rate is too low to move the weights, so every
side must find the same held-out loss. The peers compile at once, on one layer, and are then timed
in turn. `bench/random_model.py llama-8b` makes a model.
"""

import argparse
import contextlib
import gc
import json
import math
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import peft
import tokenizers
import torch
import transformers

from command import MODES, Row, Table, make_parser, run_octile

Pair = dict[str, str]
Example = tuple[list[int], list[int]]  # the ids of a prompt and of its completion

COLUMNS = {"side": "", "tokens_per_s": ".0f", "speed": ".3f", "peak_gib": ".2f", "loss": ".4f"}
PEERS = ["liger", "liger+flex", "liger+flash", "flex+compiled", "torchao+flex+compiled"]
RATE, WARM_UP_STEPS, HELD_OUT, ALLOWED_ERROR = 1e-9, 3, 8, 0.02


def make_pairs(count: int, longest: int, tokenizer: Any) -> tuple[list[Pair], list[Example]]:
    """The median has a seventh of the longest length, and a third of each is the prompt."""
    seeded, pairs, examples = random.Random(0), list[Pair](), list[Example]()
    while len(pairs) < count:
        words = [str(seeded.randrange(10)) for _ in range(longest)]
        ids = tokenizer.encode(" ".join(words), add_special_tokens=False).ids
        length = min(max(round(seeded.lognormvariate(math.log(longest / 7), 1)), 6), longest - 8)
        prompt, completion = map(tokenizer.decode, (ids[: length // 3], ids[length // 3 : length]))
        example = (
            tokenizer.encode(prompt).ids,
            tokenizer.encode(completion, add_special_tokens=False).ids,
        )
        if sum(map(len, example)) < longest:
            pairs.append({"prompt": prompt, "completion": completion})
            examples.append(example)
    return pairs, examples


def pack(examples: list[Example], capacity: int) -> list[list[Example]]:
    """First fit, longest first."""
    rows: list[tuple[list[Example], list[int]]] = []
    for example in sorted(examples, key=lambda one: -sum(map(len, one))):
        size = sum(map(len, example))
        row = next((row for row in rows if sum(row[1]) + size <= capacity), None)
        if row is None:
            rows.append(row := ([], []))
        row[0].append(example)
        row[1].append(size)
    return [row[0] for row in rows]


def as_batch(rows: list[list[Example]], length: int, device: torch.device) -> dict[str, Any]:
    """`transformers` finds the documents from their positions. The padding is one more."""
    fields: dict[str, list[list[int]]] = {"input_ids": [], "labels": [], "position_ids": []}
    for row in rows:
        padded = [*row, ([0] * (length - sum(len(p) + len(c) for p, c in row)), [])]
        fields["input_ids"].append([i for p, c in padded for i in p + c])
        fields["labels"].append([i for p, c in padded for i in [-100] * len(p) + c])
        fields["position_ids"].append([i for p, c in padded for i in range(len(p + c))])
    return {name: torch.tensor(values, device=device) for name, values in fields.items()}


def make_peer(
    arguments: argparse.Namespace, parts: list[str], device: torch.device, **config: int
) -> Any:
    loader: Any = transformers.AutoModelForCausalLM
    if "liger" in parts:
        from liger_kernel.transformers import AutoLigerKernelForCausalLM

        loader = AutoLigerKernelForCausalLM
    attention = {"flex": "flex_attention", "flash": "flash_attention_2"}
    model = loader.from_pretrained(
        arguments.model,
        dtype=torch.bfloat16,
        attn_implementation=next((attention[p] for p in parts if p in attention), "sdpa"),
        device_map=device,
        use_cache=False,
        **config,
    )
    config = peft.LoraConfig(r=arguments.rank, target_modules="all-linear")
    adapted = peft.get_peft_model(model, config, autocast_adapter_dtype=False).train()
    if "torchao" in parts:
        from torchao.float8 import convert_to_float8_training

        convert_to_float8_training(model, module_filter_fn=lambda _, name: "base_layer" in name)
    if "compiled" in parts:  # the blocks share one compilation
        for part in [*model.model.layers, model.model.norm]:
            part.compile(dynamic=False)
        model.loss_function = torch.compile(model.loss_function, dynamic=False)
    return adapted


def time_peer(
    arguments: argparse.Namespace, side: str, examples: list[Example], **config: int
) -> Row:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = make_peer(arguments, side.split("+"), device, **config)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, RATE, fused=True)

    def loss_of(batch: dict[str, Any]) -> Any:
        with torch.autocast(device.type, torch.bfloat16):
            return model(**batch).loss

    def train(batches: list[dict[str, Any]]) -> float:
        start = time.perf_counter()
        for batch in batches:
            loss_of(batch).backward()
            norm = torch.nn.utils.clip_grad_norm_(trained, 1)
            optimizer.step()
            optimizer.zero_grad()
        if not math.isfinite(norm.item()):
            raise FloatingPointError("the gradients are not finite, so the time means nothing")
        return time.perf_counter() - start

    rows = pack(examples[HELD_OUT:], arguments.length)
    rows = random.Random(0).choices(rows, k=arguments.steps * arguments.batch)
    batches = [
        as_batch(rows[first : first + arguments.batch], arguments.length, device)
        for first in range(0, len(rows), arguments.batch)
    ]
    train(batches[:WARM_UP_STEPS])
    tokens = sum(len(prompt) + len(completion) for row in rows for prompt, completion in row)
    speed = tokens / train(batches)
    peak = torch.cuda.max_memory_allocated() if device.type == "cuda" else math.nan
    with torch.no_grad():
        held_out = as_batch(pack(examples[:HELD_OUT], arguments.length), arguments.length, device)
        return {"tokens_per_s": speed, "peak_gib": peak / 2**30, "loss": loss_of(held_out).item()}


def compile_peer(arguments: argparse.Namespace, side: str, examples: list[Example]) -> None:
    transformers.logging.set_verbosity_error()  # or it would list the layers that are left out
    time_peer(arguments, side, examples, num_hidden_layers=1)
    gc.collect()
    torch.cuda.empty_cache()


def time_peers(arguments: argparse.Namespace, examples: list[Example]) -> dict[str, Row]:
    """Each has a process of its own, so one that fails costs the others nothing."""
    rows, context = {}, multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        processes = {
            s: stack.enter_context(ProcessPoolExecutor(1, context)) for s in arguments.peers
        }
        compiles = {s: p.submit(compile_peer, arguments, s, examples) for s, p in processes.items()}
        errors = {side: compiled.exception() for side, compiled in compiles.items()}
        for side, process in processes.items():
            if errors[side] is None:
                timing = process.submit(time_peer, arguments, side, examples)
                errors[side] = timing.exception()
            process.shutdown()
            if errors[side]:
                print(f"{side} failed: {errors[side]!r}", file=sys.stderr)
            else:
                rows[side] = timing.result()
    return rows


def time_octile(arguments: argparse.Namespace, mode: str, pairs: list[Pair]) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        files = {"data": pairs[HELD_OUT:], "val-data": pairs[:HELD_OUT]}
        for name, records in files.items():
            Path(folder, f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
        summary = run_octile(
            arguments.octile,
            "train",
            f"--init={arguments.model}",
            f"--lora={arguments.rank}",
            *(f"--{name}={folder}/{name}.jsonl" for name in files),
            f"--seq={arguments.length}",
            f"--batch={arguments.batch}",
            f"--steps={WARM_UP_STEPS + arguments.steps}",
            f"--lr={RATE}",
            *MODES[mode],
        )[-1]
    return {
        "tokens_per_s": summary["tokens_per_s"],
        "peak_gib": summary["peak_bytes"] / 2**30,
        "loss": summary["validation_loss"],
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", required=True, type=Path, help="a folder with no end token")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["fp8", "recompute"])
    parser.add_argument(
        "--peers",
        nargs="*",
        default=PEERS,
        help="each joins with + some of: eager, liger, flex, flash, torchao, compiled",
    )
    parser.add_argument("--rank", type=int, default=16, help="of the adapters (16)")
    parser.add_argument("--batch", type=int, default=2, help="sequences in a step (2)")
    parser.add_argument("--length", type=int, default=2048, help="of a sequence (2048)")
    parser.add_argument("--steps", type=int, default=10, help="how many to time (10)")
    arguments = parser.parse_args()

    tokenizer = tokenizers.Tokenizer.from_file(str(arguments.model / "tokenizer.json"))
    pairs, examples = make_pairs(400, arguments.length, tokenizer)
    rows = time_peers(arguments, examples)
    fastest = max((row["tokens_per_s"] for row in rows.values()), default=math.nan)
    rows |= {f"octile {mode}": time_octile(arguments, mode, pairs) for mode in arguments.modes}

    table = Table(COLUMNS, arguments.json)
    for side, row in rows.items():
        table.add({"side": side, **row, "speed": row["tokens_per_s"] / fastest})
    losses = [row["loss"] for row in rows.values()]
    if not max(losses) - min(losses) <= ALLOWED_ERROR * min(losses):
        sys.exit("the sides' losses differ, so their times mean nothing")


if __name__ == "__main__":
    main()
