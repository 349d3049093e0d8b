"""Reads the workload of another system: an SWF trace, or an export from `sacct -P`."""

import gzip
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ctld.sim.traces import sacct, swf
from ctld.sim.traces.trace import Lines, Trace
from ctld.sim.workload import Unusable

MAX_LINE_LENGTH = 1 << 20
MAX_LINES = 20_000_000
_LINES_TO_RECOGNISE = 1000
_GZIP_MAGIC = b"\x1f\x8b"


def read_trace(path: Path) -> Trace:
    """The format is told by the contents. Raises `Unusable` or OSError."""
    lines = _lines(path)
    head = list(itertools.islice(lines, _LINES_TO_RECOGNISE))
    try:
        trace = _reader(head)(itertools.chain(head, lines))
    except ValueError as error:
        raise Unusable(f"{path}: {error}") from None
    if not trace.jobs:
        causes = [
            f"{each.count} x {cause} ({each.example})" for cause, each in trace.skipped.items()
        ]
        raise Unusable("\n".join([f"{path}: no row is a job that can be simulated", *causes]))
    trace.jobs.sort(key=lambda job: job.at)
    return trace


def _reader(head: list[tuple[int, str]]) -> Callable[[Lines], Trace]:
    for _, line in head:
        if swf.is_row(line):
            return swf.read
        if sacct.is_header(line):
            return sacct.read
    raise ValueError(
        "it is neither an SWF trace, whose rows are 18 numbers, nor an export from sacct -P with"
        f" its header line. Make one with: {sacct.COMMAND}"
    )


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers. The file may be a pipe."""
    with path.open("rb") as raw:
        unpacked = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _GZIP_MAGIC else raw
        with io.TextIOWrapper(unpacked, "utf-8-sig", "replace") as file:
            try:
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
                    if "\0" in line:
                        raise Unusable(f"{path}: it is not plain text: save it as UTF-8")
                    if len(line) == MAX_LINE_LENGTH:
                        raise Unusable(f"{path}: line {number} is longer than 1 MiB")
                    if number > MAX_LINES:
                        raise Unusable(f"{path}: it has more than {MAX_LINES:,} lines")
                    if not line.isspace():
                        yield number, line.rstrip("\n")
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise Unusable(f"{path}: the gzip file is cut short or damaged: {error}") from None
