#!/usr/bin/env python3
"""Checks a model against `transformers` in FP32: token ids, greedy output and perplexity.

Needs PyTorch and `transformers`. Exits with status 1 if a result is outside its tolerance.
"""

import argparse
import math
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from command import Row, Table, make_parser, run_octile

TOLERANCES = {"fp32": 0.001, "bf16": 0.02, "fp8": 0.02}
PROMPT = "In 1969, the café's naïve owner"
HARD_TEXT = (
    "Ça coûte 1234567,89 € — señor Müller DIDN'T say they'd've paid.\r\n\r\n"
    "日本語のテキスト、中文\uff0c한국어 ٣٤½ \U0001f600\U0001f469\u200d\U0001f52c e\u0301"
    "   three    four\t\ttabs \n\n \u00a0\u3000x <|endoftext|>  "
)


def reference_perplexity(model: Any, ids: list[int], length: int) -> float:
    """In the windows of `octile eval`."""
    total = 0.0
    for first in range(0, len(ids) - 1, length):
        window = torch.tensor(ids[first : first + length + 1], device=model.device)
        logits = model(window[None, :-1]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    return math.exp(total / (len(ids) - 1))


def check(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    def octile(command: str, *flags: str, folder: Path = arguments.model) -> Row:
        return run_octile(arguments.octile, command, f"--model={folder}", *flags)[-1]

    # The tokenizer's class may override sections of tokenizer.json, as SmolLM2's does.
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    model.eval().requires_grad_(False).to("cuda" if torch.cuda.is_available() else "cpu")

    # No other ids would give the same loss to the last bit.
    hard = tokenizer.encode(HARD_TEXT)
    (scratch / "hard.txt").write_bytes(HARD_TEXT.replace("\n", "\r\n").encode())
    (scratch / "hard.u32").write_bytes(struct.pack(f"<{len(hard)}I", *hard))
    text, ids = (octile("eval", f"--data={scratch}/hard.{kind}") for kind in ("txt", "u32"))
    yield {"check": "token ids", "ok": text == ids}

    prompt = torch.tensor([tokenizer.encode(PROMPT)], device=model.device)
    output = model.generate(prompt, max_new_tokens=arguments.tokens, do_sample=False)
    ours = octile(
        "generate", f"--prompt={PROMPT}", f"--tokens={arguments.tokens}", "--precision=fp32"
    )
    yield {"check": "fp32 greedy", "ok": ours["token_ids"] == output[0, prompt.shape[1] :].tolist()}

    document = arguments.data.read_bytes().decode("utf-8-sig").replace("\r\n", "\n")
    data = tokenizer.encode(document, verbose=False)
    length = min(arguments.seq, model.config.max_position_embeddings)
    expected = reference_perplexity(model, data[: arguments.max_tokens], length)
    flags = [f"--data={arguments.data}", f"--max-tokens={arguments.max_tokens}", f"--seq={length}"]

    def compare(name: str, result: Row) -> Row:
        difference = result["perplexity"] / expected - 1
        row = {"check": name, "octile": result["perplexity"], "transformers": expected}
        return row | {
            "difference": difference,
            "ok": abs(difference) <= TOLERANCES[result["precision"]],
        }

    for precision in arguments.precisions:
        result = octile("eval", *flags, f"--precision={precision}")
        yield compare(f"{result['precision']} perplexity", result)
    if arguments.calibrate:
        converted = scratch / "fp8"
        octile(
            "convert",
            f"--out={converted}",
            "--precision=fp8",
            f"--data={arguments.calibrate}",
            f"--seq={length}",
        )
        yield compare("calibrated fp8", octile("eval", *flags, folder=converted))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", required=True, type=Path, help="a Hugging Face folder, or a run")
    parser.add_argument("--data", required=True, type=Path, help="UTF-8 text")
    parser.add_argument("--max-tokens", type=int, default=8192, help="of the text (8192)")
    parser.add_argument("--seq", type=int, default=1024, help="tokens in a window (1024)")
    parser.add_argument("--tokens", type=int, default=20, help="to generate (20)")
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=["fp32", "fp8"])
    parser.add_argument("--calibrate", metavar="FILE", help="also convert to FP8 with this text")
    arguments = parser.parse_args()

    formats = {"check": "", "octile": ".4f", "transformers": ".4f", "difference": "+.4%", "ok": ""}
    table, passed = Table(formats, arguments.json), True
    with tempfile.TemporaryDirectory() as scratch:
        for row in check(arguments, Path(scratch)):
            table.add(row)
            passed &= row["ok"]
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
