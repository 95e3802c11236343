"""`train --init` and `train --tokenizer`, and the Hugging Face folders that they leave."""

import json
import math
import os
import shutil
import unittest

from folders import FIXTURES, WEIGHTS, FolderTest, read_tensors, safetensors
from harness import Line

ON_TEXT = ("--data=text.txt", "--val-data=text.txt")


class TrainingTest(FolderTest):
    def train(self, *flags: str) -> Line:
        return self.lines("train", *flags)[-1]

    def write_examples(self, name: str = "pairs.jsonl") -> str:
        lines = [json.dumps({"prompt": p, "completion": c}) for p, c in self.expected["examples"]]
        return self.write(name, "\n".join(lines).encode())

    def export(self, run: str) -> str:
        """Copies just the files that `transformers` reads."""
        (self.folder / "export").mkdir()
        for name in "config.json", "model.safetensors", "tokenizer.json":
            shutil.copy(self.folder / run / name, self.folder / "export")
        return "export"


class FineTuning(TrainingTest):
    def test_the_result_is_a_better_hugging_face_folder(self) -> None:
        self.train("--init=model", *ON_TEXT, "--seq=16", "--steps=5", "--lr=0.01", "--out=run")
        loss = self.loss_of("run", "--precision=fp32")
        self.assertLess(loss, self.expected["loss"] - 0.3)
        self.assertAlmostEqual(
            self.loss_of(self.export("run"), "--precision=fp32"), loss, delta=1e-5
        )
        saved = read_tensors(self.folder / "run/model.safetensors")
        self.assertEqual(
            {n: t[0] for n, t in saved.items()}, {n: t[0] for n, t in self.weights.items()}
        )

    def test_a_tiny_step_tips_no_bf16_weight_off_a_tie(self) -> None:
        for shape, values in self.weights.values():
            if len(shape) == 2:  # this amax makes the scale a power of two, and ties common
                values[0] = 1.75 * 2 ** math.ceil(math.log2(max(map(abs, values))))
        self.write(WEIGHTS, safetensors(self.weights, "BF16"))

        def losses(recipe: str, rate: str) -> list[float]:
            run = f"{recipe}-{rate}"
            flags = f"--recipe={recipe}", f"--lr={rate}", f"--out={run}", "--steps=1"
            trained = self.train("--init=model", *ON_TEXT, *flags)["validation_loss"]
            self.octile("convert", "--model", run, "--precision=fp8", f"--out={run}-fp8")
            return [trained, self.loss_of(run, "--precision=fp8"), self.loss_of(f"{run}-fp8")]

        for recipe in "delayed", "current", "block":
            for before, after in zip(losses(recipe, "0"), losses(recipe, "1e-7"), strict=True):
                self.assertAlmostEqual(before, after, delta=0.03, msg=recipe)

    def test_prompts_are_masked(self) -> None:
        data = self.write_examples()
        flags = ["--data", data, "--val-data", data, "--precision=fp32", "--steps=1", "--lr=0"]
        expected = self.expected["completion_loss"]
        self.assertAlmostEqual(
            self.train("--init=model", *flags, "--batch=3")["first_loss"], expected, delta=1e-5
        )
        padded = self.train("--init=model", *flags, "--batch=2", "--seq=32")
        self.assertAlmostEqual(padded["validation_loss"], expected, delta=1e-5)
        evaluated = self.lines("eval", "--model=model", "--data", data, "--precision=fp32")[-1]
        self.assertAlmostEqual(evaluated["loss"], expected, delta=1e-5)

    def test_a_resumed_run_needs_no_original_and_gives_the_same_bits(self) -> None:
        flags = ["--init=model", "--data", self.write_examples(), "--batch=2", "--lr=0.01"]
        self.train(*flags, "--steps=4", "--out=straight")
        self.train(*flags, "--steps=2", "--out=broken")
        shutil.rmtree(self.folder / "model")
        self.train("--resume=broken", "--steps=4")
        self.assertEqual(
            *(
                (self.folder / run / "model.safetensors").read_bytes()
                for run in ("straight", "broken")
            )
        )

    def test_from_scratch_with_a_tokenizer(self) -> None:
        shape = {"family": self.family, "width": 16, "hidden": 24, "context": 24, "seq": 8}
        if self.family == "llama":
            shape |= {
                "kv_heads": 1,
                "rope_theta": 50,
                "rope_factor": 4,
                "rope_original_context": 16,
            }
        config = self.write("shape.json", json.dumps(shape).encode())
        self.train("--tokenizer=model", "--config", config, *ON_TEXT, "--steps=2", "--out=run")
        self.train("--resume=run", "--steps=3")
        loss = self.loss_of("run", "--precision=fp32")
        self.assertAlmostEqual(
            self.loss_of(self.export("run"), "--precision=fp32"), loss, delta=1e-5
        )
        ours, theirs = (
            json.loads((self.folder / f / "config.json").read_bytes()) for f in ("run", "model")
        )
        for key in "model_type", "vocab_size", "eos_token_id":
            self.assertEqual(ours[key], theirs[key])


