"""slurm.conf's lines: comments, continuations, quotes and Include."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

MAX_FILE_BYTES = 16 << 20
MAX_INCLUDED_FILES = 1000
MAX_INCLUDE_DEPTH = 16

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+(?!=)(\S.*)", re.IGNORECASE)
# After "Key= ", a word with an "=" of its own is the next key unless it is a list of options.
_PAIR = re.compile(r"""\s*(\w+)\s*=(?:\s*"([^"]*)"|\s+(?=\w+=[^,\s]*(?:\s|$))|\s*([^\s"]*))""")
_LONE_PAIR = re.compile(r"""(\w+)\s*=\s+([^\s"]+)""")


class Note(NamedTuple):
    """Something to say about a line."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text}" if self.line else f"{self.file}: {self.text}"


class Statement(NamedTuple):
    file: str
    line: int
    pairs: list[tuple[str, str]]

    def note(self, text: str) -> Note:
        return Note(self.file, self.line, text)


def read_text(path: Path) -> str:
    """Raises ValueError with the cause."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if b"\0" in data:
        raise ValueError("it is not plain text: save it as UTF-8")
    return data.decode("utf-8-sig", errors="replace")


class Reader:
    """Gives the statements of a file and of those it includes, and a Note for each bad line."""

    def __init__(self) -> None:
        self._cluster_name = ""
        self._included = 0

    def read(self, text: str, path: Path, depth: int = 0) -> Iterator[Statement | Note]:
        for number, line in _logical_lines(text):
            try:
                if include := _INCLUDE.fullmatch(line):
                    for inner in self._matches(include[1], path, depth):
                        yield from self.read(_read_included(inner), inner, depth + 1)
                else:
                    pairs = _split_pairs(line)
                    names = [value for key, value in pairs if key.lower() == "clustername"]
                    self._cluster_name = names[-1] if names else self._cluster_name
                    yield Statement(str(path), number, pairs)
            except ValueError as error:
                yield Note(str(path), number, str(error))

    def _matches(self, pattern: str, including: Path, depth: int) -> list[Path]:
        pattern = pattern.strip('"').replace("%c", self._cluster_name)
        names = (
            sorted(glob.glob(pattern, root_dir=including.parent)) if "*" in pattern else [pattern]
        )
        self._included += len(names)
        if depth == MAX_INCLUDE_DEPTH or self._included > MAX_INCLUDED_FILES:
            raise ValueError(
                f"Include goes deeper than {MAX_INCLUDE_DEPTH} or past {MAX_INCLUDED_FILES} files:"
                " does a file include itself?"
            )
        return [including.parent / name for name in names]


def _read_included(path: Path) -> str:
    try:
        return read_text(path)
    except ValueError as error:
        raise ValueError(f"cannot include {path}: {error}") from None


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each without comments, joined to its continuations, with the number of its first line."""
    parts: list[str] = []
    for number, raw in enumerate([*re.split(r"\r\n?|\n", text), ""], 1):
        part = _COMMENT.sub("", raw).replace("\\#", "#").rstrip()
        parts.append(part.removesuffix("\\"))
        if not part.endswith("\\"):
            if line := "".join(parts).strip():
                yield number - len(parts) + 1, line
            parts.clear()


def _split_pairs(line: str) -> list[tuple[str, str]]:
    if lone := _LONE_PAIR.fullmatch(line):
        return [(lone[1], lone[2])]
    pairs, position = [], 0
    while position < len(line):
        pair = _PAIR.match(line, position)
        if pair is None:
            rest = line[position:].strip()
            cause = "a quote is not closed" if rest.count('"') % 2 else "expected Key=Value"
            raise ValueError(f"{cause} at {rest[:60]!r}")
        pairs.append((pair[1], pair[2] or pair[3] or ""))
        position = pair.end()
    return pairs
