"""Does to a simulated job what somebody did to the real one, as far as its state allows."""

from collections.abc import Iterator, Mapping

import attrs

from ctld.commands import targets
from ctld.commands.admission import admit
from ctld.commands.cancel import Cancel
from ctld.commands.control import Hold, Release, Requeue, Resume, Suspend
from ctld.commands.dependencies import SINGLETON, format_condition, problem
from ctld.commands.registry import Context
from ctld.commands.starts import Propose
from ctld.commands.update import UpdateJob
from ctld.model import job_events as ev
from ctld.model import spans
from ctld.model.events import Event
from ctld.model.jobs import Dependency, Job
from ctld.model.state import State
from ctld.policy.admission import Start
from ctld.sim.store import Impose
from ctld.sim.workload import Intervention

_COMMANDS = {
    ev.Ended: Cancel,
    ev.Stopping: Cancel,
    ev.Released: Release,
    ev.Suspended: Suspend,
    ev.Resumed: Resume,
    ev.Revived: Requeue,
}


def translate(dependency: Dependency, ids: Mapping[str, int]) -> str:
    """As sbatch takes it, with the simulation's ids. Raises `Refusal`."""
    terms = []
    for condition in dependency.conditions:
        job_id = ids.get(str(condition.job_id))
        if job_id or condition.kind == SINGLETON:
            terms.append(format_condition(condition._replace(job_id=job_id or 0)))
        elif not dependency.any_one:
            raise problem(f"it depends on job {condition.job_id}, which never joined the queue")
    return ("?" if dependency.any_one else ",").join(terms)


def commands_for(
    action: Intervention, ids: Mapping[str, int], state: State, context: Context
) -> Iterator[object]:
    job_id, event = ids.get(action.label), action.event
    if not job_id:
        return
    named = (f"{job_id}_[{spans.format_spans(action.tasks)}]" if action.tasks else str(job_id),)
    if type(event) in _COMMANDS:
        yield _COMMANDS[type(event)](named)
    elif isinstance(event, ev.Held):
        yield Hold(named, as_user=event.hold == "user")
    elif isinstance(event, ev.DependencyChanged):
        text = translate(event.dependency, ids) if event.dependency else ""
        yield UpdateJob(named, (("Dependency", text),))
    elif isinstance(event, ev.Started):
        yield from _start_again(job_id, action.tasks, event, state)
    elif isinstance(event, ev.Throttled):
        yield UpdateJob(named, (("ArrayTaskThrottle", str(event.throttle)),))
    else:
        for job in targets.live_jobs(state, targets.Ref(job_id, action.tasks)):
            yield Impose(list(_changed(job, event, state, context)))


def _start_again(
    job_id: int, tasks: spans.Spans | None, event: ev.Started, state: State
) -> Iterator[Propose]:
    """Only proposed, since another policy may not allow it. An array starts its lowest task."""
    queue = state.cluster.queue
    if job_id not in queue:
        return
    waiting = state.jobs[job_id].waiting_tasks
    if not (tasks and waiting) or tasks[0][0] == waiting[0][0]:
        ask = queue.ask(job_id)
        yield Propose(
            (Start(job_id, event.route, ask, event.shares, event.limit_s, event.priority),)
        )


def _changed(job: Job, event: Event, state: State, context: Context) -> Iterator[Event]:
    if isinstance(event, ev.Amended) and not job.run:
        new = event.spec
        shape, terms, *_ = admit(state, context.catalog, new.origin, new.shape, new.terms)
        spec = job.spec._replace(name=new.name, shape=shape, terms=terms, options=new.options)
        yield ev.Amended(job.id, spec)
    elif isinstance(event, ev.LimitChanged if job.run else ev.Deferred):
        yield attrs.evolve(event, job_id=job.id)
