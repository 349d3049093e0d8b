"""Who gains and who loses between two schedules of one workload, and how far one can trust that."""

from typing import NamedTuple

from ctld.sim.records import Course, bulk_label
from ctld.sim.summary import JobTimes, Summary, by_job, summarise
from ctld.sim.workload import Causes

GROUPINGS = ("user", "account", "partition", "qos")
# A simulation starts jobs with no delay, where the controller took some milliseconds.
SAME_WAIT_S = 1.0

Jobs = dict[str, JobTimes]


class Fidelity(NamedTuple):
    """The simulation under the real policy, against what happened."""

    jobs: int
    reproduced: int  # Jobs that started in both or in neither, after the same wait.
    share_reproduced: float
    mean_error_s: float
    max_error_s: float


class Group(NamedTuple):
    """Waits are means. A job that was cancelled first waited until then."""

    name: str
    jobs: int
    happened_wait_s: float
    unchanged_wait_s: float
    whatif_wait_s: float
    change_s: float  # From unchanged to what-if, so that the simulation's own error cancels out.
    sooner: int
    later: int
    shut_out: int  # Jobs that had started, and now are refused or wait for ever.


class LeftOut(NamedTuple):
    """Of the what-if. Jobs are counted as in the groups, so an array counts for its tasks."""

    refused: Causes
    stuck: Causes
    labels: set[str]


class Comparison(NamedTuple):
    happened: Summary
    unchanged: Summary
    whatif: Summary
    fidelity: Fidelity
    total: Group
    groups: dict[str, list[Group]]  # By grouping; those that gain most come first.
    left_out: LeftOut


def compare(happened: Course, unchanged: Course, whatif: Course) -> Comparison:
    courses = happened, unchanged, whatif
    real, same, other = ({r.label: times for r, times in by_job(c.records)} for c in courses)
    left_out, groups = _left_out(whatif, real, other), {}
    outcomes = real, same, other, left_out.labels
    for grouping in GROUPINGS:
        members: dict[str, list[str]] = {}
        for label, times in real.items():
            members.setdefault(getattr(times.route, grouping), []).append(label)
        found = (_group(name, labels, *outcomes) for name, labels in members.items())
        groups[grouping] = sorted(found, key=lambda each: (each.change_s, each.name))
    total = _group("all", list(real), *outcomes)
    summaries = summarise(happened), summarise(unchanged), summarise(whatif)
    return Comparison(*summaries, _fidelity(real, same), total, groups, left_out)


def _left_out(whatif: Course, real: Jobs, other: Jobs) -> LeftOut:
    found = LeftOut(Causes(), Causes(), set())
    for label in real:
        wholes = () if _find(other, label) else (bulk_label(label), label.partition("_")[0])
        for name in label, *wholes:
            if cause := whatif.refused_for.get(name):
                found.refused.add(cause, whatif.refused[cause].example)
            elif cause := whatif.stuck_for.get(name):
                found.stuck.add(cause, whatif.stuck[cause].example)
            else:
                continue
            found.labels.add(label)
            break
    return found


def _fidelity(real: Jobs, same: Jobs) -> Fidelity:
    pairs = [(times, again) for label, times in real.items() if (again := _find(same, label))]
    errors_s = [abs(one.wait_s - other.wait_s) for one, other in pairs]
    reproduced = sum(
        one.started == other.started and error_s <= SAME_WAIT_S
        for (one, other), error_s in zip(pairs, errors_s, strict=True)
    )
    mean_s, max_s = _mean(errors_s), max(errors_s, default=0.0)
    return Fidelity(len(real), reproduced, reproduced / (len(real) or 1), mean_s, max_s)


def _group(
    name: str, labels: list[str], real: Jobs, same: Jobs, other: Jobs, left_out: set[str]
) -> Group:
    pairs = [(_find(same, label), _find(other, label)) for label in labels]
    lost = [_find(same, label) for label in labels if label in left_out]
    changes_s = [after.wait_s - before.wait_s for before, after in pairs if before and after]
    return Group(
        name,
        len(labels),
        _mean([real[label].wait_s for label in labels]),
        _mean([before.wait_s for before, _ in pairs if before]),
        _mean([after.wait_s for _, after in pairs if after]),
        _mean(changes_s),
        sum(change_s < -SAME_WAIT_S for change_s in changes_s),
        sum(change_s > SAME_WAIT_S for change_s in changes_s),
        sum(before.started for before in lost if before),
    )


def _find(jobs: Jobs, label: str) -> JobTimes | None:
    return jobs.get(label) or jobs.get(bulk_label(label))


def _mean(values: list[float]) -> float:
    return sum(values) / (len(values) or 1)
