"""`train --init` and `train --tokenizer`, and the Hugging Face folders that they leave."""

import json
import shutil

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

    def test_prompts_are_masked(self) -> None:
        data = self.write_examples()
        flags = ["--data", data, "--val-data", data, "--precision=fp32", "--steps=1", "--lr=0"]
        expected = self.expected["completion_loss"]
        self.assertAlmostEqual(
            self.train("--init=model", *flags, "--batch=3")["first_loss"], expected, delta=1e-5
        )
        padded = self.train("--init=model", *flags, "--batch=2", "--seq=32")
        self.assertAlmostEqual(padded["validation_loss"], expected, delta=1e-5)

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

    def test_other_json_is_not_taken_for_text(self) -> None:
        rows = [{"prompt": "a", "completion": "b"}] * 99
        spread = "\n".join(json.dumps(row, indent=2) for row in rows)
        for text in json.dumps(rows), json.dumps(rows, indent=2), spread:
            data = self.write("pairs.json", text.encode())
            self.assert_rejects(
                "is JSON but not JSON Lines", "train", "--init=model", "--data", data
            )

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
        self.assert_eval_rejects("which only 'octile train' reads", "pairs.jsonl")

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
