"""`octile train --lora`, against PEFT's training of the same adapter."""

import json
import shutil
from typing import Any

import peft
import torch
from safetensors.torch import load_file

from hub_models import FolderTest, load, loss_of, make_model

DATA = ("--data=ids.u16", "--val-data=ids.u16", "--seq=48", "--batch=1")
CASES: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "separate projections": ("llama", {}, []),
    "a tied head and QK norms": ("qwen3", {"tie_word_embeddings": True, "head_dim": 16}, []),
    "joined projections": ("phi3", {}, ["--lora-alpha=2.5", "--recompute"]),
    "transposed weights and biases": ("gpt2", {}, ["--accumulate=2", "--lora-targets=all-linear"]),
    "frozen experts": ("mixtral", {"num_local_experts": 4}, []),
    "some layers": ("llama", {}, ["--lora-targets", "blocks.1.mlp", "*.qkv"]),
    "PEFT's names": ("llama", {}, ["--lora-targets", "q_proj", "v_proj", "layers.0.mlp.up_proj"]),
}


class Lora(FolderTest):
    def train(self, out: str, *flags: str, status: int = 0) -> Any:
        command = ("train", "--init=base", "--lora=3", *DATA, "--out", out)
        return self.octile(*command, *flags, status=status)

    def save_base(self, model_type: str = "llama", **shape: Any) -> None:
        make_model(model_type, **shape).save_pretrained(self.folder / "base")

    def in_peft(self, adapter: str) -> Any:
        base = load(self.folder / "base")
        return peft.PeftModel.from_pretrained(base, self.folder / adapter, is_trainable=True).eval()

    def tensors(self, run: str, name: str = "adapter_model") -> dict[str, torch.Tensor]:
        return dict(load_file(max((self.folder / run).glob("step-*")) / f"{name}.safetensors"))

    def test_it_learns_what_peft_does(self) -> None:
        for name, (model_type, shape, flags) in CASES.items():
            with self.subTest(name):
                self.save_base(model_type, **shape)
                (self.folder / "run.json").write_text('{"balance_weight": 0}')
                flags = [*flags, "--precision=fp32", "--config=run.json"]
                self.train(f"{name} at first", *flags, "--steps=1", "--lr=0")
                summary = self.train(name, *flags, "--steps=3", "--lr=0.01")

                model = self.in_peft(f"{name} at first")
                trained = [one for one in model.parameters() if one.requires_grad]
                optimizer = torch.optim.AdamW(trained, lr=0.01)
                for _ in range(3):
                    optimizer.zero_grad()
                    loss_of(model, self.ids).backward()
                    torch.nn.utils.clip_grad_norm_(trained, 1)
                    optimizer.step()
                expected = peft.get_peft_model_state_dict(model)
                torch.testing.assert_close(self.tensors(name), expected, rtol=0, atol=2e-4)

                loss = loss_of(self.in_peft(name), self.ids).item()
                self.assertLess(loss, summary["first_loss"] - 0.05)
                self.assertAlmostEqual(summary["validation_loss"], loss, delta=1e-4)
                self.assertAlmostEqual(self.loss(name), loss, delta=1e-4)

    def test_narrow_bases_give_nearly_the_same_gradients(self) -> None:
        self.save_base(tie_word_embeddings=True, intermediate_size=128)

        def gradients(*flags: str) -> dict[str, torch.Tensor]:
            out = " ".join(flags).strip("-")
            self.train(out, *flags, "--steps=3", "--lr=0.001")
            return self.tensors(out, "optimizer")

        wide = gradients("--precision=fp32")
        for flags, tolerance in (
            (["--precision=bf16"], 0.1),
            (["--precision=fp8"], 0.5),
            (["--recipe=block", "--fp8-head"], 0.5),
            (["--recipe=current", "--memory=lean", "--recompute"], 0.5),
        ):
            narrow = gradients(*flags)
            for name in (name for name in wide if "first_moment" in name):
                with self.subTest(flags=flags, name=name):
                    self.assertLess(
                        (narrow[name] - wide[name]).norm(), tolerance * wide[name].norm()
                    )

    def test_a_run_resumes_bit_for_bit_and_only_on_its_own_base(self) -> None:
        self.save_base()
        self.train("whole", "--steps=5")
        self.train("halves", "--steps=2")
        self.octile("train", "--resume=halves", "--steps=5", "--lora-alpha=6")
        torch.testing.assert_close(self.tensors("halves"), self.tensors("whole"), rtol=0, atol=0)
        self.assertFalse(any(path.name == "model.safetensors" for path in self.folder.glob("w*/*")))

        self.octile("train", "--resume=halves", "--steps=6", "--lora=4", status=2)
        self.assertIn("lora is 3", self.notices)

        config = self.folder / "base/config.json"
        original = config.read_text()
        config.write_text(json.dumps(json.loads(original) | {"rms_norm_eps": 0.1}))
        self.loss("whole")
        self.assertIn("has changed since the adapter was trained", self.notices)
        config.write_text(original)
        loss = self.loss("whole")
        self.assertNotIn("has changed", self.notices)
        shutil.move(self.folder / "base", self.folder / "moved")
        self.octile("eval", "--model=whole", "--data=ids.u16", status=2)
        self.assertIn("base_model_name_or_path", self.notices)
        path = self.folder / "whole/adapter_config.json"
        path.write_text(
            json.dumps(json.loads(path.read_text()) | {"base_model_name_or_path": "moved"})
        )
        self.assertEqual(self.loss("whole"), loss)
        self.octile("train", "--resume=whole", "--steps=6")
        self.assertRegex(json.loads(path.read_text())["base_model_name_or_path"], "/moved$")

        shutil.move(self.folder / "moved", self.folder / "again")
        self.octile("train", "--init=again", "--out=whole", "--auto-resume", "--steps=7")
        self.assertNotIn("no effect", self.notices)
        self.loss("whole")

        self.save_base(initializer_range=0.5, attention_bias=True)
        for command in (["train", "--resume=halves"], ["eval", "--model=halves", "--data=ids.u16"]):
            self.octile(*command, status=2)
            self.assertIn("an adapter for other weights", self.notices)

    def test_an_adapter_that_peft_saves_over_the_run_is_the_one_that_counts(self) -> None:
        self.save_base()
        self.train("run", "--steps=1")
        config = peft.LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
        model = peft.get_peft_model(load(self.folder / "base"), config).eval()
        model.save_pretrained(self.folder / "run")
        self.assert_same_loss(model, "run")
        self.assertIn("not the adapter that the run saved", self.notices)

    def test_the_base_of_an_adapter_on_a_run_is_one_checkpoint(self) -> None:
        self.save_base()
        self.octile("train", "--init=base", *DATA, "--steps=1", "--out=full")
        self.train("run", "--steps=1", "--init=full")
        self.assertIn("lasting copy", self.notices)
        self.loss("run")
        self.assertNotIn("has changed", self.notices)
        config = json.loads((self.folder / "run/adapter_config.json").read_text())
        self.assertRegex(config["base_model_name_or_path"], "/full/step-0+1$")

    def test_what_cannot_be_adapted_is_named(self) -> None:
        self.save_base("mixtral", num_local_experts=4)
        for complaint, flags in (
            ("a stack of experts", ["--lora-targets=*.mlp"]),
            ("matches no Linear", ["--lora-targets=head"]),
            ("'*.qkv'", ["--lora-targets=query"]),
            ("give one of them", ["--shard"]),
        ):
            self.train("run", *flags, status=2)
            self.assertIn(complaint, self.notices)
        self.octile("train", "--lora=4", "--out=run", status=2)
        self.assertIn("needs --init", self.notices)
        self.train("run", "--steps=1")
        self.octile("train", "--init=run", "--lora=4", *DATA, "--out=again", status=2)
        self.assertIn("--format transformers", self.notices)
