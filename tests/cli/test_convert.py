"""`convert`: the stored format, read as docs/file-formats.md gives it, and what runs from it."""

import json
import math

from folders import FIXTURES, WEIGHTS, FolderTest, Tensors, read_header, read_tensors, safetensors
from harness import Line, files_up_to

DOWN = "model.layers.1.mlp.down_proj.weight"
FC2 = "blocks.1.mlp.fc2.weight"


def pruned(values: list[float]) -> list[float]:
    result = []
    for first in range(0, len(values), 4):
        four = values[first : first + 4]
        kept = sorted((-abs(value), place) for place, value in enumerate(four))[:2]
        result += [value if (-abs(value), place) in kept else 0 for place, value in enumerate(four)]
    return result


def unpacked(tensors: Tensors, name: str) -> list[float]:
    (rows, kept), values = tensors[name]
    (_, words), positions = tensors[name + "_positions"]
    dense = [0.0] * (2 * rows * kept)
    for at, value in enumerate(values):
        row, index = divmod(at, kept)
        place = int(positions[row * words + index // 16]) >> (index % 16 * 2) & 3
        dense[at // 2 * 4 + place] = value
    return dense


class Convert(FolderTest):
    family = "llama"

    def convert(self, *flags: str, model: str = "model", out: str = "out") -> list[Line]:
        return self.lines("convert", "--model", model, "--out", out, *flags)

    def stored(self, folder: str = "out") -> Tensors:
        return read_tensors(self.folder / folder / "model.safetensors")

    def test_fp8_weights_have_scales(self) -> None:
        self.convert("--precision=fp8", "--keep-bf16", "blocks.0.mlp")
        header, stored = read_header(self.folder / "out/model.safetensors"), self.stored()
        self.assertEqual(header[FC2]["dtype"], "F8_E4M3")
        for name in "blocks.0.mlp.fc2.weight", "token_embedding.weight", "head.weight":
            self.assertEqual(header[name]["dtype"], "BF16")
        [unit], codes = stored[FC2 + "_inverse_scale"][1], stored[FC2][1]
        self.assertEqual(max(map(abs, codes)), 448)
        for code, value in zip(codes, self.weights[DOWN][1], strict=True):
            self.assertAlmostEqual(code * unit, value, delta=abs(value) / 16)
        result = self.lines("eval", "--model=out", "--data=text.txt")[-1]
        self.assertEqual(result["precision"], "fp8")
        self.assertAlmostEqual(result["loss"], self.expected["loss"], delta=0.05)

    def test_pruning_keeps_the_largest_two_of_four(self) -> None:
        self.convert("--sparsity=2:4", "--layers", "blocks.1.mlp.fc2")
        stored, (shape, values) = self.stored(), self.weights[DOWN]
        self.assertEqual(unpacked(stored, FC2), pruned(values))
        self.assertEqual([n for n in stored if "positions" in n], [FC2 + "_positions"])

        self.write(WEIGHTS, safetensors({**self.weights, DOWN: (shape, pruned(values))}))
        expected = self.loss_of("model", "--precision=fp32")
        self.assertEqual(self.loss_of("out", "--precision=fp32"), expected)
        self.assertAlmostEqual(self.loss_of("out"), self.loss_of("model"), delta=1e-3)

    def test_each_step_is_measured_as_eval_measures_it(self) -> None:
        *steps, summary = self.convert(
            "--precision=fp8", "--sparsity=2:4", "--data=text.txt", "--static-scales"
        )
        self.assertEqual(
            [s["step"] for s in steps], ["original", "2:4", "fp8", "calibrated", "static"]
        )
        self.assertAlmostEqual(math.log(steps[0]["perplexity"]), self.loss_of("model"))
        self.assertAlmostEqual(math.log(summary["perplexity"]), self.loss_of("out"))
        self.assertAlmostEqual(
            steps[1]["change"], steps[1]["perplexity"] / steps[0]["perplexity"] - 1
        )
        for step in steps[2:]:
            self.assertAlmostEqual(step["change"], 0, delta=0.05)
        header = read_header(self.folder / "out/model.safetensors")
        self.assertIn("blocks.1.mlp.fc2.input_scale", header)
        sizes = [len(entry["bytes"]) for name, entry in header.items() if "scale" not in name]
        self.assertEqual(summary["bytes"], sum(sizes))
        self.lines("generate", "--model=out", "--prompt=The", "--tokens=3")

    def test_calibration_moves_codes_but_no_scale_and_no_zero(self) -> None:
        flags = ("--precision=fp8", "--sparsity=2:4")
        self.convert(*flags, out="nearest")
        self.convert(*flags, "--data=text.txt")
        nearest, calibrated = self.stored("nearest"), self.stored()
        self.assertEqual(nearest.keys(), calibrated.keys())
        self.assertNotEqual(nearest[FC2], calibrated[FC2])
        for part in "_inverse_scale", "_positions":
            self.assertEqual(nearest[FC2 + part], calibrated[FC2 + part])

    def test_two_conversions_equal_one(self) -> None:
        self.convert("--sparsity=2:4", out="half")
        self.convert("--precision=fp8", model="half")
        self.convert("--sparsity=2:4", "--precision=fp8", out="once")
        self.assertEqual(self.stored(), self.stored("once"))

    def test_fine_tuning_keeps_the_mask(self) -> None:
        self.convert("--sparsity=2:4", "--layers", "*.fc2")
        before = pruned(self.weights[DOWN][1])
        for memory in "default", "lean":
            flags = ["--data=text.txt", "--val-data=text.txt", "--lr=0.01", "--memory", memory]
            self.lines("train", "--init=out", *flags, "--steps=2", "--out", memory)
            self.lines("train", "--resume", memory, "--steps=4")
            after = self.stored(memory)
            self.assertEqual([v != 0 for v in after[DOWN][1]], [v != 0 for v in before])
            self.assertNotIn(0, after[DOWN.replace("down", "up")][1])
            self.assertLess(self.loss_of(memory), self.loss_of("out") - 0.2)
        self.convert("--precision=fp8", model="lean", out="again")
        self.assertIn(FC2 + "_positions", self.stored("again"))

    def test_warming_up_covers_a_converted_model(self) -> None:
        self.convert("--precision=fp8", "--sparsity=2:4", "--data=text.txt", "--max-tokens=9")
        self.environment["OCTILE_RECORD"] = "met.json"
        self.lines(
            "generate", "--model=out", "--prompt=The", "--tokens=3", "--device=cpu", "--arch=sm_90a"
        )
        del self.environment["OCTILE_RECORD"]
        ahead = ("warmup", "--device=cpu", "--arch=sm_90a")
        self.assertGreater(self.lines(*ahead, "--model=out")[-1]["compiled"], 0)
        self.assertEqual(self.lines(*ahead, "--shapes=met.json")[-1]["compiled"], 0)

    def test_a_pruned_model_runs_on_sparse_products(self) -> None:
        self.convert("--sparsity=2:4", "--layers", "*.fc2")
        self.environment["OCTILE_RECORD"] = "met.json"
        self.lines("generate", "--model=out", "--prompt=The", "--tokens=2")
        met = json.loads((self.folder / "met.json").read_text())
        self.assertEqual({problem["k"] for problem in met if problem.get("b_sparse")}, {40})

    def test_format_version_1_still_loads(self) -> None:
        model = f"--model={FIXTURES}/converted-1"
        generated = self.lines("generate", model, "--prompt=012", "--tokens=7")[-1]
        self.assertEqual((generated["text"], generated["precision"]), ("3456789", "fp8"))

    def test_refusals(self) -> None:
        start = ("convert", "--model=model", "--out=out")
        self.assert_rejects("give --precision, --sparsity or both", *start)
        self.assert_rejects("--out is missing", *start[:2], "--precision=fp8")
        self.assert_rejects("'model' already exists", *start[:2], "--out=model", "--precision=fp8")
        self.assert_rejects("not a folder that", *start[:2], "--out=text.txt/a", "--precision=fp8")
        self.assert_rejects("unknown --sparsity '1:4'", *start, "--sparsity=1:4")
        self.assert_rejects("--layers needs --sparsity", *start, "--precision=fp8", "--layers=*")
        self.assert_rejects("'head' matches no layer", *start, "--sparsity=2:4", "--layers=head")
        self.assert_rejects("needs --precision fp8", *start, "--sparsity=2:4", "--keep-bf16=*")
        self.assert_rejects("fp8 and --data", *start, "--precision=fp8", "--static-scales")

    def test_a_failed_write_leaves_nothing(self) -> None:
        before = self.snapshot()
        convert = ("convert", "--model=model", "--out=out", "--precision=fp8")
        _, errors = self.octile(*convert, status=1, preexec_fn=files_up_to(9000))
        self.assertRegex(errors, "cannot write '.*model.safetensors': File too large")
        self.assertEqual(self.snapshot(), before)

    def test_damage_is_named(self) -> None:
        self.convert("--sparsity=2:4", "--precision=fp8")
        path, command = (
            self.folder / "out/model.safetensors",
            ("eval", "--model=out", "--data=text.txt"),
        )
        whole, positions = path.read_bytes(), read_header(path)[FC2 + "_positions"]["bytes"]
        for cause, old, new in [
            ("does not rise", positions, bytes(len(positions))),
            ("has no tensor 'final_norm.weight'", b"final_norm", b"other_norm"),
        ]:
            path.write_bytes(whole.replace(old, new))
            self.assert_rejects(cause, *command)
        self.assert_rejects(cause, "convert", "--model=out", "--out=again", "--precision=bf16")
        record = self.folder / "out/converted.json"
        record.write_text(json.dumps({**json.loads(record.read_text()), "format_version": 3}))
        self.assert_rejects("format_version is 3", *command)
