"""Writes the tokens and the index of prepared data. docs/data.md has their format."""

import array
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO
from urllib.parse import unquote_to_bytes

from octile._data import BadRecord, InputError, printable
from octile._data.encoder import Encoder, Text
from octile._data.files import RecordFile
from octile._data.forms import has_empty_answer, parse
from octile._data.template import open_tokenizer

INDEX_ENTRY = struct.Struct("<qqIHH")
BATCH_CHARACTERS = 1 << 18


class Tally:
    """Counts the records that met one fate, and remembers the first."""

    def __init__(self, verb: str, kind: str) -> None:
        self._verb, self._kind, self._first = verb, kind, ""
        self.count = 0

    def add(self, reason: str) -> None:
        self._first = self._first or reason
        self.count += 1

    def notice(self) -> str:
        records = "record" if self.count == 1 else "records; the first"
        return f"{self._verb} {self.count} {self._kind} {records}: {self._first}"


class Preparation:
    """It holds one batch of records at a time."""

    def __init__(self, encoder: Encoder, skips: bool, shard: BinaryIO, index: BinaryIO) -> None:
        self._encoder, self._skips, self._shard, self._index = encoder, skips, shard, index
        self._unused_keys: set[str] = set()
        self.skipped, self._unanswered = Tally("skipped", "bad"), Tally("kept", "unanswered")
        self._notices: list[str] = []
        self.counts = dict.fromkeys(("examples", "tokens", "scored_tokens"), 0)

    def add(self, file: RecordFile, number: int, progress: Callable[[], None]) -> None:
        for batch in self._batches(file):
            encoded = self._encoder.encode([text for _, text in batch])
            for (line, text), tokens in zip(batch, encoded, strict=True):
                scored = sum(token >= 0 for token in tokens[1:])
                if not scored:
                    self._skip(f"{file.place(line)} leaves no token to predict")
                    continue
                for key, count in (
                    ("examples", 1),
                    ("tokens", len(tokens)),
                    ("scored_tokens", scored),
                ):
                    self.counts[key] += count
                self._shard.write(array.array("i", tokens))
                entry = self.counts["tokens"], line, number, file.has_rows, text.is_document
                self._index.write(INDEX_ENTRY.pack(*entry))
            progress()
        if file.title_rows:
            self._notices.append(f"the header is {file.place(file.title_rows + 1)}")

    def _batches(self, file: RecordFile) -> Iterator[list[tuple[int, Text]]]:
        batch, characters = [], 0
        for line, value in file:
            try:
                example, unused_keys = parse(value)
                text = self._encoder.spell(example)
            except BadRecord as error:
                self._skip(f"{file.place(line)} {error}")
                continue
            self._unused_keys |= unused_keys
            if has_empty_answer(example):
                self._unanswered.add(f"{file.place(line)} has an empty answer")
            if text.is_document and not text.parts[0].strip():
                continue
            batch.append((line, text))
            characters += 1 + sum(map(len, text.parts))
            if characters >= BATCH_CHARACTERS:
                yield batch
                batch, characters = [], 0
        if batch:
            yield batch

    def _skip(self, reason: str) -> None:
        if not self._skips:
            raise InputError(f"{reason} (or give --bad-records skip)")
        self.skipped.add(reason)

    def notices(self) -> list[str]:
        notices = self._notices + sorted(self._encoder.notices)
        if self._unused_keys:
            keys = ", ".join(sorted(self._unused_keys))
            notices.append(f"the data's other keys are not used: {keys}")
        notices += [tally.notice() for tally in (self._unanswered, self.skipped) if tally.count]
        return [*map(printable, notices)]


def _path(sent: str) -> str:
    """A name that is not UTF-8 comes as a URI."""
    is_uri = sent.startswith("file://")
    return os.fsdecode(unquote_to_bytes(sent.removeprefix("file://"))) if is_uri else sent


def prepare(
    files: list[str],
    out: str,
    tokenizer: str,
    end_token: int | None,
    end_tokens: list[int],
    encoding: str,
    skips: bool,
    progress: Callable[[int, int], None],
) -> dict[str, Any]:
    """Returns what prepared.json says of the records. `progress` hears bytes done and in all."""
    encoder = Encoder(open_tokenizer(tokenizer), end_token, end_tokens)
    opened = [RecordFile(_path(path), encoding) for path in files]
    total = sum(file.size for file in opened)

    def report() -> None:
        if total > BATCH_CHARACTERS:
            progress(sum(file.bytes_read for file in opened), total)

    out = _path(out)
    try:
        with open(f"{out}/tokens.i32", "wb") as shard, open(f"{out}/index.bin", "wb") as index:
            preparation = Preparation(encoder, skips, shard, index)
            for number, file in enumerate(opened):
                preparation.add(file, number, report)
                file.bytes_read = file.size
            for written in shard, index:
                written.flush()
                os.fsync(written.fileno())
    except OSError as error:  # a failed write names no file
        raise OSError(error.errno, error.strerror, out) from error
    notices = preparation.notices()
    if not preparation.counts["examples"]:
        raise InputError("; ".join([f"'{files[0]}' has no examples", *notices]))
    skipped = preparation.skipped.count
    return {"files": files, **preparation.counts, "skipped": skipped, "notices": notices}
