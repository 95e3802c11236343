"""Frozen weights that are held in FP8 alone."""

import copy
import io
from typing import Any

import peft
import torch
import transformers
from torch import Tensor, nn

import octile.pytorch as te
from twins import DEVICE, PRECISIONS, TwinTest, error_of, random, randomized

BF16 = torch.bfloat16


def stock(dtype: Any = BF16) -> Any:
    model = nn.Sequential(nn.Linear(37, 64), nn.Tanh(), nn.Linear(64, 48, bias=False))
    return randomized(model).to(DEVICE, dtype).requires_grad_(False)


def held(model: Any) -> Any:
    return te.quantize_frozen(te.convert_linears(copy.deepcopy(model)))


def both_passes(model: Any, x: Tensor, recipe: Any = None) -> list[Tensor]:
    with te.autocast(recipe is not None, recipe=recipe):
        y = model(x)
    return [y, *torch.autograd.grad(y.float().square().sum(), x)]


def stored_bytes(value: Any) -> int:
    torch.save(value, file := io.BytesIO())
    return len(file.getvalue())


class HeldInFp8(TwinTest):
    def test_it_computes_what_its_rounded_weights_do(self) -> None:
        for name, (dtype, recipe, _, most) in PRECISIONS.items():
            twin = stock(dtype)
            model, x = held(twin), random(9, 37, dtype=dtype).requires_grad_()
            self.assertTrue(0.015 < error_of(model[0].weight, twin[0].weight) < 0.04)
            twin.load_state_dict(model.state_dict())
            for _ in range(2):
                with self.subTest(name):
                    self.assert_close(both_passes(model, x, recipe), both_passes(twin, x), most)

    def test_it_takes_a_byte_for_each_weight_and_saves_no_copy(self) -> None:
        model = held(nn.Linear(512, 256, False, DEVICE, BF16).requires_grad_(False))
        self.assertAlmostEqual(stored_bytes(model.weight) / (512 * 256), 1, delta=0.05)
        for in_fp8 in False, True:
            saved: list[Tensor] = []
            hooks = torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None)
            with hooks, te.autocast(in_fp8):
                model(random(300, 512, dtype=BF16).requires_grad_())
            self.assertLess(sum(x.nbytes for x in saved if x is not model.weight), 4096)

    def test_checkpoints_are_plain_and_load_both_ways(self) -> None:
        model, other = held(stock()), stock()
        model.load_state_dict(other.state_dict())
        state = model.state_dict()
        self.assertEqual({type(value) for value in state.values()}, {Tensor})
        self.assertLess(error_of(state["2.weight"], other[2].weight), 0.04)
        model.load_state_dict(state)
        self.assertTrue(torch.equal(model.state_dict()["2.weight"], state["2.weight"]))

    def test_it_follows_copies_casts_and_compilers(self) -> None:
        model, x = held(stock()), random(9, 37).requires_grad_()
        wide = copy.deepcopy(model).float()
        self.assertEqual(
            (type(wide[0].weight), wide[0].weight.dtype), (type(model[0].weight), x.dtype)
        )
        self.assertEqual(error_of(wide[0].weight, model[0].weight), 0)
        graph = torch.compile(wide, fullgraph=True, backend="aot_eager")
        self.assert_close(both_passes(graph, x), both_passes(wide, x))

    def test_adapters_train_on_it(self) -> None:
        sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
        config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=50)
        lora = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
        twin = peft.get_peft_model(transformers.LlamaForCausalLM(config), lora).to(DEVICE)
        model = te.quantize_frozen(te.convert_model(copy.deepcopy(twin)))
        twin.load_state_dict(model.state_dict())
        self.assertEqual(te.conversion_report(model).unfused, {})
        ids, results = torch.arange(24, device=DEVICE).view(2, 12), []
        for module in model, twin:
            trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
            results.append(torch.autograd.grad(module(ids, labels=ids).loss, trained))
        self.assert_close(results[0], results[1], 1e-3)

    def test_what_trains_or_is_tied_to_another_kind_of_module_stays(self) -> None:
        model = te.convert_linears(stock())
        model.append(te.LayerNorm([2, 24]).requires_grad_(False)).append(te.Linear(48, 8))
        model.table = nn.Embedding(48, 64)
        model.table.weight = model[2].weight
        te.quantize_frozen(model)
        changed = [name for name, p in model.named_parameters() if type(p) is not nn.Parameter]
        self.assertEqual(changed, ["0.weight"])

    def test_refusals(self) -> None:
        with self.assertRaisesRegex(ValueError, "convert and freeze"):
            te.quantize_frozen(stock())
        weight = held(stock())[0].weight
        zeros = torch.zeros(weight.shape, dtype=weight.dtype, device=weight.device)
        writes: list[Any] = [
            lambda: weight.mul_(2),
            lambda: weight.data.__setitem__(slice(None), 0),
            lambda: setattr(weight, "data", zeros),
            lambda: torch.neg(zeros, out=weight),
            lambda: torch._foreach_zero_([zeros, weight]),
        ]
        for write in writes:
            with self.assertRaisesRegex(NotImplementedError, "held in FP8"):
                write()
        weight.data = weight.clone().copy_(zeros)
        self.assertEqual(weight.abs().sum(), 0)
        model = te.convert_linears(stock())
        model[2].weight[0, 0] = torch.inf
        with self.assertRaisesRegex(ValueError, "not finite"):
            te.quantize_frozen(model)
        self.assertIs(type(model[0].weight), nn.Parameter)
