"""Padding counts in none of the FP8 tensors' figures."""

import json
from pathlib import Path

from harness import CommandTest

FIXTURES = Path(__file__).resolve().parent / "fixtures"
SHAPE = b'{"width": 32, "heads": 1, "layers": 1, "hidden": 32, "seq": 8, "batch": 2}'


class Monitoring(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.train = ("train", "--config", self.write("shape.json", SHAPE), "--steps=1")

    def assert_little_underflows(self, run: str, tensor: str) -> None:
        lines = map(json.loads, (self.folder / run / "metrics.jsonl").read_text().splitlines())
        tensors = next(line["tensors"] for line in lines if "tensors" in line)
        self.assertGreater(tensors[tensor]["saturated"], 0)
        for name, figures in tensors.items():
            # In the last block, a prompt's tokens have no gradient.
            self.assertLess(figures["underflowed"], 0.5 if "gradient" in name else 0.05, name)

    def test_the_rows_that_fill_up_an_experts_group_count_in_no_statistic(self) -> None:
        self.octile(*self.train, "--experts=4", "--out=run")
        self.assert_little_underflows("run", "blocks.0.mlp.fc1.input")

    def test_the_padding_of_an_example_counts_in_no_statistic(self) -> None:
        line = json.dumps({"prompt": "a", "completion": " to be or not to be"}) + "\n"
        data = ("--data", self.write("a.jsonl", line.encode() * 4), "--seq=64")
        flags = (f"--tokenizer={FIXTURES}/gpt2", *data, "--fp8-head", "--accumulate=2")
        for experts in "04":
            self.octile(*self.train, *flags, "--experts", experts, "--out", experts)
            self.assert_little_underflows(experts, "head.input")
