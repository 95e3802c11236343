"""The records of a file, each with the line or row that it starts on.

Text is parsed here record by record, since the JSON and CSV loaders of `datasets` cannot say where
a record is bad or go on after it, and turn cells such as "007" or "NA" into other values.
"""

import csv
import glob
import io
import itertools
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fsspec

from octile._data import BadRecord, InputError
from octile._data.forms import describe_unknown, form_of, normal_key

# A record that cannot be parsed is given as a BadRecord.
Records = Iterator[tuple[int, Any]]

BLANKS = re.compile(r"[\s\ufeff]*")
DELIMITERS = ",;\t|"
MOST_TITLE_ROWS = 20
STRAY_QUOTE = (
    "has a cell that starts with a quote and does not end with one; put quotes around that cell, "
    "and double those inside it"
)
NOT_NAMED_AS_JSON = "; a table's name must end in .csv or .tsv, and plain text needs no preparing"
ZIP = "a zip archive or a workbook; unpack it first, or save its sheet as CSV"


class RecordFile:
    def __init__(self, path: str, encoding: str) -> None:
        self.path = path
        self.size = os.path.getsize(path)
        self.bytes_read = 0
        self.title_rows = 0
        self._encoding = encoding
        name = Path(path.lower())
        self._compression = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zst": "zstd"}.get(
            name.suffix
        )
        self._format = (name.with_suffix("") if self._compression else name).suffix[1:]
        self.has_rows = self._format in ("parquet", "arrow")

    def place(self, number: int) -> str:
        return f"{'row' if self.has_rows else 'line'} {number} of '{self.path}'"

    def __iter__(self) -> Records:
        try:
            if self.has_rows:
                yield from self._table()
            else:
                yield from self._csv() if self._format in ("csv", "tsv") else self._json()
        except (InputError, ImportError):
            raise
        except Exception as error:  # each decompressor has a kind of its own
            raise InputError(f"cannot read '{self.path}': {error}") from error

    def _table(self) -> Records:
        if sys.modules.get("torch") is None:  # `datasets` takes worker.py's placeholder for it
            sys.modules.pop("torch", None)
        import datasets
        import pyarrow.parquet

        datasets.disable_progress_bars()
        datasets.logging.set_verbosity(datasets.logging.CRITICAL)
        with tempfile.TemporaryDirectory() as scratch:
            rows = datasets.load_dataset(
                self._format,
                data_files=glob.escape(os.path.abspath(self.path)),
                split="train",
                streaming=True,
                cache_dir=scratch,
            )
            # Only Parquet says how many rows are to come.
            count = self._format == "parquet" and pyarrow.parquet.read_metadata(self.path).num_rows
            for number, row in enumerate(rows, 1):
                self.bytes_read = count and self.size * number // count
                yield number, row

    def _lines(self) -> Iterator[str]:
        with open(self.path, "rb") as stored:
            unpacked = fsspec.compression.compr[self._compression](stored, mode="rb")
            binary = io.BufferedReader(unpacked)
            if binary.peek(4).startswith(b"PK\3\4"):
                raise InputError(f"'{self.path}' is {ZIP}")
            encoding = self._encoding or json.detect_encoding(binary.peek(4)[:4])
            for line in io.TextIOWrapper(binary, encoding, errors="surrogateescape"):
                self.bytes_read = stored.tell()
                yield line

    def _json(self) -> Records:
        numbered = ((n, line.lstrip("\ufeff")) for n, line in enumerate(self._lines(), 1))
        lines = itertools.dropwhile(lambda pair: not pair[1].strip(), numbered)
        start, first = next(lines, (1, ""))
        is_named_as_lines = self._format in ("jsonl", "ndjson") and first.strip() != "{"
        is_one_record = _is_record(_parse_line(first))
        if not is_one_record and (first.lstrip().startswith("[") or not is_named_as_lines):
            yield from self._json_document(first + "".join(line for _, line in lines), start)
            return
        for number, line in itertools.chain([(start, first)], lines):
            if line.strip():
                yield number, _parse_line(line)

    def _json_document(self, text: str, start: int) -> Records:
        """A list, an object around one, or objects one after another."""
        line, counted = start, 0
        try:
            for at, value in _values(text):
                line, counted = line + text.count("\n", counted, at), at
                yield line, value
        except json.JSONDecodeError as error:
            place = self.place(start + error.lineno - 1)
            advice = "" if "json" in self._format else NOT_NAMED_AS_JSON
            raise InputError(f"{place} is not valid JSON: {error.msg}{advice}") from error

    def _csv(self) -> Records:
        csv.field_size_limit(sys.maxsize)
        lines = self._lines()
        header, delimiter = self._find_header(lines)
        rows = csv.reader(lines, delimiter=delimiter, strict=True)
        while True:
            before = rows.line_num
            number = self.title_rows + before + 2
            try:
                row = next(rows)
            except StopIteration:
                return
            except csv.Error as error:
                if rows.line_num > before + 1:  # to skip it would lose the rows that it took
                    raise InputError(f"{self.place(number)} {STRAY_QUOTE}") from error
                yield number, BadRecord(STRAY_QUOTE)
                continue
            if delimiter == "\t" and _reads_as_several_rows(row):
                problem = "starts either one row with a quoted cell, or several rows"
                raise InputError(f"{self.place(number)} {problem}; save the table as CSV")
            if any(row[len(header) :]):
                problem = f"has {len(row)} cells under {len(header)} columns"
                yield number, BadRecord(f"{problem}; quote a cell that holds {delimiter!r}")
            elif any(cell.strip() for cell in row) and [*map(normal_key, row)] != header:
                yield number, dict(zip(header, row, strict=False))

    def _find_header(self, lines: Iterator[str]) -> tuple[list[str], str]:
        """Takes the lines up to the first that names the columns of a form."""
        headers = []
        for number, line in enumerate(itertools.islice(lines, MOST_TITLE_ROWS + 1)):
            for delimiter in "\t" + DELIMITERS if self._format == "tsv" else DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                headers.append([normal_key(cell) for cell in cells])
                if form_of(headers[-1]):
                    self.title_rows = number
                    return headers[-1], delimiter
        columns = max(headers[: len(DELIMITERS)], key=len, default=[])
        raise InputError(f"the header of '{self.path}' {describe_unknown(columns)}")


