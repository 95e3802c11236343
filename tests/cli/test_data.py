"""What a run says of its data, and how it gets past awkward parts of it."""

import array
import json
from pathlib import Path

from harness import CommandTest

FIXTURES = Path(__file__).resolve().parent / "fixtures"
IDS = [(7 * i * i + i // 3) % 90 for i in range(400)]
SHAPE = b'{"width": 32, "heads": 1, "layers": 1, "hidden": 32, "seq": 8, "batch": 2}'


class Data(CommandTest):
    def setUp(self) -> None:
        super().setUp()
        self.train = ("train", "--config", self.write("shape.json", SHAPE), "--steps=1")

    def write_ids(self, name: str, code: str, ids: list[int] = IDS) -> str:
        return self.write(name, array.array(code, ids).tobytes())

    def test_every_inferred_width_is_reported(self) -> None:
        a, b, c = (self.write_ids(f"{code}.bin", code) for code in "HqI")
        _, errors = self.octile(*self.train, "--data", a, b, "--val-data", c, "--out=run")
        self.assertIn("800 uint16 and int64 tokens", errors)
        errors += self.octile("eval", "--model=run", "--data", self.write_ids("e.bin", "q"))[1]
        for part in "H.bin' as uint16", "q.bin' as int64", "I.bin' as uint32", "e.bin' as int64":
            self.assertIn(part, errors)

    def test_ids_that_are_wider_than_their_name_says_are_noticed(self) -> None:
        self.assert_rejects(".bin for int64", *self.train, "--data", self.write_ids("a.dat", "q"))
        for name, code, held in (
            ("a.u16", "I", "uint32"),
            ("a.u16", "q", "int64"),
            ("a.u32", "q", "int64"),
        ):
            _, errors = self.octile(*self.train, "--data", self.write_ids(name, code))
            self.assertIn(f"seems to hold {held} ids", errors)
        right = (self.write_ids("a.u16", "H"), self.write_ids("a.u32", "I"))
        self.assertNotIn("seems to hold", self.octile(*self.train, "--data", *right)[1])

    def test_a_bad_id_is_shown_as_it_was_written(self) -> None:
        for code, bad, cause in (
            ("q", -100, "id -100 at position 400"),
            ("q", 2**40, f"id {2**40} at position 400"),
            ("i", -100, "-100 is negative"),
        ):
            data = self.write_ids("a.bin", code, [*IDS, bad])
            self.assert_rejects(cause, *self.train, "--data", data)

    def test_the_end_of_a_document_is_named_and_looked_for(self) -> None:
        start = ("train", f"--init={FIXTURES}/gpt2", "--steps=1", "--batch=1", "--seq=8")
        for end, is_missing in (b"<|endoftext|>", False), (b"", True):
            data = self.write("a.txt", (b"To be or not" + end) * 40)
            _, errors = self.octile(*start, "--data", data, "--documents")
            self.assertIn("a document ends with '<|endoftext|>' (id ", errors)
            self.assertEqual("not found in 'a.txt'" in errors, is_missing)

    def test_documents_beyond_a_windows_room_are_not_scored(self) -> None:
        fitting = [token for first in IDS[:128] for token in (first + 1, 0)]
        flags = ("--documents", "--document-end=0", "--seq=320", "--precision=fp32", "--lr=0")
        losses = []
        # End tokens in a row add no document, and nothing to score.
        for rest, notices in ([5, 0] * 32, 1), ([0] * 64, 0):
            data = self.write_ids("a.u16", "H", [*fitting, *rest, 0])
            output, errors = self.octile(
                *self.train, *flags, "--data", data, "--val-data", data, "--json"
            )
            self.assertEqual(errors.count("holds 160 documents"), notices)
            summary = json.loads(output.splitlines()[-1])
            losses += [summary["final_loss"], summary["validation_loss"]]
        self.assertLess(max(losses) - min(losses), 1e-5)
