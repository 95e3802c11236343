#!/usr/bin/env python3
"""Times a `transformers` model on Octile, beside stock PyTorch, torchao and Liger.

The model has Llama 3.2 1B's shape, cut to 8 layers. It trains FP32 weights under BF16 autocast with
fused AdamW, or adapters of rank 16 on a BF16 base, or it generates in BF16. Each side has a process
of its own: all compile at once, and are then timed in turn. Speed and error are relative to the
first side. The error is that of the first step's gradients, or of the first token's logits.
"""

import argparse
import contextlib
import math
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch
import transformers
from torch import Tensor

import octile.pytorch as te
from command import Row, Table, table_parser
from timing import require_gpu

CONFIG: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
    "use_cache": False,
}
COLUMNS = {"side": "", "ms": ".2f", "speed": ".3f", "peak_gib": ".2f", "error": ".3f"}
WARM_UP_STEPS = 3
ALLOWED_ERROR = 0.5  # two sides in FP8 round independently, in every layer


def is_in_block(name: str) -> bool:
    return "lm_head" not in name and "lora_" not in name


def with_torchao(model: Any) -> Any:
    from torchao.float8 import convert_to_float8_training

    convert_to_float8_training(model, module_filter_fn=lambda _, name: is_in_block(name))
    return model


# A side joins any of these with "+". Liger acts before the model is made, and FP8 as it runs.
PARTS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda model: model,
    "liger": lambda model: model,
    "fp8": lambda model: model,
    "torchao": with_torchao,
    "convert_linears": lambda model: te.convert_linears(model, lambda name, _: is_in_block(name)),
    "convert_model": te.convert_model,
    "compiled": torch.compile,
    "fullgraph": lambda model: torch.compile(model, fullgraph=True),
}


def make_model(parts: list[str], task: str, device: torch.device) -> Any:
    """Every side starts from the same weights."""
    if "liger" in parts:
        from liger_kernel.transformers import apply_liger_kernel_to_llama

        apply_liger_kernel_to_llama()
    torch.manual_seed(0)
    with device:
        model: Any = transformers.LlamaForCausalLM(transformers.LlamaConfig(**CONFIG))
    if task != "train":
        model.bfloat16()
    if task == "lora":
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules="all-linear"))
    for part in parts:
        model = PARTS[part](model)
    return model.train(task != "generate")


class Training:
    def __init__(self, model: Any, in_fp8: bool) -> None:
        self.model, self.in_fp8 = model, in_fp8
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(self.parameters, 1e-4, fused=True)

    def backward(self, batch: Tensor) -> Tensor:
        mixed = torch.autocast(batch.device.type, torch.bfloat16, cache_enabled=False)
        with mixed, te.autocast(self.in_fp8):
            loss: Tensor = self.model(input_ids=batch, labels=batch).loss
        loss.backward()
        return loss.detach()

    def sample(self, batch: Tensor) -> Tensor:
        """Of each gradient. The second pass has the kernels of delayed scaling's later steps."""
        for _ in range(2):
            self.optimizer.zero_grad()
            self.backward(batch)
        samples = [p.grad.flatten()[:: 1 + p.numel() // 4096] for p in self.parameters]
        self.optimizer.zero_grad()
        return torch.cat(samples)

    def run(self, batches: Tensor) -> None:
        for batch in batches:
            loss = self.backward(batch)
            self.optimizer.step()
            self.optimizer.zero_grad()
        if not math.isfinite(loss.item()):
            raise FloatingPointError(f"the loss is {loss.item()}, so the time means nothing")


class Generation:
    """A step is one token, after a prompt of 16."""

    def __init__(self, model: Any, in_fp8: bool) -> None:
        self.model, self.in_fp8 = model, in_fp8

    def generate(self, batch: Tensor, tokens: int, **options: Any) -> Any:
        counts = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        with te.autocast(self.in_fp8):
            return self.model.generate(batch[:1, :16], use_cache=True, **counts, **options)

    def sample(self, batch: Tensor) -> Tensor:
        output = self.generate(batch, 1, return_dict_in_generate=True, output_logits=True)
        logits: Tensor = output.logits[0].flatten()
        return logits

    def run(self, batches: Tensor) -> None:
        self.generate(batches[0], len(batches)).tolist()


_prepared: list[tuple[Training | Generation, Tensor]] = []  # in a side's process


def prepare(arguments: argparse.Namespace, side: str, device: torch.device) -> list[float]:
    parts, kind = side.split("+"), Generation if arguments.task == "generate" else Training
    work = kind(make_model(parts, arguments.task, device), "fp8" in parts)
    shape = arguments.steps, arguments.batch, arguments.length
    seeded = torch.Generator().manual_seed(0)
    batches = torch.randint(CONFIG["vocab_size"], shape, generator=seeded).to(device)
    sample: list[float] = work.sample(batches[0]).tolist()
    _prepared.append((work, batches))
    torch.cuda.empty_cache()
    return sample


def measure() -> Row:
    work, batches = _prepared.pop()
    # Attention may plan anew for each length of the KV cache.
    work.run(batches if isinstance(work, Generation) else batches[:WARM_UP_STEPS])
    torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    work.run(batches)
    return {
        "ms": 1000 * (time.perf_counter() - start) / len(batches),
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
    }


def checked_side(side: str) -> str:
    if not set(side.split("+")) <= set(PARTS):
        raise argparse.ArgumentTypeError(f"'{side}' is not made of {', '.join(PARTS)}")
    return side


def parse_arguments() -> argparse.Namespace:
    parser = table_parser(__doc__)
    parser.add_argument("--task", choices=["train", "lora", "generate"], default="train")
    parser.add_argument(
        "--sides",
        nargs="+",
        type=checked_side,
        default=["torchao+compiled", "convert_model+fp8"],
        help=f"each joins some of these with +: {', '.join(PARTS)}",
    )
    parser.add_argument("--batch", type=int, default=4, help="sequences in a step (4)")
    parser.add_argument("--length", type=int, default=2048, help="of a sequence (2048)")
    parser.add_argument("--steps", type=int, default=10, help="how many to time (10)")
    return parser.parse_args()


def compare(arguments: argparse.Namespace, device: torch.device) -> list[str]:
    """Returns what went wrong. A side that fails costs the others nothing."""
    table, failures = Table(COLUMNS, arguments.json), []
    with contextlib.ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        processes = {
            s: stack.enter_context(ProcessPoolExecutor(1, context)) for s in arguments.sides
        }
        samples = {s: p.submit(prepare, arguments, s, device) for s, p in processes.items()}
        errors = {side: sample.exception() for side, sample in samples.items()}
        for side, process in processes.items():
            if errors[side]:
                failures.append(f"{side} failed: {errors[side]!r}")
                continue
            row, sample = process.submit(measure).result(), torch.tensor(samples[side].result())
            process.shutdown()
            if not table.rows:
                first, expected = row, sample
            error = float((sample - expected).norm() / expected.norm())
            table.add({"side": side, **row, "speed": first["ms"] / row["ms"], "error": error})
            if not error <= ALLOWED_ERROR:
                failures.append(f"the results of {side} differ, so its time means nothing")
    return failures


def main() -> None:
    arguments = parse_arguments()
    require_gpu()
    if failures := compare(arguments, torch.device("cuda")):
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
