"""convert_model, against the same `transformers` model unconverted."""

import contextlib
import copy
import functools
import inspect
import io
import pickle
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import peft
import torch
import transformers
from torch import Tensor
from torch._subclasses import FakeTensorMode

import octile.pytorch as te
from octile.common import recipe
from twins import DELAYED, DEVICE, TwinTest, error_of

LENGTH = 16
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "num_hidden_layers": 2,
    "vocab_size": 50,
    "max_position_embeddings": 64,
    "bos_token_id": 0,
    "eos_token_id": None,
    "pad_token_id": 0,
}
MIXED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONG_ROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.5,
    "short_factor": [1.0] * 4,
    "long_factor": [2.0, 3.0, 4.0, 5.0],
}
FAMILIES: dict[str, dict[str, Any]] = {
    "gpt2": {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0, "activation_function": "gelu"},
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "mistral": {"sliding_window": 5, "hidden_act": "relu2"},
    "mixtral": {"num_local_experts": 4},
    "qwen2": {**MIXED, "use_sliding_window": True, "rope_parameters": YARN},
    "qwen3": {},
    "qwen3_moe": {
        "mlp_only_layers": [0],
        "num_experts": 4,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 16,
    },
    "gemma2": {
        **MIXED,
        "attn_logit_softcapping": 1.0,
        "final_logit_softcapping": 2.0,
        "query_pre_attn_scalar": 9,
        "attn_implementation": "eager",
    },
    "gemma3_text": {**MIXED, "query_pre_attn_scalar": 9},
    "phi3": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 8},
    "smollm3": {"no_rope_layers": [1, 0]},
    "olmo2": {},
    "granite": {
        "embedding_multiplier": 2.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.4,
        "logits_scaling": 3.0,
    },
}


def stock(family: str = "llama", **changes: Any) -> Any:
    options = copy.deepcopy(SIZES | FAMILIES.get(family, {}) | changes)
    config = transformers.AutoConfig.for_model(family, **options)
    return randomized(transformers.AutoModelForCausalLM.from_config(config)).to(DEVICE)


def randomized(model: Any) -> Any:
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.15 * parameter.requires_grad)
    return model


def converted(model: Any, **options: Any) -> Any:
    return te.convert_model(copy.deepcopy(model), **options)


def batch(**more: Any) -> dict[str, Any]:
    ids = (torch.arange(2 * LENGTH, device=DEVICE).view(2, -1) * 7) % 49 + 1
    return {"input_ids": ids, "labels": ids.masked_fill(ids % 5 == 0, -100), **more}


def padding(*spans: tuple[int, int]) -> Tensor:
    at = torch.arange(LENGTH, device=DEVICE)
    return torch.stack([(begin <= at) & (at < end) for begin, end in spans]).long()


def step(model: Any, inputs: dict[str, Any], fp8: Any = None) -> dict[str, Tensor]:
    """The loss, and the gradients by name."""
    mixed = torch.autocast(DEVICE, torch.bfloat16, enabled=fp8 is not None)
    with mixed, te.autocast(fp8 is not None, recipe=fp8):
        loss = model(**inputs).loss
    loss.backward()
    results = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    model.zero_grad()
    return {"loss": loss.detach(), **results}


@contextlib.contextmanager
def called_classes() -> Iterator[list[str]]:
    """A global hook sees each call, and does not keep a block from fusing."""
    names: list[str] = []
    register = torch.nn.modules.module.register_module_forward_pre_hook
    with register(lambda module, _: names.append(type(module).__name__)):
        yield names


class Converted(TwinTest):
    def assert_trains_alike(
        self, ours: Any, theirs: Any, inputs: dict[str, Any], unfused: int = 0, fp8: Any = None
    ) -> None:
        """`unfused` counts the blocks that are to call their children."""
        expected = step(theirs, {"use_cache": False, **inputs})
        for _ in range(2 if fp8 is DELAYED else 1):
            with called_classes() as called:
                found = step(ours, inputs, fp8)
            self.assertEqual(sum(name.endswith("Attention") for name in called), unfused)
            self.assertEqual(list(found), list(expected))
            if fp8:
                self.assertLess(error_of(found["loss"], expected["loss"]), 0.02)
                ours_all, theirs_all = (
                    torch.cat([x.flatten() for x in side.values()][1:])
                    for side in (found, expected)
                )
                self.assertTrue(0.03 < error_of(ours_all, theirs_all) < 0.35)
            else:
                torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-5)


