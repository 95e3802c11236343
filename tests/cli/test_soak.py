"""One run, through a seeded mixture of mishaps. A long soak, from this folder:

OCTILE_SOAK_ROUNDS=500 OCTILE_SOAK_SEED=7 python3 -m unittest test_soak
"""

import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

from harness import TIMEOUT_SECONDS, CommandTest, files_up_to

ROUNDS = int(os.environ.get("OCTILE_SOAK_ROUNDS", "14"))
SEED = int(os.environ.get("OCTILE_SOAK_SEED", "0"))

TEXT = " ".join(str(n * n) for n in range(1000)).encode()
SHAPE = b'{"width": 16, "heads": 1, "layers": 1, "seq": 8, "batch": 2}'
TRAIN = ("train", "--config=shape.json", "--data=a.txt", "--val-data=b.txt", "--keep=2")
USUAL = ("--lr=0.003", "--weight-decay=0.01", "--save-every=3")
RESUME = (*TRAIN, "--out=run", "--auto-resume", "--json")
FOREVER = "--steps=1000000"

Files = dict[str, bytes]


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def files_in(checkpoint: Path) -> Files:
    return {file.name: file.read_bytes() for file in checkpoint.iterdir()}


class Soak(CommandTest):
    """Each mishap returns the oldest step that the run may have to go back to."""

    def checkpoints(self, run: str = "run") -> list[Path]:
        return sorted((self.folder / run).glob("step-" + "[0-9]" * 10))

    def newest_step(self) -> int:
        return step_of(self.checkpoints()[-1])

    def start_running(self) -> "subprocess.Popen[str]":
        """Returns at some moment in the steps or in a save."""
        process = self.start(*RESUME, *USUAL, FOREVER)
        assert process.stdout is not None
        for _ in range(self.random.randint(1, 6)):
            self.assertTrue(process.stdout.readline())
        time.sleep(self.random.uniform(0, 0.02))
        return process

    def kill(self) -> int:
        before = self.newest_step()
        process = self.start_running()
        process.kill()
        process.communicate(timeout=TIMEOUT_SECONDS)
        return before

    def kill_while_starting(self) -> int:
        before = self.newest_step()
        process = self.start(*RESUME, *USUAL, FOREVER)
        time.sleep(self.random.uniform(0, 0.2))
        process.kill()
        process.communicate(timeout=TIMEOUT_SECONDS)
        return before

    def stop(self) -> int:
        process = self.start_running()
        process.send_signal(self.random.choice([signal.SIGINT, signal.SIGTERM]))
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(process.returncode, 1, errors)
        self.assertIn(f"stopped at step {self.newest_step()} of", errors)
        return self.newest_step()

    def fill_the_disk(self) -> int:
        before = self.newest_step()
        largest = max(map(len, files_in(self.checkpoints()[-1]).values()))
        limit = files_up_to(self.random.randrange(largest))
        _, errors = self.octile(*RESUME, *USUAL, FOREVER, status=1, preexec_fn=limit)
        self.assertIn("earlier checkpoints are intact", errors)
        return before

    def damage(self) -> int:
        older, newest = self.checkpoints()[-2:]
        file = self.random.choice(sorted(newest.iterdir()))
        contents = bytearray(file.read_bytes())
        at = self.random.randrange(len(contents) - 1)
        how = self.random.choice(["flip", "truncate", "remove"])
        if how == "remove":
            file.unlink()
        elif how == "truncate":
            file.write_bytes(contents[:at])
        else:
            contents[at] ^= 1 << self.random.randrange(8)
            file.write_bytes(contents)
        return step_of(older)

    def diverge(self) -> int:
        sound = self.checkpoints()[-1]
        wild = ("--lr=10", "--weight-decay=10", f"--save-every={step_of(sound) + 25}", "--keep=1")
        _, errors = self.octile(*RESUME, *wild, FOREVER, status=1)
        self.assertRegex(errors, f"has diverged.*--resume run/{sound.name}")
        return step_of(sound)

    def go_on_from(self, oldest: int) -> None:
        steps = self.newest_step() + 4
        lines = self.lines(*RESUME[:-1], *USUAL, f"--steps={steps}")
        self.assertGreater(lines[0]["step"], oldest)
        self.assertEqual((lines[-1]["steps"], lines[-1]["skipped_steps"]), (steps, 0))
        self.assertEqual((self.newest_step(), len(self.checkpoints())), (steps, 2))

    def test_no_mishap_loses_the_run_or_changes_a_bit(self) -> None:
        self.random = random.Random(SEED)
        for name, contents in ("a.txt", TEXT), ("b.txt", TEXT[:20]), ("shape.json", SHAPE):
            self.write(name, contents)
        self.octile(*RESUME, *USUAL, "--steps=4")

        mishaps = [self.kill, self.kill_while_starting, self.stop, self.fill_the_disk]
        mishaps += [self.damage, self.damage, self.diverge]
        order = (mishaps * ROUNDS)[:ROUNDS]
        self.random.shuffle(order)
        for number, mishap in enumerate(order):
            try:
                self.go_on_from(mishap())
            except AssertionError as error:
                raise AssertionError(f"seed {SEED}, round {number}: {mishap.__name__}") from error

        steps = self.newest_step()
        self.octile(*TRAIN, *USUAL, f"--steps={steps}", "--out=calm")
        self.assertEqual(files_in(self.checkpoints()[-1]), files_in(self.checkpoints("calm")[-1]))
        lines = map(json.loads, (self.folder / "run/metrics.jsonl").read_text().splitlines())
        logged = [line["step"] for line in lines if "loss" in line]
        self.assertEqual(logged, list(range(1, steps + 1)))
