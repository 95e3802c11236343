"""Each family's loss, greedy output and gradients, against those of `transformers`."""

import json
from typing import Any, ClassVar, NamedTuple

import torch
from safetensors.torch import load_file

from hub_models import WINDOW, FolderTest, load, loss_of, make_model


class Tolerance(NamedTuple):
    loss: float
    logit: float  # by which a chosen token may fall short of the likeliest
    gradient: float  # relative: of each tensor in FP32, and otherwise of them all together


TOLERANCES = {
    "fp32": Tolerance(1e-4, 0, 1e-3),
    "bf16": Tolerance(0.01, 0.1, 0.08),
    "fp8": Tolerance(0.06, 0.7, 0.35),
}


def rope(rope_type: str, **parameters: Any) -> dict[str, Any]:
    return {"rope_type": rope_type, "rope_theta": 500.0, **parameters}


def distance(found: Any, wanted: Any) -> float:
    return float((found - wanted).norm() / wanted.norm())


class Checks:
    """Nested, so that only the families below are run."""

    class Family(FolderTest):
        model_type: ClassVar[str]
        options: ClassVar[dict[str, Any]] = {}

        def setUp(self) -> None:
            super().setUp()
            self.model = make_model(self.model_type, **json.loads(json.dumps(self.options)))
            self.model.save_pretrained(self.folder / "model")

        def test_loss(self) -> None:
            wanted = loss_of(self.model, self.ids).item()
            for precision, tolerance in TOLERANCES.items():
                with self.subTest(precision):
                    found = self.loss(precision=precision)
                    self.assertAlmostEqual(found, wanted, delta=tolerance.loss)
                    self.assertNotIn("does not know", self.notices)

        def test_greedy_output(self) -> None:
            prompt = self.ids[:10]
            for precision, tolerance in TOLERANCES.items():
                command = ["generate", "--model=model", f"--prompt={prompt}", "--tokens=30"]
                tokens = self.octile(*command, "--precision", precision)["token_ids"]
                self.assertEqual(len(tokens), 30)
                with torch.no_grad():
                    scores = [
                        self.model(torch.tensor([prompt + tokens[:at]])).logits[0, -1]
                        for at in range(len(tokens))
                    ]
                wrong = [
                    at
                    for at, logits in enumerate(scores)
                    if logits.max() - logits[tokens[at]] > tolerance.logit
                ]
                # Rounding can send a token to another expert, which moves its scores by far more.
                may_reroute = precision != "fp32" and hasattr(self.model.config, "num_experts")
                self.assertLessEqual(len(wrong), 2 if may_reroute else 0, f"{precision}: {wrong}")

        def test_greedy_output_in_a_batch(self) -> None:
            """The prompts end before, at and after a page's end and LongRoPE's threshold."""
            prompts = [(self.ids * 2)[i:][:length] for i, length in enumerate((1, 20, 24, 60, 70))]
            lines = (json.dumps({"token_ids": prompt}) + "\n" for prompt in prompts)
            (self.folder / "prompts.jsonl").write_text("".join(lines))
            command = ["generate", "--model=model", "--prompts=prompts.jsonl", "--tokens=8"]
            for flags, tolerance in (
                (["--precision=fp32", "--step-tokens=48"], TOLERANCES["fp32"]),
                (["--precision=fp8", "--fp8-kv-cache"], TOLERANCES["fp8"]),
            ):
                wrong = 0
                for prompt, line in zip(prompts, self.lines(*command, *flags), strict=True):
                    tokens = line["token_ids"]
                    self.assertEqual(len(tokens), 8)
                    for at, token in enumerate(tokens):
                        with torch.no_grad():
                            logits = self.model(torch.tensor([prompt + tokens[:at]])).logits[0, -1]
                        wrong += int(logits.max() - logits[token] > tolerance.logit)
                may_reroute = tolerance.logit > 0 and hasattr(self.model.config, "num_experts")
                self.assertLessEqual(wrong, 2 if may_reroute else 0, flags)

        def step(self, out: str, *flags: str) -> None:
            data = ["--data=ids.u16", "--val-data=ids.u16", f"--seq={len(self.ids) - 1}"]
            self.octile(
                "train", "--init=model", *data, "--steps=1", "--batch=2", "--out", out, *flags
            )

        def gradient_directions(self, precision: str) -> dict[str, Any]:
            """Clipped to a norm of AdamW's epsilon, a gradient can be read off the first update."""
            rate = 10
            flags = [f"--lr={rate}", "--clip=1e-8", "--weight-decay=0", "--precision", precision]
            self.step(precision, *flags)
            after = dict(load(self.folder / precision).named_parameters())
            steps = {
                name: (old - after[name]).detach() for name, old in self.model.named_parameters()
            }
            return {name: step / (rate - step.abs()) for name, step in steps.items()}

        def test_gradients(self) -> None:
            loss_of(self.model, self.ids).backward()
            wanted = {name: parameter.grad for name, parameter in self.model.named_parameters()}
            norm = torch.cat([gradient.flatten() for gradient in wanted.values()]).norm()

            for name, found in self.gradient_directions("fp32").items():
                # A bias on the keys alone changes no softmax, and has only rounding for a gradient.
                error = (found * norm - wanted[name]).norm()
                bound = TOLERANCES["fp32"].gradient * max(wanted[name].norm(), 1e-3 * norm)
                self.assertLess(float(error), float(bound), name)
            for precision in "bf16", "fp8":
                found = self.gradient_directions(precision)
                pairs = [(found[name].flatten() * norm, wanted[name].flatten()) for name in wanted]
                ours, theirs = map(torch.cat, zip(*pairs, strict=True))
                self.assertLess(distance(ours, theirs), TOLERANCES[precision].gradient, precision)

            self.step("unclipped", "--clip=0", "--precision=fp32")
            logged = (self.folder / "unclipped/metrics.jsonl").read_text().splitlines()[0]
            self.assertAlmostEqual(json.loads(logged)["gradient_norm"] / float(norm), 1, delta=1e-3)
            (path,) = (self.folder / "unclipped").glob("step-*/optimizer.safetensors")
            moment = load_file(path)["optimizer.first_moment.token_embedding.weight"]
            table = self.model.get_input_embeddings().weight.grad
            self.assertLess(distance(moment / (1 - 0.9), table), TOLERANCES["fp32"].gradient)

        def test_a_converted_model_keeps_its_loss(self) -> None:
            self.octile("convert", "--model=model", "--precision=fp8", "--out=small")
            found = self.loss("small", "fp8")
            self.assertAlmostEqual(found, self.loss(precision="fp8"), delta=0.02)


