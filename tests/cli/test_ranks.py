"""Training under mpirun, with ranks on the CPU."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from folders import FIXTURES, read_tensors
from harness import OCTILE, TIMEOUT_SECONDS, CommandTest, Line

MPICH = ("mpirun.mpich",)
OPEN_MPI = ("mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
TEXT = " ".join(str(n * n) for n in range(400)).encode()
ENDLESS = ("train", "--json", "--steps", "1000000", "--batch", "2", "--out", "run")


def ranks_under(process: int) -> list[int]:
    found = []
    for children in Path(f"/proc/{process}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            is_rank = Path(f"/proc/{child}/exe").samefile(OCTILE)
            found += [child] if is_rank else ranks_under(child)
    return sorted(found)


class Ranks(CommandTest):
    launcher: tuple[str, ...] = ()

    def command(self, arguments: tuple[str, ...]) -> list[str]:
        return [*self.launcher, OCTILE, *arguments]

    def launch_with(self, launcher: tuple[str, ...], ranks: int = 2) -> None:
        if shutil.which(launcher[0]) is None:
            self.skipTest(f"{launcher[0]} is not installed")
        self.launcher = (*launcher, "-n", str(ranks))

    def saved(self, run: str, name: str) -> Path:
        return max((self.folder / run).glob("step-*")) / name

    def saved_step(self, run: str) -> int:
        return int(json.loads(self.saved(run, "checkpoint.json").read_text())["step"])

    def start_endless(self, *flags: str) -> tuple["subprocess.Popen[str]", list[int]]:
        process = self.start(*ENDLESS, *flags)
        self.addCleanup(process.terminate)  # unlike a kill, this reaches the ranks
        assert process.stdout is not None
        self.assertTrue(any(json.loads(line)["step"] >= 4 for line in process.stdout))
        ranks = ranks_under(process.pid)
        self.assertEqual(len(ranks), 2)
        return process, ranks

    def assert_same_losses(self, ours: list[Line], theirs: list[Line], within: float) -> None:
        self.assertEqual([line.get("step") for line in ours], [line.get("step") for line in theirs])
        for one, other in zip(ours, theirs, strict=True):
            key = "loss" if "loss" in other else "validation_loss"
            self.assertAlmostEqual(one[key], other[key], delta=within)

    def assert_same_tensors(self, name: str, one: str, other: str, within: float) -> None:
        ours, theirs = read_tensors(self.saved(one, name)), read_tensors(self.saved(other, name))
        for key, (_, expected) in theirs.items():
            error = sum((x - y) ** 2 for x, y in zip(ours[key][1], expected, strict=True))
            self.assertLessEqual(error, within**2 * sum(y * y for y in expected), key)

    def test_two_ranks_match_one_with_twice_the_batch(self) -> None:
        # Of seven held-out windows, the last round has one for rank 0, and none for rank 1.
        data = ("--data", self.write("a.txt", TEXT), "--val-data", self.write("b.txt", TEXT[:225]))
        run = ("train", "--steps", "5", "--precision", "fp32", "--accumulate", "2", *data)
        alone = self.lines(*run, "--batch", "6", "--out", "alone")
        for launcher in (MPICH, OPEN_MPI):
            with self.subTest(launcher[0]):
                self.launch_with(launcher)
                lines = self.lines(*run, "--batch", "3", "--out", launcher[0])
                self.assert_same_losses(lines, alone, 1e-5)
                self.assert_same_tensors("optimizer.safetensors", launcher[0], "alone", 1e-4)
                self.assertEqual((lines[-1]["ranks"], lines[-1]["ranks_identical"]), (2, True))

    def test_shards_match_one_rank_with_a_share_of_its_optimizer(self) -> None:
        # Three ranks divide neither the 256 rows of the embedding nor the 64 of a projection.
        run = ["train", "--steps=4", "--precision=fp32", "--data", self.write("a.txt", TEXT)]
        alone = self.lines(*run, "--batch=12", "--out=alone")
        for launcher, ranks, flags in (
            (MPICH, 2, ["--batch=6"]),
            (OPEN_MPI, 3, ["--batch=2", "--accumulate=2"]),
        ):
            with self.subTest(ranks=ranks):
                self.launch_with(launcher, ranks)
                lines = self.lines(*run, *flags, "--shard", f"--out={ranks}")
                self.assert_same_losses(lines, alone, 1e-5)
                for line, other in zip(lines[:-1], alone[:-1], strict=True):
                    self.assertAlmostEqual(
                        line.get("gradient_norm", 0), other.get("gradient_norm", 0), 4
                    )
                for name in ("model.safetensors", "optimizer.safetensors"):
                    self.assert_same_tensors(name, str(ranks), "alone", 1e-3)
                self.assertTrue(lines[-1]["ranks_identical"])
                share = lines[-1]["optimizer_bytes"] / alone[-1]["optimizer_bytes"]
                self.assertAlmostEqual(share, 1 / ranks, delta=0.02)

    def test_narrow_shards_learn_as_one_rank_does(self) -> None:
        run = ["train", "--steps=6", "--data", self.write("a.txt", TEXT)]
        for flags in (
            ["--precision=bf16", "--family=llama"],
            ["--precision=fp8", "--experts=4"],
            ["--memory=lean", "--recompute"],
        ):
            with self.subTest(flags):
                self.launcher = ()
                alone = self.lines(*run, *flags, "--batch=6")
                self.launch_with(MPICH, 3)
                sharded = ("--batch=1", "--accumulate=2", "--shard", "--reduce-dtype=bf16")
                lines = self.lines(*run, *flags, *sharded)
                self.assert_same_losses(lines, alone, 0.02)
                self.assertTrue(lines[-1]["ranks_identical"])

    def test_a_sharded_run_resumes_on_any_number_of_ranks(self) -> None:
        run = ["train", "--precision=fp32", "--data", self.write("a.txt", TEXT)]
        self.lines(*run, "--steps=6", "--batch=6", "--out=alone")
        self.launch_with(MPICH, 2)
        self.lines(*run, "--steps=2", "--batch=3", "--shard", "--out=run")
        self.launch_with(MPICH, 3)
        self.lines("train", "--resume=run", "--steps=4", "--batch=2")
        self.launcher = ()
        self.lines("train", "--resume=run", "--steps=6", "--batch=6")
        for name in ("model.safetensors", "optimizer.safetensors"):
            self.assert_same_tensors(name, "run", "alone", 1e-3)

    def test_a_resumed_run_keeps_to_its_epochs(self) -> None:
        run = ["train", "--data", self.write("a.txt", TEXT), "--epochs=1", "--batch=8"]
        alone = self.lines(*run)[-1]["steps"]
        self.launch_with(MPICH)
        self.lines(*run, "--save-every=1", "--keep=9", "--out=two")
        self.launcher = ()
        # Its first step took the windows of two.
        self.assertEqual(
            self.lines("train", "--resume=two/step-0000000001")[-1]["steps"], alone - 1
        )

    def test_ranks_share_an_adapter(self) -> None:
        run = ["train", f"--init={FIXTURES}/gpt2", "--data", self.write("a.txt", TEXT), "--seq=8"]
        run += ["--steps=3", "--precision=fp32", "--lora=2"]
        self.lines(*run, "--batch=4", "--out=alone")
        self.launch_with(MPICH)
        self.assertTrue(self.lines(*run, "--batch=2", "--out=two")[-1]["ranks_identical"])
        self.assert_same_tensors("adapter_model.safetensors", "two", "alone", 1e-3)

    def test_ranks_are_weighed_by_their_targets(self) -> None:
        pairs = [{"prompt": "a", "completion": "1 2 " * n} for n in (0, 1, 5, 6)]
        data = self.write("a.jsonl", "\n".join(map(json.dumps, pairs)).encode())
        run = ["train", f"--init={FIXTURES}/gpt2", "--data", data, "--val-data", data]
        run += ["--steps=2", "--precision=fp32"]
        alone = self.lines(*run, "--batch=4", "--out=alone")
        self.launch_with(MPICH)
        lines = self.lines(*run, "--batch=1", "--accumulate=2", "--out=two")
        self.assert_same_losses(lines, alone, 1e-5)
        self.assertEqual(lines[0]["tokens"], alone[0]["tokens"])

    def test_srun_is_joined_through_pmi_or_pmix(self) -> None:
        # Each mpirun serves one of those. Its ranks see srun's variables in place of its own.
        for launcher, local_rank, own in (
            (MPICH, "MPI_LOCALRANKID", "MPI_LOCALRANKID"),
            (OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
        ):
            with self.subTest(launcher[0]):
                self.launch_with(launcher)
                slurm = (
                    f"SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=${local_rank} SLURM_LOCALID=${local_rank}"
                )
                self.launcher += ("sh", "-c", f'exec env -u {own} {slurm} "$@"', "sh")
                self.assertEqual(self.lines("train", "--steps=1", "--batch=1")[-1]["ranks"], 2)

    def test_mpiexec_may_give_a_port(self) -> None:
        self.launch_with((*MPICH, "-pmi-port"))
        self.assertEqual(self.lines("train", "--steps=1", "--batch=1")[-1]["ranks"], 2)

    def test_an_mpi_that_cannot_join_the_ranks_is_refused(self) -> None:
        self.launch_with(OPEN_MPI)
        if shutil.which(MPICH[0]) is None:
            self.skipTest("MPICH is not installed")
        self.environment["OCTILE_MPI"] = "mpich"
        _, errors = self.octile("train", "--steps=1", status=2)
        self.assertIn("cannot join the processes that Open MPI's mpirun started", errors)

    def fail_the_network(self, **environment: str) -> None:
        self.use_fake_gpu(FAKE_DRIVER_STALL="down", **environment)
        fake = Path(OCTILE).parent / "tests" / "liboctile_fake_nccl.so"
        (self.folder / "libnccl.so.2").symlink_to(fake)
        shape = self.write("c.json", b'{"width": 16, "heads": 1, "layers": 1, "seq": 8}')
        flags = (
            "--config",
            shape,
            "--device=cuda",
            "--precision=bf16",
            "--save-every=5",
            "--keep=1",
        )
        process = self.start(*ENDLESS, *flags)
        self.addCleanup(process.terminate)
        assert process.stdout is not None
        self.assertTrue(any(json.loads(line)["step"] > 5 for line in process.stdout))
        self.write("down", b"")
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertNotEqual(process.returncode, 0)
        self.assertEqual(errors.count("NCCL failed: remote process exited"), 1, errors)

        step = self.saved_step("run")
        self.assertEqual(step % 5, 0)
        self.launcher = ()
        self.environment.pop("OMPI_COMM_WORLD_SIZE", None)
        _, errors = self.octile("train", "--resume=run", "--device=cpu", f"--steps={step + 1}")
        self.assertIn(f"resuming from 'run/step-{step:010}'", errors)

    def test_a_network_error_aborts_the_work_that_waits_for_it(self) -> None:
        self.fail_the_network(OMPI_COMM_WORLD_SIZE="1")
        self.assertFalse((self.folder / "down").exists())

    def test_a_network_error_on_one_rank_ends_a_job_that_stays_stuck(self) -> None:
        self.launch_with(MPICH)
        self.fail_the_network(FAKE_NCCL_STUCK="1")

    def test_ranks_hold_the_scales_of_the_whole_batch(self) -> None:
        run = ("train", "--steps", "5", "--lr", "1e-4", "--data", self.write("a.txt", TEXT))
        alone = self.lines(*run, "--batch", "4", "--out", "alone")
        self.launch_with(MPICH)
        lines = self.lines(*run, "--batch", "2", "--out", "two")
        self.assertTrue(lines[-1]["ranks_identical"])
        self.assert_same_losses(lines, alone, 5e-3)
        self.assert_same_tensors("scaling.safetensors", "two", "alone", 0.05)

    def test_resuming_changes_no_bit(self) -> None:
        self.launch_with(MPICH)
        run = ("train", "--batch", "2", "--memory", "lean", "--data", self.write("a.txt", TEXT))
        self.octile(*run, "--steps", "10", "--out", "straight")
        self.octile(*run, "--steps", "4", "--out", "resumed")
        self.assertTrue(
            self.lines("train", "--resume", "resumed", "--steps", "10")[-1]["ranks_identical"]
        )
        for name in ("model.safetensors", "scaling.safetensors", "checkpoint.json"):
            self.assertEqual(
                self.saved("resumed", name).read_bytes(), self.saved("straight", name).read_bytes()
            )

        self.launcher = ()
        _, errors = self.octile("train", "--resume", "resumed", "--steps", "11")
        self.assertIn("the number of ranks has changed from 2 to 1", errors)

    def test_a_rank_that_dies_ends_the_job_and_leaves_a_whole_checkpoint(self) -> None:
        for launcher, victim in ((MPICH, 0), (OPEN_MPI, 1)):
            with self.subTest(launcher[0]):
                self.launch_with(launcher)
                process, ranks = self.start_endless("--save-every", "1", "--keep", "1")
                os.kill(ranks[victim], signal.SIGKILL)
                process.communicate(timeout=TIMEOUT_SECONDS)
                self.assertNotEqual(process.returncode, 0)

                steps = self.saved_step("run") + 1
                summary = self.lines("train", "--resume", "run", "--steps", str(steps))[-1]
                self.assertEqual((summary["steps"], summary["ranks_identical"]), (steps, True))
                shutil.rmtree(self.folder / "run")

    def test_a_signal_to_one_rank_stops_all_and_saves(self) -> None:
        self.launch_with(MPICH)
        process, ranks = self.start_endless()
        os.kill(ranks[1], signal.SIGTERM)
        _, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        self.assertEqual(process.returncode, 1)
        self.assertEqual(errors.count(f"stopped at step {self.saved_step('run')} of"), 1, errors)

    def test_bad_input_on_any_rank_is_reported_once(self) -> None:
        self.launch_with(MPICH)
        self.assert_rejects("absent.txt", "train", "--data", "absent.txt", "--out", "run")
        self.assert_rejects("'a.txt'", "train", "--out", self.write("a.txt", TEXT))

        self.launch_with(MPICH, 1)
        second = (":", "-n", "1", OCTILE, "train")
        self.assert_rejects("rank 1: seed is 7, but 0 on rank 0", "train", *second, "--seed", "7")
        self.assert_rejects("rank 1: cannot", "train", *second, "--data", "absent.txt")

    def test_ranks_that_differ_are_noticed(self) -> None:
        for seed in "01":
            self.octile("train", "--steps", "1", "--batch", "1", "--seed", seed, "--out", seed)
        self.launch_with(MPICH, 1)
        run = ("train", "--json", "--steps", "1", "--init")
        output, errors = self.octile(*run, "0", ":", "-n", "1", OCTILE, *run, "1")
        self.assertFalse(json.loads(output.splitlines()[-1])["ranks_identical"])
        self.assertIn("weights or scales differ", errors)
