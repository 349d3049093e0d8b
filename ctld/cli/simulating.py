"""What `ctld simulate` and `ctld whatif` share."""

import contextlib
import gc
import importlib.util
import itertools
import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from clients.running import Failure, escape, warn
from ctld.cli.stored import reporting_log_failures
lazy from ctld.config.load import ConfigError
lazy from ctld.sim import cores
lazy from ctld.sim.alternative import idle_settings
lazy from ctld.sim.comparison import LeftOut
lazy from ctld.sim.records import Course
lazy from ctld.sim.tables import Table
lazy from ctld.sim.workload import Causes, Unusable, Workload

_WIDEST_TABLE = 100
_REDRAW_S = 0.25

AccountsFile = Annotated[
    Path | None,
    typer.Option(metavar="F", help="Accounts, QOS and limits, as a file of sacctmgr commands."),
]
ReportFile = Annotated[
    Path | None, typer.Option(metavar="F.html", help="Write a report with charts, as one file.")
]


@contextlib.contextmanager
def simulating(report: Path | None) -> Iterator[None]:
    """Ends the command with a message on bad input, and before a long run if it would be lost."""
    gc.freeze()
    gc.set_threshold(100_000, 50, 1_000_000)  # Records pile up, and have no cycles.
    with reporting_log_failures():
        if report:
            _check_report(report)
        try:
            yield
        except (ConfigError, Unusable) as error:
            raise Failure(str(error)) from None


def _check_report(path: Path) -> None:
    if not all(map(importlib.util.find_spec, ("plotly", "jinja2"))):
        raise Failure(
            "a report needs the extra 'report': in ctld's source, pip install '.[report]'"
        )
    if path.suffix.lower() not in (".html", ".htm"):  # Nor can a slip then overwrite a trace.
        raise Failure(f"the report's name must end in .html: {path}")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise Failure(f"{path}: the report cannot be written there")


@contextlib.contextmanager
def progress(what: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    # No thread draws it, since this process forks.
    with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bars:
        bar, drawn_at = bars.add_task(what, total=total), 0.0

        def advance(done: int) -> None:
            nonlocal drawn_at
            if time.monotonic() > drawn_at + _REDRAW_S:
                bars.update(bar, completed=min(done, total), refresh=True)
                drawn_at = time.monotonic()

        yield advance


def warn_of_idle_settings(workload: Workload, config: Path | None) -> None:
    """Else a result that no job moves would be taken for the setting's effect."""
    for warning in idle_settings(workload, config):
        warn(f"ctld: warning: {warning}")


def play(workloads: Sequence[Workload], jobs: int) -> list[Course]:
    with progress("Simulating", jobs) as advance:
        return cores.play(workloads, advance)


def left_out(course: Course | LeftOut) -> dict[str, Causes]:
    return {"Jobs refused": course.refused, "Jobs that would wait for ever": course.stuck}


def causes_json(kinds: Mapping[str, Causes]) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, causes in kinds.items():
        found[name] = causes.total
        found[f"{name}_causes"] = [
            {"cause": cause, "count": each.count, "first": each.example}
            for cause, each in causes.items()
        ]
    return found


def show(notes: Iterable[str], tables: Iterable[Table]) -> None:
    blocks = [list(map(escape, notes)), *map(_lines, tables)]
    print("\n\n".join("\n".join(lines) for lines in blocks if lines))


def _lines(table: Table) -> list[str]:
    rows = [list(map(escape, row)) for row in (table.header, *table.rows)]
    widths = _widths(rows)
    room = _WIDEST_TABLE - sum(widths[table.text_columns :]) - 2 * (len(widths) - 1)
    if sum(widths[: table.text_columns]) > room:
        rows = [line for row in rows for line in _wrapped(row, max(20, room // table.text_columns))]
        widths = _widths(rows)
    sides = ["<" if at < table.text_columns else ">" for at in range(len(widths))]
    layout = "  ".join(f"{{:{side}{width}}}" for side, width in zip(sides, widths, strict=True))
    return [*filter(None, [table.title]), *(layout.format(*row).rstrip() for row in rows)]


def _widths(rows: list[list[str]]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _wrapped(row: list[str], width: int) -> Iterator[list[str]]:
    cells = (textwrap.wrap(cell, width, subsequent_indent=" ") for cell in row)
    return map(list, itertools.zip_longest(*cells, fillvalue=""))
