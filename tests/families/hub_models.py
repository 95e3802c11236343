"""Small models with random weights, as `transformers` makes them, and the built command."""

import array
import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

import torch
import transformers

OCTILE = os.environ.get("OCTILE", str(Path(__file__).resolve().parents[2] / "build" / "octile"))
VOCABULARY, WINDOW = 131, 7

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

COMMON: dict[str, Any] = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 96,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": 3,
}
GATED: dict[str, Any] = {"intermediate_size": 80, "num_key_value_heads": 2}


def make_model(model_type: str, **options: Any) -> Any:
    """Gains and biases are random too, or leaving one out would not show."""
    options = COMMON | ({} if model_type == "gpt2" else GATED) | options
    return randomized(transformers.AutoConfig.for_model(model_type, **options))


def randomized(config: Any) -> Any:
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(torch.randn_like(parameter), alpha=0.2)
            else:
                parameter.normal_(std=0.1)
    return model.eval()


def load(folder: Path, **options: Any) -> Any:
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        attn_implementation="eager",
        experts_implementation="eager",
        dtype=torch.float32,
        output_loading_info=True,
        **options,
    )
    assert not any(found.values()), found
    return model


def random_ids(count: int) -> list[int]:
    ids = torch.randint(VOCABULARY, (count,), generator=torch.Generator().manual_seed(1))
    ids[2] = COMMON["pad_token_id"]
    return list(ids.tolist())


def loss_of(model: Any, ids: list[int]) -> Any:
    tokens = torch.tensor(ids)
    return torch.nn.functional.cross_entropy(model(tokens[None, :-1]).logits[0], tokens[1:])


class FolderTest(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        self.ids = random_ids(49)
        (self.folder / "ids.u16").write_bytes(array.array("H", self.ids).tobytes())
        self.notices = ""

    def octile(self, *arguments: str, status: int = 0) -> Any:
        """The last line of its JSON."""
        lines = self.lines(*arguments, status=status)
        return lines[-1] if status == 0 else None

    def lines(self, *arguments: str, status: int = 0) -> list[Any]:
        """Its JSON. What it said besides is left in `notices`."""
        done = subprocess.run(
            [OCTILE, *arguments, "--json"],
            cwd=self.folder,
            env={"OCTILE_CACHE_DIR": str(self.folder / "cache"), **os.environ},
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.assertEqual(done.returncode, status, done.stderr)
        self.notices = done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()] if status == 0 else []

    def loss(self, model: str = "model", precision: str = "fp32") -> float:
        command = ["eval", "--model", model, "--data=ids.u16", "--precision", precision]
        return float(self.octile(*command)["loss"])

    def assert_same_loss(self, model: Any, folder: str = "model") -> None:
        with torch.no_grad():
            self.assertAlmostEqual(self.loss(folder), loss_of(model, self.ids).item(), delta=1e-4)

    def edit_config(self, *dropped: str, **changes: Any) -> None:
        path = self.folder / "model/config.json"
        config = json.loads(path.read_text()) | changes
        path.write_text(json.dumps({key: config[key] for key in config if key not in dropped}))
