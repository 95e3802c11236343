"""What `convert --format` writes, as `transformers` loads it, and others' FP8 checkpoints."""

import json
from typing import Any

import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from safetensors.torch import load_file, save_file

from hub_models import FolderTest, load, loss_of, make_model

E4M3 = torch.float8_e4m3fn
# Queries take up a block and a half, so the blocks of the keys lie off the grid of the three.
RAGGED: dict[str, Any] = {"hidden_size": 192, "num_attention_heads": 6, "intermediate_size": 256}
ALIGNED: dict[str, Any] = {"hidden_size": 256, "intermediate_size": 256}
EXPERTS: dict[str, Any] = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
QUERIES = "model.layers.0.self_attn.q_proj"


def uneven_model(model_type: str = "llama", **options: Any) -> Any:
    """Rows and columns differ in size, or a scale in the wrong place would not show."""
    model = make_model(model_type, num_hidden_layers=1, **options)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "proj" in name and weight.dim() > 1:
                weight *= torch.logspace(0, -0.6, weight.shape[-1]) * (0.5 + torch.rand(1))
                weight *= torch.logspace(-0.6, 0, weight.shape[-2])[:, None]
    return model


def block_scales(weight: Any, rows: int, columns: int) -> Any:
    amax = [[block.abs().max() for block in row.split(columns, 1)] for row in weight.split(rows)]
    return torch.tensor(amax) / 448


def spread(scales: Any, shape: Any, rows: int, columns: int) -> Any:
    all_of = scales.repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    return all_of[: shape[0], : shape[1]]


class CheckpointTest(FolderTest):
    def config(self, folder: str) -> Any:
        return json.loads((self.folder / folder / "config.json").read_text())

    def assert_runs_as(self, theirs: Any, folder: str) -> None:
        """In FP32 only the weights are rounded. In FP8 the inputs are too."""
        with torch.no_grad():
            wanted = loss_of(theirs, self.ids).item()
        self.assertAlmostEqual(self.loss(folder), wanted, delta=1e-4)
        found = self.octile("eval", "--model", folder, "--data=ids.u16")
        self.assertEqual(found["precision"], "fp8")
        self.assertAlmostEqual(found["loss"], wanted, delta=0.03)