class LlamaFineTuning(FineTuning):
    family = "llama"

    def test_weights_go_back_where_they_came_from(self) -> None:
        self.train("--init=model", *ON_TEXT, "--steps=1", "--lr=0", "--out=run")
        self.assertEqual(read_tensors(self.folder / "run/model.safetensors"), self.weights)
        self.assertEqual(self.loss_of("run"), self.loss_of("model", "--precision=fp8"))
        self.assertAlmostEqual(
            self.loss_of(self.export("run"), "--precision=fp32"), self.expected["loss"], delta=1e-5
        )


class CountedTokens(TrainingTest):
    def first_step(self, run: str, *flags: str) -> tuple[Line, list[float]]:
        """Its metrics, and all of AdamW's moments, which hold the gradient."""
        step = self.lines("train", "--precision=fp32", "--steps=1", f"--out={run}", *flags)[0]
        saved = read_tensors(next((self.folder / run).glob("step-*/optimizer.safetensors")))
        return step, [x for name in sorted(saved) if "first_moment" in name for x in saved[name][1]]

    def assert_same_step(self, flags: list[str], one: list[str], other: list[str]) -> Line:
        step, gradient = self.first_step("one", *flags, *one)
        other_step, other_gradient = self.first_step("other", *flags, *other)
        self.assertAlmostEqual(step["loss"], other_step["loss"], delta=1e-5)
        self.assertEqual(step["tokens"], other_step["tokens"])
        self.assertLess(math.dist(gradient, other_gradient), 1e-4 * math.hypot(*gradient))
        return other_step

    def test_accumulated_batches_are_weighed_by_their_targets(self) -> None:
        data = self.write_examples()
        flags = ["--init=model", "--data", data, "--val-data", data]
        step = self.assert_same_step(flags, ["--batch=3"], ["--batch=1", "--accumulate=3"])
        self.assertAlmostEqual(step["loss"], self.expected["completion_loss"], delta=1e-5)

    def test_a_step_may_have_hundreds_of_batches(self) -> None:
        flags = ["--init=model", *ON_TEXT, "--seq=4"]
        self.assert_same_step(flags, ["--batch=256"], ["--batch=1", "--accumulate=256"])

    def test_batches_of_documents_are_weighed_by_their_targets(self) -> None:
        ids = self.write_ids([0 if n % 3 == 0 and n % 50 < 25 else n % 90 + 1 for n in range(300)])
        flags = ["--init=model", "--data", ids, "--seq=12", "--documents", "--document-end=0"]
        self.assert_same_step(flags, ["--batch=6"], ["--batch=2", "--accumulate=3"])

    def test_padding_is_in_no_routers_statistics(self) -> None:
        data = self.write_examples()
        shape = {"width": 16, "heads": 1, "layers": 1, "context": 48, "balance_weight": 10}
        flags = ["--tokenizer=model", "--config", self.write("a.json", json.dumps(shape).encode())]
        flags += ["--experts=4", "--data", data, "--val-data", data, "--batch=3"]
        self.assert_same_step(flags, ["--seq=31"], ["--seq=48"])


