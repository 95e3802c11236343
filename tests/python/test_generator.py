"""octile.Generator, against `transformers`."""

import shutil
import tempfile
import unittest
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

import octile

LLAMA = Path(__file__).parents[1] / "cli/fixtures/llama"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


class Generator(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = shutil.copytree(LLAMA, Path(scratch.name, "model"))
        (self.folder / "chat_template.jinja").write_text(TEMPLATE)
        self.generator = octile.Generator(self.folder, precision="fp32", batch=2)

    def test_each_form_of_prompt(self) -> None:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(self.folder, dtype=torch.float32)
        messages = [{"role": "user", "content": "Who?"}]
        chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        cases: list[tuple[Any, list[int]]] = [
            ("The café", tokenizer.encode("The café")),
            ([4, 5], [4, 5]),
            (torch.tensor([6, 7, 8]), [6, 7, 8]),
            ({"messages": messages, "id": (LLAMA, 2)}, chat),
            (tuple(messages), chat),
        ]
        completions = self.generator.generate((prompt for prompt, _ in cases), max_tokens=5)
        for (_, ids), completion in zip(cases, completions, strict=True):
            wanted = model.generate(torch.tensor([ids]), max_new_tokens=5, do_sample=False)
            self.assertEqual(completion.token_ids, wanted[0, len(ids) :].tolist())
        self.assertEqual(completions[3].id, (LLAMA, 2))

    def test_it_goes_on_working_after_bad_input_and_an_interruption(self) -> None:
        def interrupt(index: int, completion: octile.Completion) -> None:
            raise KeyboardInterrupt

        prompts = ["a", "a", "b"]
        before = self.generator.generate(prompts, max_tokens=9, temperature=5, seed=3)
        with self.assertRaisesRegex(RuntimeError, "cannot call generate"):
            self.generator.generate([[1]], on_completion=lambda *_: self.generator.generate([[1]]))
        with self.assertRaisesRegex(ValueError, "cannot be bytes"):
            self.generator.generate([b"ab"])
        rollouts = [
            tuple(completion.token_ids)
            for seed in (1, 2)
            for completion in self.generator.generate(
                [[1]] * 3, max_tokens=9, temperature=5, seed=seed
            )
        ]
        self.assertEqual(len(set(rollouts)), 6)
        self.assertNotEqual(before[0], before[1])
        with self.assertRaisesRegex(ValueError, r"'prompts\[1\]': the prompt is empty"):
            self.generator.generate(["a", []])
        answered, mistyped = ([{"role": role, "content": "a"}] for role in ("gpt", "usr"))
        for messages in [], "Who?", [1], answered, mistyped:
            with self.assertRaisesRegex(ValueError, r"'prompts\[0\]'"):
                self.generator.generate([{"messages": messages}])
        with self.assertRaisesRegex(TypeError, "list of prompts"):
            self.generator.generate("a")
        with self.assertRaises(KeyboardInterrupt):
            self.generator.generate(prompts, max_tokens=2, on_completion=interrupt)
        self.assertEqual(self.generator.generate([]), [])
        after = self.generator.generate(prompts, max_tokens=9, temperature=5, seed=3)
        self.assertEqual(after, before)

    def test_calls_with_no_seed_differ_and_can_be_repeated(self) -> None:
        def sample(**options: Any) -> list[int]:
            return self.generator.generate([[1]], max_tokens=9, top_k=99, **options)[0].token_ids

        first, second = sample(temperature=5), sample(temperature=5)
        self.assertNotEqual(first, second)
        self.assertEqual([sample(temperature=5, seed=seed) for seed in (0, 1)], [first, second])

    def test_a_value_that_json_cannot_spell_is_named(self) -> None:
        cases: list[tuple[Any, dict[str, Any], str]] = [
            ("a\ud800", {}, r"'prompts\[1\]': .*surrogate"),
            ({"prompt": LLAMA}, {}, r"'prompts\[1\]': prompt must be a string"),
            ({"token_ids": b"ab"}, {}, r"'prompts\[1\]': token_ids must be"),
            ("a", {"temperature": float("nan")}, "'generate': temperature must be"),
            ("a", {"top_p": 0}, "'generate': top-p must be above 0"),
        ]
        for prompt, options, cause in cases:
            with self.subTest(cause), self.assertRaisesRegex(ValueError, cause):
                self.generator.generate(["a", prompt], **options)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.generator.generate([{"prompt": "a", "source": LLAMA}], max_tokens=1)
        self.assertIn('not used: "source"', str(caught[0].message))
        wrong: dict[str, Any] = {"precision": torch.bfloat16, "batch": 2.5}
        for name, value in wrong.items():
            with self.assertRaisesRegex(ValueError, f"{name}.*{value}"):
                octile.Generator(self.folder, **{name: value})

    def test_a_hub_name(self) -> None:
        with mock.patch("huggingface_hub.snapshot_download", return_value=self.folder) as download:
            generator = octile.Generator("owner/model@main", precision="fp32")
        self.assertEqual(download.call_args.args, ("owner/model",))
        self.assertEqual(len(generator.generate([[4, 5]], max_tokens=1)[0].token_ids), 1)

    def test_a_missing_model(self) -> None:
        with self.assertRaisesRegex(ValueError, "absent"):
            octile.Generator(self.folder / "absent")
