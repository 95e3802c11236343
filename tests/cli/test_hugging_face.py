"""Hugging Face folders and `eval`, against what fixtures/make_models.py got from `transformers`."""

import json
import math
import os
from typing import Any

from folders import INDEX, WEIGHTS, FolderTest, safetensors

# Without it, GPT-2's class replaces most stages of tokenizer.json.
PLAIN_CLASS = ("model/tokenizer_config.json", b'{"tokenizer_class": "PreTrainedTokenizerFast"}')


class Results(FolderTest):
    def test_perplexity(self) -> None:
        self.assert_loss_is_right()
        for precision, tolerance in ("bf16", 0.01), ("fp8", 0.05):
            result = self.evaluate(precision=precision)
            self.assertEqual(result["precision"], precision)
            self.assertAlmostEqual(
                math.log(result["perplexity"]), self.expected["loss"], delta=tolerance
            )

    def test_token_ids(self) -> None:
        self.assertEqual(self.evaluate(), self.evaluate(self.write_ids(self.expected["ids"])))

    def test_greedy_output_ends_at_an_end_token(self) -> None:
        command = ["generate", "--model=model", "--prompt", self.expected["prompt"], "--tokens=12"]
        greedy = self.expected["greedy"]
        result = self.lines(*command, "--precision=fp32")[-1]
        self.assertEqual(
            (result["token_ids"], result["text"]), (greedy, self.expected["greedy_text"])
        )
        self.edit("config.json", eos_token_id=[greedy[5]])
        result = self.lines(*command, "--precision=fp32")[-1]
        self.assertEqual(result["token_ids"], greedy[: greedy.index(greedy[5]) + 1])

    def test_shards_of_narrow_types(self) -> None:
        self.shard()
        self.assert_loss_is_right()

    def test_names_without_the_prefix(self) -> None:
        bare = {
            n.removeprefix("transformer.").removeprefix("model."): t
            for n, t in self.weights.items()
        }
        bare["layers.0.self_attn.rotary_emb.inv_freq"] = ([1], [1.0])
        self.write(WEIGHTS, safetensors(bare))
        self.assert_loss_is_right()


class LlamaResults(Results):
    family = "llama"

    def test_older_keys_for_rotary_positions(self) -> None:
        scaling = json.loads((self.folder / "model/config.json").read_bytes())["rope_parameters"]
        theta = scaling.pop("rope_theta")
        self.edit("config.json", rope_parameters=None, rope_scaling=scaling, rope_theta=theta)
        self.assert_loss_is_right()
        self.edit("config.json", rope_parameters=None, rope_theta=theta)
        self.assertNotAlmostEqual(self.evaluate()["loss"], self.expected["loss"], delta=1e-3)


