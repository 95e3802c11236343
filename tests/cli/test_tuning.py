"""The cache, and the commands warmup, cache, info and bench."""

import json
from pathlib import Path

from harness import CommandTest, Line, files_up_to

SHAPES = [
    {"op": "gemm", "m": 4096, "n": 4096, "k": 4096, "a": "e4m3", "b": "e4m3"},
    {"op": "cast", "rows": 100, "columns": 64},
    {"op": "column_sums", "columns": 64},
]


class CacheTest(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.cache = Path(self.environment["OCTILE_CACHE_DIR"])
        self.warmup = ("warmup", "--shapes", self.write("shapes.json", json.dumps(SHAPES).encode()))

    def warm(self, arch: str = "sm_90a") -> tuple[int, int]:
        summary = self.lines(*self.warmup, "--arch", arch)[-1]
        self.assertEqual(summary["timed"], 0)
        return summary["compiled"], summary["cache_hits"]

    def test_a_moved_cache_still_hits(self) -> None:
        self.assertEqual(self.warm(), (3, 0))
        self.environment["OCTILE_CACHE_DIR"] = str(self.cache.rename(self.folder / "moved"))
        self.assertEqual(self.warm(), (0, 3))
        self.assertEqual(self.warm("sm_89"), (3, 0))

    def test_processes_fill_one_cache_at_once(self) -> None:
        processes = [self.start(*self.warmup, "--arch", "sm_90a") for _ in range(4)]
        for process in processes:
            _, errors = process.communicate()
            self.assertEqual(process.returncode, 0, errors)
            self.assertNotIn("cannot write", errors)
        self.assertEqual(len(list(self.cache.iterdir())), 3)
        self.assertEqual(self.warm(), (0, 3))

    def test_damaged_entries_are_found_and_rebuilt(self) -> None:
        self.warm()
        sound = {path: path.read_bytes() for path in self.cache.iterdir()}
        truncated, emptied, flipped = sound
        truncated.write_bytes(sound[truncated][:-10])
        emptied.write_bytes(b"")
        damaged = bytearray(sound[flipped])
        damaged[len(damaged) // 2] ^= 1
        flipped.write_bytes(damaged)

        output, _ = self.octile("cache", "verify", "--json", status=1)
        self.assertEqual(json.loads(output.splitlines()[-1])["damaged"], 3)
        self.assertEqual(self.warm(), (3, 0))
        self.assertEqual({path: path.read_bytes() for path in self.cache.iterdir()}, sound)
        self.octile("cache", "verify")

    def test_a_full_disk_costs_one_warning(self) -> None:
        _, errors = self.octile(*self.warmup, "--arch", "sm_90a", preexec_fn=files_up_to(100))
        self.assertEqual(errors.count("cannot write to the cache"), 1, errors)
        self.assertEqual(list(self.cache.iterdir()), [])

    def test_a_frozen_cache_writes_nothing_and_names_what_differs(self) -> None:
        self.warm()
        self.environment["OCTILE_CACHE_FROZEN"] = "1"
        before = {path: path.stat().st_mtime_ns for path in self.cache.iterdir()}
        self.assertEqual(self.warm(), (0, 3))
        _, errors = self.octile(*self.warmup, "--arch", "sm_89", status=2)
        self.assertIn("target sm_90a (wanted sm_89)", errors)
        self.assertEqual({path: path.stat().st_mtime_ns for path in self.cache.iterdir()}, before)

    def test_list_and_clear(self) -> None:
        self.warm()
        (self.cache / "mine.txt").write_text("kept")
        *entries, summary = self.lines("cache", "list")
        self.assertEqual({(one["kind"], one["target"]) for one in entries}, {("ptx", "sm_90a")})
        self.assertEqual(summary["entries"], self.lines("info")[-1]["cache_entries"])
        self.assertEqual(self.lines("cache", "clear")[-1]["removed"], 3)
        self.assertEqual([path.name for path in self.cache.iterdir()], ["mine.txt"])

    def test_a_models_warmup_covers_any_window_of_eval(self) -> None:
        text = self.write("a.txt", b"0123456789" * 200)
        self.octile("train", "--steps=1", "--batch=1", "--seq=160", "--data", text, "--out=run")
        flags = ("--model=run", "--precision=bf16", "--fp8-attention")
        self.environment["OCTILE_RECORD"] = "met.json"
        for tokens in 2, 10, 50, 100:
            self.octile("eval", *flags, "--data", text, f"--max-tokens={tokens}")
        self.environment["OCTILE_RECORD"] = "warmed.json"
        self.octile("warmup", *flags)
        self.assertEqual(self.problems("met.json") - self.problems("warmed.json"), set())
        self.assert_rejects("needs --model", "warmup", "--fp8-attention")

    def test_a_models_warmup_takes_the_precisions_of_generate(self) -> None:
        self.octile("train", "--steps=1", "--batch=1", "--out=run")
        self.environment["OCTILE_RECORD"] = "warmed.json"
        self.octile("warmup", "--model=run", "--precision=nvfp4")
        self.assertTrue(any("nvfp4" in problem for problem in self.problems("warmed.json")))
        self.assert_rejects("unknown precision", "warmup", "--model=run", "--precision=fp4")

    def test_a_models_warmup_covers_experts_batches_and_long_caches(self) -> None:
        model = {"family": "qwen3_moe", "heads": 4, "kv_heads": 2, "layers": 1, "hidden": 32}
        settings = model | {"experts": 12, "seq": 1024, "batch": 1, "steps": 1}
        config = self.write("moe.json", json.dumps(settings).encode())
        self.octile("train", "--config", config, "--out=run")
        flags = ("--model=run", "--precision=bf16")
        prompts = [" ".join("1" * length) for length in (2, 5, 13, 51, 99, 195, 1020)]
        records = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
        file = self.write("prompts.jsonl", records.encode())
        self.environment["OCTILE_RECORD"] = "met.json"
        for prompt in prompts:
            self.octile("generate", *flags, "--prompt", prompt, "--tokens=5")
        self.octile("generate", *flags, "--prompts", file, "--tokens=3", "--fp8-kv-cache")
        self.environment["OCTILE_RECORD"] = "warmed.json"
        self.octile("warmup", *flags)
        self.assertEqual(self.problems("met.json") - self.problems("warmed.json"), set())

    def test_a_models_warmup_covers_what_its_run_records(self) -> None:
        # Three held-out windows, which are less than a batch.
        text = self.write("a.txt", b"0123456789" * 100)
        for model, flags in {
            "ids": [],
            "lean": ["--memory=lean"],
            "text": ["--data", text],
            "pruned": ["--config", self.write("pruned.json", b'{"sparse": ["*.fc2"]}')],
        }.items():
            with self.subTest(model):
                run, warmup = f"{model}-run.json", f"{model}-warmup.json"
                self.environment["OCTILE_RECORD"] = run
                self.octile("train", "--steps", "4", "--out", model, *flags)
                self.octile("generate", "--model", model, "--prompt", "1 2", "--tokens", "3")
                self.environment["OCTILE_RECORD"] = warmup
                self.octile("warmup", "--model", model)
                del self.environment["OCTILE_RECORD"]

                self.assertGreater(len(self.problems(run)), 20)
                self.assertEqual(self.problems(run) - self.problems(warmup), set())
                self.assertGreater(self.lines("warmup", "--shapes", run)[-1]["problems"], 20)

        (self.folder / text).unlink()
        self.assertIn("a.txt", self.octile("warmup", "--model", "text")[1])

    def test_bad_input(self) -> None:
        self.assert_rejects("absent.json", "warmup", "--shapes", "absent.json")
        self.assert_rejects("just one of", *self.warmup, "--preset", "tiny")
        self.assert_rejects("sm_12", *self.warmup, "--arch", "sm_12")
        self.environment["OCTILE_CACHE_FROZEN"] = "maybe"
        self.assert_rejects("OCTILE_CACHE_FROZEN", "info")


class FaultTest(CommandTest):
    """On a fake GPU, where kernels of eight warps fault."""

    def setUp(self) -> None:
        super().setUp()
        self.use_fake_gpu(FAKE_DRIVER_FAULT="256")
        cast = {"op": "cast", "rows": 4096, "columns": 768, "output": "bf16"}
        self.shapes = ("--shapes", self.write("shapes.json", json.dumps([cast]).encode()))

    def test_a_benchmark_goes_on_without_the_candidate(self) -> None:
        *candidates, row, summary = self.lines("bench", *self.shapes, "--candidates")
        failed = {one["candidate"] for one in candidates if "failure" in one}
        self.assertTrue(failed)
        self.assertEqual(failed, {c["candidate"] for c in candidates if "_w8" in c["candidate"]})
        self.assertNotIn(row["candidate"], failed)
        self.assertEqual(summary["failures"], 0)

    def test_the_next_warmup_leaves_the_candidate_out(self) -> None:
        _, errors = self.octile("warmup", *self.shapes, status=1)
        self.assertIn("faulted, and a new run will leave it out", errors)
        self.assertGreater(self.lines("warmup", *self.shapes)[-1]["timed"], 0)
        summary = self.lines("warmup", *self.shapes)[-1]
        self.assertEqual((summary["compiled"], summary["timed"]), (0, 0))


class BenchTest(CommandTest):
    def rows(self, *arguments: str) -> list[Line]:
        *rows, summary = self.lines("bench", *arguments)
        self.assertEqual(summary["failures"], 0)
        return rows

    def test_a_ragged_gemm_is_checked_in_every_form(self) -> None:
        rows = self.rows("gemm", "--shape", "37x50x101", "--report", "report.html")
        self.assertEqual(len({row["variant"] for row in rows}), 8)
        for row in rows:
            self.assertEqual((row["op"], row["shape"], row["peer"]), ("gemm", "37x50x101", None))
            self.assertEqual(row["flops"], 2 * 37 * 50 * 101)
            if row["group"] != "block-scaled":
                self.assertLess(row["error"], 4e-3)
        page = (self.folder / "report.html").read_text()
        self.assertEqual(page.count("<rect"), 8)
        self.assertNotIn("http", page)

    def test_a_report_that_cannot_be_written_leaves_the_old_one(self) -> None:
        bench = ("bench", "cast", "--shape=8x8", "--report", self.write("old.html", b"old"))
        _, errors = self.octile(*bench, status=1, preexec_fn=files_up_to(100))
        self.assertIn("cannot write 'old.html': File too large", errors)
        self.assertEqual(self.snapshot(), {self.folder / "old.html": b"old"})

    def test_gpu_schedules_are_checked_against_the_interpreter(self) -> None:
        listed = [
            {"op": "gemm", "m": 20, "n": 40, "k": 32, "bias": True, "residual": True},
            {"op": "gemm", "m": 384, "n": 40, "k": 32, "groups": 2, "bias": True},
            {"op": "gemm", "m": 24, "n": 40, "k": 384, "groups": 2, "grouped_terms": True},
            {"op": "attention_backward", "batch": 2, "heads": 1, "length": 20},
            {"op": "layer_norm_backward", "rows": 40, "width": 32},
        ]
        file = self.write("shapes.json", json.dumps(listed).encode())
        rows = self.rows("--shapes", file, "--device", "cpu", "--arch", "sm_80")
        self.assertEqual([row["op"] for row in rows], [entry["op"] for entry in listed])
        for row in rows:
            self.assertLess(row["error"], 1e-2)

    def test_every_op_of_a_step_can_be_tuned_on_stand_in_data(self) -> None:
        self.environment["OCTILE_RECORD"] = "run.json"
        for memory in ("default", "lean"):
            self.octile("train", "--steps", "3", "--batch", "1", "--memory", memory)
        del self.environment["OCTILE_RECORD"]
        rows = self.rows("--shapes", "run.json", "--candidates")
        self.assertEqual([row for row in rows if "failure" in row], [])
        self.assertIn("adamw", {row["op"] for row in rows})

    def test_every_candidate_is_listed_on_request(self) -> None:
        *candidates, row = self.rows("cast", "--shape", "64x64", "--only", "+ tr", "--candidates")
        self.assertEqual([one["rank"] for one in candidates], list(range(len(candidates))))
        self.assertEqual(min(candidates, key=lambda one: one["ms"])["candidate"], row["candidate"])
        self.assertEqual(row["ratio"], row["peer_ms"] / row["ms"])

    def test_a_steps_profile_counts_each_op(self) -> None:
        *rows, summary = self.lines("bench", "step", "--preset", "tiny", "--report", "step.html")
        self.assertEqual(sum(row["uses"] for row in rows if row["op"] == "attention_forward"), 2)
        self.assertEqual(summary["preset"], "tiny")
        page = (self.folder / "step.html").read_text()
        self.assertEqual(page.count("<rect"), len({row["op"] for row in rows}))
        self.assertIn("<td>100.0%</td>", page)

    def test_a_step_can_be_measured_with_masked_targets(self) -> None:
        *rows, _ = self.lines("bench", "step", "--preset", "tiny", "--masked", "0.75")
        self.assertEqual(sum(row["uses"] for row in rows if "skips_" in row["variant"]), 4)

    def test_decoding_reports_each_form_of_the_weights(self) -> None:
        rows = {row["variant"]: row for row in self.rows("decode", "--shape", "256x512x1")}
        self.assertEqual(rows["bf16"]["bytes"], 2 * 256 * (4 * 256 + 3 * 512 + 256))
        self.assertAlmostEqual(rows["fp8"]["bytes_over_bf16"], 0.5, places=3)
        self.assertAlmostEqual(rows["fp8 2:4"]["bytes_over_bf16"], 0.3125, places=3)
        self.assertEqual(rows["mxfp4"]["bytes_over_bf16"], 4.25 / 16)
        self.assertAlmostEqual(rows["nvfp4"]["bytes_over_bf16"], 4.5 / 16, delta=0.01)
        for row in rows.values():
            self.assertLess(row["error"], 0.2)
            self.assertEqual(sum(op["uses"] for op in row["profile"] if op["op"] == "gemm"), 5)

    def test_batched_generation_counts_its_bytes_and_tokens(self) -> None:
        rows = self.rows("batch", "--shape=128x128x1", "--only=fp8 cache")
        read, _, _, step, equal, mixed = rows
        self.assertEqual(read["bytes"], 128 * 2 * (128 + 4))
        weights = 128 * (7 * 128 + 2 * 256)
        self.assertAlmostEqual(step["bytes"], weights + 4 * 64 * 2 * (128 + 4), delta=64)
        self.assertAlmostEqual(equal["tokens_per_s"] * equal["ms"], 1000 * 6 * 8, places=3)
        self.assertGreater(len({tuple(pair) for pair in mixed["lengths"]}), 1)

    def test_bad_input(self) -> None:
        self.assert_rejects("WIDTHxHIDDENxLAYERS", "bench", "decode", "--shape", "128x64")
        self.assert_rejects("MxNxK", "bench", "gemm", "--shape", "64x64")
        self.assert_rejects("--shape", "bench", "gemm", "--shape", "64x0x64")
        self.assert_rejects("no row matches", "bench", "cast", "--only", "nothing")
        self.assert_rejects("'bench step'", "bench", "gemm", "--preset", "tiny")
        self.assert_rejects("absent", "bench", "--report", "absent/report.html")
