"""One readable line for each event. None shows a script, an environment or an argument.

Names and comments come from users, so whoever prints a line must escape control characters.
But for `describe`, they leave instants marked, for the client to spell.
"""

import functools
import signal

import attrs

from ctld.commands.dependencies import format_condition
from ctld.commands.starts import BACKFILL
from ctld.commands.targets import job_label
from ctld.model import job_events as ev
from ctld.model import spans
from ctld.model.accounts import AccountsChanged, Association
from ctld.model.config import Configured
from ctld.model.events import Event
from ctld.model.hosts import AuthorityFounded, HostJoined, HostsInvited, HostsRevoked
from ctld.model.jobs import UNSET, Dependency, Job, JobState, Outcome, Route, Share, Spec, Stop
from ctld.model.nodes import NodesChanged
from ctld.model.queue import JOINED
from ctld.model.reservations import ReservationRemoved, ReservationSet
from ctld.model.steps import StepEnded, StepSignalled, StepStarted, StepStopping
from ctld.model.usage import UsageReset
from ctld.model.usage_period import UsagePeriodBegan
from ctld.policy.wording import amounts, duration, listed, plural, roughly
from protocol import hostlist
from protocol.instants import marked, spelled
from protocol.values import format_instant, format_memory

_ENDINGS = {
    JobState.COMPLETED: "completed",
    JobState.FAILED: "failed",
    JobState.CANCELLED: "was cancelled",
    JobState.TIMEOUT: "ran out of time",
    JobState.NODE_FAIL: "was lost to a node's failure",
    JobState.PREEMPTED: "was stopped to make room for a more urgent job",
    JobState.OUT_OF_MEMORY: "used more memory than it had asked for",
    JobState.DEADLINE: "could no longer meet its deadline",
    JobState.REQUEUED: "was stopped on request",
}
_STOPS = {
    JobState.CANCELLED: "cancelled",
    JobState.PREEMPTED: "preempted by a more urgent job",
    JobState.REQUEUED: "requeued",
    JobState.TIMEOUT: "out of time",
    JobState.NODE_FAIL: "a node has failed",
}
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}


def describe(event: Event) -> str:
    job_id = getattr(event, "job_id", None)
    words = spelled(happening(event), format_instant)
    return f"job {job_id} {words}" if job_id else words


@functools.singledispatch
def happening(event: Event) -> str:
    """What happened, without the job's id. A subject may register the words for its own events."""
    fields = attrs.asdict(event, recurse=False).items()
    plain = (f"{name}={value}" for name, value in fields if isinstance(value, int | float | str))
    return " ".join((type(event).__name__, *plain))


def ending(outcome: Outcome) -> str:
    """How an attempt ended, as the rest of a sentence about the job."""
    words = _ENDINGS[outcome.state]
    if outcome.state is JobState.FAILED and outcome.signal:
        words = f"was killed by {_signal_name(outcome.signal)}"
    elif outcome.state is JobState.FAILED and outcome.exit_code:
        words = f"failed with exit code {outcome.exit_code}"
    return f"{words} ({outcome.state}){_because(outcome.cause)}"


def present(job: Job, now: float) -> str:
    """Where the job stands, as the rest of a sentence about it."""
    if job.outcome:
        ran = f"ran for {roughly(job.run.elapsed_s(job.ended_at))}" if job.run else "never started"
        return f"{ran}, and {ending(job.outcome)}"
    if job.run is None:
        return f"has been waiting for {roughly(now - job.submitted_at)}"
    where = nodes_of(job.run.shares)
    if stop := job.run.stop:
        return f"has been told to stop ({_stop_cause(stop)}), and is ending on {where}"
    if job.state is JobState.SUSPENDED:
        return f"is suspended on {where} until an administrator resumes it"
    return f"has been running on {where} for {roughly(job.run.elapsed_s(now))}"


def when(at: float, now: float) -> str:
    return f"{marked(at)} (in {roughly(at - now)})"


def short_ref(job: Job) -> str:
    """What to type for the job in a command."""
    label = job_label(job)
    return label if len(label) <= 80 else f"{job.array_id}_[TASKS]"


def place(route: Route) -> str:
    within = f", reservation {route.reservation}" if route.reservation else ""
    return f"partition {route.partition}, QOS {route.qos}{within}"


def nodes_of(shares: tuple[Share, ...]) -> str:
    return hostlist.fold(sorted((share.node for share in shares), key=hostlist.natural_key))


def _because(cause: str) -> str:
    return f": {cause}" if cause else ""


def _stop_cause(stop: Stop) -> str:
    return stop.cause or _STOPS.get(stop.outcome, "its work is done")


def _signal_name(number: int) -> str:
    return _SIGNAL_NAMES.get(number, f"signal {number}")


def _terms(dependency: Dependency) -> str:
    return listed(
        map(format_condition, dependency.conditions), "or" if dependency.any_one else "and"
    )


