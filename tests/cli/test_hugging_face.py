"""Hugging Face folders and `eval`, against what fixtures/make_gpt2.py got from `transformers`."""

import json
import math
import shutil
import struct
from pathlib import Path
from typing import Any

from harness import CommandTest, Line

FIXTURES = Path(__file__).resolve().parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "gpt2.json").read_text())
WEIGHTS, INDEX = "model/model.safetensors", "model/model.safetensors.index.json"

Tensors = dict[str, tuple[list[int], list[float]]]


def read_weights() -> Tensors:
    contents = (FIXTURES / "gpt2" / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    tensors = {}
    for name, entry in json.loads(contents[8:start]).items():
        if name != "__metadata__":
            layout, offset = f"<{math.prod(entry['shape'])}f", start + entry["data_offsets"][0]
            tensors[name] = (entry["shape"], list(struct.unpack_from(layout, contents, offset)))
    return tensors


def safetensors(tensors: Tensors, dtype: str = "F32") -> bytes:
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        skipped = 2 if dtype == "BF16" else 0
        packed = b"".join(struct.pack("<e" if dtype == "F16" else "<f", v)[skipped:] for v in values)
        offsets = [len(data), len(data) + len(packed)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += packed
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


class FolderTest(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        shutil.copytree(FIXTURES / "gpt2", self.folder / "model")
        self.write("text.txt", EXPECTED["text"].encode())

    def edit(self, name: str, *way: str | int, **changes: Any) -> None:
        """Writes the fixture's JSON file, with changes to the object at the end of `way`."""
        part = whole = json.loads((FIXTURES / "gpt2" / name).read_bytes())
        for step in way:
            part = part[step]
        part.update(changes)
        self.write(f"model/{name}", json.dumps(whole).encode())

    def write_ids(self, ids: list[int]) -> str:
        return self.write("ids.u16", struct.pack(f"<{len(ids)}H", *ids))

    def shard(self) -> dict[str, str]:
        """Replaces the weights with an F16 shard and a BF16 one, and returns the index's map."""
        (self.folder / WEIGHTS).unlink()
        tensors, places = list(read_weights().items()), {}
        for dtype, part in ("F16", dict(tensors[::2])), ("BF16", dict(tensors[1::2])):
            self.write(f"model/{dtype}.safetensors", safetensors(part, dtype))
            places |= dict.fromkeys(part, f"{dtype}.safetensors")
        self.write(INDEX, json.dumps({"weight_map": places}).encode())
        return places

    def evaluate(self, data: str = "text.txt", precision: str = "fp32", *more: str) -> Line:
        return self.lines("eval", "--model=model", "--data", data, "--precision", precision, *more)[
            -1
        ]

    def assert_loss_is_right(self) -> None:
        self.assertAlmostEqual(self.evaluate()["loss"], EXPECTED["loss"], delta=1e-5)

    def assert_eval_rejects(self, cause: str, data: str = "text.txt") -> None:
        self.assert_rejects(cause, "eval", "--model=model", "--data", data)


class Results(FolderTest):
    def test_perplexity(self) -> None:
        self.assert_loss_is_right()
        for precision, tolerance in ("bf16", 0.01), ("fp8", 0.05):
            result = self.evaluate(precision=precision)
            self.assertEqual(result["precision"], precision)
            self.assertAlmostEqual(math.log(result["perplexity"]), EXPECTED["loss"], delta=tolerance)

    def test_max_tokens(self) -> None:
        first = self.evaluate(self.write_ids(EXPECTED["ids"][:34]))
        self.assertEqual(first["tokens"], 34)
        self.assertEqual(self.evaluate("text.txt", "fp32", "--max-tokens=34"), first)

    def test_token_ids(self) -> None:
        self.assertEqual(self.evaluate(), self.evaluate(self.write_ids(EXPECTED["ids"])))

    def test_token_ids_with_single_digits_and_merges_as_strings(self) -> None:
        whole = json.loads((self.folder / "model/tokenizer.json").read_bytes())
        stages = [{"type": "Digits", "individual_digits": True}, whole["pre_tokenizer"]]
        self.edit(
            "tokenizer.json",
            pre_tokenizer={"type": "Sequence", "pretokenizers": stages},
            model={**whole["model"], "merges": [" ".join(m) for m in whole["model"]["merges"]]},
        )
        ids = EXPECTED["ids_with_single_digits"]
        self.assertNotEqual(ids, EXPECTED["ids"])
        self.assertEqual(self.evaluate(), self.evaluate(self.write_ids(ids)))

    def test_greedy_output_ends_at_an_end_token(self) -> None:
        command = ["generate", "--model=model", "--prompt", EXPECTED["prompt"], "--tokens=12"]
        greedy = EXPECTED["greedy"]
        result = self.lines(*command, "--precision=fp32")[-1]
        self.assertEqual((result["token_ids"], result["text"]), (greedy, EXPECTED["greedy_text"]))
        self.edit("config.json", eos_token_id=[greedy[5]])
        result = self.lines(*command, "--precision=fp32")[-1]
        self.assertEqual(result["token_ids"], greedy[: greedy.index(greedy[5]) + 1])

    def test_shards_of_narrow_types(self) -> None:
        self.shard()
        self.assert_loss_is_right()

    def test_bare_names_with_a_mask_and_a_head(self) -> None:
        tensors = {name.removeprefix("transformer."): t for name, t in read_weights().items()}
        tensors["h.0.attn.bias"] = ([1, 1, 32, 32], [1.0] * 1024)
        tensors["lm_head.weight"] = tensors["wte.weight"]
        self.write(WEIGHTS, safetensors(tensors))
        self.assert_loss_is_right()
        self.edit("config.json", tie_word_embeddings=False)
        self.assert_loss_is_right()

    def test_logits_far_from_zero_cost_bf16_nothing(self) -> None:
        tensors = read_weights()
        shape, values = tensors["transformer.wte.weight"]
        tensors["lm_head.weight"] = (shape, [value + 64 for value in values])
        self.write(WEIGHTS, safetensors(tensors))
        self.edit("config.json", tie_word_embeddings=False)
        self.assertAlmostEqual(self.evaluate(precision="bf16")["loss"], EXPECTED["loss"], delta=0.01)

    def test_a_run_gets_the_loss_that_training_reported(self) -> None:
        data = self.write("held.txt", EXPECTED["text"].encode()[:97])
        flags = ["--data=text.txt", "--val-data", data, "--steps=2", "--precision=fp32"]
        trained = self.lines("train", *flags, "--out=run")[-1]
        self.write("run/config.json", b"{}")
        result = self.lines("eval", "--model=run", "--data", data)[-1]
        self.assertAlmostEqual(result["loss"], trained["validation_loss"], delta=1e-5)
        ids = self.write_ids([1, 2])
        self.assert_rejects("this model learnt from text", "eval", "--model=run", "--data", ids)


class Refusals(FolderTest):
    def test_config(self) -> None:
        cases: list[tuple[str, dict[str, Any]]] = [
            ('model_type is "llama"', {"model_type": "llama"}),
            ('activation_function is "relu"', {"activation_function": "relu"}),
            ("layer_norm_epsilon is 1e-06", {"layer_norm_epsilon": 1e-6}),
            ("scale_attn_by_inverse_layer_idx is true", {"scale_attn_by_inverse_layer_idx": True}),
            ("n_inner is 48", {"n_inner": 48}),
            ("n_head must be a whole number", {"n_head": "2"}),
            ("has no tensor 'h.2.ln_1.weight'", {"n_layer": 1000000}),
            ("which its config.json has no place for", {"n_layer": 1}),
            ("is [32, 16], but config.json makes it [64, 16]", {"n_positions": 64}),
            ("has no tensor 'lm_head.weight'", {"tie_word_embeddings": False}),
        ]
        for cause, changes in cases:
            self.edit("config.json", **changes)
            self.assert_eval_rejects(cause)

    def test_tokenizer(self) -> None:
        cases: list[tuple[str, list[str | int], dict[str, Any]]] = [
            ('normalizer is {"type":"NFC"}', [], {"normalizer": {"type": "NFC"}}),
            ('pre_tokenizer.type is "Metaspace"', ["pre_tokenizer"], {"type": "Metaspace"}),
            ("add_prefix_space is true", ["pre_tokenizer"], {"add_prefix_space": True}),
            ("post_processor.type", [], {"post_processor": {"type": "BertProcessing"}}),
            ('model.type is "Unigram"', ["model"], {"type": "Unigram"}),
            ("model.novelty is an option", ["model"], {"novelty": 1}),
            ("model.merges[0] needs 'zzz'", ["model"], {"merges": ["zzz a"]}),
            ("has the id of another token", ["model", "vocab"], {"a": 0}),
            ("added_tokens[0].lstrip is true", ["added_tokens", 0], {"lstrip": True}),
        ]
        for cause, way, changes in cases:
            self.edit("tokenizer.json", *way, **changes)
            self.assert_eval_rejects(cause)
        (self.folder / "model/tokenizer.json").unlink()
        self.assert_eval_rejects("cannot read 'model/tokenizer.json'")

    def test_weights(self) -> None:
        tensors = read_weights()
        self.write(WEIGHTS, safetensors(tensors)[:-1])
        self.assert_eval_rejects("is cut short")
        shape, values = tensors["transformer.wte.weight"]
        self.write(WEIGHTS, safetensors({**tensors, "lm_head.weight": (shape, values[::-1])}))
        self.assert_eval_rejects("but they differ")
        (self.folder / WEIGHTS).rename(self.folder / "model/pytorch_model.bin")
        self.assert_eval_rejects("only as a pickle")

    def test_shards(self) -> None:
        places = self.shard()
        name = next(iter(places))
        for cause, place in [
            ("cannot read 'model/absent.safetensors'", "absent.safetensors"),
            (f"has no tensor '{name}'", "BF16.safetensors"),
            ("must be a file in this folder", "../F16.safetensors"),
        ]:
            self.write(INDEX, json.dumps({"weight_map": {name: place}}).encode())
            self.assert_eval_rejects(cause)
        del places[name]
        self.write(INDEX, json.dumps({"weight_map": places}).encode())
        self.assert_eval_rejects("does not put there")

    def test_input(self) -> None:
        self.assert_rejects("--data is missing", "eval", "--model=model")
        self.assert_eval_rejects("not valid UTF-8, at byte 3", self.write("a.txt", b"caf\xe9 noir"))
        self.assert_eval_rejects("'a.txt' is too short", self.write("a.txt", b"a"))
        self.assert_eval_rejects("token id 999", self.write_ids([1, 999]))
        cause = "the prompt has 33 tokens, and the model's context holds 32"
        self.assert_rejects(cause, "generate", "--model=model", "--prompt", "~" * 33)
