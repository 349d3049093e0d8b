"""The controller's part in steps: it passes streams between srun and the agents, logs each step's
end, and gives up steps and allocations whose client has gone.

Nothing here needs to outlive the actor. srun opens its stream again, and agents repeat their news.
"""

import functools
import math
from collections.abc import Iterable

import attrs
import trio

from ctld.actors import post
from ctld.actors.messages import NodesCommitted
from ctld.actors.node_manager import step_letters as letters
from ctld.actors.node_manager.fleet import Agent, Fleet
from ctld.actors.world import World
from ctld.agent.deadlines import Deadlines
from ctld.agent.steps import messages as m
from ctld.agent.steps.messages import Part, StepId
from ctld.commands.steps import CLIENT_GONE, EndStep, ReleaseAllocation, StopStep, belongs_to_client
from ctld.model.events import decode_events
from ctld.model.jobs import Job, JobState, Outcome, Step
from ctld.model.steps import StepEnded, StepSignalled, StepStarted, StepStopping, running_step
from ctld.policy.step_placement import gpu_count
from protocol import codec

SHORT_GRACE_S = 60
MAX_UNREAD_BYTES = 128 * 1024 * 1024  # Only a client that acknowledges blindly gets near it.
SRUN_GONE = "its srun has gone"
_ALLOCATION = -1
_StepEvent = StepStarted | StepSignalled | StepStopping | StepEnded
_EVENTS = frozenset(kind.__name__ for kind in (StepStarted, StepSignalled, StepStopping, StepEnded))


@attrs.define
class _Reader:
    """One connection of an srun."""

    opened: letters.OpenStream
    places: dict[str, int]
    received: list[int]
    unread: list[bytes] = attrs.Factory(list)
    unread_bytes: int = 0
    ticket: int = post.NO_TICKET
    knows_end: bool = False


