"""A packed batch has the loss and the gradients of its documents, each run on its own."""

import array
import itertools
from typing import Any

import torch
from safetensors.torch import load_file

from hub_models import WINDOW, FolderTest, make_model

END = 5
LENGTHS = (13, 2, 21, 1, 12)  # each ends with END, but the last


class Documents(FolderTest):
    def setUp(self) -> None:
        super().setUp()
        ids = iter(END + 1 if token == END else token for token in self.ids)
        self.documents = [[*itertools.islice(ids, length - 1), END] for length in LENGTHS]
        self.documents[-1][-1] = 9
        tokens = itertools.chain(*self.documents)
        (self.folder / "ids.u16").write_bytes(array.array("H", tokens).tobytes())
        self.data = ["--data=ids.u16", "--val-data=ids.u16", f"--seq={sum(LENGTHS) - 1}"]

    def loss_one_by_one(self, model: Any) -> Any:
        losses = [
            torch.nn.functional.cross_entropy(
                model(tokens[None, :-1]).logits[0], tokens[1:], reduction="none"
            )
            for tokens in map(torch.tensor, self.documents)
            if len(tokens) > 1
        ]
        return torch.cat(losses).mean()

    def test_loss_and_gradients(self) -> None:
        cases: list[tuple[str, dict[str, Any], str]] = [
            ("mistral", {"sliding_window": WINDOW}, "token"),
            ("gpt2", {"tie_word_embeddings": False}, "position"),
        ]
        for model_type, options, table in cases:
            model = make_model(model_type, eos_token_id=END, **options)
            model.save_pretrained(self.folder / model_type)
            wanted = self.loss_one_by_one(model)
            wanted.backward()
            own = model.transformer.wpe if table == "position" else model.get_input_embeddings()

            for precision, tolerance in ("fp32", 1e-3), ("fp8", 0.35):
                out = f"{model_type}-{precision}"
                flags = ["--documents", "--steps=1", "--lr=0", "--clip=0", "--precision", precision]
                run = self.octile(
                    *("train", "--init", model_type, *self.data, *flags, "--out", out),
                    *("--batch=2", "--accumulate=2"),
                )
                for loss in "first_loss", "validation_loss":
                    self.assertAlmostEqual(run[loss], wanted.item(), delta=tolerance / 10)
                moments = load_file(self.folder / run["checkpoint"] / "optimizer.safetensors")
                found = moments[f"optimizer.first_moment.{table}_embedding.weight"] / (1 - 0.9)
                error = (found - own.weight.grad).norm() / own.weight.grad.norm()
                self.assertLess(float(error), tolerance, out)

    def test_a_captured_step_follows_the_documents(self) -> None:
        """At a rate of 0, each step's loss depends only on its own windows."""
        make_model("llama", eos_token_id=END).save_pretrained(self.folder / "model")
        flags = ["--documents", "--seq=16", "--batch=2", "--lr=0", "--precision=fp32"]
        start = ["train", "--init=model", *self.data[:2], *flags]
        replayed = self.octile(*start, "--steps=6")["final_loss"]
        self.octile(*start, "--steps=5", "--out=run")
        eager = self.octile("train", "--resume=run", "--steps=6")["final_loss"]
        self.assertAlmostEqual(replayed, eager, delta=1e-5)

    def test_the_end_token_must_be_known(self) -> None:
        make_model("llama").save_pretrained(self.folder / "model")
        start = ["train", "--init=model", *self.data, "--steps=1"]
        self.octile(*start, "--documents", status=2)
        self.assertIn("give --document-end", self.notices)
        self.octile(*start, f"--document-end={END}", status=2)
        self.assertIn("--document-end needs --documents", self.notices)
        self.octile(*start, "--documents", f"--document-end={END}")