class Families(Converted):
    def test_each_trains_as_the_stock_model_does(self) -> None:
        for family in FAMILIES:
            with self.subTest(family), warnings.catch_warnings():
                theirs = stock(family)
                warnings.simplefilter("error")
                ours = converted(theirs)
                self.assertEqual(len(te.conversion_report(ours).fused), 3)
                self.assertEqual(list(ours.state_dict()), list(theirs.state_dict()))
                self.assert_trains_alike(ours, theirs, batch())

    def test_fp8(self) -> None:
        for family, fp8 in {
            "llama": DELAYED,
            "gpt2": recipe.Float8CurrentScaling(),
            "gemma3_text": recipe.Float8BlockScaling(),
            "qwen3_moe": DELAYED,
        }.items():
            with self.subTest(family):
                theirs = stock(family)
                self.assert_trains_alike(converted(theirs), theirs, batch(), fp8=fp8)

    def test_generation_with_a_cache(self) -> None:
        inputs = {"input_ids": batch()["input_ids"], "attention_mask": padding((3, 16), (0, 16))}
        options = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_logits": True}
        for family in "gpt2", "mixtral":
            with self.subTest(family):
                theirs = stock(family).eval()
                found, expected = (
                    model.generate(**inputs, **options) for model in (converted(theirs), theirs)
                )
                self.assert_close(found.logits, expected.logits, 1e-4)

    def test_decoding_casts_no_weight(self) -> None:
        ids = batch()["input_ids"][:1]
        for family in "gpt2", "mixtral", "gpt_neox":
            theirs = stock(family).eval()
            with self.subTest(family), torch.no_grad(), te.autocast():
                errors = [
                    error_of(converted(theirs)(part).logits, theirs(part).logits)
                    for part in (ids[:, :1], ids[:, :2])
                ]
                self.assertTrue(errors[0] < 1e-6 and errors[1] > 0.01, errors)

    def test_another_model_gets_its_linears_converted(self) -> None:
        theirs = stock("gpt_neox")
        ours = converted(theirs)
        report = te.conversion_report(ours)
        self.assertEqual((len(report.converted), len(report.left), report.fused), (8, 1, []))
        self.assert_trains_alike(ours, theirs, batch(), unfused=2)

    def test_another_head_and_partly_frozen_blocks(self) -> None:
        theirs = randomized(transformers.LlamaForSequenceClassification(stock().config)).to(DEVICE)
        for name, parameter in theirs.named_parameters():
            parameter.requires_grad_("v_proj" in name or "1.mlp.up_proj" in name)
        ours = converted(theirs)
        self.assertEqual(list(te.conversion_report(ours).left), ["score"])
        self.assert_trains_alike(ours, theirs, batch(labels=torch.arange(2, device=DEVICE)))

    def test_experts_that_it_cannot_convert_are_reported(self) -> None:
        with self.assert_warns(r"layers\.\*\.mlp\.experts \(2\): MixtralExperts"):
            ours = converted(stock("mixtral", intermediate_size=20))
        self.assertIn("not fused, since its router or its experts", str(te.conversion_report(ours)))