def request_fields(spec: Spec) -> dict[str, str]:
    """What a job asks for, by the options that would say so. Defaults are left out."""
    shape, terms, options = spec.shape, spec.terms, spec.options
    memory = {
        "mem": shape.mem_per_node,
        "mem-per-cpu": shape.mem_per_cpu,
        "mem-per-gpu": shape.mem_per_gpu,
    }
    counted = {
        "gres": shape.gres_per_node,
        "tres-per-task": shape.gres_per_task,
        "tres-per-job": shape.gres_per_job,
        "licenses": shape.licenses,
    }
    most = f"-{shape.max_nodes}" if shape.max_nodes > shape.min_nodes else ""
    fields: dict[str, object] = {
        "job-name": spec.name,
        "account": terms.account,
        "partition": ",".join(terms.partitions),
        "qos": ",".join(terms.qos),
        "reservation": ",".join(terms.reservations),
        "time": terms.limit_s != UNSET and duration(terms.limit_s),
        "time-min": terms.min_limit_s != UNSET and duration(terms.min_limit_s),
        "nodes": shape.min_nodes and f"{shape.min_nodes}{most}",
        "ntasks": shape.tasks,
        "ntasks-per-node": shape.tasks_per_node,
        "cpus-per-task": shape.cpus_per_task,
        "mincpus": shape.min_cpus_per_node,
        **{name: size != UNSET and format_memory(size) for name, size in memory.items()},
        **{name: ",".join(f"{k}:{n}" for k, n in each) for name, each in counted.items()},
        "exclusive": shape.exclusive and "yes",
        "constraint": shape.constraint,
        "prefer": shape.prefer,
        "nodelist": shape.nodelist,
        "exclude": shape.exclude,
        "nice": terms.nice,
        "priority": terms.priority != UNSET and terms.priority,
        "deadline": options.deadline and marked(options.deadline),
        "comment": options.comment,
    }
    return {name: str(value)[:200] for name, value in fields.items() if value}


def _request(spec: Spec) -> str:
    return " ".join(f"{name}={value}" for name, value in request_fields(spec).items())


@happening.register
def _submitted(event: ev.Submitted) -> str:
    notes = [_request(event.spec)]
    if event.array:
        notes.append(f"an array of {plural(event.array.size, 'task')}")
    if event.hold:
        notes.append("held")
    if event.begin_at:
        notes.append(f"not to start before {marked(event.begin_at)}")
    if event.dependency:
        notes.append(f"waiting for {_terms(event.dependency)}")
    return f"submitted by {event.spec.terms.user}: {'; '.join(notes)}"


@happening.register
def _amended(event: ev.Amended) -> str:
    return f"changed, and is now: {_request(event.spec)}"


@happening.register
def _held(event: ev.Held) -> str:
    until = "an administrator" if event.hold == "admin" else "its owner"
    return f"held until {until} releases it{_because(event.cause)}"


@happening.register
def _released(event: ev.Released) -> str:
    return "released from its hold"


@happening.register
def _deferred(event: ev.Deferred) -> str:
    if not event.begin_at:
        return "reached its begin time"
    return f"put off until {marked(event.begin_at)}"


@happening.register
def _dependency_changed(event: ev.DependencyChanged) -> str:
    if event.dependency is None:
        return "no longer waits for other jobs"
    return f"now waits for {_terms(event.dependency)}"


@happening.register
def _condition_settled(event: ev.ConditionSettled) -> str:
    term = format_condition(event.condition)
    return (
        f"has met its dependency {term}" if event.met else f"can never meet its dependency {term}"
    )


@happening.register
def _throttled(event: ev.Throttled) -> str:
    most = plural(event.throttle, "task") if event.throttle else "any number of tasks"
    return f"array {event.array_id} may run {most} at once"


@happening.register
def _split(event: ev.TaskSplit) -> str:
    return f"became task {event.array_id}_{event.task}, a job of its own"


@happening.register
def _tasks_cancelled(event: ev.TasksCancelled) -> str:
    tasks = f"{event.array_id}_[{spans.format_spans(event.tasks)[:200]}]"
    return f"had tasks {tasks} cancelled before they started"


@happening.register
def _queued(event: ev.Queued) -> str:
    lanes = [
        place(lane.route) + ("" if lane.standing == JOINED else " (last, over its user's limit)")
        for lane in event.lanes
    ]
    return f"is in the queue for {'; '.join(lanes) or 'no partition that is open to it'}"


@happening.register
def _recounted(event: ev.Recounted) -> str:
    return f"may start {plural(event.count, 'more task')} for now"


@happening.register
def _dequeued(event: ev.Dequeued) -> str:
    return "left the queue for the time being"