class Writing(CheckpointTest):
    def convert(self, model: Any, out: str, *flags: str) -> Any:
        model.save_pretrained(self.folder / "model")
        return self.octile("convert", "--model=model", "--out", out, *flags)

    def assert_loads(self, original: Any, folder: str) -> None:
        options = {}
        if self.config(folder)["quantization_config"]["quant_method"] == "fp8":
            # On a GPU it would fetch its kernels from the hub.
            options["quantization_config"] = transformers.FineGrainedFP8Config(dequantize=True)
        theirs = load(self.folder / folder, **options)
        theirs.model.float()  # its experts load in the type of their scales
        with torch.no_grad():
            loss = loss_of(theirs, self.ids).item()  # which decompresses it
        self.assertAlmostEqual(self.loss(folder, "fp8"), loss, delta=0.03)
        self.assertNotIn("BF16", self.notices)
        found = dict(theirs.named_parameters())
        for name, weight in original.named_parameters():
            # E4M3 has three bits of mantissa.
            error = (found[name] - weight).norm() / weight.norm()
            self.assertLess(
                error.item(), 0.04 if "proj.weight" in name or "experts" in name else 0.004, name
            )

    def test_a_plain_folder_holds_each_weight_in_bf16(self) -> None:
        for model_type in "qwen2", "gemma2", "phi3":
            with self.subTest(model_type):
                model = make_model(model_type, head_dim=16).bfloat16()
                summary = self.convert(model.float(), model_type, "--format=transformers")
                theirs = transformers.AutoModelForCausalLM.from_pretrained(self.folder / model_type)
                torch.testing.assert_close(
                    theirs.state_dict(), model.bfloat16().state_dict(), rtol=0, atol=1e-7
                )
                self.assertEqual(summary["bytes"], 2 * model.num_parameters())

    def test_a_converted_model_goes_back(self) -> None:
        model = make_model("gpt2")
        self.convert(model, "ours", "--precision=fp32")
        self.octile(
            "convert", "--model=ours", "--out=back", "--format=transformers", "--precision=fp32"
        )
        self.assert_same_loss(load(self.folder / "back"))

    def test_compressed_tensors(self) -> None:
        model = uneven_model("qwen2", **RAGGED)
        for scales, shape in ("tensor", [1]), ("channel", [192, 1]), ("block", [3, 3]):
            with self.subTest(scales):
                self.convert(
                    model, scales, "--format=compressed-tensors", "--weight-scales", scales
                )
                stored = load_file(self.folder / scales / "model.safetensors")
                self.assertEqual(stored[f"{QUERIES}.weight"].dtype, E4M3)
                self.assertEqual(list(stored[f"{QUERIES}.weight_scale"].shape), shape)
                self.assert_loads(model, scales)

    def test_quant_method_fp8(self) -> None:
        for side, model in (128, uneven_model(**ALIGNED)), (64, uneven_model(**RAGGED)):
            with self.subTest(side):
                self.convert(model, str(side), "--format=fp8", "--keep-bf16=*.fc2")
                config = self.config(str(side))["quantization_config"]
                self.assertEqual(config["weight_block_size"], [side, side])
                for key in "ignored_layers", "modules_to_not_convert":
                    self.assertEqual(config[key], ["lm_head", "model.layers.0.mlp.down_proj"])
                self.assert_loads(model, str(side))

    def test_experts(self) -> None:
        model = uneven_model("qwen3_moe", **ALIGNED, **EXPERTS)
        for kind in "compressed-tensors", "fp8":
            with self.subTest(kind):
                self.convert(model, kind, "--format", kind)
                self.assert_loads(model, kind)

    def test_data_calibrates_the_rounding_and_fixes_the_scales_of_inputs(self) -> None:
        model, inputs = uneven_model(), []
        queries = model.get_submodule(QUERIES)
        queries.register_forward_pre_hook(lambda _, given: inputs.append(given[0][0].detach()))
        loss_of(model, self.ids)

        def stored_and_error(out: str, *flags: str) -> tuple[Any, float]:
            self.convert(model, out, "--format=compressed-tensors", *flags)
            stored = load_file(self.folder / out / "model.safetensors")
            weight = stored[f"{QUERIES}.weight"].float() * stored[f"{QUERIES}.weight_scale"]
            return stored, (inputs[0] @ (weight - queries.weight).T).norm().item()

        _, of_nearest = stored_and_error("nearest")
        stored, error = stored_and_error("static", "--data=ids.u16", "--static-scales")
        self.assertLess(error, 0.8 * of_nearest)
        scale = stored[f"{QUERIES}.input_scale"].item()
        self.assertAlmostEqual(448 * scale / inputs[0].abs().max().item(), 1, delta=0.02)
        with torch.no_grad():
            wanted = loss_of(load(self.folder / "static"), self.ids).item()
        self.assertAlmostEqual(self.loss("static", "fp8"), wanted, delta=0.03)

    def test_what_a_format_cannot_hold_is_refused(self) -> None:
        make_model("llama").save_pretrained(self.folder / "llama")
        make_model("gpt2").save_pretrained(self.folder / "gpt2")
        for complaint, flags in (
            ("holds bf16 or fp32", "llama --format=transformers --precision=fp8"),
            ("holds fp8", "llama --format=fp8 --precision=bf16"),
            ("needs --format compressed-tensors", "llama --format=fp8 --weight-scales=tensor"),
            ("scaled by block", "llama --format=fp8 --static-scales --data=ids.u16"),
            ("gpt2 has no Linear", "gpt2 --format=compressed-tensors"),
        ):
            self.octile("convert", "--out=out", "--model", *flags.split(), status=2)
            self.assertIn(complaint, self.notices)
            self.assertFalse((self.folder / "out").exists())


