"""Each family trains from random weights, into a folder that `transformers` loads."""

import json

from safetensors.torch import load_file

from hub_models import VOCABULARY, FolderTest, load, make_model

FAMILIES = (
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"),
    *("gemma2", "gemma3", "phi3", "smollm3", "olmo2", "granite"),
)


class FromScratch(FolderTest):
    def train(self, settings: dict[str, object], *flags: str, status: int = 0) -> dict[str, float]:
        (self.folder / "settings.json").write_text(json.dumps(settings))
        data = ["--data=ids.u16", "--val-data=ids.u16", "--seq=48", "--batch=1", "--preset=tiny"]
        summary: dict[str, float] = self.octile(
            "train", "--config=settings.json", *data, *flags, status=status
        )
        return summary

    def test_each_family_learns(self) -> None:
        for at, family in enumerate(FAMILIES):
            with self.subTest(family):
                mode = [[], ["--recipe=block"], ["--memory=lean", "--recompute"]][at % 3]
                flags = ["--family", family, "--steps=12", "--out", family, *mode]
                summary = self.train({"vocabulary": VOCABULARY}, *flags)
                self.assertLess(summary["validation_loss"], summary["first_loss"] - 1)
                model = load(self.folder / family)
                self.assertEqual(model.config.model_type.removesuffix("_text"), family)
                self.assert_same_loss(model, family)

    def test_a_family_takes_its_own_keys(self) -> None:
        own = {"vocabulary": VOCABULARY, "hub_config": {"sliding_window": 5}}
        self.train(own, "--family=mistral", "--steps=12", "--out=run")
        model = load(self.folder / "run")
        self.assertEqual(model.config.sliding_window, 5)
        self.assert_same_loss(model, "run")

        self.train(own, "--family=olmo2", status=2)
        self.assertIn("the olmo2 family has no use for these keys", self.notices)
        self.train({"vocabulary": VOCABULARY}, "--family=qwen3", "--experts=4", status=2)
        self.assertIn("the qwen3 family has no experts", self.notices)

    def test_no_setting_is_dropped(self) -> None:
        wide = {"vocabulary": VOCABULARY, "hub_config": {"initializer_range": 0.5}}
        self.train(wide, "--family=llama", "--steps=1", "--out=run")
        deviation = load(self.folder / "run").lm_head.weight.std().item()
        self.assertAlmostEqual(deviation, 0.5, delta=0.02)

        self.train({"hub_config": {"hidden_size": 128}}, "--family=llama", status=2)
        self.assertIn("cannot set hidden_size", self.notices)
        self.train(make_model("llama").config.to_dict() | {"lr": 1}, "--steps=1")
        self.assertIn("runs without them: lr", self.notices)

    def test_a_config_json_describes_the_model(self) -> None:
        original = make_model("qwen3", head_dim=16)
        self.train(original.config.to_dict(), "--steps=2", "--out=run")
        model = load(self.folder / "run")
        self.assertEqual(model.num_parameters(), original.num_parameters())
        self.assert_same_loss(model, "run")

        self.train({"hub_config": original.config.to_dict(), "width": 128}, status=2)
        self.assertIn("width is 64", self.notices)

    def test_a_resumed_gemma_goes_on_from_the_same_bits(self) -> None:
        make_model("gemma3_text", head_dim=16).save_pretrained(self.folder / "model")
        data = ["--data=ids.u16", "--val-data=ids.u16", "--seq=16", "--batch=1", "--lr=0.2"]
        start = ["train", "--init=model", *data, "--precision=fp32", "--deterministic"]
        self.octile(*start, "--steps=8", "--out=whole")
        self.octile(*start, "--steps=6", "--out=parts")
        self.octile("train", "--resume=parts", "--steps=8", "--deterministic")
        whole, parts = (
            load_file(self.folder / run / "model.safetensors") for run in ("whole", "parts")
        )
        self.assertEqual([name for name in whole if not whole[name].equal(parts[name])], [])
