#!/usr/bin/env python3
"""Has `transformers` write a folder with random weights, for a machine that cannot download one.

Needs PyTorch and `transformers`. The shape is GPT-2's, a quarter of the layers of Llama 3.2 1B, or
Llama 3 8B's with its whole vocabulary.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

FIXTURES = Path(__file__).resolve().parents[1] / "tests" / "cli" / "fixtures"


def make_config(family: str, vocabulary: int) -> Any:
    shared = {"vocab_size": vocabulary, "bos_token_id": None, "eos_token_id": None}
    if family == "gpt2":
        return GPT2Config(**shared)
    if family == "llama-8b":
        shape = {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256}
        return LlamaConfig(**shared | shape, max_position_embeddings=8192, rope_theta=500000.0)
    scaling = {"rope_type": "llama3", "factor": 32.0, "original_max_position_embeddings": 8192}
    return LlamaConfig(
        hidden_size=2048,
        intermediate_size=8192,
        num_attention_heads=32,
        num_key_value_heads=8,
        num_hidden_layers=4,
        max_position_embeddings=131072,
        rope_theta=500000.0,
        rope_scaling=scaling | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        **shared,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("family", choices=["gpt2", "llama", "llama-8b"])
    parser.add_argument("--out", required=True, type=Path, help="a new folder")
    parser.add_argument("--tokenizer", type=Path, help="a folder with one (the tests' own)")
    arguments = parser.parse_args()
    if arguments.out.exists():
        parser.error(f"{arguments.out} already exists")

    folder = arguments.tokenizer or FIXTURES / arguments.family.partition("-")[0]
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    config = make_config(arguments.family, tokenizer.get_vocab_size())
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(arguments.out, max_shard_size="100MB")
    tokenizer.save(str(arguments.out / "tokenizer.json"))


if __name__ == "__main__":
    main()
