#!/usr/bin/env python3
"""Times greedy generation at batch 1, in Octile and in `transformers`, with random Llama weights.

Speed is relative to Octile in BF16. Peers need PyTorch and `transformers`, and run in BF16.
"""

import argparse
import time

from command import Table, make_parser, run_octile

COLUMNS = {"side": "", "tokens_per_s": ".1f", "speed": ".2f", "of_copy": ".2f", "bytes": ".3f"}
HEAD_SIZE = 128
# What `octile bench decode` uses on each device: the vocabulary, and the prompt's length.
SIZES = {"cuda": (32000, 128), "cpu": (256, 8)}


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--shape", help="WIDTHxHIDDENxLAYERS, as for `octile bench decode`")
    parser.add_argument("--device", choices=SIZES, default="cuda")
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=["eager", "compiled"],
        default=["eager"],
        help="compiled has a static cache, for which `transformers` uses torch.compile",
    )
    return parser.parse_args()


def time_transformers(shape: str, device: str, compiled: bool) -> float:
    """Tokens a second, leaving out the prompt's pass."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    width, hidden, layers = map(int, shape.split("x"))
    vocabulary, length = SIZES[device]
    config = LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=hidden,
        num_hidden_layers=layers,
        num_attention_heads=width // HEAD_SIZE,
        eos_token_id=None,
    )
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompt = torch.arange(length, device=device)[None]

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=tokens,
            do_sample=False,
            cache_implementation="static" if compiled else None,
        ).tolist()
        return time.perf_counter() - start

    for tokens in (length, 2):  # warms up, and compiles
        seconds(tokens)
    return (length - 2) / (seconds(length) - seconds(2))


def main() -> None:
    arguments = parse_arguments()
    flags = [f"--device={arguments.device}"]
    if arguments.shape:
        flags.append(f"--shape={arguments.shape}")
    *rows, _ = run_octile(arguments.octile, "bench", "decode", *flags)
    table = Table(COLUMNS, arguments.json)
    for row in rows:
        table.add(
            {
                "side": row["variant"],
                "tokens_per_s": row["tokens_per_s"],
                "speed": row["speed_over_bf16"],
                "of_copy": row["ratio"],
                "bytes": row["bytes_over_bf16"],
            }
        )
    bf16 = rows[0]
    for peer in arguments.peers:
        rate = time_transformers(bf16["shape"], arguments.device, peer == "compiled")
        speed = rate / bf16["tokens_per_s"]
        table.add(
            {
                "side": f"transformers {peer}",
                "tokens_per_s": rate,
                "speed": speed,
                "of_copy": speed * bf16["ratio"],
            }
        )


if __name__ == "__main__":
    main()
