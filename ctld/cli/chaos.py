"""`ctld chaos`."""

import json
import os
import re
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import track

from ctld.cli.common import Json, fail, reporting_failures
lazy from ctld.sim.chaos.batch import Tally, run_seeds
lazy from ctld.sim.chaos.run import Report


def chaos(
    seeds: Annotated[str, typer.Option(metavar="A-B", help="One seed, or a range.")] = "1-100",
    processes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="By default, one for each CPU.")
    ] = None,
    failures: Annotated[
        Path, typer.Option(metavar="D", help="Where each seed that fails leaves its log.")
    ] = Path("chaos-failures"),
    as_json: Json = False,
) -> None:
    """Run the real actors and agents through seeded faults, and check every invariant."""
    wanted = _parse_seeds(seeds)
    tally, console = Tally(), Console(stderr=True)
    reports = run_seeds(wanted, processes or len(os.sched_getaffinity(0)), failures)
    with reporting_failures():
        for report in track(
            reports, "Seeds", len(wanted), console=console, disable=not console.is_terminal
        ):
            tally.add(report)
            if report.violations and not as_json:
                print(_describe(report), flush=True)
    summary = tally.summary()
    line = "{seeds} seeds, {events} events, {faults} faults, {violations} violations"
    print(json.dumps(summary, indent=2) if as_json else line.format_map(summary))
    raise typer.Exit(1 if tally.failed else 0)


def _parse_seeds(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text.strip())
    seeds = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not seeds:
        fail(f"--seeds takes a number or a rising range, such as 1-1000, not {text!r:.40}")
    return seeds


def _describe(report: Report) -> str:
    lines = [f"Seed {report.seed} broke the rule that {r}: {why}" for r, why in report.violations]
    lines.append(f"  Repeat it: ctld chaos --seeds {report.seed}")
    lines.append(f"  Read its log: ctld replay --state-dir {report.saved_in}")
    return "\n".join(lines)


def register(app: typer.Typer) -> None:
    app.command()(chaos)