class Reading(CheckpointTest):
    def save_compressed(self, model: Any, preset: str) -> None:
        """As compressed-tensors writes it. `model` is left with the values that it stands for."""
        theirs = make_model("llama", num_hidden_layers=1, **ALIGNED)
        theirs.load_state_dict(model.state_dict())
        groups = {"group_0": preset_name_to_scheme(preset, ["Linear"])}
        apply_quantization_config(
            theirs, QuantizationConfig(config_groups=groups, ignore=["lm_head"])
        )
        for name, linear in theirs.named_modules():
            if not hasattr(linear, "weight_scale"):
                continue
            weight = linear.weight.detach()
            down, across = torch.atleast_2d(linear.weight_scale).shape
            block = weight.shape[0] // down, weight.shape[1] // across
            scales = block_scales(weight, *block)
            linear.weight_scale.data = scales.reshape(linear.weight_scale.shape)
            if hasattr(linear, "input_scale"):
                linear.input_scale.data.fill_(0.05)
            each = spread(scales, weight.shape, *block)
            model.get_submodule(name).weight.data = (weight / each).to(E4M3).float() * each
        compressor = ModelCompressor.from_pretrained_model(theirs)
        compressor.compress_model(theirs)
        theirs.save_pretrained(self.folder / "model")
        compressor.update_config(self.folder / "model")

    def save_fp8(self, model: Any, side: int | None, suffix: str = "_scale_inv") -> None:
        model.save_pretrained(self.folder / "model")
        path = self.folder / "model/model.safetensors"
        stored = load_file(path)
        for name in [name for name in stored if name.endswith("proj.weight")]:
            block = (side, side) if side else stored[name].shape
            scales = block_scales(stored[name], *block)
            each = spread(scales, stored[name].shape, *block)
            stored[name] = (stored[name] / each).to(E4M3)
            stored[name + suffix] = scales if side else scales[0, 0]
            model.get_parameter(name).data = stored[name].float() * each
        save_file(stored, path)
        config = {"quant_method": "fp8", "weight_block_size": side and [side, side]}
        self.edit_config(quantization_config=config)

    def test_compressed_tensors(self) -> None:
        for preset in "FP8", "FP8_DYNAMIC", "FP8_BLOCK":
            with self.subTest(preset):
                model = uneven_model(**ALIGNED)
                self.save_compressed(model, preset)
                self.assert_runs_as(model, "model")
                self.assertNotRegex(self.notices, "BF16|not used|does not know")

    def test_quant_method_fp8(self) -> None:
        for side, suffix in (128, "_scale_inv"), (None, "_scale"), (32, "_scale_inv"):
            with self.subTest(side):
                model = uneven_model(**RAGGED)
                self.save_fp8(model, side, suffix)
                if side == 32:
                    self.assert_same_loss(model)
                    self.assertIn("so they run in BF16", self.notices)
                    continue
                self.assert_runs_as(model, "model")
                self.assertNotRegex(self.notices, "BF16|not used|does not know")

    def test_it_generates_trains_and_converts(self) -> None:
        model = uneven_model(**RAGGED)
        self.save_fp8(model, 128)
        prompt = self.ids[:10]
        tokens = self.octile("generate", "--model=model", f"--prompt={prompt}", "--tokens=20")[
            "token_ids"
        ]
        scores = model(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
        self.assertLess((scores.amax(1) - scores[range(20), tokens]).max().item(), 0.5)

        self.octile("warmup", "--model=model")
        self.octile(
            "convert", "--model=model", "--out=wide", "--format=transformers", "--precision=fp32"
        )
        torch.testing.assert_close(load(self.folder / "wide").state_dict(), model.state_dict())
        self.octile("convert", "--model=model", "--out=ours", "--precision=fp8")
        self.assertIn("rounded again", self.notices)
        data = ["--data=ids.u16", "--val-data=ids.u16", "--seq=16", "--batch=1"]
        self.octile("train", "--init=model", *data, "--steps=1", "--out=tuned")
        self.assertNotIn("quantization_config", self.config("tuned"))

    def test_damage_and_other_formats_are_named(self) -> None:
        self.save_fp8(uneven_model(), 128)
        path = self.folder / "model/model.safetensors"
        stored, scale = load_file(path), f"{QUERIES}.weight_scale_inv"
        nan = torch.full((64, 64), torch.nan).to(E4M3)
        for complaint, changes in (
            (f"no tensor '{QUERIES}.weight_scale'", {scale: None}),
            (f"'{scale}' is [2, 1]", {scale: torch.ones(2, 1)}),
            ("negative, infinite or NaN", {scale: -torch.ones(1, 1)}),
            ("holds a NaN", {f"{QUERIES}.weight": nan}),
        ):
            save_file({k: v for k, v in (stored | changes).items() if v is not None}, path)
            self.octile("eval", "--model=model", "--data=ids.u16", status=2)
            self.assertIn(complaint, self.notices)

        int8 = {"config_groups": {"g": {"weights": {"type": "int"}}}, "format": "naive-quantized"}
        for complaint, config in (
            ('quant_method is "awq"', {"quant_method": "awq"}),
            ('g.weights.type is "int"', {"quant_method": "compressed-tensors", **int8}),
        ):
            self.edit_config(quantization_config=config)
            self.octile("eval", "--model=model", "--data=ids.u16", status=2)
            self.assertIn(complaint, self.notices)
