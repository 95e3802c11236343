"""Chats and other records, against `transformers`' chat templates. Each start of the data extra
takes seconds, so one `prepare` reads many files."""

import array
import bz2
import csv
import gzip
import io
import json
import lzma
import os
import shutil
import struct
import subprocess
import sys
from typing import Any
from unittest import mock

import tokenizers
import torch
import transformers
from safetensors.torch import load_file

from hub_models import OCTILE, FolderTest, make_model

BOS, END_OF_TEXT, START, END = range(4)
TURN = "<|start|>{{ m.role }}\n%s"
LOOP = (
    "<s>{%% for m in messages %%}%s{%% endfor %%}"
    "{%% if add_generation_prompt %%}<|start|>assistant\n{%% endif %%}"
)
BODY = "{{ m.content }}<|end|>\n"
PLAIN = LOOP % (TURN % BODY)
# For the reference, which `transformers` gives only for a template with these marks.
MARKED_BODY = (
    "{%% if m.role == 'assistant' %%}{%% generation %%}%s{%% endgeneration %%}"
    "{%% else %%}{{ m.content }}<|end|>{{ '\n' }}{%% endif %%}"
)
MARKED = LOOP % (TURN % (MARKED_BODY % BODY))

ROWS = [
    ("Où est-il, et; quand?", 'Il dit "là".\nVoilà'),
    ("NA", "007"),
    ("When?", "if:\n\t2024-01-02"),
]


def chat(*contents: str) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(contents)]


CHATS = [
    chat("Who?", "Me.", "Where, then?", "At the old mill, past the ferry."),
    [{"role": "system", "content": "Be brief."}, *chat("Why?", "No.")],
    chat("A?", "B."),
    chat("C?", "Dé."),
]


def json_lines(records: Any) -> bytes:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def table(rows: Any, delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def make_tokenizer(template: str | None) -> Any:
    """A token for each byte, and a BOS that both it and the template add."""
    special = ["<s>", "<|endoftext|>", "<|start|>", "<|end|>"]
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: number for number, token in enumerate(special + letters)}
    raw = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    raw.add_special_tokens(special)
    raw.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = tokenizers.decoders.ByteLevel()
    raw.post_processor = tokenizers.processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=raw, bos_token="<s>", eos_token="<|end|>", chat_template=template
    )


def loss_of(model: Any, examples: list[list[int]]) -> Any:
    losses = []
    for tokens in map(torch.tensor, examples):
        logits = model(torch.maximum(tokens, ~tokens)[None, :-1]).logits[0]
        scored = tokens[1:] >= 0
        losses.append(
            torch.nn.functional.cross_entropy(logits[scored], tokens[1:][scored], reduction="none")
        )
    return torch.cat(losses).mean()


class DataTest(FolderTest):
    def setUp(self) -> None:
        super().setUp()
        self.tokenizer = make_tokenizer(PLAIN)
        self.model = make_model(
            "llama", vocab_size=260, eos_token_id=END_OF_TEXT, max_position_embeddings=128
        )
        self.model.save_pretrained(self.folder / "model")
        self.tokenizer.save_pretrained(self.folder / "model")
        self.set_environment(
            OCTILE_PYTHON=sys.executable,
            OCTILE_CACHE_DIR=str(self.folder / "cache"),
            HF_HUB_OFFLINE="1",
            HF_HUB_CACHE=str(self.folder / "hub"),
        )

    def set_environment(self, **variables: str) -> None:
        patch = mock.patch.dict(os.environ, variables)
        patch.start()
        self.addCleanup(patch.stop)

    def write(self, name: str, contents: bytes) -> str:
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(contents)
        return name

    def prepare(self, files: dict[str, bytes], *flags: str) -> dict[str, dict[int, list[int]]]:
        """Each file's examples, by line."""
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        for name, contents in files.items():
            self.write(name, contents)
        paths = dict.fromkeys(name.split("/")[0] for name in files)
        summary = self.octile("prepare", "--model=model", "--out=out", "--data", *paths, *flags)
        tokens = array.array("i", (self.folder / "out/tokens.i32").read_bytes()).tolist()
        found: dict[str, dict[int, list[int]]] = {name: {} for name in summary["files"]}
        first = 0
        index = (self.folder / "out/index.bin").read_bytes()
        for end, line, file, _, _ in struct.iter_unpack("<qqIHH", index):
            examples = found[summary["files"][file]]
            examples[line if line not in examples else max(examples) + 1] = tokens[first:end]
            first = end
        return found

    def reference(self, messages: Any, template: str = MARKED) -> list[int]:
        found = self.tokenizer.apply_chat_template(
            messages, chat_template=template, return_assistant_tokens_mask=True, return_dict=True
        )
        pairs = zip(found["input_ids"], found["assistant_masks"], strict=True)
        return [token if is_scored else ~token for token, is_scored in pairs]

    def pair(self, prompt: str, completion: str) -> list[int]:
        answer = self.tokenizer.encode(completion, add_special_tokens=False)
        return [*(~token for token in self.tokenizer.encode(prompt)), *answer, END]


