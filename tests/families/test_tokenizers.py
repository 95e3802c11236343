"""Ids and decoded text against those of `transformers.AutoTokenizer`."""

import json
import os
import random
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

import tokenizer_styles as styles

OCTILE = os.environ.get("OCTILE", str(Path(__file__).resolve().parents[2] / "build" / "octile"))

TEXT = (
    "The ferry<s>left </s>  at  7,<|endoftext|> and <|im_end|>\n the gulls, one gull<bos>\n\n\n"
    "It's 1234567 at the cafe\u0301, caf\u00e9 or \ufb01e\u0323\u0302ld: \u1112\u1161\u11ab "
    "\u6771\u4eac\u5e02 \U0001f469\u200d\U0001f680\u00a0 \t    THE FERRY'S <tool_call> <|user|>  "
    "\u2581 old  <pad> mill<table><mask> <0x41>."
)
SHAPE = {"family": "llama", "layers": 1, "width": 16, "heads": 1, "hidden": 16, "context": 512}


class TokenizerTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        (self.folder / "text.txt").write_bytes(TEXT.encode())
        (self.folder / "shape.json").write_text(json.dumps(SHAPE | {"seq": 8, "batch": 1}))

    def octile(self, *arguments: str, status: int = 0) -> tuple[str, str]:
        cache = str(self.folder / "cache")
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OCTILE_CACHE_DIR": cache}
        done = subprocess.run(
            [OCTILE, *arguments], cwd=self.folder, env=environment, capture_output=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stderr.decode())
        return done.stdout.decode(), done.stderr.decode()

    def result(self, *arguments: str) -> Any:
        return json.loads(self.octile(*arguments, "--json")[0].splitlines()[-1])

    def train(self, tokenizer: str, *flags: str, status: int = 0) -> tuple[str, str]:
        data = ("--data=text.txt", "--val-data=text.txt", "--steps=1", "--precision=fp32")
        command = ("train", "--config=shape.json", "--tokenizer", tokenizer)
        return self.octile(*command, *data, *flags, status=status)

    def reference(self, folder: str) -> Any:
        return AutoTokenizer.from_pretrained(self.folder / folder)

    def assert_reads_as(self, model: str, ids: list[int]) -> None:
        """No other ids give a model's loss to the last bit."""
        (self.folder / "ids.u32").write_bytes(struct.pack(f"<{len(ids)}I", *ids))
        evaluate = ("eval", "--model", model, "--precision=fp32", "--seq=32", "--data")
        self.assertEqual(self.result(*evaluate, "text.txt"), self.result(*evaluate, "ids.u32"))

    def check(self, name: str, style: styles.Style) -> None:
        style.write(self.folder / name)
        reference, run = self.reference(name), f"{name}-run"
        ids = reference(TEXT).input_ids
        self.train(name, "--out", run)
        record = json.loads(next((self.folder / run).glob("*/checkpoint.json")).read_text())
        self.assertEqual(record["data_tokens"], len(ids))
        self.assert_reads_as(run, ids)
        self.assertEqual(self.reference(run)(TEXT).input_ids, ids)

        # An untrained model draws stray bytes and special tokens as readily as words.
        draw = ("generate", "--model", run, "--prompt", TEXT, "--temperature=9", "--tokens=24")
        drawn = self.result(*draw)
        self.assertEqual(drawn["text"], reference.decode(drawn["token_ids"]))
        self.assertEqual(self.octile(*draw)[0], reference.decode(ids + drawn["token_ids"]) + "\n")

    def check_all(self, cases: dict[str, styles.Style]) -> None:
        for name, style in cases.items():
            with self.subTest(name):
                self.check(name, style)

    def test_families(self) -> None:
        self.check_all(styles.families())

    def test_stages(self) -> None:
        self.check_all(styles.stages())

    def test_settings(self) -> None:
        self.check_all(styles.settings())

    def test_long_words_and_the_start_of_a_text(self) -> None:
        word = "".join(random.Random(0).choices(["the", "ll", "e", "ferry", "gull", "n"], k=1500))
        text = word + " " * 5001 + "\n" + "l" * 4999 + " " + "\u6771" * 1500 + TEXT * 40
        (self.folder / "long.txt").write_bytes(text.encode())
        for name in "llama_3", "llama_2":
            styles.families()[name].write(self.folder / name)
            self.train(name, f"--out={name}-run")
            ids = self.reference(name)(text).input_ids
            (self.folder / "ids.u32").write_bytes(struct.pack(f"<{len(ids)}I", *ids))
            for most in 100, len(ids):
                evaluate = ("eval", f"--model={name}-run", f"--max-tokens={most}", "--data")
                self.assertEqual(
                    self.result(*evaluate, "long.txt"), self.result(*evaluate, "ids.u32")
                )

    def test_a_run_of_the_first_release_keeps_the_ids_that_it_learnt(self) -> None:
        style = styles.families()["smollm2"]
        style.write(self.folder / "model")
        ids = style.tokenizer.encode(TEXT).ids
        self.assertNotEqual(ids, self.reference("model")(TEXT).input_ids)
        self.train("model", "--out=run")
        # That release copied such settings, and never applied them.
        settings = (style.settings or {}) | {"pad_token": TEXT[3:6], "split_special_tokens": True}
        (self.folder / "run/tokenizer_config.json").write_text(json.dumps(settings))
        self.assert_reads_as("run", ids)
        self.octile("convert", "--model=run", "--precision=fp32", "--out=converted")
        self.assert_reads_as("converted", ids)

    def test_added_tokens_may_lie_past_the_model(self) -> None:
        style = styles.families()["llama_3"]
        style.but(image_token="<image>").write(self.folder / "model")
        shape = SHAPE | {"seq": 8, "vocabulary": style.tokenizer.get_vocab_size()}
        (self.folder / "shape.json").write_text(json.dumps(shape))
        self.train("model", "--out=run")
        _, errors = self.octile("generate", "--model=run", "--prompt=an <image>", status=2)
        self.assertIn("the prompt has the token '<image>'", errors)

    def test_dropped_characters_get_a_notice(self) -> None:
        tokenizer = styles.llama_2(byte_fallback=False, unk_token=None)
        self.check("model", styles.Style("llama", tokenizer))
        self.assertIn("has no token for", self.train("model")[1])

    def test_settings_that_octile_lacks_are_refused_by_name(self) -> None:
        cases: dict[str, dict[str, Any]] = {
            'tokenizer_class is "BertTokenizer"': {"tokenizer_class": "BertTokenizer"},
            "fast_tokenizer_files is": {"fast_tokenizer_files": ["tokenizer.4.0.json"]},
            "legacy must be true or false": {"legacy": "no"},
            "each key of added_tokens_decoder": {"added_tokens_decoder": {"x": {"content": "x"}}},
            "eos_token must be an object": {"eos_token": 2},
        }
        for number, (cause, settings) in enumerate(cases.items()):
            styles.families()["llama_2"].but(**settings).write(self.folder / str(number))
            self.assertIn(cause, self.train(str(number), status=2)[1])


if __name__ == "__main__":
    unittest.main()