class Inputs(Converted):
    def test_padding_on_either_side(self) -> None:
        theirs = stock("mistral", sliding_window=9)
        inputs = batch(attention_mask=padding((3, 16), (0, 11)))
        self.assert_trains_alike(converted(theirs), theirs, inputs)

    def test_packed_sequences(self) -> None:
        rows = [[*range(5), *range(11)], [*range(20, 26), 0, *range(9)]]
        inputs = batch(position_ids=torch.tensor(rows, device=DEVICE), num_items_in_batch=70)
        for family in "llama", "qwen3":
            theirs = stock(family)
            self.assert_trains_alike(converted(theirs), theirs, inputs)
        # Under a mask they are one sequence, whose positions jump.
        inputs["attention_mask"] = padding((0, 16), (0, 16))
        self.assert_trains_alike(converted(theirs), theirs, inputs)

    def test_packed_sequences_stay_apart_in_unfused_blocks(self) -> None:
        theirs, inputs = stock(head_dim=12), {"input_ids": batch()["input_ids"]}
        inputs["position_ids"] = torch.tensor([[*range(5), *range(11)]] * 2, device=DEVICE)
        with self.assert_warns("its heads have a size of 12"):
            found = converted(theirs)(**inputs)
        self.assertIsNone(found.past_key_values)
        self.assert_close(found.logits, theirs(**inputs, use_cache=False).logits, 1e-4)

    def test_what_a_fused_block_cannot_serve_runs_unfused(self) -> None:
        theirs, mask = stock(), padding((0, 16), (0, 11))
        ours = converted(theirs)
        mask[0, 4] = 0
        with self.assert_warns("since padding lies between real tokens"):
            self.assert_trains_alike(ours, theirs, batch(attention_mask=mask), unfused=2)

        for model in ours, theirs:
            model.model.layers[1].mlp.register_forward_hook(lambda _, __, y: 2 * y)
        inputs = batch(attention_mask=padding((3, 16), (0, 11)))
        with self.assert_warns("has a hook"):
            self.assert_trains_alike(ours, theirs, inputs, unfused=1)

    def test_the_load_balancing_loss(self) -> None:
        theirs = stock("mixtral", output_router_logits=True, router_aux_loss_coef=1.0)
        with self.assert_warns("since output_router_logits is set"):
            self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=2)

    def test_outputs(self) -> None:
        theirs = stock()
        ours, inputs = converted(theirs), batch(output_hidden_states=True)
        expected, found = theirs(**inputs), ours(**inputs)
        self.assertIs(type(found), type(expected))
        self.assertIsNone(found.logits)
        self.assert_close(found.hidden_states, expected.hidden_states, 1e-4)
        self.assert_trains_alike(ours, theirs, batch())  # despite the hooks that this leaves
        self.assert_close(ours(**inputs, return_dict=False)[0], expected.loss, 1e-4)
        for model in ours.eval(), converted(theirs, fused_loss=False):
            self.assert_close(model(**inputs).logits, expected.logits, 1e-4)
        self.assertEqual(ours(inputs["input_ids"]).past_key_values.get_seq_length(), LENGTH)

    def test_gradient_checkpointing_changes_no_result(self) -> None:
        theirs = stock("gpt2", attn_pdrop=0.2, resid_pdrop=0.2)
        inputs, results = batch(attention_mask=padding((3, 16), (0, 11))), []
        for reentrant in None, False, True:
            ours = converted(theirs)
            if reentrant is not None:
                ours.gradient_checkpointing_enable({"use_reentrant": reentrant})
            torch.manual_seed(1)
            results.append([x for _ in range(2) for x in step(ours, inputs, DELAYED).values()])
        self.assert_close(results[1], results[0])
        self.assert_close(results[2], results[0])


