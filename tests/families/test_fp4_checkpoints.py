"""NVFP4 and MXFP4 weights, as `convert` and the compressed-tensors package write them."""

import json
from typing import Any

import torch
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import load_file, save_file

from hub_models import FolderTest, load, loss_of, make_model

SIZES: dict[str, Any] = {"num_hidden_layers": 1, "intermediate_size": 160}
EXPERTS: dict[str, Any] = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
QUERIES = "model.layers.0.self_attn.q_proj.weight"


def uneven_model(model_type: str = "llama", **options: Any) -> Any:
    """Tensors and their rows differ in size, or a scale in the wrong place would not show."""
    model = make_model(model_type, **(SIZES | options))
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "proj" in name and weight.dim() > 1:
                weight *= torch.logspace(-0.6, 0, weight.shape[-2])[:, None] * (1 + torch.rand(1))
            weight.copy_(weight.bfloat16())
    return model


class Fp4Checkpoints(FolderTest):
    def convert(self, out: str, *flags: str, status: int = 0) -> Any:
        return self.octile("convert", "--model=model", "--out", out, *flags, status=status)

    def evaluate(self, folder: str, *flags: str) -> Any:
        return self.octile("eval", "--model", folder, "--data=ids.u16", *flags)

    def assert_runs_as_in_transformers(self, folder: str, precision: str) -> Any:
        """That rounds the weights to BF16 as it widens them."""
        theirs = load(self.folder / folder)
        with torch.autocast("cpu"):
            theirs(torch.tensor([[0]]))  # decompresses it
        with torch.no_grad():
            wanted = loss_of(torch.nn.Module.float(theirs), self.ids).item()
        self.assertAlmostEqual(self.loss(folder), wanted, delta=3e-3)
        found = self.evaluate(folder)
        self.assertEqual(found["precision"], precision)
        self.assertAlmostEqual(found["loss"], wanted, delta=6e-3)
        return theirs

    def save_compressed(self, preset: str) -> None:
        """Each of queries, keys and values gets a global scale of its own."""
        model = uneven_model()
        groups = {"group_0": preset_name_to_scheme(preset, ["Linear"])}
        ignored = ["lm_head", "re:.*o_proj"]
        apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=ignored))
        for linear in model.modules():
            if not hasattr(linear, "weight_scale"):
                continue
            blocks = linear.weight.detach().unflatten(1, (-1, 16))
            scale = linear.weight_global_scale.data = generate_gparam(blocks.min(), blocks.max())
            arguments = blocks.amin(2), blocks.amax(2), linear.quantization_scheme.weights, scale
            linear.weight_scale.data = calculate_qparams(*arguments)[0]
            if hasattr(linear, "input_global_scale"):
                linear.input_global_scale.data.fill_(100)
        compressor = ModelCompressor.from_pretrained_model(model)
        compressor.compress_model(model)
        model.save_pretrained(self.folder / "model")
        compressor.update_config(self.folder / "model")

    def test_what_convert_writes_loads_in_transformers(self) -> None:
        model = uneven_model("qwen2")
        model.save_pretrained(self.folder / "model")
        for precision in "nvfp4", "mxfp4":
            with self.subTest(precision):
                flags = "--format=compressed-tensors", "--precision", precision, "--keep-bf16=*.fc2"
                self.convert(precision, *flags)
                found = dict(
                    self.assert_runs_as_in_transformers(precision, precision).named_parameters()
                )
                for name, weight in model.named_parameters():
                    error = ((found[name] - weight).norm() / weight.norm()).item()
                    is_rounded = name.endswith("proj.weight") and "down" not in name
                    self.assertTrue(0.05 < error < 0.13 if is_rounded else error == 0, name)

    def test_every_way_to_four_bits_gives_the_same_model(self) -> None:
        for model_type, options in ("llama", {}), ("qwen3_moe", EXPERTS):
            uneven_model(model_type, **options).save_pretrained(self.folder / "model")
            for precision in "nvfp4", "mxfp4":
                with self.subTest(model_type=model_type, precision=precision):
                    ours, theirs = f"{model_type}-{precision}", f"{model_type}-{precision}-hub"
                    summary = self.convert(ours, "--precision", precision)
                    self.convert(theirs, "--precision", precision, "--format=compressed-tensors")
                    warns = "runs this folder wrongly" in self.notices
                    self.assertEqual(warns, bool(options) and precision == "nvfp4")
                    loss = self.loss("model", precision)
                    self.assertEqual([self.evaluate(f)["loss"] for f in (ours, theirs)], [loss] * 2)
                    self.assertAlmostEqual(loss, self.loss(ours), delta=0.01)
                    stored = load_file(self.folder / ours / "model.safetensors")
                    self.assertEqual(summary["bytes"], sum(t.nbytes for t in stored.values()))

    def test_experts_that_transformers_would_not_load_get_a_warning(self) -> None:
        uneven_model("qwen3_moe", **EXPERTS).save_pretrained(self.folder / "model")
        for out, kept, warns in ("a", "*.fc2", True), ("b", "*.attention", False):
            self.convert(
                out, "--precision=mxfp4", "--format=compressed-tensors", "--keep-bf16", kept
            )
            self.assertEqual("runs this folder wrongly" in self.notices, warns)

    def test_decoding_agrees_with_the_widened_weights(self) -> None:
        uneven_model().save_pretrained(self.folder / "model")
        self.convert("out", "--precision=nvfp4")
        record = json.loads((self.folder / "out/converted.json").read_text())
        self.assertEqual(record["format_version"], 2)
        command = "generate", "--model=out", "--prompt=5 9 2", "--tokens=4"
        packed, wide = self.octile(*command), self.octile(*command, "--precision=fp32")
        self.assertEqual((packed["precision"], packed["token_ids"]), ("nvfp4", wide["token_ids"]))
        prompts = [{"token_ids": ids} for ids in [[7]] * 20 + [[5, 9, 2]]]
        (self.folder / "prompts.jsonl").write_text("\n".join(map(json.dumps, prompts)))
        last = self.octile("generate", "--model=out", "--prompts=prompts.jsonl", "--tokens=4")
        self.assertEqual(last["token_ids"], wide["token_ids"])

    def test_calibration_brings_a_linears_outputs_closer(self) -> None:
        model = uneven_model()
        model.save_pretrained(self.folder / "model")
        x = model.model.layers[0].input_layernorm(model.model.embed_tokens(torch.tensor(self.ids)))
        errors = []
        for out, flags in ("nearest", []), ("calibrated", ["--data=ids.u16"]):
            self.convert(out, "--precision=nvfp4", "--format=compressed-tensors", *flags)
            stored = load_file(self.folder / out / "model.safetensors")
            scales = stored[QUERIES + "_scale"].float() / stored[QUERIES + "_global_scale"]
            codes = unpack_fp4_from_uint8(stored[QUERIES + "_packed"], 64, 64)
            change = codes * scales.repeat_interleave(16, 1) - model.get_parameter(QUERIES)
            errors.append((x @ change.T).norm().item())
        self.assertLess(errors[1], 0.75 * errors[0])

    def test_wider_formats_round_the_weights_less(self) -> None:
        uneven_model().save_pretrained(self.folder / "model")
        exact = self.loss("model", "bf16")
        changes = [abs(self.loss("model", name) - exact) for name in ("mxfp8", "mxfp6-e3m2")]
        self.assertTrue(min(changes) > 0 and max(changes) < 0.05, changes)

    def test_compressed_tensors_checkpoints_load(self) -> None:
        self.save_compressed("NVFP4A16")
        self.assert_runs_as_in_transformers("model", "nvfp4")
        self.assertNotIn("inputs", self.notices)
        loss = self.evaluate("model")["loss"]
        self.save_compressed("NVFP4")
        self.assertEqual(self.evaluate("model")["loss"], loss)
        self.assertIn("leaves the Linears' inputs in BF16", self.notices)
        self.assertNotIn("not used", self.notices)

    def test_damaged_scales_are_refused(self) -> None:
        self.save_compressed("NVFP4A16")
        path = self.folder / "model/model.safetensors"
        stored = {name: tensor.clone() for name, tensor in load_file(path).items()}
        scales = stored[QUERIES + "_scale"]
        for suffix, damaged, cause in (
            ("_scale", scales[:, :2].clone(), "not the scales of a weight of [64, 64]"),
            ("_scale", (-scales.float()).to(scales.dtype), "negative, too large or NaN"),
            ("_global_scale", torch.zeros(1), "must be one positive number"),
        ):
            save_file(stored | {QUERIES + suffix: damaged}, path)
            self.octile("eval", "--model=model", "--data=ids.u16", status=2)
            self.assertIn(cause, self.notices)

    def test_what_four_bits_cannot_hold_is_refused(self) -> None:
        uneven_model(intermediate_size=80).save_pretrained(self.folder / "model")
        for flags, cause in (
            ("--precision=mxfp4", "multiple of 32 inputs, and blocks.0.mlp.fc2 has 80"),
            ("--precision=nvfp4 --sparsity=2:4", "both 2:4 and in nvfp4"),
            ("--precision=nvfp4 --format=fp8", "cannot hold nvfp4"),
            ("--precision=nvfp4 --keep-bf16=blocks", "leaves none for nvfp4"),
        ):
            self.convert("out", *flags.split(), status=2)
            self.assertIn(cause, self.notices)
            self.assertFalse((self.folder / "out").exists())
