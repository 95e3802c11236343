"""What NVIDIA's oldest and newest assemblers make of the PTX. scripts/assemblers installs them."""

import json
import os
import re
import subprocess
import unittest
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from harness import OCTILE, CommandTest

OLDEST, NEWEST = (Path(OCTILE).parent / "assemblers" / name for name in ("oldest", "newest"))
WINNERS = Path(__file__).resolve().parents[2] / "autotune" / "winners.tsv"

PLAIN_LOOP = """kernel plain_loop warps=8 cluster=1 occupancy=0 {
  input a: bf16[?, ?] align=16
  input b: bf16[?, ?] align=16
  output c: f32[?, ?] align=16
  %0: i32 = 0
  %1: i32 = extent a, 1
  %2: i32 = 64
  %3: f32 = 0
  %4: i32[128x1] = iota
  %5: f32[128x256] = broadcast %3
  variable $0: f32[128x256] = %5
  for %6 from %0 below %1 by %2 {
    %7: bf16[128x64] = load a[ROWS, %6]
    %8: bf16[64x256] = load b[%6, %0]
    %9: f32[128x256] = dot %7, %8
    %10: f32[128x256] = $0
    %11: f32[128x256] = add %10, %9
    $0 = %11
  }
  %12: f32[128x256] = $0
  store %12 to c[%0, %0]
}
"""

Kernels = dict[str, str]  # from PTX to a name for failures


def instructions(ptx: str) -> int:
    """The same for kernels that differ only in their constants, which need the same registers."""
    return hash(tuple(re.findall(r"^\t(?:@\S+ )?([a-z{][^\s;]*)", ptx, re.M)))


def distinct(kernels: Kernels, beside: Kernels) -> Kernels:
    chosen = {instructions(ptx): ptx for ptx in sorted(kernels)}
    known = set(map(instructions, beside))
    return {ptx: kernels[ptx] for key, ptx in chosen.items() if key not in known}