class BlockScaling(FolderTest):
    def test_a_tiny_step_on_bf16_weights_gains_no_false_loss(self) -> None:
        """Many such weights lie on ties between E4M3 values."""
        make_model("llama", hidden_size=128).bfloat16().save_pretrained(self.folder / "model")
        data = ["--data=ids.u16", "--val-data=ids.u16", f"--seq={len(self.ids) - 1}", "--batch=1"]
        run = self.octile(
            "train", "--init=model", *data, "--recipe=block", "--steps=1", "--lr=1e-6"
        )
        self.assertAlmostEqual(run["validation_loss"], run["first_loss"], delta=0.03)


class Gpt2(Checks.Family):
    model_type = "gpt2"
    options: ClassVar = {"activation_function": "gelu", "tie_word_embeddings": False}

    def gradient_directions(self, precision: str) -> dict[str, Any]:
        """Its head was centred as it loaded, which the update must not be charged with."""
        head = self.model.lm_head.weight.data
        head -= head.mean(0)
        return super().gradient_directions(precision)


class Llama2(Checks.Family):
    model_type = "llama"
    options: ClassVar = {
        "num_key_value_heads": 4,
        "attention_bias": True,
        "mlp_bias": True,
        "hidden_act": "relu2",
        "rope_parameters": rope("linear", factor=4.0),
    }


class Llama3(Checks.Family):
    model_type = "llama"
    options: ClassVar = {
        "tie_word_embeddings": True,
        "intermediate_size": 37,
        "rope_parameters": rope(
            "llama3",
            factor=8.0,
            low_freq_factor=1.0,
            high_freq_factor=4.0,
            original_max_position_embeddings=32,
        ),
    }


class Mistral(Checks.Family):
    model_type = "mistral"
    options: ClassVar = {"sliding_window": WINDOW, "head_dim": 24}


class Mixtral(Checks.Family):
    model_type = "mixtral"
    options: ClassVar = {"num_local_experts": 4, "sliding_window": WINDOW}


class Qwen2(Checks.Family):
    model_type = "qwen2"
    options: ClassVar = {
        "use_sliding_window": True,
        "sliding_window": WINDOW,
        "max_window_layers": 1,
        "rope_parameters": rope("yarn", factor=4.0, original_max_position_embeddings=24),
    }


class Qwen3(Checks.Family):
    model_type = "qwen3"
    options: ClassVar = {"head_dim": 32, "tie_word_embeddings": True}


class Qwen3Moe(Checks.Family):
    model_type = "qwen3_moe"
    options: ClassVar = {
        "num_hidden_layers": 3,
        "mlp_only_layers": [1],
        "num_experts": 6,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 24,
        "norm_topk_prob": True,
    }


class Gemma2(Checks.Family):
    model_type = "gemma2"
    options: ClassVar = {
        "head_dim": 256,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "sliding_window": WINDOW,
        "query_pre_attn_scalar": 144,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    }


class Gemma3(Checks.Family):
    model_type = "gemma3_text"
    options: ClassVar = {
        "head_dim": 32,
        "sliding_window": WINDOW,
        "query_pre_attn_scalar": 48,
        "layer_types": ["sliding_attention", "full_attention"],
        "rope_parameters": {
            "sliding_attention": rope("default", rope_theta=100.0),
            "full_attention": rope("linear", factor=8.0),
        },
    }


class Phi3(Checks.Family):
    model_type = "phi3"
    options: ClassVar = {"sliding_window": WINDOW}


class Phi4Mini(Checks.Family):
    """Its sequences pass the original context, in generation too."""

    model_type = "phi3"
    options: ClassVar = {
        "tie_word_embeddings": True,
        "original_max_position_embeddings": 24,
        "rope_parameters": rope(
            "longrope",
            partial_rotary_factor=0.75,
            short_factor=[1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
            long_factor=[1.0, 2.0, 3.0, 5.0, 8.0, 13.0],
        ),
    }


class SmolLm3(Checks.Family):
    model_type = "smollm3"
    options: ClassVar = {
        "no_rope_layer_interval": 2,
        "use_sliding_window": True,
        "sliding_window": WINDOW,
    }


class Olmo2(Checks.Family):
    model_type = "olmo2"


class Granite(Checks.Family):
    model_type = "granite"
    options: ClassVar = {
        "embedding_multiplier": 6.0,
        "attention_multiplier": 0.1,
        "residual_multiplier": 0.3,
        "logits_scaling": 2.0,
        "tie_word_embeddings": True,
    }
