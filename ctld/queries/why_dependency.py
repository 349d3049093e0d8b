"""Follows a chain of dependencies back to where the trouble starts."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from ctld.commands import targets
from ctld.commands.dependencies import SINGLETON, format_condition, target_ref
from ctld.commands.dependents import NEVER_SATISFIED
from ctld.model.jobs import Condition, Job, JobState
from ctld.queries.narration import ending, present, short_ref
from ctld.queries.registry import View

_JOBS_SEARCHED = 20_000
_TERMS_TOLD = 8
_AWAITED = {
    "after": "start",
    "afterany": "end",
    "afterok": "succeed",
    "afternotok": "fail",
    "aftercorr": "succeed in the task of the same index",
    SINGLETON: "end, since it has the same name",
}


class Link(NamedTuple):
    job: Job
    awaited_by: Link | None = None

    def chain(self) -> list[str]:
        """From the job that was asked about to this one."""
        labels, link = [], Link(self.job, self)
        while link.awaited_by:
            link = link.awaited_by
            labels.append(targets.job_label(link.job)[:40])
        return labels[::-1]


def explain_dependency(view: View, job: Job) -> Iterator[tuple[str, str]]:
    assert job.dependency
    conditions, any_one = job.dependency
    for at, condition in enumerate(conditions[:_TERMS_TOLD]):
        label = "Waits for" if not at else "or for" if any_one else "and for"
        yield label, _term(view, job, condition)
    if len(conditions) > _TERMS_TOLD:
        yield "", f"and {len(conditions) - _TERMS_TOLD:,} more jobs."
    culprit, ends = _search(view, job)
    if culprit:
        yield from _blame(job, culprit)
    elif held := next((link for link in ends if link.job.hold and not link.job.run), None):
        yield from _held(held)
    elif deep := [link for link in ends if link.awaited_by and link.awaited_by.awaited_by]:
        root = deep[0].job
        state = present(root, view.now)
        yield (
            "Root cause",
            f"the chain {_arrows(deep[0])} begins with {_named(root)}, which {state}.",
        )
        yield "To do", f"see `scontrol why {short_ref(root)}`."


def _held(link: Link) -> Iterator[tuple[str, str]]:
    root = link.job
    who = "an administrator" if root.hold == "admin" else "its owner"
    yield "Root cause", f"the chain {_arrows(link)} begins with {_named(root)}, which is held."
    ref = root.array_id if root.is_array_record else short_ref(root)
    yield "To do", f"{who} can release it: `scontrol release {ref}`."


def _term(view: View, job: Job, condition: Condition) -> str:
    others = _awaited(view, job, condition)
    if not others:
        return f"{format_condition(condition)}, of which there is no record any more."
    other, term = others[0], format_condition(condition)
    whole_array = other.array_id == condition.job_id and condition.task < 0
    subject = f"array {other.array_id} ({other.spec.name})" if whole_array else _named(other)
    which = f"its task {targets.job_label(other)[:40]}" if whole_array else "it"
    verdict = " That can never happen now." if condition.failed else ""
    if condition.failed and _was_rerun(other):
        verdict = " But the dependency was judged by an earlier attempt."
    standing = f"{which} {present(other, view.now)}"
    return f"{subject} to {_AWAITED[condition.kind]} ({term}); {standing}.{verdict}"


def _awaited(view: View, job: Job, condition: Condition) -> list[Job]:
    """The jobs that keep a term from being met. For one that has failed, the job to blame."""
    ref = target_ref(condition)
    if condition.kind == "aftercorr" and job.task >= 0:
        own = target_ref(condition._replace(task=job.task))
        known = targets.lives(view.state, own) or view.history.finished_task(ref.job_id, job.task)
        ref = own if known else ref
    if not condition.failed:
        return targets.live_jobs(view.state, ref)
    requeued = targets.live_jobs(view.state, ref)[:1]
    for each in targets.finished_jobs(view.state, view.history, ref):
        if condition.kind == "afternotok" or each.state is not JobState.COMPLETED:
            return [each]
        if not requeued or (requeued[0].outcome and each.attempt > requeued[0].attempt):
            requeued = [each]
    return requeued


def _search(view: View, job: Job) -> tuple[Link | None, list[Link]]:
    """The nearest failure that began a chain of them, and the jobs that wait for no other."""
    seen, frontier = {job.id}, deque([(Link(job), False)])
    ends: list[Link] = []
    for _ in range(_JOBS_SEARCHED):
        if not frontier:
            break
        link, failed = frontier.popleft()
        dependency, outcome = link.job.dependency, link.job.outcome
        passed_on = outcome is not None and outcome.reason == NEVER_SATISFIED
        if failed and not passed_on:
            return link, ends
        if dependency is None:
            ends.append(link)
            continue
        # While another way is open, a term that has failed is not to blame.
        terms = [each for each in dependency.conditions if each.failed == dependency.is_doomed]
        for condition in terms[: _JOBS_SEARCHED - len(seen)]:
            for other in _awaited(view, link.job, condition):
                if other.id not in seen and len(seen) < _JOBS_SEARCHED:
                    seen.add(other.id)
                    frontier.append((Link(other, link), condition.failed))
    return None, ends


def _blame(job: Job, culprit: Link) -> Iterator[tuple[str, str]]:
    root, stuck = culprit.job, (culprit.awaited_by or culprit).job
    fate = "did not end as needed, and was requeued since"
    if root.outcome and not _was_rerun(root):
        fate = ending(root.outcome)
    chain = f" The chain is {_arrows(culprit)}." if stuck.id != job.id else ""
    yield "Root cause", f"{_named(root)} {fate}.{chain}"
    if job.outcome:
        yield "To do", f"see `scontrol history {short_ref(root)}`, then submit these jobs again."
        return
    fix = f"scontrol update JobId={short_ref(stuck)} Dependency="
    yield "To do", f"it will not start by itself. See `scontrol history {short_ref(root)}`."
    if stuck.outcome is None:
        if stuck.dependency and _was_rerun(root):
            terms = list(map(format_condition, stuck.dependency.conditions))
            again = ("?" if stuck.dependency.any_one else ",").join(terms)
            if len(terms) <= _TERMS_TOLD:
                yield "", f"`{fix}{again}` has it judged by the new attempt."
        yield "", f"`{fix}` lets that job go regardless, or takes a new dependency."
    yield "", f"`scancel {short_ref(job)}` gives up on it."


def _was_rerun(job: Job) -> bool:
    """For a job that has failed a dependency, yet now lives or has succeeded at a later attempt."""
    return job.outcome is None or (job.attempt > 0 and job.state is JobState.COMPLETED)


def _arrows(link: Link) -> str:
    labels = link.chain()
    if len(labels) > _TERMS_TOLD:
        labels[3:-3] = [f"({len(labels) - 6:,} more)"]
    return " -> ".join(labels)


def _named(job: Job) -> str:
    return f"job {targets.job_label(job)[:40]} ({job.spec.name})"
