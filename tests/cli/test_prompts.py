"""`generate --prompts`: JSON Lines in and out."""

import json
import signal
from typing import Any

from folders import FolderTest
from harness import TIMEOUT_SECONDS, Line

COMMAND = ("generate", "--model=model", "--precision=fp32", "--prompts=in.jsonl")


class Prompts(FolderTest):
    family = "llama"

    def generate(self, records: list[Any], *flags: str) -> list[Line]:
        self.write("in.jsonl", "".join(json.dumps(record) + "\n" for record in records).encode())
        output, self.notices = self.octile(*COMMAND, *flags)
        return [json.loads(line) for line in output.splitlines()]

    def test_lines_come_out_in_order_though_later_ones_end_first(self) -> None:
        prompt, greedy = self.expected["prompt"], self.expected["greedy"]
        counts = len(greedy), 1, 5, 2
        records = [{"id": ["q", n], "prompt": prompt, "max_tokens": n} for n in counts]
        lines = self.generate(records, "--batch=3")
        self.assertEqual([line["id"] for line in lines], [["q", n] for n in counts])
        self.assertEqual([line["token_ids"] for line in lines], [greedy[:n] for n in counts])
        self.assertEqual(lines[0]["text"], self.expected["greedy_text"])
        self.assertEqual(lines[1]["finish_reason"], "length")
        self.assertIn("4/4", self.notices)

    def test_an_end_token_is_in_the_ids_and_not_in_the_text(self) -> None:
        greedy = self.expected["greedy"]
        end = greedy.index(greedy[3])
        record = {"prompt": self.expected["prompt"]}
        (before,) = self.generate([record | {"max_tokens": end}])
        self.edit("config.json", eos_token_id=greedy[end])
        (line,) = self.generate([record])
        self.assertEqual(
            (line["token_ids"], line["text"], line["finish_reason"]),
            (greedy[: end + 1], before["text"], "stop"),
        )

    def test_each_line_has_a_seed_of_its_own_and_may_override_the_flags(self) -> None:
        record = {"token_ids": [5, 6, 7]}
        overrides: list[Line] = [{}, {}, {"seed": 10.0}, {"temperature": 0}, {"top_k": 1}]
        flags = "--tokens=12", "--temperature=5", "--seed=10"
        lines = self.generate([record | more for more in overrides], *flags)
        first, second, seeded, cold, narrow = (line["token_ids"] for line in lines)
        self.assertNotEqual(first, second)
        self.assertEqual(first, seeded)
        self.assertEqual(cold, narrow)
        self.assertEqual(cold, self.generate([record], "--tokens=12")[0]["token_ids"])

    def test_a_file_as_editors_save_it(self) -> None:
        records = [{"prompt": "Café", "max_tokens": 3}, {"token_ids": [9], "max_tokens": 2}]
        wanted = self.generate(records)
        first, second = (json.dumps(record, ensure_ascii=False) for record in records)
        for encoding in "utf-8-sig", "utf-16":
            self.write("in.jsonl", f"\r\n{first}\r\n \r\n{second}".encode(encoding))
            self.assertEqual(self.lines(*COMMAND), wanted)

    def test_a_dash_is_standard_input(self) -> None:
        wanted = self.generate([{"token_ids": [9], "max_tokens": 2}])
        with (self.folder / "in.jsonl").open() as file:
            output, _ = self.octile(*COMMAND[:-1], "--prompts", "-", stdin=file)
        self.assertEqual([json.loads(output)], wanted)

    def test_a_signal_leaves_the_first_answers_and_says_how_many(self) -> None:
        count = 20000  # whose answers overfill a pipe, so that the job cannot end first
        records = (json.dumps({"id": n, "token_ids": [9]}) + "\n" for n in range(count))
        self.write("in.jsonl", "".join(records).encode())
        process = self.start(*COMMAND, "--tokens=2", "--batch=4")
        assert process.stdout is not None and process.stderr is not None
        first = process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        ids = [json.loads(line)["id"] for line in (first, *process.stdout)]
        self.assertEqual(process.wait(TIMEOUT_SECONDS), 1)
        self.assertEqual(ids, list(range(len(ids))))
        self.assertIn(f"for the first {len(ids)} of {count} prompts", process.stderr.read())

    def test_a_precision_that_the_card_lacks_gets_a_notice(self) -> None:
        record = {"token_ids": [9], "max_tokens": 1}
        self.generate([record], "--precision=fp8", "--device=cpu", "--arch=sm_80")
        self.assertIn("sm_80 has no fp8, so the model runs in bf16", self.notices)
        self.generate([record], "--precision=fp8")
        self.assertNotIn("has no fp8", self.notices)

    def test_keys_that_are_not_used_are_named(self) -> None:
        self.generate([{"prompt": "a", "max_token": 1}], "--tokens=1")
        self.assertIn('not used: "max_token"', self.notices)

    def test_a_bad_line_is_named_before_any_work(self) -> None:
        for line, cause in (
            ('{"prompt": "a"', " is not valid JSON"),
            ("[", " starts a value of several lines"),
            ('"a"', " must be an object"),
            ("{}", " needs exactly one of"),
            ('{"prompt": "a", "token_ids": [1]}', " needs exactly one of"),
            ('{"prompt": 1}', ": prompt must be a string"),
            ('{"token_ids": []}', ": the prompt is empty"),
            ('{"token_ids": [1, 99999]}', ": token_ids[1] must be a whole number"),
            (json.dumps({"token_ids": [1] * 9999}), ": the prompt has 9999 tokens"),
            ('{"prompt": "a", "max_tokens": 0}', ": max_tokens must be a whole number"),
            ('{"prompt": "a", "seed": -1}', ": seed must be a whole number"),
            ('{"prompt": "a", "top_p": 0}', ": top-p must be above 0"),
            ('{"messages": [{"role": "user"}]}', ": messages[0].content must be a string"),
        ):
            with self.subTest(cause):
                self.write("in.jsonl", b'{"prompt": "a"}\r\n\n' + line.encode())
                self.assert_rejects("'in.jsonl:3'" + cause, *COMMAND)

    def test_bad_usage(self) -> None:
        self.write("in.jsonl", b"\n")
        self.assert_rejects("'in.jsonl' has no prompt", *COMMAND)
        self.assert_rejects("not both", *COMMAND, "--prompt=a")
        self.assert_rejects("does not apply", *COMMAND, "--fp8-attention")
        self.assert_rejects("need --prompts", *COMMAND[:-1], "--prompt=a", "--fp8-kv-cache")