@happening.register
def _started(event: ev.Started) -> str:
    parts = ", ".join(f"{name} {weight}" for name, weight in event.factors if weight)
    how = "in a gap ahead of its turn (backfill)" if event.proposer == BACKFILL else "in its turn"
    return (
        f"started on {nodes_of(event.shares)} {how}, with {amounts(event.tres)};"
        f" {place(event.route)}, time limit {duration(event.limit_s)},"
        f" priority {event.priority}{f' ({parts})' if parts else ''}"
    )


@happening.register
def _limit_changed(event: ev.LimitChanged) -> str:
    return f"got a new time limit, {duration(event.limit_s)}"


@happening.register
def _suspended(event: ev.Suspended) -> str:
    return "suspended: its processes and its clock are stopped"


@happening.register
def _resumed(event: ev.Resumed) -> str:
    return "resumed"


@happening.register
def _signalled(event: ev.Signalled) -> str:
    whom = ["its script"] * event.to_shell + ["its steps"] * event.to_steps
    return f"signalled: {_signal_name(event.signal)} to {listed(whom)}"


@happening.register
def _stopping(event: ev.Stopping) -> str:
    stop = event.stop
    grace = f", within {plural(stop.grace_s, 'second')}" if stop.grace_s else ""
    return f"told to stop{grace}: {_stop_cause(stop)}"


@happening.register
def _ended(event: ev.Ended) -> str:
    return ending(event.outcome) + ("; it will run again from the start" if event.requeue else "")


@happening.register
def _revived(event: ev.Revived) -> str:
    return "requeued after it had ended; it will run again from the start"


@happening.register
def _step_started(event: StepStarted) -> str:
    tasks = plural(sum(share.tasks for share in event.shares), "task")
    return f"started step {event.step_id} ({event.name}): {tasks} on {nodes_of(event.shares)}"


@happening.register
def _step_signalled(event: StepSignalled) -> str:
    return f"step {event.step_id} signalled: {_signal_name(event.signal)}"


@happening.register
def _step_stopping(event: StepStopping) -> str:
    return f"step {event.step_id} told to stop{_because(event.stop.cause)}"


@happening.register
def _step_ended(event: StepEnded) -> str:
    return f"step {event.step_id} {ending(event.outcome)}"


@happening.register
def _nodes_changed(event: NodesChanged) -> str:
    status = event.status
    marks = ["down"] * status.down + ["drained"] * status.drain
    marks += ["not responding"] * (not status.responding)
    return f"nodes {event.nodes}: {listed(marks) or 'in service'}{_because(status.reason)}"


@happening.register
def _configured(event: Configured) -> str:
    config = event.config
    nodes = sum(len(hostlist.expand(group.names)) for group in config.nodes)
    partitions = listed(f"{each.name} ({each.state})" for each in config.partitions)
    return f"cluster {config.cluster_name} configured: {plural(nodes, 'node')} in {partitions}"


@happening.register
def _reservation_set(event: ReservationSet) -> str:
    each = event.reservation
    span = f"from {marked(each.starts_at)} to {marked(each.ends_at)}"
    return f"reservation {each.name} {'holds' if each.active else 'will hold'} {each.nodes} {span}"


@happening.register
def _reservation_removed(event: ReservationRemoved) -> str:
    return f"reservation {event.name} is over or was deleted"


@happening.register
def _accounts_changed(event: AccountsChanged) -> str:
    changed = [_association(each) for each in event.associations]
    changed += [f"user {each.name}" for each in event.users]
    changed += [f"QOS {each.name}" for each in event.qos]
    removed = [_association(Association(*key)) for key in event.removed_associations]
    removed += [f"user {name}" for name in event.removed_users]
    removed += [f"QOS {name}" for name in event.removed_qos]
    said = {"set": changed, "removed": removed}
    return "; ".join(f"{verb} {listed(names)}" for verb, names in said.items() if names)


@happening.register
def _authority_founded(event: AuthorityFounded) -> str:
    return "the cluster has made the authority that signs its hosts' certificates"


@happening.register
def _hosts_invited(event: HostsInvited) -> str:
    hosts = listed(host for host, _ in event.invitations)
    return f"{hosts} may join as {event.role} until {marked(event.expires_at)}"


@happening.register
def _host_joined(event: HostJoined) -> str:
    return f"{event.host} has joined"


@happening.register
def _hosts_revoked(event: HostsRevoked) -> str:
    return f"the certificates and tokens of {listed(event.hosts)} are revoked"


@happening.register
def _usage_reset(event: UsageReset) -> str:
    users = dict.fromkeys(route.user for route in event.routes)
    return f"past usage forgotten for {listed(users) or 'nobody'}"


@happening.register
def _usage_period_began(event: UsagePeriodBegan) -> str:
    if event.ends_at is None:
        return "usage is no longer reset periodically"
    return f"usage will next be reset at {marked(event.ends_at)} ({event.kind})"


def _association(each: Association) -> str:
    within = f" on {each.partition}" if each.partition else ""
    return f"{each.user} in {each.account}{within}" if each.user else f"account {each.account}"
