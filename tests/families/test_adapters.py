"""LoRA adapters that PEFT saved, against PEFT's own results."""

import json
from typing import Any

import peft
import torch

from hub_models import FolderTest, load, loss_of, make_model

TIED = {"tie_word_embeddings": True}
CASES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "every Linear": ("llama", {}, {"target_modules": "all-linear"}),
    "some of a fused Linear": ("qwen2", {}, {"target_modules": ["v_proj"], "bias": "all"}),
    "ranks by layer": (
        "phi3",
        {},
        {
            "target_modules": "all-linear",
            "use_rslora": True,
            "rank_pattern": {"o_proj": 2},
            "alpha_pattern": {r"layers\.1\..*qkv_proj": 3},
        },
    ),
    "transposed weights": (
        "gpt2",
        {},
        {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True},
    ),
    "a tied embedding": ("llama", TIED, {"target_modules": ["embed_tokens"]}),
    "a tied head": ("llama", TIED, {"target_modules": ["lm_head"]}),
    "whole modules": (
        "gemma2",
        {"head_dim": 16},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "input_layernorm"]},
    ),
}


class Adapters(FolderTest):
    def save(
        self, model_type: str, shape: dict[str, Any], options: dict[str, Any], added: int = 0
    ) -> Any:
        make_model(model_type, **shape).save_pretrained(self.folder / "base")
        config = peft.LoraConfig(r=4, lora_alpha=6, task_type="CAUSAL_LM", **options)
        base = load(self.folder / "base")
        base.resize_token_embeddings(base.config.vocab_size + added, mean_resizing=False)
        model = peft.get_peft_model(base, config)
        with torch.no_grad():
            for parameter in model.parameters():
                if parameter.requires_grad:
                    parameter.add_(torch.randn_like(parameter), alpha=0.1)
        model.save_pretrained(self.folder / "adapter")
        return model.eval()

    def test_it_runs_and_merges_as_in_peft(self) -> None:
        tokens = torch.tensor([self.ids])
        for name, case in CASES.items():
            with self.subTest(name):
                model = self.save(*case)
                self.assert_same_loss(model, "adapter")
                with model.disable_adapter():
                    without = loss_of(model, self.ids).item()
                self.assertGreater(abs(without - loss_of(model, self.ids).item()), 1e-3)

                flags = ["--format=transformers", "--precision=fp32"]
                self.octile("convert", "--model=adapter", "--out", name, *flags)
                merged, wanted = (one(tokens).logits for one in (load(self.folder / name), model))
                # GPT-2's logits are centred.
                torch.testing.assert_close(
                    merged.log_softmax(2), wanted.log_softmax(2), rtol=0, atol=1e-4
                )

    def test_added_tokens(self) -> None:
        for number, (shape, options) in enumerate(
            (
                (TIED, {"target_modules": ["q_proj"]}),
                (
                    TIED,
                    {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens", "lm_head"]},
                ),
                ({}, {"target_modules": ["embed_tokens", "lm_head"]}),
            )
        ):
            with self.subTest(options):
                model = self.save("llama", shape, options, added=3)
                flags = ["--format=transformers", "--precision=fp32", f"--out=merged{number}"]
                self.octile("convert", "--model=adapter", *flags)
                tokens = torch.tensor([[*self.ids, model.config.vocab_size - 1]])
                merged = load(self.folder / f"merged{number}")(tokens).logits
                torch.testing.assert_close(merged, model(tokens).logits, rtol=0, atol=1e-4)

    def test_greedy_output(self) -> None:
        model, prompt = self.save(*CASES["every Linear"]), self.ids[3:13]
        flags = [f"--prompt={prompt}", "--tokens=12", "--precision=fp32"]
        tokens = self.octile("generate", "--model=adapter", *flags)["token_ids"]
        scores = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
        self.assertEqual(tokens, scores.argmax(1).tolist())

    def test_the_base_says_how_to_generate_and_a_run_begins_from_the_adapter(self) -> None:
        self.save(*CASES["every Linear"])
        settings = '{"repetition_penalty": 1.2}'
        (self.folder / "base/generation_config.json").write_text(settings)
        self.octile("generate", "--model=adapter", "--prompt=[1]", "--tokens=1")
        self.assertIn("repetition_penalty", self.notices)
        self.octile("convert", "--model=adapter", "--out=merged", "--format=fp8")
        self.assertEqual((self.folder / "merged/generation_config.json").read_text(), settings)

        data = ["--data=ids.u16", "--val-data=ids.u16", "--seq=48", "--batch=1"]
        self.octile("train", "--init=adapter", *data, "--steps=1", "--lr=1e-9", "--out=tuned")
        self.assertAlmostEqual(self.loss("tuned"), self.loss("adapter"), delta=1e-4)
        (record,) = (self.folder / "tuned").glob("step-*/checkpoint.json")
        self.assertRegex(json.loads(record.read_text())["init"], "adapter$")

    def test_what_would_compute_something_else_is_named(self) -> None:
        self.save(*CASES["every Linear"])
        make_model("llama", num_hidden_layers=1).save_pretrained(self.folder / "shallow")
        path = self.folder / "adapter/adapter_config.json"
        config = json.loads(path.read_text())
        for complaint, changes in (
            ('peft_type is "IA3"', {"peft_type": "IA3"}),
            ("use_dora is true", {"use_dora": True}),
            ('init_lora_weights is "pissa"', {"init_lora_weights": "pissa"}),
            ("make them [8, 80] and [64, 8]", {"r": 8}),
            ("not a regular expression", {"rank_pattern": {"(": 2}}),
            ("'shallow' has no place for", {"base_model_name_or_path": "shallow"}),
            ('"./gone", which is not a Hugging Face folder', {"base_model_name_or_path": "./gone"}),
        ):
            path.write_text(json.dumps(config | changes))
            self.octile("eval", "--model=adapter", "--data=ids.u16", status=2)
            self.assertIn(complaint, self.notices)
