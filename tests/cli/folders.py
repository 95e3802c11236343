"""The models that fixtures/make_models.py wrote, and safetensors files as lists of numbers."""

import json
import math
import shutil
import struct
from pathlib import Path
from typing import Any

from harness import CommandTest, Line

FIXTURES = Path(__file__).resolve().parent / "fixtures"
WEIGHTS, INDEX = "model/model.safetensors", "model/model.safetensors.index.json"

Tensors = dict[str, tuple[list[int], list[float]]]


def e4m3(code: int) -> float:
    exponent, fraction = code >> 3 & 15, code & 7
    size = fraction / 2**9 if exponent == 0 else (8 + fraction) * 2.0 ** (exponent - 10)
    return -size if code > 127 else size


def read_header(path: Path) -> dict[str, Line]:
    contents = path.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header: dict[str, Line] = json.loads(contents[8:start])
    header.pop("__metadata__", None)
    for entry in header.values():
        entry["bytes"] = contents[start:][slice(*entry["data_offsets"])]
    return header


def read_tensors(path: Path) -> Tensors:
    tensors = {}
    for name, entry in read_header(path).items():
        data, dtype, count = entry["bytes"], entry["dtype"], math.prod(entry["shape"])
        if dtype == "BF16":
            data = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2))
        letter = {"F16": "e", "I32": "I", "F8_E4M3": "B"}.get(dtype, "f")
        values = list(struct.unpack(f"<{count}{letter}", data))
        tensors[name] = (entry["shape"], [e4m3(v) for v in values] if letter == "B" else values)
    return tensors


def safetensors(tensors: Tensors, dtype: str = "F32") -> bytes:
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        skipped = 2 if dtype == "BF16" else 0
        packed = b"".join(
            struct.pack("<e" if dtype == "F16" else "<f", v)[skipped:] for v in values
        )
        offsets = [len(data), len(data) + len(packed)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += packed
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


class FolderTest(CommandTest):
    """Has a copy of the family's folder as model/, and its text, with CRLF, as text.txt."""

    family = "gpt2"

    def setUp(self) -> None:
        super().setUp()
        self.expected = json.loads((FIXTURES / f"{self.family}.json").read_text())
        self.weights = read_tensors(FIXTURES / self.family / "model.safetensors")
        shutil.copytree(FIXTURES / self.family, self.folder / "model")
        self.write("text.txt", self.expected["text"].replace("\n", "\r\n").encode())

    def edit(self, name: str, *way: str | int, **changes: Any) -> None:
        """Writes the fixture's JSON file, with changes to the object at the end of `way`."""
        part = whole = json.loads((FIXTURES / self.family / name).read_bytes())
        for step in way:
            part = part[step]
        part.update(changes)
        self.write(f"model/{name}", json.dumps(whole).encode())

    def write_ids(self, ids: list[int]) -> str:
        return self.write("ids.u16", struct.pack(f"<{len(ids)}H", *ids))

    def shard(self) -> dict[str, str]:
        """Replaces the weights with an F16 shard and a BF16 one, and returns the index's map."""
        (self.folder / WEIGHTS).unlink()
        tensors = list(self.weights.items())
        places: dict[str, str] = {}
        for dtype, part in ("F16", dict(tensors[::2])), ("BF16", dict(tensors[1::2])):
            self.write(f"model/{dtype}.safetensors", safetensors(part, dtype))
            places |= dict.fromkeys(part, f"{dtype}.safetensors")
        self.write(INDEX, json.dumps({"weight_map": places}).encode())
        return places

    def evaluate(self, data: str = "text.txt", precision: str = "fp32", *more: str) -> Line:
        flags = ["--data", data, "--precision", precision, *more]
        return self.lines("eval", "--model=model", *flags)[-1]

    def loss_of(self, folder: str, *flags: str) -> float:
        return float(self.lines("eval", "--model", folder, "--data=text.txt", *flags)[-1]["loss"])

    def assert_loss_is_right(self) -> None:
        self.assertAlmostEqual(self.evaluate()["loss"], self.expected["loss"], delta=1e-5)

    def assert_eval_rejects(self, cause: str, data: str = "text.txt") -> None:
        self.assert_rejects(cause, "eval", "--model=model", "--data", data)
