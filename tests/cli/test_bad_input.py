"""Bad input gets one line that names the cause, and changes no file."""

import json
import struct

from harness import CommandTest


class BadInput(CommandTest):
    def assert_train_rejects(self, cause: str, *arguments: str) -> None:
        self.assert_rejects(cause, "train", "--out", "run", *arguments)

    def config(self, **settings: object) -> str:
        return "--config=" + self.write("config.json", json.dumps(settings).encode())

    def test_usage(self) -> None:
        self.assert_rejects("no command was given")
        self.assert_rejects("unknown command 'trian'; did you mean 'train'?", "trian")
        self.assert_train_rejects("unknown flag '--step'; did you mean '--steps'?", "--step", "5")
        self.assert_train_rejects("unexpected argument 'a.txt'", "a.txt")
        self.assert_train_rejects("--steps", "--steps")
        self.assert_train_rejects("--batch must be a whole number from 1", "--batch", "0")
        self.assert_train_rejects("--lr must be a number from 0", "--lr", "-1")
        self.assert_train_rejects("did you mean 'fp8'?", "--precision", "pf8")
        self.assert_rejects("did you mean 'bf16'?", "compile", "gemm", "--dtype", "bf61")
        self.assert_train_rejects("neither --out nor --resume", "--compare")
        self.assert_rejects("--save-every needs --out", "train", "--save-every", "5")
        self.assert_rejects("--model is missing", "generate", "--prompt", "a")

    def test_devices(self) -> None:
        self.assert_train_rejects("driver", "--device", "cuda")
        self.assert_train_rejects("unknown device 'gpu'", "--device", "gpu")
        self.assert_train_rejects("unknown architecture 'sm_12'", "--arch", "sm_12")

    def test_data(self) -> None:
        self.assert_train_rejects("cannot read 'absent.txt': No such file", "--data", "absent.txt")
        self.assert_train_rejects("cannot read 'two lines'", "--data", "two\nlines")
        short = self.write("short.txt", b"To be")
        self.assert_train_rejects("'short.txt' is too short: it has 5 tokens", "--data", short)
        long = self.write("long.txt", b"To be" * 200)
        self.assert_train_rejects("'short.txt' is too short", "--data", long, "--val-data", short)
        ids = self.write("ids.u16", struct.pack("<1000H", *[5] * 999, 96))
        self.assert_train_rejects("token id 96 at position 999 of 'ids.u16'", "--data", ids)

    def test_models(self) -> None:
        self.assert_train_rejects("heads", self.config(width=100, heads=3))
        self.assert_train_rejects("did you mean 'layers'?", self.config(layer=3))
        self.assert_train_rejects("fc3", "--keep-bf16", "*.fc3")
        self.assert_train_rejects("--top-k needs --experts", "--top-k", "1")
        self.assert_train_rejects("--top-k is 3", "--experts", "2", "--top-k", "3")
        self.assert_train_rejects("--top-k is 8", "--preset=moe", "--experts=4")
        self.assert_train_rejects("mixtral family always has", "--preset=moe", "--experts=0")

    def test_an_empty_path_is_not_taken_for_an_absent_flag(self) -> None:
        for command, flags in {
            "train": ("--resume", "--init", "--config", "--tokenizer", "--out"),
            "warmup": ("--shapes",),
            "bench": ("--shapes", "--report"),
        }.items():
            for flag in flags:
                self.assert_rejects(f"{flag} is empty", command, flag, "")

    def test_flags_beyond_their_limits(self) -> None:
        for flag, most in {
            "steps": 2**31 - 1,
            "batch": 65535,
            "seq": 2**24,
            "accumulate": 1024,
        }.items():
            self.assert_train_rejects(f"from 1 to {most}, not", f"--{flag}={most + 1}")
        self.assert_train_rejects("1024", "--experts=1025")
        self.assert_rejects("from 1 to 16777216", "generate", "--tokens=1e30")

    def test_a_huge_key_gets_a_short_line(self) -> None:
        _, errors = self.octile("train", self.config(**{"w" * 10**7: 1}), status=2)
        self.assertRegex(errors, r"^octile: error: unknown key .*w\.\.\.w+'; choose from preset")
        self.assertLess(len(errors), 3000)

    def test_a_launcher_that_cannot_be_joined_is_named(self) -> None:
        plain = self.environment
        for name, size, rank in (
            ("torchrun", "WORLD_SIZE", "RANK"),
            ("srun", "SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
        ):
            self.environment = {**plain, size: "2", rank: "0"}
            self.assert_train_rejects(f"{name} started 2 processes")
            self.environment = {**plain, size: "1", rank: "0"}
            self.assertEqual(self.lines("train", "--steps=1")[-1]["ranks"], 1)

    def test_too_large_for_memory(self) -> None:
        huge = self.config(width=65536, heads=512, layers=1000)
        self.assert_train_rejects("not enough memory: the model is too large", huge)
        self.assert_train_rejects("lower --batch", "--preset", "wide", "--batch", "60000")

    def test_folders(self) -> None:
        self.assert_rejects("cannot read the folder 'absent'", "train", "--resume", "absent")
        self.assert_rejects("holds no checkpoint", "generate", "--model", ".", "--prompt", "a")
        self.write("model.safetensors", b"someone else's")
        self.assert_rejects("model.safetensors' already exists", "train", "--out", ".")
        self.assert_rejects("cannot make the folder", "train", "--out", "model.safetensors")
