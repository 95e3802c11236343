"""Two CPU ranks under DDP and FSDP2, against one rank with the doubled batch."""

import tempfile
import unittest
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard

import octile.pytorch as te
from twins import DELAYED, error_of, randomized

RANKS, STEPS = 2, 3


def wrap(model: Any, engine: str) -> Any:
    if engine == "ddp":
        return nn.parallel.DistributedDataParallel(model)
    if engine == "fsdp":
        mesh = dist.device_mesh.init_device_mesh("cpu", (RANKS,))
        for part in (*model, model):
            fully_shard(part, mesh=mesh)
    return model


def train(engine: str, fp8: bool, rows: slice) -> dict[str, Tensor]:
    """How far the weights have moved, and the scaling state."""
    torch.manual_seed(0)
    options: dict[str, Any] = {
        "hidden_dropout": 0,
        "attention_dropout": 0,
        "attn_input_format": "bshd",
    }
    layers = (te.TransformerLayer(32, 48, 2, device="cpu", **options) for _ in range(2))
    model = randomized(nn.Sequential(*layers))
    start = nn.utils.parameters_to_vector(model.parameters()).detach()
    wrapped = wrap(model, engine)
    optimizer = torch.optim.SGD(wrapped.parameters(), 0.01)
    for x in torch.randn(STEPS, 2 * RANKS, 16, 32):
        with torch.autocast("cpu", enabled=fp8), te.autocast(fp8, recipe=DELAYED):
            y = wrapped(x[rows])
        y.float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    whole = [p.full_tensor() if engine == "fsdp" else p for p in model.parameters()]
    result = {"moved": nn.utils.parameters_to_vector(whole).detach() - start}
    if fp8:
        metas = [layer.layernorm_mlp.fp8_meta for layer in model]
        for side in ("scaling_fwd", "scaling_bwd"):
            result[side] = torch.cat([meta[side].scale for meta in metas])
    return result


def run_rank(rank: int, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=RANKS)
    rows = slice(2 * rank, 2 * rank + 2)
    results = {(e, fp8): train(e, fp8, rows) for e in ("ddp", "fsdp") for fp8 in (False, True)}
    torch.save(results, Path(folder, str(rank)))
    dist.destroy_process_group()


class Ranks(unittest.TestCase):
    def test_two_equal_one_and_hold_the_same_scales(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(run_rank, (folder,), RANKS)
            first, second = (torch.load(Path(folder, str(rank))) for rank in range(RANKS))
        alone = {fp8: train("none", fp8, slice(None)) for fp8 in (False, True)}
        for (engine, fp8), result in first.items():
            with self.subTest(engine=engine, fp8=fp8):
                for name, value in result.items():
                    self.assertTrue(torch.equal(value, second[engine, fp8][name]), name)
                # The first step's scales are each rank's own, so FP8 rounds differently.
                self.assertLess(
                    error_of(result["moved"], alone[fp8]["moved"]), 0.1 if fp8 else 1e-4
                )
                if fp8:
                    self.assertLess(
                        error_of(result["scaling_fwd"], alone[fp8]["scaling_fwd"]), 0.05
                    )
                    # A rank's loss is the mean of half as many terms.
                    self.assertLess(
                        error_of(2 * result["scaling_bwd"], alone[fp8]["scaling_bwd"]), 0.15
                    )
