#!/usr/bin/env python3
"""Turns UTF-8 text files into one llm.c shard of GPT-2 tokens, for `octile train --data`.

Needs the `tokenizers` package, which downloads the tokenizer from Hugging Face.
"""

import argparse
import array
import struct
import sys
from pathlib import Path

from tokenizers import Tokenizer

MAGIC, VERSION, HEADER_BYTES = 20240520, 1, 1024
END_OF_TEXT = 50256


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path, help="each starts with <|endoftext|>")
    parser.add_argument("--out", required=True, type=Path, help="must not exist yet")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    if hasattr(tokenizer, "compile"):  # from version 1.0 on
        tokenizer = tokenizer.compile()
    ids = array.array("H")
    for path in arguments.texts:
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            sys.exit(f"cannot read '{path}' as UTF-8: {error}")
        ids.append(END_OF_TEXT)
        ids.extend(tokenizer.encode(text).ids)

    header = struct.pack("<3i", MAGIC, VERSION, len(ids)).ljust(HEADER_BYTES, b"\0")
    try:
        with arguments.out.open("xb") as shard:
            shard.write(header + ids.tobytes())
    except OSError as error:
        sys.exit(f"cannot write '{arguments.out}': {error.strerror}")
    print(f"{len(ids)} tokens in {arguments.out}")


if __name__ == "__main__":
    main()
