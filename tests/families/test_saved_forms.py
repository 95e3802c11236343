"""However `transformers` saved a model, it gives the same loss here, or is refused by name."""

from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

from hub_models import COMMON, GATED, WINDOW, FolderTest, load, make_model, randomized


class SavedForms(FolderTest):
    def save(self, model_type: str, **options: Any) -> Any:
        model = make_model(model_type, **options)
        model.save_pretrained(self.folder / "model")
        return model

    def edit_weights(self, *dropped: str, **added: Any) -> None:
        path = self.folder / "model/model.safetensors"
        tensors = {name: t.clone() for name, t in (load_file(path) | added).items()}
        save_file({name: tensors[name] for name in tensors if name not in dropped}, path)

    def test_a_tied_weight_under_either_name_or_both(self) -> None:
        model = self.save("qwen2", tie_word_embeddings=True)
        self.edit_weights(**{"lm_head.weight": model.lm_head.weight.data})
        self.assert_same_loss(model)
        self.edit_weights("model.embed_tokens.weight")
        self.assert_same_loss(model)

    def test_tied_weights_that_differ_are_both_kept(self) -> None:
        self.save("llama")
        self.edit_config(tie_word_embeddings=True)
        self.assert_same_loss(load(self.folder / "model"))
        self.assertIn("both are kept", self.notices)

    def test_without_the_head(self) -> None:
        model = make_model("gemma3_text", head_dim=16)
        model.model.save_pretrained(self.folder / "model")
        self.assert_same_loss(model)

    def test_stacked_experts_in_shards_of_bf16(self) -> None:
        for model_type in "mixtral", "qwen3_moe":
            model = make_model(model_type, num_experts=4, num_experts_per_tok=2).bfloat16()
            model.save_pretrained(
                self.folder / model_type, save_original_format=False, max_shard_size="100KB"
            )
            self.assert_same_loss(load(self.folder / model_type), model_type)

    def test_tensors_of_something_else(self) -> None:
        model = self.save("llama")
        extra = {
            "model.layers.0.mlp.up_proj._extra_state": torch.zeros(9, dtype=torch.uint8),
            "v_head.weight": torch.zeros(1, 64),
        }
        self.edit_weights(**extra)
        self.assert_same_loss(model)
        self.assertIn("are not used: v_head.weight\n", self.notices)

    def test_the_text_model_of_a_gemma_3_that_also_takes_images(self) -> None:
        vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
        config = transformers.Gemma3Config(
            text_config=COMMON | GATED | {"head_dim": 16, "final_logit_softcapping": 1.0},
            vision_config=vision | {"num_hidden_layers": 1, "image_size": 32},
            mm_tokens_per_image=4,
        )
        model = randomized(config)
        model.save_pretrained(self.folder / "model")
        self.assert_same_loss(model)
        self.assertIn("are not used", self.notices)

    def test_a_run_that_was_edited_or_saved_over(self) -> None:
        self.save("qwen2")
        data = ["--data=ids.u16", "--val-data=ids.u16", "--seq=16", "--batch=1"]
        self.octile("train", "--init=model", *data, "--steps=1", "--out=run")
        self.loss("run")
        self.assertNotIn("has changed", self.notices)

        (self.folder / "model").rename(self.folder / "original")
        (self.folder / "run").rename(self.folder / "model")
        self.edit_config(rope_scaling={"rope_type": "linear", "factor": 8.0})
        model = load(self.folder / "model")
        self.assert_same_loss(model)
        self.assertIn("has changed", self.notices)
        model.model.norm.weight.data = 2 * model.model.norm.weight.data
        model.save_pretrained(self.folder / "model")
        self.assert_same_loss(load(self.folder / "model"))

    def test_settings_of_generation_that_are_not_followed_are_named(self) -> None:
        self.save("qwen2")
        settings = '{"repetition_penalty": 1.1, "num_beams": 1, "do_sample": true}'
        (self.folder / "model/generation_config.json").write_text(settings)
        self.octile("generate", "--model=model", "--prompt=1", "--tokens=1")
        self.assertIn("generation_config.json: do_sample, repetition_penalty\n", self.notices)

    def test_older_and_absent_keys(self) -> None:
        yarn = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 24}
        tuned = yarn | {"beta_fast": 2, "mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False}
        cases: list[tuple[str, dict[str, Any]]] = [
            ("qwen3", {"rope_scaling": tuned, "rope_theta": 300}),
            ("qwen2", {"rope_scaling": yarn | {"attention_factor": 1.5}, "sliding_window": 3}),
            ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
            ("mixtral", {}),
            ("smollm3", {"no_rope_layer_interval": 2}),
            ("phi3", {"partial_rotary_factor": 0.5}),
            ("gemma2", {"sliding_window": WINDOW}),
            (
                "gemma3_text",
                {
                    "sliding_window": WINDOW,
                    "sliding_window_pattern": 2,
                    "rope_local_base_freq": 50,
                    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
                },
            ),
        ]
        for model_type, keys in cases:
            with self.subTest(model_type):
                self.save(model_type, head_dim=16)
                self.edit_config("rope_parameters", "layer_types", "no_rope_layers", **keys)
                self.assert_same_loss(load(self.folder / "model"))

    def test_what_is_lacking_is_refused_by_name(self) -> None:
        code = {"AutoModelForCausalLM": "modeling.OtherForCausalLM"}
        cases: list[tuple[str, dict[str, Any]]] = [
            ("nearest family that it has is gemma2", {"model_type": "gemma"}),
            ("nearest family that it has is olmo2", {"model_type": "olmo3"}),
            ("nearest family that it has is phi3", {"model_type": "phi"}),
            ("nearest family that it has is gemma3", {"model_type": "gemma4"}),
            ("nearest family that it has is mistral", {"model_type": "ministral"}),
            ("nearest family that it has is qwen3\n", {"model_type": "qwen3_5"}),
            ("family that it has is qwen3_moe", {"model_type": "qwen2_moe", "num_experts": 4}),
            ("nearest family that it has is mixtral", {"model_type": "dbrx", "num_experts": 4}),
            ("nearest family that it has is llama", {"model_type": "cohere"}),
            ('rope_type is "dynamic"', {"rope_parameters": {"rope_type": "dynamic", "factor": 2}}),
            ("partial_rotary_factor is 0.5", {"partial_rotary_factor": 0.5}),
            ('hidden_act is "mish"', {"hidden_act": "mish"}),
            ("is_causal is false", {"is_causal": False}),
            ("names a class other than LlamaForCausalLM", {"auto_map": code}),
            (
                'is "LlamaForTokenClassification"',
                {"architectures": ["LlamaForTokenClassification"]},
            ),
        ]
        for cause, changes in cases:
            self.save("llama")
            self.edit_config(**changes)
            self.octile("eval", "--model=model", "--data=ids.u16", status=2)
            self.assertIn(cause, self.notices)
