"""Results as tables of text, for the terminal and the report alike."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ctld.policy.wording import plural
from ctld.sim.comparison import SAME_WAIT_S, Comparison, Fidelity, Group
from ctld.sim.summary import Summary
from ctld.sim.workload import Causes

HAPPENED, UNCHANGED, WHATIF = "Happened", "Unchanged", "What-if"
_GROUP_HEADER = ("Jobs", HAPPENED, UNCHANGED, WHATIF, "Change", "Sooner", "Later", "Shut out")


class Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    text_columns: int = 1  # Those after them hold figures.


def span(seconds: float) -> str:
    for unit, size, least in ("d", 86400, 10), ("h", 3600, 2), ("min", 60, 2):
        if abs(seconds) >= least * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:z.1f} s"


_MEASURES: dict[str, Callable[[Summary], str]] = {
    "Jobs that ran": lambda each: f"{each.jobs:,}",
    "Mean bounded slowdown": lambda each: f"{each.mean_bounded_slowdown:,.2f}",
    "Mean wait": lambda each: span(each.mean_wait_s),
    "Median wait": lambda each: span(each.median_wait_s),
    "95th percentile wait": lambda each: span(each.p95_wait_s),
    "Longest wait": lambda each: span(each.max_wait_s),
    "Utilization": lambda each: f"{each.utilization:.1%}",
    "First arrival to last end": lambda each: span(each.makespan_s),
}


def summary_table(summaries: Mapping[str, Summary]) -> Table:
    rows = [(name, *map(show, summaries.values())) for name, show in _MEASURES.items()]
    return Table("", ("", *summaries), rows)


def comparison_table(comparison: Comparison) -> Table:
    summaries = dict(zip((HAPPENED, UNCHANGED, WHATIF), comparison[:3], strict=True))
    return summary_table(summaries)._replace(title="Over the jobs that ran")


def causes_tables(causes: Mapping[str, Causes]) -> list[Table]:
    """One for each kind that has any, by its title."""
    return [
        Table(
            f"{title}: {kind.total:,}",
            ("Cause", "First", "Count"),
            [(cause, each.example, f"{each.count:,}") for cause, each in kind.items()],
            text_columns=2,
        )
        for title, kind in causes.items()
        if kind
    ]


def group_tables(comparison: Comparison, most: int) -> list[Table]:
    """Of a longer list, those who gain most and those who lose most."""
    tables = []
    for grouping, groups in comparison.groups.items():
        noun = "QOS" if grouping == "qos" else grouping
        title = f"Mean wait by {noun}, over all jobs"
        if len(groups) > most:
            title += f": the {most} of {len(groups):,} that gain or lose most"
            groups = groups[: most // 2] + groups[-(most // 2) :]
        header = (noun[0].upper() + noun[1:], *_GROUP_HEADER)
        tables.append(Table(title, header, list(map(_group_row, groups))))
    return tables


def _group_row(group: Group) -> tuple[str, ...]:
    waits = map(span, (group.happened_wait_s, group.unchanged_wait_s, group.whatif_wait_s))
    change = ("+" if round(group.change_s, 1) > 0 else "") + span(group.change_s)
    counts = (f"{count:,}" for count in (group.sooner, group.later, group.shut_out))
    return group.name or "(none)", f"{group.jobs:,}", *waits, change, *counts


def verdict(comparison: Comparison) -> list[str]:
    total = comparison.total
    lines = [
        f"Of {plural(total.jobs, 'job')}, {total.sooner:,} would start sooner, {total.later:,}"
        f" later and {total.shut_out:,} not at all."
    ]
    if anyway := len(comparison.left_out.labels) - total.shut_out:
        lines.append(
            f"Also refused or left waiting, but not shut out: {plural(anyway, 'job')} that would"
            " not start under the unchanged policy either."
        )
    if unstarted := total.jobs - comparison.happened.jobs:
        lines.append(
            f"Means over all jobs include {plural(unstarted, 'job')} that never started, as waiting"
            " until cancelled or until the log ends."
        )
    return [*lines, _fidelity(comparison.fidelity)]


def _fidelity(fidelity: Fidelity) -> str:
    return (
        f"Under the unchanged policy, the simulation reproduces {fidelity.reproduced:,} of"
        f" {plural(fidelity.jobs, 'wait')} to within {SAME_WAIT_S:.0f} s"
        f" ({fidelity.share_reproduced:.1%}); its mean error is {span(fidelity.mean_error_s)}"
        f" and its largest {span(fidelity.max_error_s)}."
    )
