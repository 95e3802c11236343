"""Libraries that import Transformer Engine themselves train, save and resume on Octile.

test_clients.py runs this as a process of its own, since the alias cannot be undone.
"""

import importlib.metadata
import operator
import tempfile
import unittest
from typing import Any

import torch
from torch import Tensor, nn

import octile
import octile.pytorch as te
from octile.common.recipe import Float8CurrentScaling
from twins import DEVICE, TwinTest

STEPS = 3  # before the checkpoint, and again after it
BATCHES = torch.randn(2 * STEPS, 16, 32, generator=torch.Generator().manual_seed(0))


def setUpModule() -> None:
    if not octile.install_as_transformer_engine(force=True):
        raise RuntimeError("the alias was not installed")


def new_model(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    return nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32))


def loss_of(model: nn.Module, x: Tensor) -> Tensor:
    return (model(x).float() - 1).square().mean()


class Clients(TwinTest):
    def assert_resumed(self, model: Any, resumed: Any, losses: list[float]) -> None:
        self.assertLess(losses[2 * STEPS - 1], 0.7 * losses[0])
        self.assertIsInstance(model[1], te.Linear)
        self.assertEqual(int(model[1].fp8_meta["scaling_bwd"].amax_history.count_nonzero()), 6)
        self.assert_close(resumed.state_dict().values(), model.state_dict().values())

    def test_the_alias_is_octile_itself(self) -> None:
        alias = importlib.import_module("transformer_engine")
        self.assertIs(alias.pytorch, te)
        self.assertIs(importlib.import_module("transformer_engine.pytorch.fp8"), te.fp8)
        self.assertEqual(te.__spec__.name, "octile.pytorch")
        self.assertEqual(importlib.metadata.version("transformer-engine"), alias.__version__)
        with self.assertRaisesRegex(ImportError, "Octile lacks .*pytorch.ops"):
            importlib.import_module("transformer_engine.pytorch.ops")

    def test_accelerate(self) -> None:
        from accelerate import Accelerator
        from accelerate.state import AcceleratorState
        from accelerate.utils import TERecipeKwargs

        self.addCleanup(AcceleratorState._reset_state, True)  # which the process shares

        def prepared(seed: int) -> tuple[Any, ...]:
            accelerator = Accelerator(mixed_precision="fp8", kwargs_handlers=[TERecipeKwargs()])
            model = new_model(seed)
            optimizer = te.optimizers.FusedAdam(model.parameters(), 0.01)
            return accelerator, *accelerator.prepare(model, optimizer)

        def train(batches: Tensor, accelerator: Any, model: Any, optimizer: Any) -> None:
            for x in batches.to(DEVICE):
                loss = loss_of(model, x)
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
                losses.append(loss.item())

        losses: list[float] = []
        first, second = prepared(0), prepared(1)
        with tempfile.TemporaryDirectory() as folder:
            train(BATCHES[:STEPS], *first)
            first[0].save_state(folder)
            second[0].load_state(folder)
        for run in (first, second):
            train(BATCHES[STEPS:], *run)
        self.assert_resumed(first[1], second[1], losses)

    def test_trainer_with_peft(self) -> None:
        import peft
        import transformers

        ids = torch.arange(16)
        examples = [{"input_ids": ids.roll(i), "labels": ids.roll(i)} for i in range(2)]
        config = transformers.LlamaConfig(
            vocab_size=16,
            hidden_size=32,
            intermediate_size=48,
            num_hidden_layers=1,
            num_attention_heads=2,
            initializer_range=0.2,
        )

        def fit(folder: str, checkpoint: str | None = None) -> tuple[Any, list[float]]:
            torch.manual_seed(0)
            base = te.convert_linears(transformers.LlamaForCausalLM(config))
            adapters = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
            model = peft.get_peft_model(base, adapters)
            arguments = transformers.TrainingArguments(
                folder,
                max_steps=2 * STEPS,
                save_steps=STEPS,
                logging_steps=1,
                learning_rate=0.02,
                disable_tqdm=True,
            )
            trainer = transformers.Trainer(model, arguments, train_dataset=examples)
            with te.autocast(recipe=Float8CurrentScaling()):  # an adapter's file holds no scales
                trainer.train(checkpoint)
            return model, [row["loss"] for row in trainer.state.log_history if "loss" in row]

        with tempfile.TemporaryDirectory() as folder:
            straight, losses = fit(folder)
            resumed, _ = fit(folder, f"{folder}/checkpoint-{STEPS}")
        self.assertLess(losses[-1], 0.7 * losses[0])
        used = straight.base_model.model.model.layers[0].mlp.up_proj.base_layer.fp8_meta["recipe"]
        self.assertEqual(used, Float8CurrentScaling())
        self.assert_close(resumed.state_dict().values(), straight.state_dict().values())

    def test_what_megatron_core_reads_on_import(self) -> None:
        for path, names in {
            "_torch": "DType.kFloat8E4M3",
            ".pytorch.distributed": "activation_recompute_forward",
            ".pytorch.fp8": "FP8GlobalStateManager.quantization_state.autocast_depth",
            ".pytorch.optimizers": "FusedSGD",
            ".pytorch.router": "fused_moe_aux_loss",
        }.items():
            module = importlib.import_module("transformer_engine" + path)
            self.assertIsNotNone(operator.attrgetter(names)(module))
        for path, name in {
            "quantized_tensor": "QuantizedTensor",
            "tensor.mxfp8_tensor": "MXFP8Tensor",
        }.items():
            kind = getattr(importlib.import_module(f"transformer_engine.pytorch.{path}"), name)
            self.assertNotIsInstance(te.Linear(8, 8).weight, kind)
            with self.assertRaisesRegex(NotImplementedError, name):
                kind()

    def test_lightning(self) -> None:
        import lightning
        from lightning.pytorch.plugins import TransformerEnginePrecision
        from lightning.pytorch.plugins.environments import LightningEnvironment

        class Task(lightning.LightningModule):  # type: ignore[misc]
            def __init__(self, seed: int) -> None:
                super().__init__()
                self.model = new_model(seed)

            def training_step(self, _: object) -> Tensor:
                loss = loss_of(self.model, BATCHES[self.global_step].to(self.device))
                losses.append(loss.item())
                return loss

            def configure_optimizers(self) -> torch.optim.Optimizer:
                return torch.optim.AdamW(self.parameters(), 0.01)

        def fit(task: Task, steps: int, checkpoint: str | None = None) -> Any:
            precision = TransformerEnginePrecision(weights_dtype=torch.bfloat16)
            if checkpoint:  # which Lightning would load before it replaces the layers
                precision.convert_module(task)
            trainer = lightning.Trainer(
                plugins=[precision, LightningEnvironment()],  # or else it probes for MPI
                accelerator=DEVICE,
                devices=1,
                max_steps=steps,
                barebones=True,
            )
            trainer.fit(task, [0], ckpt_path=checkpoint)
            return trainer

        losses: list[float] = []
        straight, resumed = Task(0), Task(1)
        fit(straight, 2 * STEPS)
        with tempfile.TemporaryDirectory() as folder:
            fit(Task(0), STEPS).save_checkpoint(f"{folder}/last.ckpt")
            fit(resumed, 2 * STEPS, f"{folder}/last.ckpt")
        self.assert_resumed(straight.model, resumed.model, losses)

        own = nn.Sequential(te.Linear(16, 16), nn.Linear(16, 16))  # a mixed model is left alone
        TransformerEnginePrecision(weights_dtype=torch.bfloat16).convert_module(own)
        self.assertIs(type(own[1]), nn.Linear)


if __name__ == "__main__":
    unittest.main()