class Packing(TrainingTest):
    def write_pairs(self, lengths: list[int], more: str = "") -> list[str]:
        """A '~' is one token, so each example has 2 more than its length."""
        lines = [json.dumps({"prompt": "a", "completion": "~" * n}) + "\n" for n in lengths]
        data = self.write("a.jsonl", ("".join(lines) + more).encode())
        return ["--init=model", "--data", data, "--val-data", data, "--precision=fp32", "--lr=0"]

    def test_it_changes_no_loss_and_counts_no_padding(self) -> None:
        flags = [*self.write_pairs([1, 14, 2, 6, 3, 4, 7]), "--epochs=1"]
        packed, *_, summary = self.lines("train", *flags, "--batch=4")
        padded, *_ = self.lines("train", *flags, "--batch=7", "--no-pack")
        self.assertEqual(summary["steps"], 1)
        self.assertAlmostEqual(packed["loss"], padded["loss"], delta=1e-5)
        self.assertAlmostEqual(summary["validation_loss"], padded["loss"], delta=1e-5)
        # Of 51 tokens, the last of each sequence is no input.
        self.assertEqual((packed["tokens"], padded["tokens"]), (51 - 4, 51 - 7))

    def test_epochs_set_the_steps(self) -> None:
        flags = [*self.write_pairs([1] * 10), "--no-pack", "--batch=2", "--accumulate=2"]
        self.assertEqual(self.train(*flags, "--epochs=1.5", "--out=run")["steps"], 4)
        self.assertEqual(self.train("--resume=run", "--epochs=2", "--batch=1")["steps"], 6)
        self.assertEqual(self.train("--resume=run", "--steps=7")["steps"], 7)
        self.assertEqual(self.train("--resume=run")["steps"], 7)
        ids = self.write_ids([1] * 100)
        on_ids = ["--init=model", "--data", ids, "--val-data", ids, "--seq=10", "--batch=3"]
        self.assertEqual(self.train(*on_ids, "--epochs=2")["steps"], 6)
        self.assert_rejects("but not both", "train", *flags, "--epochs=1", "--steps=1")
        self.assert_rejects("--epochs must be above 0", "train", *flags, "--epochs=0")
        self.assert_rejects("--epochs needs --data", "train", "--epochs=1")

    def test_bad_records_may_be_skipped_or_truncated(self) -> None:
        flags = [*self.write_pairs([3, 40, 50], more="{\n"), "--epochs=1", "--batch=1", "--json"]
        for policy, verb, tokens in (
            ("skip", "skipped", [4]),
            ("truncate", "truncated", [4, 32, 32]),
        ):
            output, errors = self.octile("train", *flags, f"--bad-records={policy}")
            self.assertIn(f"{verb} 2 overlong records; the first: line 2 of 'a.jsonl'", errors)
            self.assertIn("skipped 1 bad record: 'a.jsonl:4'", errors)
            steps = [json.loads(line) for line in output.splitlines()]
            self.assertEqual(sorted(step["tokens"] for step in steps if "lr" in step), tokens)

    def test_a_fine_tune_that_is_not_saved_says_so(self) -> None:
        start = ["train", *self.write_pairs([1, 2]), "--steps=1"]
        self.assertIn("will be discarded", self.octile(*start)[1])
        self.assertNotIn("will be discarded", self.octile(*start, "--out=run")[1])


class SkippedFirstSteps(TrainingTest):
    """A gain near the largest float makes every step overflow."""

    def test_warmup_and_the_memory_plan_foresee_them(self) -> None:
        data = ("--data=text.txt", "--val-data", self.write_ids([1] * 17))
        flags = ("--init=model", *data, "--seq=16", "--batch=64", "--steps=3")
        sound = self.train(*flags)
        shape, gains = self.weights["transformer.ln_f.weight"]
        huge = {"transformer.ln_f.weight": (shape, [3e38] * len(gains))}
        self.write(WEIGHTS, safetensors(self.weights | huge))

        self.environment["OCTILE_RECORD"] = "met.json"
        skipping = self.train(*flags, "--out=run")
        self.environment["OCTILE_RECORD"] = "warmed.json"
        self.octile("warmup", *flags)
        self.assertEqual(skipping["skipped_steps"], 3)
        self.assertEqual(self.problems("met.json") - self.problems("warmed.json"), set())
        self.assertLess(skipping["peak_bytes"], 1.05 * sound["peak_bytes"])