class Variants(FolderTest):
    def test_token_ids_with_single_digits_and_merges_as_strings(self) -> None:
        whole = json.loads((self.folder / "model/tokenizer.json").read_bytes())
        stages = [{"type": "Digits", "individual_digits": True}, whole["pre_tokenizer"]]
        self.write(*PLAIN_CLASS)
        self.edit(
            "tokenizer.json",
            pre_tokenizer={"type": "Sequence", "pretokenizers": stages},
            model={**whole["model"], "merges": [" ".join(m) for m in whole["model"]["merges"]]},
        )
        ids = self.expected["ids_with_single_digits"]
        self.assertNotEqual(ids, self.expected["ids"])
        self.assertEqual(self.evaluate(), self.evaluate(self.write_ids(ids)))

    def test_bare_names_with_a_mask_and_a_head(self) -> None:
        tensors = {name.removeprefix("transformer."): t for name, t in self.weights.items()}
        tensors["h.0.attn.bias"] = ([1, 1, 32, 32], [1.0] * 1024)
        tensors["lm_head.weight"] = tensors["wte.weight"]
        self.write(WEIGHTS, safetensors(tensors))
        self.assert_loss_is_right()
        self.edit("config.json", tie_word_embeddings=False)
        self.assert_loss_is_right()

    def test_a_mask_of_bytes(self) -> None:
        contents = safetensors({**self.weights, "h.0.attn.bias": ([1], [0.0])})
        as_floats, as_bytes = b'"F32", "shape": [1],', b'"U8",  "shape": [4],'
        self.assertEqual(contents.count(as_floats), 1)
        self.write(WEIGHTS, contents.replace(as_floats, as_bytes))
        self.assert_loss_is_right()

    def test_several_files_are_joined(self) -> None:
        ids = self.expected["ids"]
        self.write("first.u16", (self.folder / self.write_ids(ids[:20])).read_bytes())
        rest = ("--data", self.write_ids(ids[20:]))
        self.assertEqual(self.evaluate("first.u16", "fp32", *rest), self.evaluate())
        self.assertEqual(self.evaluate("first.u16", "fp32", *rest, "--max-tokens=9")["tokens"], 9)

    def test_logits_far_from_zero_cost_bf16_nothing(self) -> None:
        tensors = self.weights
        shape, values = tensors["transformer.wte.weight"]
        tensors["lm_head.weight"] = (shape, [value + 64 for value in values])
        self.write(WEIGHTS, safetensors(tensors))
        self.edit("config.json", tie_word_embeddings=False)
        self.assertAlmostEqual(
            self.evaluate(precision="bf16")["loss"], self.expected["loss"], delta=0.01
        )

    def test_max_tokens(self) -> None:
        first = self.evaluate(self.write_ids(self.expected["ids"][:34]))
        self.assertEqual(first["tokens"], 34)
        self.assertEqual(self.evaluate("text.txt", "fp32", "--max-tokens=34"), first)

    def test_a_file_larger_than_memory_is_not_copied(self) -> None:
        ids = self.write_ids([1, 2, 65535])
        os.truncate(self.folder / ids, 1 << 38)  # a hole, which takes no room on disk
        _, errors = self.octile("eval", "--model=model", "--data", ids, status=2)
        self.assertIn("token id 65535 at position 2", errors)

    def test_the_short_accumulator_moves_only_fp8(self) -> None:
        exact = [self.evaluate(precision=p)["loss"] for p in ("bf16", "fp8")]
        self.environment["OCTILE_SHORT_ACCUMULATOR"] = "1"
        short = [self.evaluate(precision=p)["loss"] for p in ("bf16", "fp8")]
        self.assertEqual(short[0], exact[0])
        self.assertNotEqual(short[1], exact[1])
        self.assertAlmostEqual(short[1], exact[1], delta=0.02)

    def test_shorter_windows(self) -> None:
        ids = self.expected["ids"]
        halves = [self.evaluate(self.write_ids(ids[at : at + 9]))["loss"] for at in (0, 8)]
        both = self.evaluate("text.txt", "fp32", "--max-tokens=17", "--seq=8")
        self.assertAlmostEqual(both["loss"], sum(halves) / 2, delta=1e-5)

    def test_a_model_with_no_tokenizer_reads_ids(self) -> None:
        (self.folder / "model/tokenizer.json").unlink()
        result = self.evaluate(self.write_ids(self.expected["ids"]))
        self.assertAlmostEqual(result["loss"], self.expected["loss"], delta=1e-5)
        self.assert_eval_rejects("has no tokenizer.json")

    def test_unknown_keys_are_named(self) -> None:
        command = ["eval", "--model=model", "--data=text.txt"]
        self.assertNotIn("does not know", self.octile(*command)[1])
        self.edit("config.json", novelty=2)
        self.assertIn("runs without them: novelty", self.octile(*command)[1])

    def test_layers_that_the_config_leaves_out_are_named(self) -> None:
        self.edit("config.json", n_layer=1)
        _, errors = self.octile("eval", "--model=model", "--data=text.txt")
        self.assertIn("are not used: transformer.h.1.attn.c_attn.bias,", errors)

    def test_a_run_gets_the_loss_that_training_reported(self) -> None:
        data = self.write("held.txt", self.expected["text"].encode().replace(b"\r", b" ")[:97])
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
            ('model_type is "bert"', {"model_type": "bert"}),
            ('activation_function is "mish"', {"activation_function": "mish"}),
            ("quantization_config.quant_method is", {"quantization_config": {"bits": 4}}),
            ("scale_attn_by_inverse_layer_idx is true", {"scale_attn_by_inverse_layer_idx": True}),
            ("makes it [16, 48]", {"n_inner": 48}),
            ("n_head must be a whole number", {"n_head": "2"}),
            ("has no tensor 'transformer.h.2.ln_1.weight'", {"n_layer": 1000}),
            ("n_layer must be a whole number from 1 to 1024", {"n_layer": 1000000}),
            ("is [32, 16], but config.json makes it [64, 16]", {"n_positions": 64}),
            ("has no tensor 'lm_head.weight'", {"tie_word_embeddings": False}),
        ]
        for cause, changes in cases:
            self.edit("config.json", **changes)
            self.assert_eval_rejects(cause)

    def test_tokenizer(self) -> None:
        cases: list[tuple[str, list[str | int], dict[str, Any]]] = [
            ('normalizer.type is "Nmt"', [], {"normalizer": {"type": "Nmt"}}),
            ('pre_tokenizer.type is "Whitespace"', ["pre_tokenizer"], {"type": "Whitespace"}),
            (
                "more than 32 stages",
                ["pre_tokenizer"],
                {"type": "Sequence", "pretokenizers": [{}] * 33},
            ),
            ('decoder.type is "CTC"', ["decoder"], {"type": "CTC"}),
            ("post_processor.type", [], {"post_processor": {"type": "BertProcessing"}}),
            ('model.type is "Unigram"', ["model"], {"type": "Unigram"}),
            ("model.novelty is an option", ["model"], {"novelty": 1}),
            ("model.merges[0] needs 'zzz'", ["model"], {"merges": ["zzz a"]}),
            ("has the id of another token", ["model", "vocab"], {"a": 0}),
            ("added_tokens[0].lstrip must be true or", ["added_tokens", 0], {"lstrip": 1}),
        ]
        self.write(*PLAIN_CLASS)
        for cause, way, changes in cases:
            self.edit("tokenizer.json", *way, **changes)
            self.assert_eval_rejects(cause)
        (self.folder / "model/tokenizer.json").rename(self.folder / "model/vocab.json")
        self.assert_eval_rejects("has vocab.json but no tokenizer.json")

    def test_weights(self) -> None:
        tensors = self.weights
        self.write(WEIGHTS, safetensors(tensors)[:-1])
        self.assert_eval_rejects("is cut short")
        (self.folder / WEIGHTS).rename(self.folder / "model/pytorch_model.bin")
        self.assert_eval_rejects("only as a pickle")

    def test_weights_that_are_not_finite(self) -> None:
        for damage in math.inf, math.nan:
            self.weights["transformer.h.1.mlp.c_fc.weight"][1][-1] = damage
            self.write(WEIGHTS, safetensors(self.weights))
            cause = "blocks.1.mlp.fc1.weight holds an infinity or a NaN"
            fp8 = ("--data=text.txt", "--precision=fp8")
            self.assert_rejects(cause, "eval", "--model=model", *fp8)
            self.assert_rejects(
                cause, "train", "--init=model", *fp8, "--val-data=text.txt", "--out=run"
            )
            command = ("convert", "--model=model", "--precision=fp8", "--out=out")
            self.assertIn(cause, self.octile(*command, status=2)[1])
            self.assertFalse((self.folder / "out").exists())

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


