"""Saving and resuming, through crashes, signals and full disks."""

import array
import fcntl
import itertools
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

from folders import read_header
from harness import TIMEOUT_SECONDS, CommandTest, files_up_to

FIXTURES = Path(__file__).resolve().parent / "fixtures"
TEXT = " ".join(str(n * n) for n in range(1000)).encode()
ENDLESS = ("train", "--json", "--steps", "1000000", "--batch", "2", "--out", "run")


class Checkpoints(CommandTest):
    def newest(self, run: str) -> Path:
        return max((self.folder / run).glob("step-*"))

    def saved_step(self, run: str) -> int:
        return int(json.loads((self.newest(run) / "checkpoint.json").read_text())["step"])

    def logged_steps(self, run: str) -> list[int]:
        lines = (self.folder / run / "metrics.jsonl").read_text().splitlines()
        return [line["step"] for line in map(json.loads, lines) if "loss" in line]

    def wait_for_step(self, process: "subprocess.Popen[str]", step: int) -> None:
        assert process.stdout is not None
        self.assertTrue(any(json.loads(line)["step"] >= step for line in process.stdout))

    def test_ten_steps_equal_five_and_five_bit_for_bit(self) -> None:
        data = self.write("a.txt", TEXT)
        for flags in (
            [],
            ["--precision", "bf16"],
            ["--recipe", "current"],
            ["--recipe", "block"],
            ["--experts", "4", "--top-k", "2"],
            ["--memory", "lean", "--recompute", "--fp8-head"],
            ["--data", data, "--accumulate", "2", "--warmup", "8", "--keep-bf16", "*.fc2"],
        ):
            with self.subTest(flags):
                train = ("train", "--batch", "4", "--seed", "3", *flags)
                self.octile(*train, "--steps", "10", "--out", "runs/ten")
                self.octile(*train, "--steps", "5", "--out", "runs/five")
                self.octile("train", "--resume", "runs/five", "--steps", "10")
                straight, resumed = (
                    {file.name: file.read_bytes() for file in self.newest(run).iterdir()}
                    for run in ("runs/ten", "runs/five")
                )
                shutil.rmtree(self.folder / "runs")
                self.assertIn("optimizer.safetensors", straight)
                self.assertEqual([name for name in straight if straight[name] != resumed[name]], [])

    def test_periodic_saves_keep_the_newest(self) -> None:
        self.octile("train", "--steps", "7", "--save-every", "2", "--keep", "2", "--out", "run")
        saved = sorted(path.name for path in (self.folder / "run").glob("step-*"))
        self.assertEqual(saved, ["step-0000000006", "step-0000000007"])
        link = self.folder / "run" / "model.safetensors"
        self.assertTrue(link.samefile(self.newest("run") / "model.safetensors"))

    def test_a_signal_saves_and_stops(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1):
            with self.subTest(number):
                process = self.start(
                    *ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
                )
                self.wait_for_step(process, 2)
                process.send_signal(number)
                _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
                self.assertEqual(process.returncode, 1)
                step = self.logged_steps("run")[-1]
                self.assertEqual(self.saved_step("run"), step)
                self.assertIn(f"step {step} of 1000000; continue with --resume run", errors)
                shutil.rmtree(self.folder / "run")

    def test_more_signals_cut_no_save_short(self) -> None:
        process = self.start(*ENDLESS, "--save-every=1", "--keep=1")
        self.wait_for_step(process, 2)
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.001)
        self.assertEqual(process.returncode, 1)
        self.assertEqual(self.saved_step("run"), self.logged_steps("run")[-1])

    def test_a_closed_output_saves_and_stops(self) -> None:
        process = self.start(*ENDLESS)
        self.wait_for_step(process, 2)
        assert process.stdout is not None
        process.stdout.close()
        self.assertEqual(process.wait(TIMEOUT_SECONDS), 1)
        self.assertEqual(self.saved_step("run"), self.logged_steps("run")[-1])

    def test_a_signal_saves_though_nobody_reads_the_output(self) -> None:
        reader, writer = os.pipe()
        self.addCleanup(os.close, reader)
        self.addCleanup(os.close, writer)
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        process = self.start(*ENDLESS, stdout=writer, stderr=writer)
        while not (self.folder / "run/metrics.jsonl").exists():
            os.read(reader, 4096)
        while select.select([], [writer], [], 0)[1]:
            time.sleep(0.01)
        process.terminate()
        self.assertEqual(process.wait(TIMEOUT_SECONDS), 1)
        self.assertEqual(self.saved_step("run"), self.logged_steps("run")[-1])

    def test_data_that_is_cut_short_saves_and_stops(self) -> None:
        # Once it is renamed, only the reads themselves can tell.
        for name, text in ("a.txt", TEXT * 9), ("b.txt", TEXT.replace(b" ", b"\r\n") * 9):
            with self.subTest(name):
                process = self.start(*ENDLESS, "--data", self.write("a.txt", text))
                self.wait_for_step(process, 2)
                os.truncate((self.folder / "a.txt").rename(self.folder / name), 100)
                _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
                self.assertEqual(process.returncode, 2, errors)
                self.assertIn("'a.txt' was cut short while in use", errors)
                self.assertEqual(self.saved_step("run"), self.logged_steps("run")[-1])
                shutil.rmtree(self.folder / "run")

    def test_data_that_is_overwritten_is_noticed(self) -> None:
        process = self.start(
            *ENDLESS, "--data", self.write("a.txt", TEXT), stderr=subprocess.STDOUT
        )
        assert process.stdout is not None
        self.assertTrue(any('"loss"' in line for line in process.stdout))
        with (self.folder / "a.txt").open("r+b") as file:
            file.write(b"other")
        lines = itertools.islice(process.stdout, 2000)
        self.assertTrue(any("'a.txt' has changed while in use" in line for line in lines))

    def test_paths_need_not_be_utf8(self) -> None:
        folder = os.fsdecode(b"d\xe9j\xe0 100%41")
        (self.folder / folder).mkdir()
        data = self.write(f"{folder}/a.txt", TEXT)
        self.octile("train", "--data", data, "--val-data", data, "--steps=1", f"--out={folder}/run")
        for steps in "23":
            self.octile("train", f"--resume={folder}/run", "--steps", steps)
        self.assertEqual(self.saved_step(f"{folder}/run"), 3)

    def test_a_signal_cuts_an_evaluation_short(self) -> None:
        data = ("--data", self.write("a.txt", TEXT), "--val-data", self.write("b.txt", TEXT * 9000))
        process = self.start("train", "--json", "--steps", "1", "--out", "run", *data)
        self.wait_for_step(process, 1)
        process.terminate()
        process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual((process.returncode, self.saved_step("run")), (1, 1))

    def test_a_killed_run_resumes(self) -> None:
        # A step's line comes just before its save, so the kill tends to land inside one.
        process = self.start(*ENDLESS, "--save-every", "1", "--keep", "1")
        self.wait_for_step(process, 4)
        process.kill()
        process.wait()
        steps = self.saved_step("run") + 2
        self.octile("train", "--resume", "run", "--steps", str(steps))
        self.assertEqual(self.logged_steps("run"), list(range(1, steps + 1)))

    def test_a_failed_save_leaves_the_previous_one(self) -> None:
        self.octile("train", "--steps", "2", "--keep", "1", "--out", "run")
        limit = (self.newest("run") / "model.safetensors").stat().st_size + 1
        resume = ("train", "--resume", "run", "--steps", "4")
        _, errors = self.octile(*resume, status=1, preexec_fn=files_up_to(limit))
        self.assertIn("step 4 was not saved", errors)
        self.assertEqual(self.saved_step("run"), 2)
        self.octile(*resume)
        self.assertEqual(self.logged_steps("run"), [1, 2, 3, 4])

    def test_metrics_and_a_report_that_do_not_fit_cost_no_step(self) -> None:
        # This model's checkpoint has smaller files than its metrics and its report.
        shape = self.write("c.json", b'{"width": 8, "heads": 1, "layers": 1, "seq": 4}')
        train = ("train", "--config", shape, "--batch=1", "--out=run")
        _, errors = self.octile(*train, "--steps=400", preexec_fn=files_up_to(24000))
        self.assertEqual(errors.count("cannot write 'run/metrics.jsonl'"), 1, errors)
        self.assertEqual(self.saved_step("run"), 400)

        self.octile("train", "--resume=run", "--steps=800")
        self.assertEqual(self.logged_steps("run")[-400:], list(range(401, 801)))
        report = (self.folder / "run/report.html").read_bytes()
        _, errors = self.octile(
            "train", "--resume=run", "--steps=801", preexec_fn=files_up_to(24000)
        )
        self.assertIn("cannot write 'run/report.html'", errors)
        self.assertEqual((self.folder / "run/report.html").read_bytes(), report)
        self.assertEqual(self.saved_step("run"), 801)
        self.assertEqual(list((self.folder / "run").glob("*partial")), [])

    def test_metrics_start_again_once_the_disk_has_room(self) -> None:
        shape = self.write("c.json", b'{"width": 8, "heads": 1, "layers": 1, "seq": 4}')
        flags = ("--config", shape, "--batch=1", "--steps=2100", "--save-every=1000", "--json")
        process = self.start("train", *flags, "--out=run", preexec_fn=files_up_to(24000))
        # Its output fills the pipe, and so holds it back, well before step 2000.
        self.wait_for_step(process, 500)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(process.returncode, 0, errors)
        steps = self.logged_steps("run")
        self.assertNotIn(500, steps)
        self.assertEqual(steps[-100:], list(range(2001, 2101)))

    def test_out_spares_what_is_there(self) -> None:
        (self.folder / "mine").mkdir()
        notes = self.write("mine/notes.txt", b"kept")
        (self.folder / "link").symlink_to("mine")
        for name in "model.safetensors", "metrics.jsonl", "report.html":
            for target in "notes.txt", "absent":
                (self.folder / "mine" / name).symlink_to(target)
                self.assert_rejects(f"{name}' already exists", "train", "--out=link")
                (self.folder / "mine" / name).unlink()
        self.octile("train", "--steps=1", "--out=link")
        self.assertEqual((self.saved_step("mine"), (self.folder / notes).read_text()), (1, "kept"))

    def test_a_second_process_cannot_write_to_a_run(self) -> None:
        self.wait_for_step(self.start(*ENDLESS, "--save-every=1", "--keep=99999"), 2)
        for second in "--out=run", "--resume=run":
            self.assertIn("another process is writing", self.octile("train", second, status=2)[1])

    def test_a_run_is_neither_replaced_nor_changed_by_mistake(self) -> None:
        self.octile("train", "--steps", "2", "--out", "run")
        resume = ("train", "--resume", "run")
        self.assert_rejects("already holds a run", "train", "--out", "run")
        self.assert_rejects("already at step 2", *resume, "--steps", "1")
        self.assert_rejects("a resumed model cannot change: seq", *resume, "--seq", "8")
        self.assert_rejects(
            "from 0 to 95, not 'hello'", "generate", "--model=run", "--prompt=hello"
        )
        self.assertEqual(self.lines(*resume)[-1]["steps"], 2)
        self.assertEqual(self.lines(*resume, "--steps=3", "--precision=bf16")[-1]["steps"], 3)
        self.assertEqual(self.lines(*resume, "--steps=4", "--precision=fp8")[-1]["steps"], 4)

    def test_a_damaged_checkpoint_is_passed_over(self) -> None:
        self.octile("train", "--steps=6", "--save-every=2", "--out=run")
        sound = (self.newest("run") / "model.safetensors").read_bytes()
        (self.newest("run") / "model.safetensors").write_bytes(sound[:-4] + bytes(4))
        self.assert_rejects("is damaged", "generate", "--model=run", "--prompt=1")
        _, errors = self.octile("train", "--resume=run")
        self.assertIn("going back to 'run/step-0000000004'", errors)
        self.assertEqual((self.folder / "run/model.safetensors").read_bytes(), sound)
        self.assertTrue((self.folder / "run/damaged-step-0000000006").is_dir())

    def test_but_not_one_that_the_system_cannot_read(self) -> None:
        self.octile("train", "--steps=2", "--save-every=1", "--out=run")
        file = self.newest("run") / "optimizer.safetensors"
        kept = file.rename(self.folder / "kept")
        file.symlink_to(file.name)  # permissions would not stop root
        self.assert_rejects("cannot read", "train", "--resume=run", "--steps=3")
        kept.replace(file)
        self.assertEqual(self.lines("train", "--resume=run", "--steps=3")[0]["step"], 3)

    def test_a_switchs_last_mention_counts(self) -> None:
        for run, flags in enumerate(
            (("--fp8-head", "--no-fp8-head"), ("--no-fp8-head", "--fp8-head"))
        ):
            self.octile("train", "--steps=1", f"--out={run}", *flags)
            record = json.loads((self.newest(str(run)) / "checkpoint.json").read_text())
            self.assertEqual(record["config"]["fp8_head"], flags[-1] == "--fp8-head")

    def test_one_whose_other_files_are_damaged_is_passed_over(self) -> None:
        data = ("--data", self.write("a.txt", TEXT), "--batch=1")
        self.octile(
            "train", f"--init={FIXTURES}/gpt2", *data, "--steps=2", "--save-every=1", "--out=run"
        )
        for name, old, new in (
            ("checkpoint.json", b'"data_position": 2', b'"data_position": 3'),
            ("tokenizer.json", b"}", b""),
        ):
            file = self.newest("run") / name
            file.write_bytes(file.read_bytes().replace(old, new))
            self.assertRegex(self.octile("train", "--resume=run")[1], f"{name}.*going back to")
        file = self.newest("run") / "config.json"
        for size in 0, 9, None:
            file.unlink() if size is None else os.truncate(file, size)
            self.assertRegex(self.octile("train", "--resume=run")[1], "config.json.*going back to")
        self.assertEqual(len(list(self.folder.glob("run/damaged-*"))), 5)

        file.write_bytes(file.read_bytes() + b"\n")
        _, errors = self.octile("train", "--resume=run")
        self.assertIn("config.json' has changed since the run saved it", errors)
        self.assertNotIn("going back", errors)

    def test_links_are_mended_after_a_crash_or_a_copy(self) -> None:
        self.octile("train", "--steps=2", "--save-every=1", "--out=first")
        link = self.folder / "run/model.safetensors"
        shutil.copytree(self.folder / "first", self.folder / "run")
        os.truncate(self.newest("run") / "optimizer.safetensors", 9)
        self.octile("train", "--resume=run", "--steps=3")
        self.assertEqual(link.resolve().parent, self.newest("run").resolve())

        link.unlink()
        link.symlink_to("step-0000000002/model.safetensors")
        (self.folder / "run/.octile-partial").symlink_to("step-0000000003/model.safetensors")
        self.octile("train", "--resume=run")
        self.assertEqual(link.resolve().parent, self.newest("run").resolve())

        for old in self.folder.glob("run/step-*"):
            shutil.rmtree(old)
        for name in "metrics.jsonl", "report.html":
            (self.folder / "run" / name).unlink()
        self.octile("train", "--steps=1", "--out=run")
        self.assertTrue(link.exists())

    def test_a_folders_name_reaches_the_terminal_as_text(self) -> None:
        output, _ = self.octile("train", "--steps=1", "--out=a\x1b[2J")
        self.assertIn("a [2J/step-0000000001", output)

    def test_so_is_one_without_checksums_that_is_not_finite(self) -> None:
        self.octile("train", "--steps=2", "--save-every=1", "--out=run")
        for name in "model", "optimizer", "scaling":
            file = self.newest("run") / "checkpoint.json"
            file.write_text(json.dumps({**json.loads(file.read_text()), "checksums": None}))
            file = self.newest("run") / f"{name}.safetensors"
            floats = next(t["bytes"] for t in read_header(file).values() if t["dtype"] == "F32")
            file.write_bytes(file.read_bytes().replace(floats, b"\xff" * len(floats), 1))
            self.assertRegex(self.octile("train", "--resume=run")[1], f"{name}.*a NaN; going back")

    def test_a_checkpoint_that_cannot_be_removed_costs_a_notice(self) -> None:
        self.octile("train", "--steps=1", "--keep=1", "--out=run")
        kept = self.newest("run")
        kept.chmod(0o555)
        self.addCleanup(kept.chmod, 0o755)
        if os.access(kept, os.W_OK):
            self.skipTest("this user may write to any folder")
        _, errors = self.octile("train", "--resume=run", "--steps=3", "--save-every=1")
        self.assertEqual(errors.count("cannot remove"), 1, errors)
        self.assertEqual((kept.is_dir(), self.saved_step("run")), (True, 3))

    def test_a_run_outlives_its_working_folder(self) -> None:
        self.write("a.txt", TEXT)
        home, self.folder = self.folder, self.folder / "gone"
        self.folder.mkdir()
        process = self.start(*ENDLESS[:-1], str(home / "run"), "--data=../a.txt")
        self.wait_for_step(process, 2)
        self.folder.rmdir()
        self.folder = home
        process.terminate()
        process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(self.saved_step("run"), self.logged_steps("run")[-1])

    def test_a_diverged_run_stops_and_keeps_its_sound_checkpoints(self) -> None:
        self.octile("train", "--steps=2", "--batch=2", "--out=run")
        wild = ("--lr=10", "--weight-decay=10", "--steps=400", "--save-every=25", "--keep=1")
        _, errors = self.octile("train", "--resume=run", *wild, status=1)
        self.assertIn("the run has diverged", errors)
        self.assertTrue((self.folder / "run/step-0000000002").is_dir())

    def test_one_command_starts_and_continues_a_run(self) -> None:
        process = self.start(*ENDLESS, "--auto-resume")
        self.wait_for_step(process, 3)
        process.kill()
        process.wait()
        for steps in 2, 5:
            self.octile("train", "--batch=2", "--out=run", "--auto-resume", f"--steps={steps}")
        self.assertEqual(self.logged_steps("run"), [1, 2, 3, 4, 5])

    def test_a_run_keeps_to_its_folder_when_that_is_renamed(self) -> None:
        process = self.start(*ENDLESS)
        self.wait_for_step(process, 3)
        (self.folder / "run").rename(self.folder / "moved")
        self.octile("train", "--steps=1", "--out=run")
        process.terminate()
        process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(self.saved_step("run"), 1)
        self.assertGreaterEqual(self.saved_step("moved"), 3)

    def test_a_folder_that_is_removed_is_made_again(self) -> None:
        process = self.start(*ENDLESS)
        self.wait_for_step(process, 3)
        shutil.rmtree(self.folder / "run")
        process.terminate()
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertRegex(errors, "(?s)it is made again.*continue with --resume run")
        self.assertGreaterEqual(self.saved_step("run"), 3)

    def test_an_evaluation_that_was_cut_short_is_made_up_once(self) -> None:
        data = ("--data", self.write("a.txt", TEXT), "--val-data", self.write("b.txt", TEXT[:40]))
        self.octile("train", *data, "--batch=1", "--steps=2", "--eval-every=2", "--out=run")
        file = self.folder / "run/metrics.jsonl"
        for steps, is_cut in (2, True), (2, False), (4, True), (6, False):
            before = file.read_text().splitlines(keepends=True)
            self.assertIn("validation_loss", before[-1])
            file.write_text("".join(before[:-1] if is_cut else before))
            self.octile("train", "--resume=run", f"--steps={steps}")
            self.assertEqual(file.read_text().splitlines(keepends=True)[: len(before)], before)
            self.assertEqual(file.read_text().count("validation_loss"), steps // 2)

    def test_a_requeued_run_notices_another_init(self) -> None:
        data = ("--data", self.write("a.txt", TEXT), "--batch=1", "--seq=8", "--steps=1")
        train = ("train", *data, "--out=run", "--auto-resume")
        summary = self.lines(*train, f"--init={FIXTURES}/llama")[-1]
        self.assertEqual(summary["family"], "llama")
        self.octile("train", "--resume=run", "--steps=2")
        _, errors = self.octile(*train, "--steps=2", f"--init={FIXTURES}/llama/")
        self.assertNotIn("no effect", errors)
        _, errors = self.octile(*train, "--steps=2", f"--init={FIXTURES}/gpt2")
        self.assertRegex(errors, "gpt2 has no effect.*began from '.*llama'")
        for start in "--resume=run", f"--init={FIXTURES}/llama":
            self.assert_rejects("of the llama family", "train", start, "--preset=tiny")

    def test_a_copy_of_a_run_gets_its_links_back(self) -> None:
        self.octile("train", "--steps=1", "--family=llama", "--out=first")
        shutil.copytree(self.folder / "first", self.folder / "run")
        self.octile("train", "--resume=run", "--steps=2")
        weights = (self.folder / "run/model.safetensors").resolve()
        self.assertEqual(weights.parent, self.newest("run").resolve())

    def test_shapes_can_be_recorded_in_the_runs_folder(self) -> None:
        self.environment["OCTILE_RECORD"] = "run/shapes.json"
        self.octile("train", "--steps=1", "--out=run")
        self.assertTrue(self.problems("run/shapes.json"))

    def test_notices_stay_short_plain_lines(self) -> None:
        record = {"prompt": "a", "completion": "b", "\x1b[2J\n\x9b\x7f": 1, "k" * 9000: 1}
        data = self.write("a.jsonl", (json.dumps(record) + "\n").encode() * 2)
        _, errors = self.octile("train", f"--init={FIXTURES}/gpt2", "--data", data, "--steps=1")
        (line,) = (line for line in errors.splitlines() if "other keys" in line)
        self.assertIn(" [2J   ", line)
        self.assertLess(len(line), 3100)

    def test_other_data_of_the_same_size_is_noticed(self) -> None:
        data = self.write("a.txt", b"0123456789" * 300)
        self.octile("train", "--data", data, "--steps=1", "--out=run")
        self.assertNotIn("changed", self.octile("train", "--resume=run", "--steps=2")[1])
        self.write("a.txt", b"0123456789" * 150 + b"x123456789" + b"0123456789" * 149)
        self.assertIn("the data has changed", self.octile("train", "--resume=run", "--steps=3")[1])

    def test_ids_of_any_width_are_the_same_data(self) -> None:
        ids = [(7 * i * i + i // 3) % 90 for i in range(4000)]
        ids[100:900] = [0] * 800
        losses = set()
        for code in "HIq":
            data = self.write(f"{code}.bin", array.array(code, ids).tobytes())
            losses.add(self.lines("train", "--data", data, "--steps=2")[-1]["validation_loss"])
        self.assertEqual(len(losses), 1)
        padded = self.write("padded.bin", array.array("I", [0] * 20000 + ids).tobytes())
        self.assertIn("uint32 tokens", self.octile("train", "--data", padded, "--steps=1")[1])
        wide = self.write("wide.bin", array.array("I", range(500000, 900000, 97)).tobytes())
        self.assert_rejects("(read as uint32)", "train", "--data", wide)
        ids[50] = 2**32 + 1
        data = self.write("large.bin", array.array("q", ids).tobytes())
        self.assert_rejects("position 50 of 'large.bin' (read as int64)", "train", "--data", data)

    def test_damage_is_named(self) -> None:
        self.octile("train", "--steps", "1", "--out", "run")
        resume = ("train", "--resume", "run", "--steps", "2")
        moments = self.newest("run") / "optimizer.safetensors"
        moments.write_bytes(moments.read_bytes()[:-10])
        self.assert_rejects("optimizer.safetensors' is cut short", *resume)
        record = self.newest("run") / "checkpoint.json"
        record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": 2}))
        self.assert_rejects("has format version 2, and this Octile reads version 1", *resume)

    def test_format_version_1_still_loads(self) -> None:
        shutil.copytree(FIXTURES / "version-1", self.folder / "old")
        shutil.copy(FIXTURES / "version-1.txt", self.folder)

        generated = self.lines("generate", "--model", "old", "--prompt", "012", "--tokens", "7")
        self.assertEqual(generated[-1]["text"], "3456789")
        lines = self.lines("train", "--resume", "old", "--steps", "101", "--out", "new")
        self.assertEqual(lines[0]["step"], 101)
        self.assertLess(lines[0]["loss"], 0.2)
        config = json.loads((self.newest("new") / "checkpoint.json").read_text())["config"]
        self.assertFalse(config["fp8_fast_accumulation"] or config["single_pass"])