class EditedModels(Converted):
    def test_reordered_blocks(self) -> None:
        for family, renumbered, unfused in (
            ("llama", False, 0),
            ("gemma3_text", False, 2),
            ("gemma3_text", True, 0),
        ):
            with self.subTest(family, renumbered=renumbered), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                theirs = stock(family)
                theirs.model.layers = theirs.model.layers[::-1]
                for place, block in enumerate(theirs.model.layers if renumbered else []):
                    block.self_attn.layer_idx = place
                self.assert_trains_alike(converted(theirs), theirs, batch(), unfused)

    def test_a_hook_in_a_copy_of_a_block(self) -> None:
        theirs = stock()
        theirs.model.layers[1] = copy.deepcopy(theirs.model.layers[0])
        theirs.model.layers[1].mlp.register_forward_hook(lambda _, __, y: 2 * y)
        with self.assert_warns("has a hook"):
            self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=2)

    def test_norms_and_biases_that_differ_within_a_block(self) -> None:
        for family, path, name, value, reason in (
            ("llama", "model.layers.0.input_layernorm", "variance_epsilon", 0.5, "their epsilon"),
            ("qwen3", "model.layers.0.self_attn.k_norm", "variance_epsilon", 0.5, "their epsilon"),
            ("llama", "model.layers.0.mlp.down_proj", "bias", None, "have a bias"),
            ("gpt2", "transformer.h.0.ln_2", "bias", None, "lacks its gain or its bias"),
        ):
            theirs = stock(family)
            setattr(theirs.get_submodule(path), name, value)
            with self.subTest(path), self.assert_warns(reason):
                self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=1)

    def test_unusual_norms_that_leave_the_blocks_fused(self) -> None:
        unbiased = stock("gpt2")
        unbiased.transformer.ln_f.bias = None
        for theirs in unbiased, stock(rms_norm_eps=0.0):
            self.assert_trains_alike(converted(theirs), theirs, batch())

    def test_another_type_of_loss(self) -> None:
        theirs = stock()
        theirs.loss_type = "ForMaskedLM"
        self.assert_trains_alike(converted(theirs), theirs, batch())

    def test_layer_norms_in_place_of_rms_norms(self) -> None:
        for family, path, width in (
            ("qwen3", "model.layers.0.self_attn", 16),
            ("gemma2", "model.layers.0", 32),
        ):
            theirs = stock(family)
            owner = theirs.get_submodule(path)
            for name in [name for name, _ in owner.named_children() if name.endswith("norm")]:
                setattr(owner, name, torch.nn.LayerNorm(width, device=DEVICE))
            with self.subTest(family), self.assert_warns("a LayerNorm has replaced"):
                self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=1)

    def test_a_hook_on_a_dropout(self) -> None:
        theirs = stock("gpt2")
        theirs.transformer.h[0].mlp.dropout.register_forward_hook(lambda _, __, y: 2 * y)
        with self.assert_warns("a dropout has a hook"):
            self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=1)

    def test_a_hook_that_changes_a_blocks_mask(self) -> None:
        mask = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool, device=DEVICE)
        llama, gpt2 = stock(), stock("gpt2")
        llama.model.layers[0].register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {"attention_mask": mask}), with_kwargs=True
        )
        llama.model.layers[1].register_forward_pre_hook(lambda _, args: 2 * args[0])
        gpt2.transformer.h[0].register_forward_pre_hook(lambda _, x: (*x[:2], mask, *x[3:]))
        for theirs in llama, gpt2:
            with self.assert_warns("could change its mask"):
                self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=1)

    def test_a_wrapped_attention(self) -> None:
        config = peft.AdaptionPromptConfig(adapter_len=2, adapter_layers=1, task_type="CAUSAL_LM")
        theirs = randomized(peft.get_peft_model(stock(), config))
        with self.assert_warns("is of another kind"):  # the wrapper and what it wraps both count
            self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=2)

    def test_float64_is_left_alone(self) -> None:
        for family in "gpt2", "llama":
            theirs = stock(family).double()
            with self.assert_warns("leaves these out of FP8"):
                self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=2)


def doubling(function: Any) -> Any:
    """Doubles its tensor results, or an output's loss."""

    @functools.wraps(function)
    def patched(*args: Any, **kwargs: Any) -> Any:
        y = function(*args, **kwargs)
        if isinstance(y, tuple):
            return tuple(x if x is None else 2 * x for x in y)
        return 2 * y if torch.is_tensor(y) else type(y)(loss=2 * y.loss)

    return patched


