"""Runs clang-tidy on several sources at a time: tidy.py BUILD_FOLDER SOURCE...

Most of its time goes into the standard headers, so sources with the same flags are joined into one.
A batch that fails is checked again file by file, so a clash between two files is no failure.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

TIDY = ["clang-tidy-22", "--quiet", "--config-file=.clang-tidy"]
MOST_IN_BATCH = 16

# These rely on clang-format, which leaves a namespace's declarations at the margin.
PRIVATE_PART = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
DECLARATION = re.compile(
    r"^(?:struct|class|enum class|using) (\w+) [={:]"
    r"|^(?!namespace|template|using|TEST)[\w\[][^=({\n]*[ *&](\w+)(?:[(\[{;]| =)",
    re.MULTILINE,
)
FURTHER_CONSTANT = re.compile(r", (k[A-Z]\w*) =")  # as in "constexpr int kRows = 1, kSize = 2;"
STAYS_ALONE = re.compile(r'^(#define |extern "C"|int main\()', re.MULTILINE)
DIRECTIVE = re.compile(r"^using namespace [\w:]+;", re.MULTILINE)


class Kind(NamedTuple):
    """What the sources of a batch have in common."""

    flags: tuple[str, ...]  # none for a source that stays alone
    directives: frozenset[str]


class Batch(NamedTuple):
    kind: Kind
    sources: list[Path]
    names: set[str]


def flags_by_source(build: Path) -> dict[Path, tuple[str, ...]]:
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = tuple(words[1 : words.index("-o")])
    return flags


def make_batches(build: Path, sources: list[Path]) -> list[Batch]:
    """Keeps sources apart if they seem to declare the same name."""
    flags = flags_by_source(build)
    batches: list[Batch] = []
    for source in sources:
        text = source.read_text()
        own_flags = None if STAYS_ALONE.search(text) else flags.get(source.resolve())
        kind = Kind(own_flags or (), frozenset(DIRECTIVE.findall(text)))
        private = "\n".join(PRIVATE_PART.findall(text))
        names = {type_name or name for type_name, name in DECLARATION.findall(private)}
        for line in re.findall(r"^const.*", private, re.MULTILINE):
            names.update(FURTHER_CONSTANT.findall(line))
        for batch in batches:
            has_room = kind.flags and len(batch.sources) < MOST_IN_BATCH
            if has_room and batch.kind == kind and batch.names.isdisjoint(names):
                batch.sources.append(source)
                batch.names.update(names)
                break
        else:
            batches.append(Batch(kind, [source], names))
    return batches


def findings(*arguments: str | Path) -> str | None:
    result = subprocess.run([*TIDY, *arguments], capture_output=True, text=True)
    if result.returncode == 0:
        return None
    return result.stdout + result.stderr or f"clang-tidy ended with {result.returncode}\n"


def joined_findings(batch: Batch) -> str | None:
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        # A change to the macros is what lets the next source include the same headers.
        joined.write("#undef NEXT_SOURCE\n".join(source.read_text() for source in batch.sources))
        joined.flush()
        beside = sorted({f"-iquote{source.parent}" for source in batch.sources})
        return findings(joined.name, "--", *batch.kind.flags, *beside)


def passes(build: Path, batch: Batch) -> bool:
    clash = None
    if len(batch.sources) > 1 and (clash := joined_findings(batch)) is None:
        return True
    failures = [text for source in batch.sources if (text := findings("-p", build, source))]
    if failures:
        print(*failures, sep="", flush=True)
    elif clash:
        print(f"note: checked one by one, which is slower: {clash.splitlines()[0]}", flush=True)
    return not failures


def main() -> None:
    build, *sources = map(Path, sys.argv[1:])
    batches = sorted(make_batches(build, sources), key=lambda batch: -len(batch.sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda batch: passes(build, batch), batches))
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