def _reads_as_several_rows(row: list[str]) -> bool:
    """Some programs quote a cell that has a line break, and others write quotes as they are."""
    lines = "\t".join(row).split("\n")
    if len(row) < 2 or len(lines) < 2 or any(line.startswith("\t") for line in lines):
        return False  # a leading tab is indentation
    return all(line.count("\t") == len(row) - 1 for line in lines)


def _parse_line(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return BadRecord(f"is not valid JSON: {getattr(error, 'msg', error)}")


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and form_of([*map(normal_key, value)]) is not None


def _after_blanks(text: str, at: int) -> int:
    blanks = BLANKS.match(text, at)
    return blanks.end() if blanks else at


def _values(text: str) -> Iterator[tuple[int, Any]]:
    """Each record of JSON text, and where it starts."""
    decoder = json.JSONDecoder()
    at = _after_blanks(text, 0)
    while at < len(text):
        value, end = decoder.raw_decode(text, at)
        if isinstance(value, dict) and not _is_record(value):
            keys = [
                key
                for key, inner in value.items()
                if isinstance(inner, list) and any(map(_is_record, inner))
            ]
            wanted = len(keys) == 1 and re.escape(json.dumps(keys[0])) + r"\s*:\s*(?=\[)"
            if wanted and (found := re.compile(wanted).search(text, at)):
                value, at = value[keys[0]], found.end()
        if isinstance(value, list):
            for item in value:
                at = _after_blanks(text, at + 1)  # past the bracket or the comma
                yield at, item
                at = _after_blanks(text, decoder.raw_decode(text, at)[1])
        else:
            yield at, value
        at = _after_blanks(text, end)
