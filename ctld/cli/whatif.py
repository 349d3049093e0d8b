"""`ctld whatif`."""

from pathlib import Path
from typing import Annotated
lazy import json

import typer

from ctld.cli import simulating
from ctld.cli.common import Json, StateDir, fail, state_folder
from protocol.values import format_instant
lazy from ctld.log.opening import open_reader
lazy from ctld.sim import tables
lazy from ctld.sim.alternative import idle_partitions, under
lazy from ctld.sim.comparison import Comparison, compare
lazy from ctld.sim.past import Past, read_past
lazy from ctld.sim.report import write_report

_GROUPS_PRINTED = 20
_GROUPS_REPORTED = 2000


def whatif(
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="F",
            help="A slurm.conf. If it names no nodes, it changes only the keys that it has.",
        ),
    ] = None,
    accounts: simulating.AccountsFile = None,
    state_dir: StateDir = None,
    as_json: Json = False,
    report: simulating.ReportFile = None,
) -> None:
    """Run the cluster's own history under another policy, and show who gains and who loses.

    It never writes to the state folder, and the controller need not run.
    """
    with simulating.simulating(report):
        workload, happened, pruned_seq = _read(state_folder(state_dir))
        changed = under(workload, config, accounts) if config or accounts else None
        simulating.warn_of_idle_settings(changed or workload, config)
        played = [workload, changed] if changed else [workload]
        results = simulating.play(played, len(happened.records))
        unchanged, course = results[0], results[-1]
        comparison = compare(happened, unchanged, course)
        notes, began_at = tables.verdict(comparison), workload.actions[0].at
        if pruned_seq:
            start = f"event {pruned_seq}, at {format_instant(began_at)}"
            notes.insert(0, f"The log is pruned: its history begins after {start}.")
        if changed:
            notes[:0] = idle_partitions(workload, changed)
        first, left_out = [tables.comparison_table(comparison)], comparison.left_out
        first += tables.causes_tables(simulating.left_out(left_out))
        if as_json:
            causes = simulating.causes_json({"refused": left_out.refused, "stuck": left_out.stuck})
            print(
                json.dumps(_plain(comparison) | causes | {"pruned_seq": pruned_seq, "notes": notes})
            )
        else:
            simulating.show(notes, first + tables.group_tables(comparison, _GROUPS_PRINTED))
        if report:
            names = " and ".join(path.name for path in (config, accounts) if path)
            title = f"What if the cluster had run under {names or 'the same policy'}"
            shown = first + tables.group_tables(comparison, _GROUPS_REPORTED)
            courses = {tables.HAPPENED: happened, tables.WHATIF: course}
            write_report(report, title, notes, shown, courses, is_dated=True)


def _read(folder: Path) -> Past:
    with (
        open_reader(folder) as reader,
        simulating.progress("Reading", reader.last_seq()) as advance,
    ):
        past = read_past(reader, advance)
    if not past.happened.records:
        fail(
            f"the log in {folder} has no jobs"
            + (" since it was pruned" if past.pruned_seq else " yet")
        )
    return past


def _plain(comparison: Comparison) -> dict[str, object]:
    parts = comparison._asdict()
    groups = parts.pop("groups")
    del parts["left_out"]
    by_group = {f"by_{name}": [each._asdict() for each in some] for name, some in groups.items()}
    return {"jobs": comparison.total.jobs} | {n: p._asdict() for n, p in parts.items()} | by_group


def register(app: typer.Typer) -> None:
    app.command()(whatif)
