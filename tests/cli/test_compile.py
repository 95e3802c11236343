"""`octile compile`, and what NVIDIA's assembler makes of the PTX."""

import os
import re
import shutil
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import CommandTest

PTXAS = shutil.which("ptxas") or shutil.which("ptxas", path="/usr/local/cuda/bin")


class Compile(CommandTest):
    def problem(self, *arguments: str) -> str:
        return str(self.lines("compile", "--emit=ir", *arguments)[-1]["problem"])

    def test_each_stage_is_shown(self) -> None:
        gemm = ("compile", "gemm", "--shape", "512x768x768", "--dtype", "e4m3")
        self.assertRegex(self.octile(*gemm, "--emit", "ir")[0], r"input a: e4m3\[")
        self.assertIn("ptx_kernel", self.octile(*gemm, "--emit", "llvm")[0])
        ptx, _ = self.octile(*gemm)
        for part in (".target sm_90a", "wgmma.mma_async", "cp.async.bulk.tensor", ".loc"):
            self.assertIn(part, ptx)
        self.assertIn("mma.sync", self.octile("compile", "gemm", "--arch", "sm_80")[0])

    def test_shorthand_sets_the_right_fields(self) -> None:
        self.assertEqual(
            self.problem("gemm", "bias=true", "b=e5m2", "--shape=1x2x3", "--dtype=fp8"),
            "gemm m=1 n=2 k=3 a=e4m3 b=e5m2 bias=true",
        )
        self.assertEqual(self.problem("cast", "--dtype=e5m2"), "cast output=e5m2")
        self.assertEqual(self.problem("cast", "--dtype=f32", "--shape=9"), "cast rows=9 input=f32")

    def test_bad_input(self) -> None:
        self.assert_rejects("name an op", "compile")
        self.assert_rejects("did you mean 'gemm'?", "compile", "gem")
        self.assert_rejects("m x n x k", "compile", "gemm", "--shape=1x2x3x4")
        self.assert_rejects("n must be a whole number", "compile", "gemm", "--shape=1x0x3")
        self.assert_rejects("unknown type 'int4'", "compile", "gemm", "--dtype=int4")
        self.assert_rejects("FIELD=VALUE", "compile", "gemm", "bias")
        self.assert_rejects("use --emit ir", "compile", "gemm", "--arch=cpu")


@unittest.skipUnless(PTXAS, "ptxas is not installed")
class Assemble(CommandTest):
    def kernels(self, arch: str) -> dict[str, str]:
        """The PTX of every op, and of the presets' kernels, which warming up puts in the cache."""
        found = {}
        for op in self.lines("compile", "--list"):
            if arch == "sm_80" and "e4m3" in op["fields"].values():
                continue
            for line in self.lines("compile", op["op"], "--arch", arch)[:-1]:
                found[line["text"]] = line["kernel"]
        of_ops = len(found)
        for preset in ("tutorial", "gpt2"):
            self.octile("warmup", "--device=cpu", "--arch", arch, "--preset", preset)
        for entry in Path(self.environment["OCTILE_CACHE_DIR"]).rglob("*.octile"):
            if parts := re.search(r"^ptx=(\S+).*?^(\.version.*)", entry.read_text(), re.M | re.S):
                found[parts[2]] = f"{parts[1]} ({entry.name})"
        self.assertGreater(len(found), of_ops)
        return found

    def assemble(
        self, arch: str, kernels: dict[str, str]
    ) -> list[tuple[str, "subprocess.CompletedProcess[str]"]]:
        def run(numbered: tuple[int, str]) -> "subprocess.CompletedProcess[str]":
            stem = self.folder / str(numbered[0])
            stem.with_suffix(".ptx").write_text(numbered[1])
            command = [str(PTXAS), "-v", f"-arch={arch}", f"{stem}.ptx", "-o", f"{stem}.cubin"]
            return subprocess.run(command, capture_output=True, text=True)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(zip(kernels.values(), pool.map(run, enumerate(kernels)), strict=True))

    def assert_clean_on_sm_90a(self, kernels: dict[str, str]) -> None:
        for name, result in self.assemble("sm_90a", kernels):
            with self.subTest(name):
                self.assertEqual(result.returncode, 0, result.stderr)
                log = result.stdout + result.stderr
                self.assertIn(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill", log)
                self.assertNotIn("(C75", log)

    def test_sm_90a_has_no_spill_stack_frame_or_serialised_wgmma(self) -> None:
        self.assert_clean_on_sm_90a(self.kernels("sm_90a"))

    def test_block_scaled_wgrad_fits_the_registers(self) -> None:
        fields = ("--dtype=e4m3", "output=f32", "block_scaled=true", "b_row_scales=true")
        kernels = {}
        for shape in ("8192x2048x16384", "6400x1600x16384", "8448x640x8192"):
            gemm, *_ = self.lines("compile", "gemm", "--arch=sm_90a", "--shape", shape, *fields)
            kernels[gemm["text"]] = shape
        self.assertRegex("".join(kernels), r"setmaxnreg\.inc\S*\s+240;")
        self.assert_clean_on_sm_90a(kernels)

    def attention_forms(self, arch: str, *forms: str) -> dict[str, str]:
        return {
            line["text"]: f"{line['kernel']} {form}"
            for form in forms
            for op in ("attention_forward", "attention_backward")
            for line in self.lines("compile", op, "--arch", arch, *form.split())[:-1]
        }

    def test_attentions_forms_fit_the_registers(self) -> None:
        forms = (
            "head_size=256 heads=2 group=2",
            "head_size=256 window=512 soft_cap=50",
            "head_size=128 packed=true heads=4 group=4",
        )
        self.assert_clean_on_sm_90a(self.attention_forms("sm_90a", *forms))

    def test_the_widest_heads_fit_the_smallest_shared_memories(self) -> None:
        for arch, element in (("sm_75", "f32"), ("sm_75", "bf16"), ("sm_86", "bf16")):
            with self.subTest(arch):
                kernels = self.attention_forms(arch, f"head_size=256 element={element}")
                self.assertIn(f".target {arch}", "".join(kernels))

    def test_gated_epilogues_fit_the_registers(self) -> None:
        fp8 = ("--dtype=e4m3", "output=e4m3", "transposed_copy=true")
        kernels = {}
        for fields in (
            ("--shape=16384x16384x2048", "epilogue=keep+gated_silu"),
            ("--shape=16384x8192x2048", "epilogue=gated_silu_gradient", "promote=true"),
        ):
            gemm, *_ = self.lines("compile", "gemm", "--arch=sm_90a", *fields, *fp8)
            kernels[gemm["text"]] = fields[1]
        self.assert_clean_on_sm_90a(kernels)

    def test_sm_80_assembles(self) -> None:
        for name, result in self.assemble("sm_80", self.kernels("sm_80")):
            with self.subTest(name):
                self.assertEqual(result.returncode, 0, result.stderr)
