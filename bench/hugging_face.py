#!/usr/bin/env python3
"""Checks a GPT-2 folder against `transformers` in FP32: greedy output, and perplexity on a text.

Needs PyTorch and `transformers`. Exits with status 1 if a result is outside its tolerance.
"""

import math
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from command import Table, make_parser, run_octile

TOLERANCES = {"fp32": 0.001, "bf16": 0.02, "fp8": 0.02}
PROMPT = "In 1969, the café's naïve owner"


def reference(folder: str, text: str, most: int, new_tokens: int) -> tuple[list[int], float]:
    """The greedy continuation of PROMPT, and the perplexity in the windows of `octile eval`."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    prompt = tokenizer(PROMPT, return_tensors="pt")
    output = model.generate(**prompt, max_new_tokens=new_tokens, do_sample=False)

    ids = torch.tensor(tokenizer(text, verbose=False).input_ids[:most])
    length, total = model.config.n_positions, 0.0
    with torch.no_grad():
        for first in range(0, len(ids) - 1, length):
            window = ids[first : first + length + 1]
            logits = model(window[None, :-1]).logits[0]
            total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum").item()
    return output[0, prompt.input_ids.shape[1] :].tolist(), math.exp(total / (len(ids) - 1))


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", required=True, help="a Hugging Face folder")
    parser.add_argument("--data", required=True, type=Path, help="UTF-8 text")
    parser.add_argument("--max-tokens", type=int, default=8192, help="of the text (8192)")
    parser.add_argument("--tokens", type=int, default=20, help="to generate (20)")
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=["fp32", "fp8"])
    arguments = parser.parse_args()

    text = arguments.data.read_bytes().decode("utf-8-sig")
    greedy, expected = reference(arguments.model, text, arguments.max_tokens, arguments.tokens)
    model = f"--model={arguments.model}"
    table = Table(
        {"check": "", "octile": ".4f", "transformers": ".4f", "difference": "+.4%", "ok": ""},
        arguments.json,
    )

    generate = ["generate", model, f"--prompt={PROMPT}", f"--tokens={arguments.tokens}"]
    passed = run_octile(arguments.octile, *generate, "--precision=fp32")[-1]["token_ids"] == greedy
    table.add({"check": "fp32 greedy", "ok": passed})

    evaluate = ["eval", model, f"--data={arguments.data}", f"--max-tokens={arguments.max_tokens}"]
    for precision in arguments.precisions:
        result = run_octile(arguments.octile, *evaluate, f"--precision={precision}")[-1]
        difference = result["perplexity"] / expected - 1
        ok = abs(difference) <= TOLERANCES[precision]
        passed &= ok
        table.add(
            {
                "check": f"{result['precision']} perplexity",
                "octile": result["perplexity"],
                "transformers": expected,
                "difference": difference,
                "ok": ok,
            }
        )
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