class LlamaRefusals(FolderTest):
    family = "llama"

    def test_config(self) -> None:
        cases: list[tuple[str, dict[str, Any]]] = [
            ('hidden_act is "mish"', {"hidden_act": "mish"}),
            ("has no tensor 'model.layers.0.self_attn.q_proj.bias'", {"attention_bias": True}),
            ("sliding_window is 8", {"sliding_window": 8}),
            ('rope_scaling.type is "dynamic"', {"rope_scaling": {"type": "dynamic", "factor": 2}}),
            ("rope_parameters.factor must be a", {"rope_parameters": {"rope_type": "llama3"}}),
            ("k_proj.weight' is [16, 16], but", {"num_key_value_heads": 4}),
        ]
        for cause, changes in cases:
            self.edit("config.json", **changes)
            self.assert_eval_rejects(cause)

    def test_tokenizer(self) -> None:
        split: list[str | int] = ["pre_tokenizer", "pretokenizers", 0]
        template: list[str | int] = ["post_processor", "processors", 1]
        cases: list[tuple[str, list[str | int], dict[str, Any]]] = [
            ('behavior is "Doubled"', split, {"behavior": "Doubled"}),
            ("missing closing parenthesis", split, {"pattern": {"Regex": "(a"}}),
            (r"'\h' is not supported", split, {"pattern": {"Regex": r"\h"}}),
            ("must have the text once", template, {"single": [{"SpecialToken": {"id": "x"}}]}),
        ]
        for cause, way, changes in cases:
            self.edit("tokenizer.json", *way, **changes)
            self.assert_eval_rejects(cause)