class Forms(DataTest):
    def test_every_form_gives_the_same_tokens(self) -> None:
        messages = [{"messages": chat(*row)} for row in ROWS]
        shared = [
            {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]}
            for q, a in ROWS
        ]
        alpaca = [("Instruction ", "input", "OUTPUT"), *((q, "", a) for q, a in ROWS)]
        import pyarrow.parquet  # after PyTorch, which may need a newer libstdc++ than it loads

        parquet = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(messages), parquet)
        chats = {
            "a.jsonl": json_lines(messages),
            "lines.txt": json_lines(messages),
            "a.jsonl.gz": gzip.compress(json_lines(messages)),
            "a.json.xz": lzma.compress(json.dumps(shared).encode()),
            "wrapped.json": json.dumps({"version": [1], "data": shared}, indent=1).encode(),
            "spread.jsonl": "".join(json.dumps(one, indent=1) for one in shared).encode(),
            "windows.json": json.dumps(messages, indent=2).replace("\n", "\r\n").encode("utf-16"),
            "folder/a[1].parquet": parquet.getvalue(),
            "A.CSV": table(alpaca).encode("utf-8-sig"),
            "titled.csv": table([["Export", ""], [], *alpaca, ["", "", ""]], ";").encode(),
            "a.tsv.bz2": bz2.compress(table(alpaca, "\t").encode("utf-16")),
            "split.jsonl": json_lines(
                {"prompt": chat(*row)[:1], "completion": chat(*row)[1:]} for row in ROWS
            ),
            "answered.jsonl": json_lines({"prompt": chat(q), "completion": a} for q, a in ROWS),
            "responses.jsonl": json_lines({"prompt": q, "response": a} for q, a in ROWS),
            "outputs.txt": json_lines({"input": q, "output": a} for q, a in ROWS),
            "pandas.jsonl": json_lines(
                {"instruction": q, "input": float("nan"), "output": a} for q, a in ROWS
            ),
            "ended.jsonl": json_lines(
                {"messages": chat("<s>" + q, a + "<|end|>")} for q, a in ROWS
            ),
        }
        pairs = {
            "pairs.csv": table([("prompt", "completion"), *ROWS]).encode(),
            "pairs.tsv": table([("prompt", "completion"), *ROWS], "\t").encode(),
            "pairs.json": json.dumps(
                [{"prompt": "<s>" + q, "completion": a + "<|end|>", "id": 1} for q, a in ROWS]
            ).encode(),
        }
        texts = {"text.jsonl": json_lines({"text": a} for _, a in [*ROWS, ("", " ")])}
        self.write("folder/cache-0123abcd.arrow", b"what a map has made")
        found = self.prepare(chats | pairs | texts)
        self.assertIn("other keys are not used: id", self.notices)
        for names, wanted in (
            (chats, [self.reference(chat(*row)) for row in ROWS]),
            (pairs, [self.pair(*row) for row in ROWS]),
            (texts, [[*self.tokenizer.encode(a), END] for _, a in ROWS]),
        ):
            for name in names:
                self.assertEqual(list(found[name].values()), wanted, name)
        self.assertEqual(list(found["titled.csv"]), [4, 6, 7])
        self.assertEqual(list(found["windows.json"]), [2, 14, 26])

    def test_templates_that_mark_or_rewrite_turns(self) -> None:
        thinking = "{% if loop.last and m.role == 'assistant' %}(hm){% endif %}" + BODY
        rewriting = LOOP % (TURN % (MARKED_BODY % thinking))
        marking = LOOP % (TURN % (MARKED_BODY % "{{ m.content }}<|end|>") + "--")
        for template, marked in (LOOP % (TURN % thinking), rewriting), (marking, marking):
            self.write("model/chat_template.jinja", template.encode())
            late = {"prompt": CHATS[0][:3], "completion": CHATS[0][3:]}
            found = self.prepare({"a.jsonl": json_lines([{"messages": CHATS[0]}, late])})
            wanted = self.reference(CHATS[0], marked)
            self.assertEqual(found["a.jsonl"][1], wanted)
            last_turn = len(wanted) - wanted[::-1].index(~START)
            unscored = [min(token, ~token) for token in wanted[:last_turn]]
            self.assertEqual(found["a.jsonl"][2], unscored + wanted[last_turn:])

    def test_what_a_record_would_teach_wrongly_is_said(self) -> None:
        call = {"role": "assistant", "content": None, "tool_calls": [{"name": "look"}]}
        records = [
            {"messages": CHATS[2], "tools": [{"name": "look"}]},
            {"messages": chat("Well?", " ")},
            {"messages": [*chat("Weather?"), call]},
        ]
        files = {"a.jsonl": json_lines(records)}
        self.assertEqual(list(self.prepare(files, "--bad-records=skip")["a.jsonl"]), [1, 2])
        self.assertIn('leaves out the data\'s "tools"', self.notices)
        self.assertIn("kept 1 unanswered record: line 2", self.notices)
        self.assertIn("line 3 of 'a.jsonl' has \"tool_calls\"", self.notices)

        strict = "{% if not m.content and not m.tool_calls %}{{ raise_exception('') }}{% endif %}"
        calling = "{{ tools }}" + LOOP % (TURN % (strict + "{{ m.tool_calls }}" + BODY))
        self.write("model/chat_template.jinja", calling.encode())
        self.assertEqual(list(self.prepare(files)["a.jsonl"]), [1, 2, 3])
        self.assertNotIn("leaves out", self.notices)

        self.write("model/chat_template.jinja", calling[:40].encode())
        self.octile("eval", "--model=model", "--data=a.jsonl", status=2)
        self.assertIn("chat template is not valid Jinja", self.notices)

    def test_a_base_model_takes_instructions_but_no_chats(self) -> None:
        (self.folder / "model/chat_template.jinja").unlink()
        text = table([("instruction", "input", "output"), ("Add.", "1 é", "2")])
        found = self.prepare({"a.csv": text.encode("cp1252")}, "--encoding=cp1252")
        wanted = self.pair("### Instruction:\nAdd.\n\n1 é\n\n### Response:\n", "2")
        self.assertEqual(found["a.csv"], {2: wanted})
        self.write("a.jsonl", json_lines([{"messages": CHATS[0]}]))
        self.octile("eval", "--model=model", "--data=a.jsonl", status=2)
        self.assertIn("needs a chat template", self.notices)

    def test_bad_records_are_named_or_counted(self) -> None:
        good = json_lines([{"messages": CHATS[2]}])
        bad = [{"messages": chat("Unanswered")}, {"messages": [{"role": "cat"}]}, {"a": 1}, [1]]
        bad += [{"messages": [*chat("Half?"), {"role": "gpt", "content": "Yes.", "weight": 0.5}]}]
        files = {
            "a.jsonl": good + b'\n{"messages": [\n' + json_lines(bad) + good,
            "a.csv": b"prompt,completion\na,b,c\nd\n\xe9,f\ng,h\n",
        }
        found = self.prepare(files, "--bad-records=skip")
        self.assertEqual([list(lines) for lines in found.values()], [[1, 9], [5]])
        self.assertIn("skipped 9 bad records; the first: line 3 of 'a.jsonl'", self.notices)

        # What the first call caches must not hide the bad records from the second.
        self.octile("eval", "--model=model", "--data=a.csv", "--bad-records=skip")
        self.octile("eval", "--model=model", "--data=a.csv", status=2)
        self.assertIn("line 2 of 'a.csv' has 3 cells under 2 columns", self.notices)
        self.assertEqual(list(self.folder.glob("cache/*/*.partial")), [])

        for name, text, advice in (
            ("repr.csv", table([("messages",), (repr(CHATS[2]),)]), "json.dumps"),
            ("half.jsonl", '{"text": "\\ud83d"}', "ud83d, which is half of a character"),
            ("book.csv", "PK\3\4", "save its sheet as CSV"),
            ("columns.json", '{"instruction": {"0": "a"}, "output": {"0": "b"}}', '"records"'),
        ):
            self.write(name, text.encode())
            self.octile("eval", "--model=model", "--data", name, status=2)
            self.assertIn(advice, self.notices)

        for name, text, advice in (
            ("open.csv", 'prompt,completion\na,b\n"c,d\ne,f\n', "line 3 of 'open.csv' has a cell"),
            ("inches.tsv", 'prompt\tcompletion\na\t"b\nc\t5"\n', "or several rows"),
        ):
            self.write(name, text.encode())
            self.octile("eval", "--model=model", "--data", name, "--bad-records=skip", status=2)
            self.assertIn(advice, self.notices)

        self.write("splits/train.jsonl", good)
        self.write("splits/test-0.jsonl", good)
        self.octile("train", "--init=model", "--data=splits", status=2)
        self.assertIn("name the files of one split", self.notices)

        self.write("model/chat_template.jinja", MARKED.encode())
        self.octile("eval", "--model=model", "--data=out")
        self.assertIn("prepared with another chat template", self.notices)
        path = self.folder / "model/tokenizer.json"
        original = path.read_text()
        path.write_text(original.replace("<|start|>", "<|other|>"))
        self.octile("eval", "--model=model", "--data=out", status=2)
        self.assertIn("prepared for another tokenizer", self.notices)
        path.write_text(original)
        self.write("out/tokens.i32", (self.folder / "out/tokens.i32").read_bytes()[:-4])
        self.octile("eval", "--model=model", "--data=out", status=2)
        self.assertIn("is damaged", self.notices)


