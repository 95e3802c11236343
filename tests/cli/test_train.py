"""What `octile train` learns, prints and writes."""

import json
import math
import os
import pty
import random
import struct

from harness import CommandTest

TEXT = b"the quick brown fox jumps over the lazy dog. " * 100


class Train(CommandTest):
    def test_the_default_run_learns_the_stride_in_fp8_on_the_cpu(self) -> None:
        output, errors = self.octile("train", "--json", "--out", "run")
        *steps, summary = map(json.loads, output.splitlines())
        self.assertIn("running on the CPU, with FP8 emulated", errors)
        self.assertNotIn("\r", errors)
        self.assertEqual([line["step"] for line in steps], list(range(1, summary["steps"] + 1)))
        self.assertEqual((summary["preset"], summary["precision"]), ("tiny", "fp8"))
        self.assertAlmostEqual(summary["first_loss"], math.log(96), delta=0.1)
        self.assertEqual(summary["final_loss"], steps[-1]["loss"])
        self.assertLess(summary["final_loss"], 0.3)
        self.assertIs(summary["stride_ok"], True)
        for field in ("ms_per_step", "tokens_per_s", "peak_bytes"):
            self.assertGreater(summary[field], 0)
        self.assertLessEqual({"device", "compiled", "timed", "cache_hits"}, summary.keys())

        generate = ("generate", "--model", "run", "--prompt", "80 83 86 89", "--tokens", "4")
        self.assertEqual(self.lines(*generate)[-1]["token_ids"], [92, 95, 2, 5])
        self.assertEqual(self.octile(*generate)[0], "80 83 86 89 92 95 2 5\n")

    def test_an_untrained_model_fails_the_stride_check(self) -> None:
        self.assertIs(self.lines("train", "--steps", "1")[-1]["stride_ok"], False)

    def test_text_is_learnt_evaluated_and_continued(self) -> None:
        data = ("--data", self.write("a.txt", TEXT))
        lines = self.lines("train", *data, "--steps", "80", "--eval-every", "30", "--out", "run")
        held_out = {x["step"]: x["validation_loss"] for x in lines[:-1] if "validation_loss" in x}
        self.assertEqual(list(held_out), [30, 60, 80])
        self.assertEqual(lines[-1]["validation_loss"], held_out[80])
        self.assertLess(held_out[80], 0.3)

        generate = ("generate", "--model", "run", "--prompt", "the quick", "--tokens", "35")
        for precision in ("fp8", "bf16", "fp32"):
            text = self.lines(*generate, "--precision", precision)[-1]["text"]
            self.assertEqual(text, " brown fox jumps over the lazy dog.")
        losses = [
            self.lines("eval", "--model=run", "--data=a.txt", "--max-tokens=99", *flags)[-1]["loss"]
            for flags in ([], ["--fp8-attention"])
        ]
        self.assertNotEqual(*losses)
        self.assertAlmostEqual(losses[0], losses[1], delta=0.02)
        hot = [self.lines(*generate, "--temperature", "3", "--seed", s)[-1]["text"] for s in "112"]
        self.assertEqual(hot[0], hot[1])
        self.assertNotEqual(hot[0], hot[2])
        narrow = self.lines(*generate, "--temperature", "3", "--top-p", "0.001")[-1]["text"]
        self.assertEqual(narrow, " brown fox jumps over the lazy dog.")
        self.assert_rejects("--top-p must be above 0", *generate, "--top-p", "0")

    def test_a_mixture_of_experts_learns_and_generates(self) -> None:
        mixture = ("--experts", "8", "--top-k", "2", "--steps", "80", "--out", "run")
        summary = self.lines("train", "--data", self.write("a.txt", TEXT), *mixture)[-1]
        self.assertLess(summary["validation_loss"], 0.3)
        generate = ("generate", "--model", "run", "--prompt", "the quick", "--tokens", "10")
        self.assertEqual(self.lines(*generate)[-1]["text"], " brown fox")

    def test_a_presets_top_k_goes_with_its_experts(self) -> None:
        small = self.write("c.json", b'{"width": 128, "layers": 1, "vocabulary": 96, "seq": 8}')
        dense = ("--preset=moe", "--family=llama", "--experts=0", "--config", small, "--steps=1")
        self.assertEqual(self.lines("train", *dense, "--precision=fp32")[-1]["family"], "llama")

    def test_a_saved_run_has_metrics_and_a_report(self) -> None:
        printed = self.lines("train", "--steps", "12", "--out", "run")[:-1]
        metrics = (self.folder / "run" / "metrics.jsonl").read_text().splitlines()
        logged = [json.loads(line) for line in metrics]
        self.assertEqual([line for line in logged if "loss" in line], printed)

        first, second = (line for line in logged if "tensors" in line)
        self.assertEqual((first["step"], second["step"]), (1, 11))
        tensor = first["tensors"]["blocks.0.mlp.fc1.input"]
        self.assertAlmostEqual(tensor["amax"] * tensor["scale"], 448, delta=0.01)
        self.assertTrue(0 < tensor["saturated"] < 0.01 and tensor["underflowed"] < 0.01, tensor)

        report = (self.folder / "run" / "report.html").read_text()
        for part in ("<svg", "Loss", "Throughput", "blocks.1.mlp.fc2.gradient"):
            self.assertIn(part, report)
        self.assertNotRegex(report, "<script|src=|href=")

    def test_any_path_works_and_stays_text_in_the_report(self) -> None:
        data = self.write("<img src=a> & données 大.txt", TEXT)
        config = self.write(
            "réglages.json", json.dumps({"data": data}, ensure_ascii=False).encode()
        )
        self.environment |= {"LC_ALL": "C", "OCTILE_CACHE_DIR": str(self.folder / "缓存")}
        self.octile("train", "--config", config, "--steps=1", "--out=résultat 大")
        resumed = self.lines("train", "--resume=résultat 大", "--steps=2")[-1]
        plain = self.lines("train", "--data", self.write("a.txt", TEXT), "--steps=2")[-1]
        self.assertEqual(resumed["validation_loss"], plain["validation_loss"])
        report = (self.folder / "résultat 大" / "report.html").read_text(encoding="utf-8")
        self.assertIn("&lt;img src=a&gt; &amp; données 大.txt", report)
        self.assertNotIn("<img", report)

    def test_a_run_that_overflows_counts_its_skipped_steps(self) -> None:
        blow_up = ("--lr=10", "--weight-decay=10", "--steps=30", "--batch=1")
        output, errors = self.octile("train", "--json", *blow_up)
        summary = json.loads(output.splitlines()[-1])
        self.assertGreater(summary["skipped_steps"], 0)
        self.assertIs(summary["stride_ok"], False)
        self.assertEqual(errors.count("was skipped"), 1)

    def test_every_shard_format_trains_alike(self) -> None:
        ids = random.Random(0).choices(range(96), k=2000)
        narrow, wide = struct.pack("<2000H", *ids), struct.pack("<2000I", *ids)
        header = struct.pack("<256i", 20240520, 1, 2000, *[0] * 253)
        corpora = [
            [self.write("llmc.bin", header + narrow)],
            [self.write("wide.bin", wide)],
            [self.write("a.u16", narrow[:1000]), self.write("b.u16", narrow[1000:])],
        ]
        summaries = [self.lines("train", "--steps", "2", "--data", *c)[-1] for c in corpora]
        self.assertEqual(len({(s["final_loss"], s["validation_loss"]) for s in summaries}), 1)

    def test_the_schedule_sets_each_steps_rate(self) -> None:
        lines = self.lines("train", "--steps=4", "--warmup=2", "--lr=0.004", "--min-lr=0.002")
        for line, rate in zip(lines[:-1], [0.002, 0.004, 0.003, 0.002], strict=True):
            self.assertAlmostEqual(line["lr"], rate)

    def test_any_token_count_works(self) -> None:
        for batch, length in (("1", "1"), ("1", "9"), ("3", "7")):
            summary = self.lines("train", "--steps", "4", "--batch", batch, "--seq", length)[-1]
            self.assertAlmostEqual(summary["first_loss"], math.log(96), delta=0.6)
            self.assertEqual(summary["skipped_steps"], 0)

    def test_compare_shows_both_precisions(self) -> None:
        summary = self.lines("train", "--compare", "--steps", "4")[-1]
        baseline = summary["bf16"]
        self.assertEqual((baseline["precision"], summary["precision"]), ("bf16", "fp8"))
        self.assertNotEqual(summary["final_loss"], baseline["final_loss"])
        self.assertAlmostEqual(summary["final_loss"], baseline["final_loss"], delta=0.05)
        self.assertRegex(self.octile("train", "--compare", "--steps", "1")[0], r"bf16 +fp8")

    def test_a_target_without_fp8_falls_back(self) -> None:
        small = ("--steps=1", "--batch=1", "--seq=8", "--data", self.write("a.txt", TEXT[:90]))
        output, errors = self.octile("train", "--json", "--device=cpu", "--arch=sm_80", *small)
        self.assertEqual(json.loads(output.splitlines()[-1])["precision"], "bf16")
        self.assertEqual(errors.count("sm_80"), 1)

    def test_blackwell_trains_in_fp8_only_where_that_is_faster_or_asked_for(self) -> None:
        small = ("--steps=1", "--batch=1", "--seq=8", "--data", self.write("a.txt", TEXT[:90]))
        expected = self.lines("train", *small)[-1]["final_loss"]
        for flags, precision in (
            (["--arch=sm_100"], "bf16"),
            (["--arch=sm_103", "--precision=fp8"], "fp8"),
            (["--arch=sm_100", "--compare"], "fp8"),
            (["--arch=sm_120"], "fp8"),
        ):
            output, errors = self.octile("train", "--json", "--device=cpu", *flags, *small)
            summary = json.loads(output.splitlines()[-1])
            self.assertEqual(summary["precision"], precision)
            self.assertEqual("only emulated" in errors, precision == "bf16")
            self.assertAlmostEqual(summary["final_loss"], expected, delta=0.02)

    def test_a_warm_up_names_what_it_assumes(self) -> None:
        _, errors = self.octile("warmup", "--device=cpu", "--arch=sm_100", "--preset=tiny")
        self.assertIn("training in BF16", errors)
        self.assertIn("with 148 multiprocessors", errors)

    def test_a_lean_run_moves_between_targets_with_and_without_fp8(self) -> None:
        data = self.write("a.txt", TEXT[:90])
        lean = ("train", "--memory=lean", "--batch=1", "--seq=8", "--data", data)
        expected = self.lines(*lean, "--steps=6")[-1]["final_loss"]
        self.octile(*lean, "--steps=2", "--out=run")
        resume = ("train", "--resume=run", "--device=cpu")
        self.assert_rejects("needs BF16, which sm_75 lacks", *resume, "--arch=sm_75")
        self.octile(*resume, "--steps=4", "--arch=sm_80")
        summary = self.lines(*resume, "--steps=6", "--precision=fp8")[-1]
        self.assertAlmostEqual(summary["final_loss"], expected, delta=0.05)
        self.octile("warmup", "--model=run", "--arch=sm_86")

    def test_a_terminal_gets_a_bar(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.environment["TERM"] = "xterm"
        self.octile("train", "--steps", "3", stderr=terminal)
        self.assertIn(b"step [========================] 3/3", os.read(screen, 1 << 16))