class StepRelay:
    def __init__(self, world: World, fleet: Fleet) -> None:
        self._world, self._fleet = world, fleet
        self._readers: dict[StepId, _Reader] = {}
        self._ends: dict[StepId, dict[str, m.TasksEnded]] = {}
        self._unread_on: dict[StepId, set[str]] = {}  # Nodes that keep output for an absent srun.
        self._tethers: dict[int, set[int]] = {}
        self._orphans: Deadlines[StepId] = Deadlines()
        self._sleep = trio.CancelScope()
        for attempt in fleet.attempts.values():
            self._expect_tether(attempt.job)
            for step in attempt.job.steps:
                self._expect_client(_step_id(attempt.job, step.id))

    def letter(self, letter: post.Letter) -> None:
        message, answer = letter.message, None
        match message:
            case letters.OpenStream():
                answer = self._open(message)
            case letters.Pull() if reader := self._reader(message):
                reader.ticket = letter.ticket
                return self._deliver(reader)
            case letters.Push() if reader := self._reader(message):
                self._push(reader, message.notes)
            case letters.CloseStream() if reader := self._reader(message):
                self._close(reader, message.has_died)
            case letters.Tether():
                return self._tether(message)
            case letters.Untether():
                self._untether(message)
            case letters.Pull() | letters.Push() | letters.CloseStream():
                pass  # Its connection is from before a restart, or has been replaced.
            case _:
                return None
        return self._world.post.reply(letter.ticket, codec.encode(answer))

    def _reader(self, letter: letters.Pull | letters.Push | letters.CloseStream) -> _Reader | None:
        reader = self._readers.get(letter.step)
        return reader if reader and reader.opened.token == letter.token else None

    def _job(self, step_id: StepId) -> Job | None:
        attempt = self._fleet.attempts.get((step_id.job, step_id.attempt))
        return attempt.job if attempt and attempt.job.spec.origin.uid == step_id.uid else None

    def _step(self, step_id: StepId) -> Step | None:
        job = self._job(step_id)
        return running_step(job, step_id.step) if job else None

    def _open(self, opened: letters.OpenStream) -> str:
        step = self._step(opened.step)
        layout = [(each.node, len(each.tasks)) for each in opened.nodes]
        if step and layout != [(share.node, share.tasks) for share in step.shares]:
            return letters.MISMATCH
        if earlier := self._readers.get(opened.step):
            self._break(earlier)
        places = {each.node: at for at, each in enumerate(opened.nodes)}
        received = [each.received for each in opened.nodes]
        reader = self._readers[opened.step] = _Reader(opened, places, received, knows_end=not step)
        self._orphans.clear(opened.step)
        self._unread_on.pop(opened.step, None)
        self._attach(reader, places)
        return letters.RUNNING if step else letters.OVER

    def _attach(self, reader: _Reader, nodes: Iterable[str]) -> None:
        opened, step = reader.opened, self._step(reader.opened.step)
        for node in nodes:
            part, at = Part(opened.step, node), reader.places[node]
            if step and not step.stop:
                share, tasks = step.shares[at], opened.nodes[at].tasks
                held = share.cpus, gpu_count(share)
                self._send(m.StartTasks(part, opened.program, tasks, at, len(step.shares), *held))
            self._send(m.Attach(part, reader.received[at]))

    def _send(self, order: m.Order) -> None:
        if agent := self._fleet.agent_of.get(order.part.node):
            agent.send(order)

    def _push(self, reader: _Reader, notes: Iterable[letters.Note]) -> None:
        step_id, nodes = reader.opened.step, reader.opened.nodes
        for note in notes:
            for at in range(len(nodes)) if note.node is None else (note.node,):
                part = Part(step_id, nodes[at].node)
                if note.received is not None:
                    reader.received[at] = note.received
                    self._send(m.Acknowledge(part, note.received))
                if note.input is not None:
                    self._send(m.Input(part, *note.input))
                if note.size is not None:
                    self._send(m.Resize(part, *note.size))

    def _tell(self, reader: _Reader, frame: bytes) -> None:
        reader.unread.append(frame)
        reader.unread_bytes += len(frame)
        if reader.unread_bytes > MAX_UNREAD_BYTES:
            self._close(reader, has_died=False)
        else:
            self._deliver(reader)

    def _deliver(self, reader: _Reader) -> None:
        if reader.unread and reader.ticket != post.NO_TICKET:
            self._world.post.reply(reader.ticket, codec.encode(b"".join(reader.unread)))
            reader.unread, reader.unread_bytes, reader.ticket = [], 0, post.NO_TICKET

    def _break(self, reader: _Reader) -> None:
        del self._readers[reader.opened.step]
        self._world.post.reply(reader.ticket, codec.encode(None))

    def _close(self, reader: _Reader, has_died: bool) -> None:
        self._break(reader)
        if has_died:
            self._abandon(reader.opened.step, reader.places)
        else:
            self._expect_reader(reader.opened.step, reader.places)

    def _expect_reader(self, step_id: StepId, nodes: Iterable[str]) -> None:
        self._unread_on.setdefault(step_id, set()).update(nodes)
        self._expect_client(step_id)

    def _abandon(self, step_id: StepId, nodes: Iterable[str]) -> None:
        if self._step(step_id):
            self._fleet.ask_log(StopStep(*step_id[1:], SRUN_GONE))
        for node in nodes:
            self._send(m.Detach(Part(step_id, node)))

    def _tether(self, tether: letters.Tether) -> None:
        self._tethers.setdefault(tether.job, set()).add(tether.token)

    def _untether(self, letter: letters.Untether) -> None:
        tokens = self._tethers.get(letter.job, set())
        tokens.discard(letter.token)
        if not tokens:
            self._tethers.pop(letter.job, None)
            if attempt := self._fleet.attempts.get((letter.job, letter.attempt)):
                self._expect_client(_step_id(attempt.job, _ALLOCATION))

    def _expect_tether(self, job: Job) -> None:
        if belongs_to_client(job) and self._orphans.get(_step_id(job, _ALLOCATION)) == math.inf:
            self._expect_client(_step_id(job, _ALLOCATION))

    def _expect_client(self, step_id: StepId, *, is_new: bool = False) -> None:
        """An srun that is cut off has as long as a silent node, since its output may hold it up."""
        grace_s = self._fleet.config.node_timeout_s or math.inf
        if is_new or step_id.step == _ALLOCATION:
            grace_s = min(grace_s, SHORT_GRACE_S)
        self._orphans.set(step_id, trio.current_time() + grace_s)
        self._sleep.deadline = self._orphans.soonest

    async def serve(self) -> None:
        while True:
            with trio.move_on_at(self._orphans.soonest) as self._sleep:
                await trio.sleep_forever()
            for step_id in list(self._orphans.take_due(trio.current_time())):
                self._give_up(step_id)

    def _give_up(self, step_id: StepId) -> None:
        job = self._job(step_id)
        if job and job.state is JobState.SUSPENDED:  # Its srun is frozen with it.
            self._expect_client(step_id)
            return
        unread_on = sorted(self._unread_on.pop(step_id, ()))
        if step_id.step != _ALLOCATION:
            step = self._step(step_id)
            self._abandon(step_id, [share.node for share in step.shares] if step else unread_on)
        elif job and belongs_to_client(job) and job.id not in self._tethers:
            self._fleet.ask_log(ReleaseAllocation(job.id, "CANCELLED", cause=CLIENT_GONE))

    def report(self, agent: Agent, message: object) -> None:
        if not isinstance(message, m.Output | m.TasksEnded) or message.part.node not in agent.nodes:
            return
        step_id, node = message.part
        if isinstance(message, m.TasksEnded):
            self._note_end(message)
        elif (reader := self._readers.get(step_id)) and node in reader.places:
            self._tell(reader, letters.output_frame(reader.places[node], message))

    def _note_end(self, ended: m.TasksEnded) -> None:
        step_id, node = ended.part
        step = self._step(step_id)
        if step is None:
            self._send(m.ForgetTasks(ended.part))
            return
        ends = self._ends.setdefault(step_id, {})
        ends[node] = ended
        if len(ends) >= len(step.shares) and all(share.node in ends for share in step.shares):
            seen = _outcome([ends[share.node] for share in step.shares])
            self._fleet.ask_log(EndStep(*step_id[1:], seen))

    def committed(self, message: NodesCommitted) -> None:
        jobs = {job.id: job for job in (*message.finished, *message.attempts.jobs)}
        for job in message.attempts.jobs:
            self._expect_tether(job)
        if any(job.steps_started for job in jobs.values()):
            for event, _ in decode_events(message.payload, _EVENTS):
                if isinstance(event, _StepEvent) and event.job_id in jobs:
                    self._follow(_step_id(jobs[event.job_id], event.step_id), event)
        for job in message.finished:
            self._finish(job)

    def _follow(self, step_id: StepId, event: _StepEvent) -> None:
        if isinstance(event, StepEnded):
            self._end(step_id, event.outcome)
        elif (step := self._step(step_id)) is None:
            return
        elif isinstance(event, StepStarted):
            self._expect_client(step_id, is_new=True)
        elif isinstance(event, StepStopping):
            self._order_stop(step_id, step, (share.node for share in step.shares))
        else:
            for share in step.shares:
                self._send(m.SignalTasks(Part(step_id, share.node), event.signal))

    def _order_stop(self, step_id: StepId, step: Step, nodes: Iterable[str]) -> None:
        if stop := step.stop:
            why = "DUE TO TIME LIMIT" if stop.outcome is JobState.TIMEOUT else ""
            for node in nodes:
                self._send(m.StopTasks(Part(step_id, node), stop.signal, stop.grace_s, why))

    def _end(self, step_id: StepId, outcome: Outcome) -> None:
        nodes = self._ends.pop(step_id, ())
        for node in nodes:
            self._send(m.ForgetTasks(Part(step_id, node)))
        if (reader := self._readers.get(step_id)) is None:
            self._expect_reader(step_id, nodes)
        elif not reader.knows_end:
            reader.knows_end = True
            self._tell(reader, letters.end_frame(outcome))

    def _finish(self, job: Job) -> None:
        """Steps that no node has accounted for end as their job did."""
        if belongs_to_client(job):
            self._orphans.clear(_step_id(job, _ALLOCATION))
        if job.steps_started and job.outcome:
            for step_id in [*self._readers, *self._ends]:
                if (step_id.job, step_id.attempt) == (job.id, job.attempt):
                    self._end(step_id, job.outcome)

    def connected(self, agent: Agent) -> None:
        for attempt in self._fleet.on_nodes(agent.nodes).values():
            for step in attempt.job.steps:
                nodes = (share.node for share in step.shares if share.node in agent.nodes)
                self._order_stop(_step_id(attempt.job, step.id), step, nodes)
        for reader in self._readers.values():
            self._attach(reader, sorted(agent.nodes.intersection(reader.places)))


def _step_id(job: Job, step: int) -> StepId:
    return StepId(job.spec.origin.uid, job.id, job.attempt, step)


def _outcome(ends: list[m.TasksEnded]) -> Outcome:
    worst = functools.reduce(m.TasksEnded.merged, ends)
    if worst.failure:
        state = JobState.FAILED
    elif worst.out_of_memory:
        state = JobState.OUT_OF_MEMORY
    elif worst.aborted or worst.signal:
        state = JobState.CANCELLED
    else:
        state = JobState.FAILED if worst.code else JobState.COMPLETED
    return Outcome(
        state,
        worst.code,
        worst.signal,
        cause=worst.failure and f"node {worst.part.node}: {worst.failure:.1000}",
        max_rss_kb=worst.max_rss_kb,
        user_cpu_s=worst.user_cpu_s,
        system_cpu_s=worst.system_cpu_s,
    )