class MonkeyPatches(Converted):
    def test_a_class_or_a_function_of_the_family(self) -> None:
        theirs = stock()
        earlier, modeling_llama = converted(theirs), sys.modules[type(theirs).__module__]
        for owner, name, unfused in (
            (modeling_llama.LlamaDecoderLayer, "forward", 2),
            (modeling_llama.LlamaAttention, "forward", 2),
            (modeling_llama.LlamaRMSNorm, "forward", 2),
            (modeling_llama.LlamaRotaryEmbedding, "forward", 2),
            (modeling_llama.LlamaForCausalLM, "forward", 0),
            (modeling_llama, "apply_rotary_pos_emb", 2),
        ):
            patch = mock.patch.object(owner, name, doubling(getattr(owner, name)))
            with self.subTest(owner.__name__), patch, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for ours in earlier, converted(theirs):
                    self.assert_trains_alike(ours, theirs, batch(), unfused)

    def test_a_registered_attention_or_loss(self) -> None:
        theirs = stock()
        losses = sys.modules["transformers.loss.loss_utils"].LOSS_MAPPING
        attentions = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS
        with mock.patch.dict(losses, ForCausalLM=doubling(losses["ForCausalLM"])):
            self.assert_trains_alike(converted(theirs), theirs, batch())
        attentions["sdpa"] = doubling(attentions["sdpa"])
        self.addCleanup(attentions.pop, "sdpa")
        with self.assert_warns("'sdpa' attention was replaced"):
            self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=2)


class Lora(Converted):
    def adapted(self, model: Any, **options: Any) -> Any:
        torch.manual_seed(1)
        config = peft.LoraConfig(**{"r": 4, "target_modules": "all-linear", **options})
        return randomized(peft.get_peft_model(copy.deepcopy(model), config))

    def test_before_or_after_converting(self) -> None:
        base = stock()
        theirs = self.adapted(base)
        for ours in converted(theirs), self.adapted(converted(base)):
            self.assert_trains_alike(ours, theirs, batch())
        for fp8 in DELAYED, recipe.Float8BlockScaling():
            self.assert_trains_alike(ours, theirs, batch(), fp8=fp8)
        with ours.disable_adapter():
            self.assert_close(ours(**batch()).loss, base(**batch()).loss, 1e-4)
        merged = ours.merge_and_unload()
        self.assert_close(merged(**batch()).loss, theirs(**batch()).loss, 1e-4)

    def test_some_linears_and_ranks_of_their_own(self) -> None:
        targets = {"target_modules": ["q_proj", "v_proj", "up_proj"], "rank_pattern": {"v_proj": 3}}
        theirs = self.adapted(stock(), **targets)
        self.assert_trains_alike(converted(theirs), theirs, batch())
        theirs = self.adapted(stock("gpt2"), fan_in_fan_out=True)
        self.assert_trains_alike(converted(theirs), theirs, batch())

    def test_a_hook_on_an_adapters_dropout(self) -> None:
        theirs = self.adapted(stock())
        dropout = theirs.model.model.layers[0].mlp.up_proj.lora_dropout["default"]
        dropout.register_forward_hook(lambda _, __, y: 2 * y)
        with self.assert_warns("not plain LoRA"):
            self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=1)

    def test_other_adapters_run_unfused(self) -> None:
        for options, reason in ({"lora_dropout": 1.0}, "dropout"), ({"use_dora": True}, "plain"):
            theirs = self.adapted(stock(), **options)
            with self.assert_warns(reason):
                self.assert_trains_alike(converted(theirs), theirs, batch(), unfused=2)


