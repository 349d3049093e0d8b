"""`ctld simulate`."""

from pathlib import Path
from typing import Annotated
lazy import json

import typer

from ctld.cli import simulating
from ctld.cli.common import Json, fail
lazy from ctld.sim.report import write_report
lazy from ctld.sim.staging import stage
lazy from ctld.sim.summary import summarise
lazy from ctld.sim.tables import causes_tables, summary_table
lazy from ctld.sim.traces import read_trace


def simulate(
    trace: Annotated[
        Path, typer.Argument(help="An SWF trace or an export from sacct -P, plain or gzipped.")
    ],
    config: Annotated[
        Path | None,
        typer.Option(metavar="F", help="A slurm.conf. If it names no nodes, there is one pool."),
    ] = None,
    accounts: simulating.AccountsFile = None,
    as_json: Json = False,
    report: simulating.ReportFile = None,
) -> None:
    """Run a workload through the real scheduler, on a virtual clock."""
    with simulating.simulating(report):
        read = read_trace(trace)
        workload, notes = stage(read, config, accounts)
        simulating.warn_of_idle_settings(workload, config)
        [course] = simulating.play([workload], len(read.jobs))
        summary = summarise(course)
        problems = causes_tables({"Rows skipped": read.skipped, **simulating.left_out(course)})
        if not summary.jobs:
            causes = [f"{row[2]} x {row[0]} ({row[1]})" for each in problems for row in each.rows]
            fail("\n".join([f"no job of {trace} can run on this cluster", *causes]))
        tables = [summary_table({"Simulated": summary}), *problems]
        if as_json:
            kinds = {"skipped": read.skipped, "refused": course.refused, "stuck": course.stuck}
            found = summary._asdict() | simulating.causes_json(kinds) | {"notes": notes}
            print(json.dumps(found))
        else:
            simulating.show(notes, tables)
        if report:
            title = f"{trace.name} under {config.name if config else 'the default policy'}"
            write_report(report, title, notes, tables, {"Simulated": course}, read.is_dated)


def register(app: typer.Typer) -> None:
    app.command()(simulate)
