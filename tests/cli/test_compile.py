"""`octile compile`."""

from harness import CommandTest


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

    def test_a_file_of_tile_ir_compiles_as_its_op_does(self) -> None:
        def instructions(*arguments: str) -> list[str]:
            lines = self.octile("compile", *arguments)[0].splitlines()
            # The text names each source file without its folder.
            return [line for line in lines if not line.startswith(("\t.file", "\t.loc"))]

        file = self.folder / "gemm.ir"
        file.write_text(self.octile("compile", "gemm", "--emit=ir")[0])
        self.assertEqual(instructions(str(file)), instructions("gemm"))
        self.assertEqual(self.lines("compile", str(file))[-1]["file"], str(file))
        self.assert_rejects("takes no fields", "compile", str(file), "--shape=1")
        file.write_text("kernel k warps=4 cluster=1 occupancy=0 {\n  jump\n}\n")
        self.assert_rejects("gemm.ir:2: no statement is named 'jump'", "compile", str(file))
        self.assert_rejects("missing.ir", "compile", "missing.ir")

    def test_bad_input(self) -> None:
        self.assert_rejects("name an op", "compile")
        self.assert_rejects("did you mean 'gemm'?", "compile", "gem")
        self.assert_rejects("m x n x k", "compile", "gemm", "--shape=1x2x3x4")
        self.assert_rejects("n must be a whole number", "compile", "gemm", "--shape=1x0x3")
        self.assert_rejects("unknown type 'int4'", "compile", "gemm", "--dtype=int4")
        self.assert_rejects("FIELD=VALUE", "compile", "gemm", "bias")
        self.assert_rejects("use --emit ir", "compile", "gemm", "--arch=cpu")

    def test_the_widest_heads_fit_the_smallest_shared_memories(self) -> None:
        for arch, element in (("sm_75", "f32"), ("sm_75", "bf16"), ("sm_86", "bf16")):
            for op in ("attention_forward", "attention_backward"):
                with self.subTest(op=op, arch=arch, element=element):
                    fields = ("head_size=256", f"element={element}")
                    ptx, _ = self.octile("compile", op, "--arch", arch, *fields)
                    self.assertIn(f".target {arch}", ptx)