@unittest.skipUnless(OLDEST.exists() and NEWEST.exists(), "scripts/assemblers has not been run")
class Assemble(CommandTest):
    def compiled(self, arch: str, *problems: str) -> Kernels:
        return {
            line["text"]: f"{line['kernel']} of {problem}"
            for problem in problems
            for line in self.lines("compile", "--arch", arch, *problem.split())[:-1]
        }

    def of_every_op(self, arch: str) -> Kernels:
        ops = self.lines("compile", "--list")
        runnable = [op for op in ops if arch != "sm_80" or "e4m3" not in op["fields"].values()]
        return self.compiled(arch, *(op["op"] for op in runnable))

    def warmed_up(self, arch: str, *runs: str) -> Kernels:
        """Those that these runs add to the cache."""
        cache = Path(self.environment["OCTILE_CACHE_DIR"])
        found = {}
        for flags in runs:
            before = set(cache.rglob("*.octile"))
            self.octile("warmup", "--device=cpu", "--arch", arch, *flags.split())
            for entry in set(cache.rglob("*.octile")) - before:
                text = entry.read_text()
                if parts := re.search(r"^ptx=(\S+).*?^(\.version.*)", text, re.M | re.S):
                    found[parts[2]] = f"{parts[1]} of {flags} ({entry.name})"
        self.assertTrue(found)
        return found

    def of_winners(self) -> Kernels:
        problems = []
        for line in WINNERS.read_text().splitlines():
            op, *fields = line.split("\t")[2].split()
            problems.append({"op": op, **dict(field.split("=") for field in fields)})
        self.write("winners.json", json.dumps(problems).encode())
        return self.warmed_up("sm_90a", "--shapes winners.json")

    def assemble(self, arch: str, kernels: Kernels, *assemblers: Path) -> list[tuple[str, str]]:
        """Returns a name and a log for each kernel and assembler."""

        def run(number: int, job: tuple[str, Path]) -> tuple[str, str]:
            ptx, ptxas = job
            source = self.folder / f"{number}.ptx"
            source.write_text(ptx)
            command = [str(ptxas), "-v", f"-arch={arch}", str(source), "-o", f"{source}.cubin"]
            result = subprocess.run(command, capture_output=True, text=True)
            name = f"{kernels[ptx]}, with the {ptxas.name} ptxas"
            self.assertEqual(result.returncode, 0, f"{name}: {result.stderr}")
            return name, result.stdout + result.stderr

        jobs = list(product(kernels, assemblers or (OLDEST, NEWEST)))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(run, range(len(jobs)), jobs))

    def assert_clean(self, kernels: Kernels, *assemblers: Path) -> None:
        """On sm_90a, with no spill, no stack frame and no serialised wgmma."""
        for name, log in self.assemble("sm_90a", kernels, *assemblers):
            with self.subTest(name):
                self.assertIn(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill", log)
                self.assertNotIn("(C75", log)

    def test_every_op(self) -> None:
        self.assert_clean(self.of_every_op("sm_90a"))

    def test_the_presets_and_the_shipped_winners(self) -> None:
        presets = ("gpt2", "llama-1b", "llama-1b --recipe block", "moe", "moe --recipe block")
        of_presets = self.warmed_up("sm_90a", *(f"--preset {flags}" for flags in presets))
        self.assert_clean(distinct(of_presets, beside={}))
        # A new assembler had its say when the winners were timed.
        self.assert_clean(distinct(self.of_winners(), beside=of_presets), OLDEST)

    def test_plain_loops_of_products(self) -> None:
        """The second form gathers its rows, and so takes cp.async and not TMA."""
        kernels = {}
        for rows, copy in ("%0", "cp.async.bulk.tensor"), ("%4", "cp.async.cg"):
            self.write("loop.ir", PLAIN_LOOP.replace("ROWS", rows).encode())
            (ptx,) = self.compiled("sm_90a", "loop.ir")
            self.assertIn(copy, ptx)
            self.assertIn("m64n256k16", ptx)
            kernels[ptx] = f"a plain loop with {copy}"
        self.assert_clean(kernels)

    def test_sparse_gemms(self) -> None:
        """Their first product overwrites an undefined accumulator by a predicate."""
        sparse = "gemm b_sparse=true --shape=4096x4096x4096 --dtype="
        self.assert_clean(self.compiled("sm_90a", sparse + "e4m3", sparse + "bf16"))

    def test_block_scaled_wgrad_fits_the_registers(self) -> None:
        wgrad = "gemm --dtype=e4m3 output=f32 block_scaled=true b_row_scales=true --shape="
        shapes = ("8192x2048x16384", "6400x1600x16384", "8448x640x8192")
        kernels = self.compiled("sm_90a", *(wgrad + shape for shape in shapes))
        self.assertRegex("".join(kernels), r"setmaxnreg\.inc\S*\s+240;")
        self.assert_clean(kernels)

    def test_attentions_forms_fit_the_registers(self) -> None:
        forms = (
            "head_size=256 heads=2 group=2",
            "head_size=256 window=512 soft_cap=50",
            "head_size=128 packed=true heads=4 group=4",
        )
        ops = ("attention_forward", "attention_backward")
        self.assert_clean(self.compiled("sm_90a", *map(" ".join, product(ops, forms))))

    def test_paged_attentions_forms_fit_the_registers(self) -> None:
        forms = (
            "paged_attention fp8_cache=true tiles=256",
            "paged_attention head_size=256 heads=8 group=2 window=512 soft_cap=50",
            "paged_attention head_size=256 heads=8 group=2 fp8_cache=true",
            "paged_append head_size=256 fp8_cache=true short_positions=4096 rope_pairs=96",
        )
        self.assert_clean(self.compiled("sm_90a", *forms))

    def test_paged_attention_fits_shared_memory_with_no_splits(self) -> None:
        for arch, head, fp8 in product(("sm_89", "sm_90a"), (128, 256), ("false", "true")):
            form = f"paged_attention tiles=256 head_size={head} fp8_cache={fp8}"
            self.assertEqual(len(self.compiled(arch, form)), 1)

    def test_gated_epilogues_fit_the_registers(self) -> None:
        gemm = "gemm --dtype=e4m3 output=e4m3 transposed_copy=true"
        forward = f"{gemm} --shape=16384x16384x2048 epilogue=keep+gated_silu"
        backward = f"{gemm} --shape=16384x8192x2048 epilogue=gated_silu_gradient promote=true"
        self.assert_clean(self.compiled("sm_90a", forward, backward))

    def test_the_scales_of_fp8_checkpoints_fit_the_registers(self) -> None:
        prompt = "--shape=2048x4096x4096 block_scaled=true"
        token = "--shape=1x4096x4096 block_scaled=true a_tensor_scale=true"
        forms = (
            f"{prompt} b_tensor_scale=true epilogue=column_scales+residual",
            f"{prompt} b_tensor_scale=true epilogue=column_scales+gated_silu",
            f"{prompt} b_tensor_scale=true epilogue=column_scales+bias+rope_128",
            f"{prompt} b_row_scales=true epilogue=residual",
            "--shape=2048x4096x4096 epilogue=column_scales+gated_silu output=e4m3",
            "--shape=1x4096x4096 epilogue=column_scales+residual",
            token,
            f"{token} b_row_scales=true",
        )
        gemm = "gemm --dtype=e4m3 promote=true"
        self.assert_clean(self.compiled("sm_90a", *(f"{gemm} {form}" for form in forms)))

    def test_microscaling_fits_the_registers(self) -> None:
        packed = "gemm b_packed=nvfp4 epilogue=column_scales+residual --shape="
        problems = (
            *(f"{packed}{tokens}x6144x4096" for tokens in (1, 64, 2048)),
            "gemm b_packed=mxfp4 groups=8 --shape=4096x1536x2048",
            "gemm scaled=true b_transposed=true --shape=4096x4096x4096",
            "mx_cast format=nvfp4 along_columns=true",
            "mx_cast format=nvfp4 along_columns=true along_rows=false stochastic=true",
            "mx_cast format=nvfp4 input=f32 codes=true",
        )
        self.assert_clean(self.compiled("sm_90a", *problems))

    def test_few_tokens(self) -> None:
        forms = ("groups=8 group_alignment=16", "--dtype=e4m3 block_scaled=true")
        self.assert_clean(
            self.compiled("sm_90a", *(f"gemm {f} --shape=16x1536x2048" for f in forms))
        )

    def test_lora(self) -> None:
        run = "--preset tutorial --family llama --lora 3"
        self.assert_clean(distinct(self.warmed_up("sm_90a", run), beside={}), OLDEST)

    def test_blackwell(self) -> None:
        gemm = "gemm --dtype=e4m3 --shape=4096x4096x4096"
        attention = "attention_forward fp8_operands=true batch=2 heads=16 length=2048 head_size="
        forms = (
            gemm,
            f"{gemm} promote=true",
            f"{gemm} b_sparse=true",
            f"{attention}128",
            f"{attention}256",
        )
        # sm_103a and sm_121a get the same PTX as the target before each.
        for arch in ("sm_100a", "sm_120a"):
            kernels = self.of_every_op(arch) | self.compiled(arch, *forms)
            if arch == "sm_100a":  # where training is in BF16
                kernels |= distinct(self.warmed_up(arch, "--preset llama-1b"), beside=kernels)
            for name, log in self.assemble(arch, kernels, NEWEST):
                self.assertIn(" 0 bytes spill stores", log, f"{name}, for {arch}")
        for arch in ("sm_103a", "sm_110a", "sm_121a"):
            for name, log in self.assemble(arch, self.compiled(arch, gemm), NEWEST):
                self.assertIn(" 0 bytes spill stores", log, f"{name}, for {arch}")

    def test_tma_on_sm_120_calls_no_driver(self) -> None:
        """No op uses TMA there, but the manual's pipelined GEMM does."""
        command = [str(Path(OCTILE).parent / "check_kernels"), "ptx", "sm_120"]
        modules = re.split(
            r"^(?=\.version)", subprocess.check_output(command, text=True), flags=re.M
        )
        kernels = {ptx: "the pipelined GEMM" for ptx in modules if "cp.async.bulk.tensor" in ptx}
        self.assertEqual(len(kernels), 1)
        for name, log in self.assemble("sm_120a", kernels, NEWEST):
            self.assertIn(" 0 bytes stack frame", log, name)

    def test_the_block_scaled_instruction_is_not_used_untuned(self) -> None:
        gemm = "gemm --dtype=e4m3 --shape=4096x4096x4096"
        self.assertNotIn("block_scale", "".join(self.compiled("sm_120", gemm)))
        plain = self.lines("compile", "--arch=sm_120", "--emit=ir", *gemm.split())[0]["text"]
        self.write("scaled.ir", plain.replace(" {", " block_scaled_mma {", 1).encode())
        kernels = self.compiled("sm_120", "scaled.ir")
        self.assertIn("kind::mxf8f6f4.block_scale", "".join(kernels))
        for name, log in self.assemble("sm_120a", kernels, NEWEST):
            self.assertIn(" 0 bytes spill stores", log, name)
        self.assert_rejects("need sm_120a", "compile", "--arch=sm_90a", "scaled.ir")

    def test_sm_80_assembles(self) -> None:
        kernels = self.of_every_op("sm_80") | self.warmed_up("sm_80", "--preset tutorial")
        for name, log in self.assemble("sm_80", distinct(kernels, beside={}), OLDEST):
            self.assertIn("for 'sm_80'", log, name)