class Tracing(Converted):
    def test_a_mask_or_positions_in_one_graph(self) -> None:
        theirs = stock(num_hidden_layers=1)
        ours = converted(theirs)
        ours.compile(fullgraph=True, backend="eager")
        positions = torch.tensor([[*range(5), *range(11)]] * 2, device=DEVICE)
        for more in {"attention_mask": padding((0, 16), (0, 11))}, {"position_ids": positions}:
            inputs = batch(use_cache=False, **more)
            torch.testing.assert_close(
                step(ours, inputs), step(theirs, inputs), rtol=2e-3, atol=2e-5
            )

    def test_blocks_that_are_compiled_one_by_one_share_a_graph(self) -> None:
        graphs = []

        def backend(graph: Any, inputs: Any) -> Any:
            graphs.append(graph)
            return graph

        torch.compiler.reset()
        types = ["sliding_attention", "full_attention"] * 2
        theirs = stock("gemma3_text", num_hidden_layers=4, layer_types=types)
        ours, inputs = converted(theirs), batch(use_cache=False)
        for block in ours.model.layers:
            block.compile(fullgraph=True, backend=backend)
        torch.testing.assert_close(step(ours, inputs), step(theirs, inputs), rtol=2e-3, atol=2e-5)
        self.assertEqual(len(graphs), 2)

    def test_meta_and_fake_tensors(self) -> None:
        ours, ids = converted(stock()).to("meta"), batch()["input_ids"].to("meta")
        self.assertEqual(ours(ids).logits.shape, (2, LENGTH, 50))
        ours(ids, labels=ids).loss.backward()
        self.assertTrue(all(p.grad.shape == p.shape for p in ours.parameters()))

        ours, inputs = converted(stock()), batch(attention_mask=padding((0, 16), (0, 11)))
        with FakeTensorMode(allow_non_fake_inputs=True) as mode, self.assert_warns("no values"):
            loss = ours(**{name: mode.from_tensor(x) for name, x in inputs.items()}).loss
        self.assertEqual(loss.shape, ())

    def test_an_exported_model_loads(self) -> None:
        theirs, ids = stock(num_hidden_layers=1), batch()["input_ids"]
        for more in {}, {"attention_mask": padding((0, 16), (0, 11))}:
            inputs, file = {"input_ids": ids, "use_cache": False, **more}, io.BytesIO()
            torch.export.save(torch.export.export(converted(theirs), (), inputs), file)
            file.seek(0)
            found = torch.export.load(file).module()(**inputs)
            self.assert_close(found.logits, theirs(**inputs).logits, 1e-4)


class Identity(Converted):
    def test_it_stays_the_same_model(self) -> None:
        theirs = stock()
        ours = copy.deepcopy(theirs)
        parameters = list(ours.parameters())
        self.assertIs(te.convert_model(te.convert_model(ours)), ours)
        self.assertEqual(list(map(id, ours.parameters())), list(map(id, parameters)))
        self.assertEqual(inspect.signature(ours.forward), inspect.signature(theirs.forward))
        for twin in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
            self.assert_trains_alike(twin, theirs, batch())

        with tempfile.TemporaryDirectory() as folder:
            ours.save_pretrained(folder)
            loaded = transformers.AutoModelForCausalLM.from_pretrained(folder)
        self.assertEqual(loaded.config.architectures, ["LlamaForCausalLM"])
        torch.testing.assert_close(loaded.state_dict(), theirs.state_dict(), check_device=False)

    def test_converting_again_turns_the_fused_loss_off_and_on(self) -> None:
        ours = converted(stock())
        self.assertIsNotNone(te.convert_model(ours, fused_loss=False)(**batch()).logits)
        self.assertIsNone(te.convert_model(ours)(**batch()).logits)

    def test_only_what_can_run_fused_is_reported_so(self) -> None:
        class Decoder(transformers.LlamaModel):  # type: ignore[misc]
            pass

        subclassed, wrapped, both = stock(), stock(), stock("gpt2")
        subclassed.model = Decoder(subclassed.config).to(DEVICE)
        for module in wrapped, both, both.transformer:
            module.forward = module.forward  # as accelerate's prepare() replaces it
        self.assertEqual(
            [te.conversion_report(te.convert_model(m)).fused for m in (subclassed, wrapped, both)],
            [["lm_head"], ["model.layers.0", "model.layers.1"], []],
        )

    def test_loading_weights_drops_the_old_scales(self) -> None:
        theirs = stock()
        ours = converted(theirs)
        ours.load_state_dict({name: x / 50 for name, x in theirs.state_dict().items()})
        step(ours, batch(), DELAYED)
        ours.load_state_dict(theirs.state_dict())
        self.assert_trains_alike(ours, theirs, batch(), fp8=DELAYED)
