"""A run that goes wrong keeps its last good checkpoint, and a healthy one is left alone."""

import json
import random
import re
import shutil

from harness import CommandTest

TEXT = " ".join(str(n * n) for n in range(1000)).encode()
SHAPE = b'{"width": 32, "heads": 1, "layers": 1, "seq": 8, "batch": 2}'
RESUME = ("train", "--resume=run")
ADVICE = "--resume run/step-0000000030, the last good checkpoint"


class Divergence(CommandTest):
    def begin(self, *flags: str, text: bytes = TEXT) -> str:
        self.write("a.txt", text)
        self.write("b.txt", text[:20])
        self.write("shape.json", SHAPE)
        usual = ("--config=shape.json", "--data=a.txt", "--val-data=b.txt", "--out=run")
        return self.octile("train", *usual, "--steps=30", "--save-every=10", *flags)[1]

    def saved(self) -> list[int]:
        return sorted(int(path.name[5:]) for path in (self.folder / "run").glob("step-*"))

    def test_a_finite_loss_that_blows_up_pushes_out_no_good_checkpoint(self) -> None:
        self.begin()
        for steps in 80, 90, 90:
            _, errors = self.octile(*RESUME, "--lr=10", f"--steps={steps}", status=1)
            self.assertEqual(errors.count("has blown up"), 1, errors)
            self.assertRegex(errors, f"has diverged.*{ADVICE}")
            self.assertEqual(self.saved(), [10, 20, 30, steps - 20, steps - 10, steps])

    def test_nor_does_a_last_update_that_no_steps_loss_has_seen(self) -> None:
        self.begin("--keep=1")
        other = self.write("c.txt", TEXT[::-1])
        for steps, data in (31, "a.txt"), (33, "a.txt"), (35, other):
            wild = ("--lr=10", "--save-every=1", f"--steps={steps}", "--data", data)
            self.assertIn(ADVICE, self.octile(*RESUME, *wild, status=1)[1])
            self.assertEqual(self.saved(), [30, steps])

    def test_a_checkpoint_with_no_record_of_its_losses_is_kept_too(self) -> None:
        self.begin("--keep=1")
        file = self.folder / "run/step-0000000030/checkpoint.json"
        later = {"checksums", "mean_loss", "lowest_mean_loss", "skipped_in_a_row"}
        record = json.loads(file.read_text())
        file.write_text(json.dumps({key: record[key] for key in record.keys() - later}))
        self.assertIn(ADVICE, self.octile(*RESUME, "--lr=10", "--steps=50", status=1)[1])
        self.assertEqual(self.saved(), [30, 50])

    def test_skipped_steps_add_up_over_resumes(self) -> None:
        self.begin()
        wild = ("--lr=10", "--weight-decay=1", "--save-every=5")
        for steps in range(50, 200, 20):
            _, errors = self.start(*RESUME, *wild, f"--steps={steps}").communicate()
            if found := re.search(rf"steps (\d+) to (\d+) were all skipped.*{ADVICE}", errors):
                self.assertLess(int(found[1]), steps - 20)
                self.assertIn(30, self.saved())
                return
        self.fail("the run never stopped")

    def test_a_uniform_guess_is_no_recovery(self) -> None:
        """These weights blow up, settle at a uniform guess by step 36, and overflow at 48."""
        self.begin("--keep=1", "--family=llama", "--precision=bf16")
        (self.folder / "run").rename(self.folder / "start")
        for every, steps, end in (2, 42, "at 5.545"), (10, 42, "at 5.545"), (2, 58, "as an inf"):
            shutil.rmtree(self.folder / "run", ignore_errors=True)
            shutil.copytree(self.folder / "start", self.folder / "run", symlinks=True)
            wild = ("--lr=10", "--weight-decay=1", f"--save-every={every}", f"--steps={steps}")
            for _ in "the job", "its requeue":
                _, errors = self.octile(*RESUME, *wild, status=1)
                self.assertRegex(errors, f"its loss ends {end}.*{ADVICE}")
                self.assertIn(30, self.saved())

    def test_slightly_other_data_keeps_the_measure(self) -> None:
        text = b"abcdefg" * 300
        self.begin("--keep=1", "--steps=200", "--lr=1e-2", text=text)
        other = ("--data", self.write("c.txt", text + b"abc"))
        wild = ("--lr=0.1", "--min-lr=0.1", "--weight-decay=10", "--steps=201")
        self.assertIn("has blown up", self.start(*RESUME, *other, *wild).communicate()[1])
        self.assertEqual(self.saved(), [200, 201])

    def test_pruning_starts_again_once_a_spike_has_passed(self) -> None:
        self.begin("--keep=1")
        process = self.start(*RESUME, "--lr=0.5", "--steps=32")
        self.assertIn("has blown up", process.communicate()[1])
        _, errors = self.octile(*RESUME, "--lr=0.03", "--steps=300", "--save-every=50")
        self.assertIn("the loss is back", errors)
        self.assertEqual(self.saved(), [300])

    def test_noise_and_harder_data_are_no_blow_up(self) -> None:
        errors = self.begin("--keep=1", "--batch=1", "--steps=200", text=b"abcdefg" * 300)
        noise = self.write("c.txt", bytes(random.Random(0).choices(range(1, 256), k=4000)))
        errors += self.octile(*RESUME, "--data", noise, "--steps=210", "--save-every=1")[1]
        self.assertNotIn("blown up", errors)
        self.assertEqual(self.saved(), [210])

    def test_nor_is_harder_data_whose_first_batch_is_easy(self) -> None:
        easy = b"abcdefg" * 300
        self.begin("--keep=1", "--batch=1", "--steps=200", "--lr=1e-2", text=easy)
        mixed = self.write("c.txt", easy + bytes(random.Random(0).choices(range(1, 256), k=2100)))
        for seed in range(6):
            flags = (f"--seed={seed}", "--lr=1e-6", "--steps=210", f"--out=run{seed}")
            self.assertNotIn("blown up", self.octile(*RESUME, "--data", mixed, *flags)[1])
