"""`train --recipe mxfp8` and `nvfp4`. tests/python has their arithmetic."""

import json

from folders import FolderTest


class Microscaling(FolderTest):
    family = "llama"

    def losses(self, *flags: str) -> list[float]:
        return [line["loss"] for line in self.lines("train", *flags)[:-1] if "loss" in line]

    def test_each_recipe_follows_bf16_at_its_own_distance(self) -> None:
        exact = self.losses("--steps=12", "--precision=bf16")
        distances = []
        for recipe in "mxfp8", "nvfp4":
            losses = self.losses("--steps=12", "--recipe", recipe, "--out", recipe)
            distances.append(sum(abs(a - b) for a, b in zip(losses, exact, strict=True)) / 12)
        self.assertTrue(0 < distances[0] < distances[1] < 0.1, distances)
        record = json.loads(next(self.folder.glob("mxfp8/*/checkpoint.json")).read_text())
        self.assertEqual(record["config"]["fp8_format"], "e4m3")

    def test_the_notice_and_the_report_name_the_recipe(self) -> None:
        _, notices = self.octile("train", "--steps=1", "--recipe=nvfp4", "--out=run")
        self.assertIn("parameters, nvfp4,", notices)
        self.assertIn(" in nvfp4 on ", (self.folder / "run/report.html").read_text())

    def test_a_recipe_holds_where_fp8_is_emulated_and_has_no_fp8_head(self) -> None:
        flags = "--steps=1", "--batch=1", "--seq=8", "--data=text.txt", "--fp8-head", "--out=run"
        lines = self.lines("train", "--recipe=mxfp8", "--device=cpu", "--arch=sm_100", *flags)
        self.assertEqual(lines[-1]["precision"], "fp8")
        record = json.loads(next(self.folder.glob("run/*/checkpoint.json")).read_text())
        self.assertFalse(record["config"]["fp8_head"])

    def test_a_resumed_run_rounds_as_the_original_does(self) -> None:
        flags = "--recipe=nvfp4", "--experts=2", "--accumulate=2", "--batch=2"
        whole = self.losses(*flags, "--steps=6", "--recompute")
        self.losses(*flags, "--steps=3", "--out=run")
        self.assertEqual(self.losses("--resume=run", "--steps=6"), whole[3:])

    def test_adapters_train_on_a_rounded_base(self) -> None:
        flags = "--init=model", "--data=text.txt", "--lora=4", "--steps=12", "--seq=8", "--lr=1e-2"
        exact = self.losses(*flags, "--precision=bf16")
        losses = self.losses(*flags, "--precision=fp8", "--recipe=mxfp8")
        self.assertNotEqual(losses[0], exact[0])
        self.assertAlmostEqual(losses[-1], exact[-1], delta=0.1)
