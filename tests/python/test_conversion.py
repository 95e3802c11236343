"""convert_linears, and converted models in the hands of PyTorch, transformers and PEFT."""

import copy
import pickle
import tempfile
import warnings
from typing import Any

import peft
import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn
from torch.distributed.checkpoint.state_dict import get_model_state_dict, set_model_state_dict

import octile.pytorch as te
from twins import DELAYED, DEVICE, TwinTest, error_of, random

SIZES: dict[str, Any] = {
    "hidden_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 48,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def net() -> Any:
    return nn.Sequential(nn.Linear(37, 21), nn.Tanh(), nn.Linear(21, 5, bias=False)).to(DEVICE)


def hub_model(config: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_config(config).to(DEVICE)


def llama(**changes: Any) -> Any:
    return hub_model(transformers.LlamaConfig(intermediate_size=48, **SIZES, **changes))


def tokens() -> torch.Tensor:
    return torch.arange(12, device=DEVICE).view(2, 6)


def trained(model: Any) -> Any:
    with te.autocast(recipe=DELAYED):
        model(random(9, 37)).sum().backward()
    return model


class Replacing(TwinTest):
    def test_it_keeps_the_parameters_and_obeys_the_filter(self) -> None:
        shared = nn.Linear(37, 37, bias=False)
        model: Any = nn.Sequential(
            shared, nn.Sequential(shared, nn.Linear(37, 21)), nn.Linear(21, 3)
        )
        x, parameters = random(33, 37), list(model.to(DEVICE).parameters())
        expected, generator = model(x), torch.get_rng_state()
        self.assertIs(te.convert_linears(model, lambda _, layer: layer.out_features > 3), model)
        self.assertTrue(torch.equal(torch.get_rng_state(), generator))
        for layer in (model[0], model[1][1]):
            self.assertIsInstance(layer, te.Linear)
            self.assertIsInstance(layer, nn.Linear)
        self.assertEqual([type(shared), type(model[2])], [nn.Linear] * 2)
        self.assertIs(model[0], model[1][0])
        self.assertEqual(list(map(id, model.parameters())), list(map(id, parameters)))
        self.assert_close(model(x), expected, 1e-5)

    def test_hooks_and_their_handles_still_work(self) -> None:
        model, x = net(), random(9, 37)
        plain = model(x)
        handle = model[2].register_forward_hook(lambda layer, inputs, y: 2 * y)
        te.convert_linears(model)
        self.assert_close(model(x), 2 * plain, 1e-5)
        handle.remove()
        self.assert_close(model(x), plain, 1e-5)

    def test_it_follows_parameters_that_are_swapped_in(self) -> None:
        layer, x = te.convert_linears(net())[2], random(9, 21)
        layer.weight, layer.bias = nn.Parameter(random(8, 21)), nn.Parameter(random(8))
        self.assert_close(layer(input=x), x @ layer.weight.T + layer.bias, 1e-5)

    def test_nested_tensors(self) -> None:
        theirs, parts = net()[0], [random(3, 37), random(5, 37)]
        ours = te.convert_linears(copy.deepcopy(theirs))
        expected = theirs(torch.cat(parts))
        gradients = torch.autograd.grad(expected.square().sum(), theirs.parameters())
        for layout in torch.jagged, torch.strided:
            with self.subTest(layout), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that the strided layout is a prototype
                x = torch.nested.nested_tensor(parts, layout=layout)
                y = ours(x)
                if layout == torch.jagged:  # or else it could not be added to a residual
                    self.assertEqual(y.shape[1], x.shape[1])
                self.assert_close(y.unbind(), expected.split([3, 5]), 1e-5)
                loss = torch.cat(y.unbind()).square().sum()
                self.assert_close(torch.autograd.grad(loss, ours.parameters()), gradients, 1e-5)

    def test_tracers_that_it_lacks_are_named(self) -> None:
        for tracer in torch.fx.symbolic_trace, torch.jit.script:
            with self.assertRaisesRegex(NotImplementedError, tracer.__name__):
                tracer(te.convert_linears(net()))

    def test_a_model_on_the_meta_device_starts_as_the_stock_one_does(self) -> None:
        weights = []
        for model in (net().to("meta"), te.convert_linears(net().to("meta"))):
            model.to_empty(device=DEVICE)
            torch.manual_seed(1)
            for layer in (model[0], model[2]):
                layer.reset_parameters()
            weights.append(nn.utils.parameters_to_vector(model.parameters()))
        self.assertTrue(torch.equal(*weights))


class Reports(TwinTest):
    def test_a_llama_converts_without_a_warning(self) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            model = te.convert_linears(llama(), lambda name, _: name != "lm_head")
        report = te.conversion_report(model)
        self.assertEqual((len(report.converted), list(report.left)), (14, ["lm_head"]))
        self.assertIn("model.layers.*.mlp.up_proj (2): converted", str(report))

    def test_other_matrices_are_named(self) -> None:
        experts = transformers.Qwen3MoeConfig(
            **SIZES, num_key_value_heads=1, num_experts=2, moe_intermediate_size=16
        )
        replaced = net()
        replaced[0].forward = torch.relu
        for model, words in (
            (hub_model(experts), r"mlp\.experts \(2\): Qwen3MoeExperts"),
            (hub_model(transformers.GPT2Config(**SIZES)), r"c_attn \(2\): Conv1D"),
            (nn.MultiheadAttention(8, 1), "out_proj: .* a subclass"),
            (net().double(), "float64"),
            (nn.Sequential(nn.LazyLinear(4)), "0: LazyLinear, .* call it before converting"),
            (replaced, r"0: .*forward\(\) was replaced"),
        ):
            with self.subTest(words), self.assert_warns(words):
                te.convert_linears(model)


class Checkpoints(TwinTest):
    def assert_same_weights(self, ours: Any, theirs: Any) -> None:
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)

    def test_stock_and_converted_load_into_each_other(self) -> None:
        def directly(source: Any, target: Any) -> None:
            target.load_state_dict(source.state_dict())

        def distributed(source: Any, target: Any) -> None:
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that there is one rank
                dcp.save(get_model_state_dict(source), checkpoint_id=folder)
                dcp.load(state := get_model_state_dict(target), checkpoint_id=folder)
            set_model_state_dict(target, state)

        for load in (directly, distributed):
            for order in (1, -1):
                with self.subTest(load=load.__name__, order=order):
                    pair = [net(), trained(te.convert_linears(net()))][::order]
                    load(*pair)
                    self.assert_same_weights(*pair)

    def test_scales_that_a_checkpoint_holds_are_taken(self) -> None:
        layers = te.Linear(37, 21), nn.Tanh(), te.Linear(21, 5, bias=False)
        source: Any = trained(nn.Sequential(*layers))
        target: Any = te.convert_linears(net())
        target.load_state_dict(source.state_dict())
        for model in (target, copy.deepcopy(target), pickle.loads(pickle.dumps(target))):
            self.assertTrue(torch.equal(model[2].get_extra_state(), source[2].get_extra_state()))
        target.load_state_dict(net().state_dict())
        self.assertFalse(target[2].get_extra_state().any())


class Transformers(TwinTest):
    def test_it_initialises_converted_layers(self) -> None:
        model = te.convert_linears(llama(initializer_range=0.5).to("meta")).to_empty(device=DEVICE)
        weight = model.get_parameter("model.layers.0.mlp.up_proj.weight")
        nn.init.zeros_(weight)
        model.apply(model._init_weights)
        self.assertAlmostEqual(weight.std().item(), 0.5, delta=0.05)

    def test_it_takes_none_of_our_weights_for_a_norms_gain(self) -> None:
        model = llama()
        parts: Any = [te.LayerNormLinear(8, 8), te.RMSNorm(8, zero_centered_gamma=True)]
        before = [part.weight.clone() for part in parts]
        model.model.more = nn.ModuleList(parts)
        model.initialize_weights()
        self.assert_close([part.weight for part in parts], before)

    def test_the_vocabulary_can_grow(self) -> None:
        for tied in (False, True):
            with self.subTest(tied=tied):
                model: Any = te.convert_linears(llama(tie_word_embeddings=tied))
                before = model(tokens()).logits
                model.resize_token_embeddings(53, mean_resizing=False)
                after = model(tokens()).logits
                self.assertEqual(after.shape[-1], 53)
                self.assert_close(after[..., :48], before, 1e-5)
                self.assertEqual(model.lm_head.weight is model.model.embed_tokens.weight, tied)


class Adapters(TwinTest):
    def test_lora_before_or_after_converting(self) -> None:
        def adapt(model: Any) -> Any:
            torch.manual_seed(1)
            config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
            return peft.get_peft_model(model, config)

        def adapter_gradient(model: Any) -> torch.Tensor:
            with te.autocast(recipe=DELAYED):
                model(tokens(), labels=tokens()).loss.backward()
            return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])

        base = llama(initializer_range=0.2)
        stock = adapt(copy.deepcopy(base))
        expected = adapter_gradient(stock)
        for order, model in {
            "before": te.convert_linears(adapt(copy.deepcopy(base))),
            "after": adapt(te.convert_linears(copy.deepcopy(base))),
        }.items():
            with self.subTest(order):
                report = te.conversion_report(model)
                self.assertEqual((len(report.converted), len(report.left)), (15, 28))
                self.assertTrue(all(".lora_" in name for name in report.left))
                self.assertEqual(*(list(peft.get_peft_model_state_dict(m)) for m in (model, stock)))
                self.assertTrue(0.01 < error_of(adapter_gradient(model), expected) < 0.5)
                merged = model.merge_and_unload()
                self.assert_close(merged(tokens()).logits, stock(tokens()).logits, 1e-4)