class Commands(DataTest):
    def test_packed_chats_have_the_loss_and_gradients_of_each_alone(self) -> None:
        self.write("a.jsonl", json_lines({"messages": one} for one in CHATS))
        wanted = loss_of(self.model, [self.reference(one) for one in CHATS])
        wanted.backward()
        start = ["train", "--init=model", "--data=a.jsonl", "--val-data=a.jsonl", "--lr=0"]
        flags = ["--precision=fp32", "--clip=0", "--seq=128", "--batch=1", "--accumulate=2"]
        run = self.octile(*start, *flags, "--epochs=1", "--out=run")
        self.assertIn("4 examples packed into 2 sequences", self.notices)
        self.assertEqual(run["steps"], 1)
        for loss in "first_loss", "validation_loss":
            self.assertAlmostEqual(run[loss], wanted.item(), delta=1e-4)
        moments = load_file(self.folder / run["checkpoint"] / "optimizer.safetensors")
        found = moments["optimizer.first_moment.token_embedding.weight"] / (1 - 0.9)
        gradient = self.model.get_input_embeddings().weight.grad
        self.assertLess(float((found - gradient).norm() / gradient.norm()), 1e-3)
        stops = transformers.GenerationConfig.from_pretrained(self.folder / "run").eos_token_id
        self.assertEqual(stops, [END_OF_TEXT, END])

        # From here on, the cache serves.
        self.set_environment(OCTILE_PYTHON="absent")
        self.assertEqual(self.octile("train", "--resume=run", "--epochs=3")["steps"], 3)
        result = self.octile("eval", "--model=run", "--data=a.jsonl", "--precision=fp32")
        self.assertAlmostEqual(result["loss"], wanted.item(), delta=1e-4)
        scored = sum(token >= 0 for one in CHATS for token in self.reference(one))
        self.assertEqual(result["scored_tokens"], scored)
        flags = ["--model=run", "--data=a.jsonl", "--precision=bf16", "--max-tokens=40"]
        self.assertEqual(self.octile("convert", *flags, "--out=small")["tokens"], 40)
        self.write("a.jsonl", json_lines({"messages": one} for one in CHATS[1:]))
        self.octile("eval", "--model=run", "--data=a.jsonl", status=2)
        self.assertIn("needs Octile's data extra", self.notices)
        self.octile("cache", "clear")
        self.assertFalse((self.folder / "cache/prepared-data").exists())

    def test_prepared_data_that_is_damaged_loses_no_run(self) -> None:
        name = self.write(
            os.fsdecode(b"caf\xe9.jsonl"), json_lines({"messages": c} for c in CHATS * 99)
        )
        wanted = self.octile("eval", "--model=model", "--data", name, "--max-tokens=99")["loss"]
        (tokens,) = self.folder.glob("cache/*/*/tokens.i32")
        tokens.write_bytes(tokens.read_bytes()[:4] + bytes(40) + tokens.read_bytes()[44:])
        self.octile("eval", "--model=model", "--data", str(tokens.parent), status=2)
        self.assertIn("is damaged", self.notices)
        again = self.octile("eval", "--model=model", "--data", name, "--max-tokens=99")["loss"]
        self.assertEqual(again, wanted)

        flags = ["--init=model", "--data", name, "--steps=999999", "--out=run", "--json"]
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen([OCTILE, "train", *flags], cwd=self.folder, **pipes)
        self.addCleanup(process.kill)
        assert process.stdout
        process.stdout.readline()
        os.truncate(tokens, 0)
        self.assertIn(b"was cut short while in use", process.communicate(timeout=600)[1])
        self.assertEqual(process.returncode, 2)
        self.assertTrue(any(self.folder.glob("run/step-*")))

    def test_long_documents_are_divided(self) -> None:
        text = "The ferry left at seven, and the gulls followed."
        self.write("a.jsonl", json_lines([{"text": text}]))
        ids = [*self.tokenizer.encode(text), END]
        wanted = loss_of(self.model, [ids[at : at + 21] for at in range(0, len(ids) - 1, 20)])
        flags = ["--model=model", "--data=a.jsonl", "--precision=fp32", "--seq=20"]
        self.assertAlmostEqual(self.octile("eval", *flags)["loss"], wanted.item(), delta=1e-4)

    def test_pairs_need_no_python_and_get_one_bos_and_the_tokenizers_end(self) -> None:
        self.set_environment(OCTILE_PYTHON="absent")
        self.write("a.jsonl", json_lines({"prompt": "<s>" + q, "completion": a} for q, a in ROWS))
        wanted = loss_of(self.model, [self.pair(*row) for row in ROWS])
        flags = ["--data=a.jsonl", "--val-data=a.jsonl", "--precision=fp32", "--steps=1"]
        run = self.octile("train", "--init=model", *flags, "--batch=3")
        self.assertAlmostEqual(run["first_loss"], wanted.item(), delta=1e-4)

    def test_chats_in_a_batch(self) -> None:
        spelt_otherwise = {"role": "Human", "content": [{"type": "text", "text": "Who?"}]}
        records = [
            {"prompt": "Who?"},
            {"messages": [spelt_otherwise, *CHATS[0][1:3]]},
            {"messages": CHATS[1][:2]},
        ]
        self.write("a.jsonl", json_lines(records))
        flags = ["--prompts=a.jsonl", "--precision=fp32", "--tokens=4", "--chat", "--system=Hush."]
        answers = self.lines("generate", "--model=model", *flags)
        system = [{"role": "system", "content": "Hush."}]
        chats = system + chat("Who?"), system + CHATS[0][:3], CHATS[1][:2]
        for messages, answer in zip(chats, answers, strict=True):
            prompt = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
            wanted = self.model.generate(**prompt, max_new_tokens=4, do_sample=False)
            self.assertEqual(answer["prompt_tokens"], prompt.input_ids.shape[1])
            self.assertEqual(answer["token_ids"], wanted[0, answer["prompt_tokens"] :].tolist())

    def test_a_chats_input_as_editors_save_it(self) -> None:
        def answer(text: bytes, *flags: str) -> tuple[int, str, str]:
            command = [OCTILE, "generate", "--model=model", "--chat", "--tokens=6", *flags]
            done = subprocess.run(
                command, cwd=self.folder, input=text, capture_output=True, timeout=600
            )
            return done.returncode, done.stdout.decode(), done.stderr.decode()

        wanted = answer("Café?\nWhy?\n".encode())
        self.assertEqual(wanted[0], 0, wanted[2])
        self.assertEqual(answer("Café?\r\rWhy? ".encode("utf-8-sig")), wanted)
        self.assertEqual(answer("Café?\r\nWhy?\r\n".encode("utf-16")), wanted)
        for text, flags, source in (
            (b"\r\nCaf\xe9?", [], "line 2 of standard input"),
            (b"", ["--prompt=Caf\udce9?"], "--prompt"),
            (b"Who?", ["--system=Caf\udce9"], "--system"),
        ):
            status, output, errors = answer(text, *flags)
            self.assertEqual((status, output), (2, ""))
            self.assertIn(f"{source} is not valid UTF-8", errors)

    def test_a_chat_with_a_model_named_on_the_hub(self) -> None:
        repository, commit = self.folder / "hub/models--owner--name", "0" * 40
        shutil.copytree(self.folder / "model", repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)
        flags = ["--model=owner/name", "--precision=fp32", "--tokens=4", "--system=Be brief."]
        done = subprocess.run(
            [OCTILE, "generate", "--chat", *flags, "--json"],
            cwd=self.folder,
            input="Who?\n\nWhy?\r\n",
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        messages = [{"role": "system", "content": "Be brief."}]
        answers = map(json.loads, done.stdout.splitlines())
        for question, answer in zip(("Who?", "Why?"), answers, strict=True):
            messages += chat(question)
            prompt = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
            wanted = self.model.generate(**prompt, max_new_tokens=4, do_sample=False)
            self.assertEqual(answer["token_ids"], wanted[0, prompt.input_ids.shape[1] :].tolist())
            messages.append({"role": "assistant", "content": answer["text"]})

        self.octile("train", "--tokenizer=owner/absent", status=2)
        self.assertIn("'owner/absent' is no folder, and cannot be downloaded", self.notices)