class Input(TrainingTest):
    def test_a_run_of_bytes_can_be_fine_tuned(self) -> None:
        data = ["--data", str(FIXTURES / "version-1.txt")]
        result = self.train("--init", str(FIXTURES / "version-1"), *data, "--steps=1", "--out=run")
        self.assertLess(result["first_loss"], 0.2)
        generated = self.lines("generate", "--model=run", "--prompt=012", "--tokens=4")[-1]
        self.assertEqual(generated["text"], "3456")

    def test_the_report_names_the_model(self) -> None:
        self.train("--init=model", *ON_TEXT, "--steps=1", "--out=tuned")
        self.train("--family=llama", "--steps=1", "--out=new")
        for run, title in ("tuned", "Fine-tuning model (gpt2, "), ("new", "Training llama ("):
            report = (self.folder / run / "report.html").read_text()
            self.assertIn(f"<title>{title}", report)
            self.assertRegex(report, r"peak memory\D*[\d.]+ [KM]i?B")

    def test_max_tokens_reads_only_the_start(self) -> None:
        text = (self.folder / "text.txt").read_bytes() * 40
        whole = self.write("whole.txt", text[:3000].decode(errors="ignore").encode())
        long = self.write("long.txt", text * 50 + b"\xff")
        self.assert_eval_rejects("not valid UTF-8", long)
        expected = self.evaluate(whole, "fp32", "--max-tokens=300")
        self.assertEqual(self.evaluate(long, "fp32", "--data", long, "--max-tokens=300"), expected)

    @unittest.skipIf("ASAN_OPTIONS" in os.environ, "the sanitizer keeps freed memory")
    def test_a_long_word_takes_little_memory(self) -> None:
        def peak_bytes(spaces: int) -> int:
            data = self.write("spaces.txt", b"a" + b" " * spaces + b"b")
            process = self.start("eval", "--model=model", "--data", data, "--max-tokens=9")
            _, status, usage = os.wait4(process.pid, 0)
            self.assertEqual(status, 0)
            return usage.ru_maxrss * 1024

        self.assertLess(peak_bytes(2_000_000) - peak_bytes(1000), 16 * 2_000_000)

    def test_empty_completions_are_counted(self) -> None:
        lines = b'{"prompt": "a", "completion": "b"}\n{"prompt": "c", "completion": " "}\n'
        _, errors = self.octile("eval", "--model=model", "--data", self.write("a.jsonl", lines))
        self.assertIn("kept 1 unanswered record: line 2 of 'a.jsonl' has an empty answer", errors)

    def test_json_lines_as_editors_save_them(self) -> None:
        flags = ["--init=model", "--steps=1", "--precision=fp32"]
        plain = self.write_examples()
        lines = (self.folder / plain).read_text().replace("}", ', "id": 1}').split("\n")
        other = self.write("pairs.txt", ("\ufeff" + "\r\n\r\n".join(lines) + "\r\n").encode())
        output, errors = self.octile("train", *flags, "--data", other, "--json")
        self.assertIn("other keys are not used: id", errors)
        self.assertIn("without the dropout", errors)
        first_loss = self.train(*flags, "--data", plain)["first_loss"]
        self.assertEqual(json.loads(output.splitlines()[-1])["first_loss"], first_loss)

    def test_records_are_not_taken_for_text_unless_a_flag_asks(self) -> None:
        self.environment["OCTILE_PYTHON"] = "absent"
        rows = [{"prompt": "a", "completion": "b"}] * 99
        for name, text in (
            ("a.json", json.dumps(rows)),
            ("a.txt", json.dumps(rows, indent=2)),
            ("a.dat", "\n".join(json.dumps(row, indent=2) for row in rows)),
            ("a.csv", "one,two\n" * 99),
        ):
            data = "--data=" + self.write(name, text.encode())
            self.assert_rejects("needs Octile's data extra", "train", "--init=model", data)
            self.assert_rejects("needs Octile's data extra", "eval", "--model=model", data)
            self.assert_rejects("give --raw-text", "train", data)
        self.octile("eval", "--model=model", "--data", self.write("wiki", b'{{a "text"}}'))
        self.octile("eval", "--model=model", data, "--raw-text", "--max-tokens=9")
        self.train(data, "--raw-text", "--steps=1", "--batch=1", "--out=run")

        # Release 0.1 had no such flag.
        path = next(self.folder.glob("run/step-*/checkpoint.json"))
        record = json.loads(path.read_text())
        del record["config"]["raw_text"]
        path.write_text(json.dumps({k: v for k, v in record.items() if "checksum" not in k}))
        self.assertEqual(self.train("--resume=run", "--steps=2")["steps"], 2)

    def test_the_tokenizer_ends_completions_where_the_config_cannot(self) -> None:
        data = self.write_examples()
        flags = ["--data", data, "--val-data", data, "--precision=fp32", "--steps=1", "--batch=3"]
        for end in 50256, None:
            self.edit("config.json", eos_token_id=end)
            loss = self.train("--init=model", *flags)["first_loss"]
            self.assertAlmostEqual(loss, self.expected["completion_loss"], delta=1e-5)

    def test_flags_with_no_effect_are_named(self) -> None:
        start = ("train", "--init=model", *ON_TEXT, "--steps=1", "--recipe=block", "--keep=2")
        errors = self.octile(*start, "--precision=bf16")[1]
        self.assertIn("--recipe has no effect without FP8", errors)
        self.assertIn("--keep has no effect without --out", errors)
        self.assertNotIn("no effect", self.octile(*start, "--out=run")[1])

    def test_bad_examples(self) -> None:
        good = b'{"prompt": "a", "completion": "b"}\n'
        for cause, second in [
            ("'a.jsonl:2' is not valid JSON", b'{"prompt": '),
            ("line 2 of 'a.jsonl' has no string \"completion\"", b'{"prompt": "a"}'),
            ("line 2 of 'a.jsonl' has no string \"prompt\"", b"[1]"),
            ('no string "prompt", but has "promt"', good.replace(b"prompt", b"promt")),
            ("line 2 of 'a.jsonl' leaves no token", b'{"prompt": "", "completion": ""}'),
            (
                "has 42 tokens, and the model's context holds 32",
                good.replace(b'"b"', b'"%s"' % (b"~" * 40)),
            ),
            ("takes at least two", b""),
        ]:
            data = self.write("a.jsonl", good + second)
            self.assert_rejects(cause, "train", "--init=model", "--data", data, "--out=run")
        start = ("train", "--init=model", "--data", self.write_examples())
        self.assert_rejects("shorten it, or raise --seq", *start, "--seq=4")
        self.assert_rejects("give one kind", *start, "text.txt")

    def test_bad_flags(self) -> None:
        start = ("train", "--init=model", *ON_TEXT)
        self.assert_rejects("--data is missing", "train", "--init=model")
        self.assert_rejects("give only one of them", *start, "--resume=model")
        self.assert_rejects("--seq 33 is longer than the model's context of 32", *start, "--seq=33")
        self.assert_rejects("a fine-tuned model cannot change: experts", *start, "--experts=4")
        self.assert_rejects("differs from the model's own", *start, f"--tokenizer={FIXTURES}/llama")
        self.assert_rejects(f"'{WEIGHTS}' already exists", *start, "--out=model")
        self.write("config.json", b'{"vocabulary": 300}')
        self.assert_rejects("'./config.json' already exists", *start, "--out=.")
        scratch = ("train", "--tokenizer=model", *ON_TEXT)
        self.assert_rejects("362 tokens, and the model only 300", *scratch, "--config=config.json")
