"""Steps on a node.

What must never be lost (that a part was started, and how its tasks ended) is a `Note` in its run,
which the launcher keeps. Its streams are in this process only, and outlive the run until srun has
read them.
"""

import math
import signal
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import trio

from ctld.agent.core import Agent
from ctld.agent.launcher import orders
from ctld.agent.messages import Cause
from ctld.agent.runs import Phase, Run, kind_of
from ctld.agent.steps import messages as m
from ctld.agent.steps.flow import Flow
from ctld.agent.steps.pipes import Pipes
from ctld.agent.steps.spawns import TASK_KIND, Spawns, step_and_rank, task_name
from protocol import codec, streams

UNREAD_OUTPUT_KEPT_S = 3600
_OOM_KILLS = "oom kills"
_WHY = {Cause.TIME_LIMIT: "DUE TO TIME LIMIT", Cause.NODE_FAULT: "DUE TO NODE FAILURE"}


class Note(NamedTuple):
    so_far: m.TasksEnded
    node_count: int = 1
    running: tuple[int, ...] = ()
    exits: tuple[m.Item, ...] = ()
    gpus: tuple[int, ...] = ()
    stop_grace_s: float = math.inf


@attrs.define
class _Streams:
    flow: Flow
    pipes: dict[int, Pipes] = attrs.Factory(dict)
    """By rank, until the task's exit is in the flow."""
    exits: dict[int, m.Item] = attrs.Factory(dict)
    told_of_abort: bool = False


class Steps:
    def __init__(self, agent: Agent) -> None:
        """Without a spool, as on an emulated node, tasks have no input or output."""
        self._agent = agent
        self._folder = agent.host.spool / "streams" if agent.host.spool else None
        self._streams: dict[m.Part, _Streams] = {}
        self._is_restored = False
        self._begin, self._begun = trio.open_memory_channel[Callable[[], Awaitable[None]]](math.inf)

    def handlers(self) -> dict[type, Callable[[Any], None]]:
        return {
            m.StartTasks: self._start,
            m.SignalTasks: lambda order: self._signal(*order),
            m.StopTasks: self._stop,
            m.ForgetTasks: self._forget,
            m.Attach: self._attach,
            m.Detach: lambda order: self._detach(order.part),
            m.Acknowledge: self._on_streams(lambda s, order: s.flow.acknowledge(order.received)),
            m.Input: self._on_streams(lambda s, order: s.flow.take_input(order)),
            m.Resize: self._on_streams(_resize),
        }

    async def serve(self) -> None:
        self._restore()
        async with trio.open_nursery() as nursery:
            async for work in self._begun:
                nursery.start_soon(work)

    def welcomed(self) -> None:
        self._restore()
        for run in self._agent.runs.values():
            for note in _notes(run):
                if not note.running:
                    self._agent.report(note.so_far)
        for held in self._streams.values():
            held.flow.attached = False
        if self._streams:
            self._begin.send_nowait(partial(self._drop_if_unread, list(self._streams)))

    async def _drop_if_unread(self, parts: list[m.Part]) -> None:
        await trio.sleep(UNREAD_OUTPUT_KEPT_S)
        for part in parts:
            if part in self._streams and not self._streams[part].flow.attached:
                note = self._find(part)[1]
                if note is None or not note.running:
                    self._detach(part)

    def _restore(self) -> None:
        """Take up the steps of the agent before this one."""
        if self._is_restored:
            return
        self._is_restored = True
        first = round(self._agent.now() * 1e6)  # Past any number that that agent can have reached.
        for run in self._agent.runs.values():
            run.deferred = tuple(map(self._without_lost_streams, run.deferred))
            for note in _notes(run):
                held = self._open_streams(note.so_far.part, note.node_count, first)
                for item in ((streams.GAP, 0, b"", 0), *note.exits):
                    held.flow.emit(*item)
                for rank in note.running:
                    self._add_pipes(held, rank)
        if self._folder:
            self._reopen_outputs(self._folder)

    def _reopen_outputs(self, folder: Path) -> None:
        """A FIFO that no task has was left by one that ended just as the last agent did."""
        left = set(folder.glob("*"))
        for held in self._streams.values():
            for pipes in held.pipes.values():
                left -= pipes.reopen_outputs()
        for path in left:
            path.unlink()

    def _without_lost_streams(self, spawn: orders.Spawn) -> orders.Spawn:
        """A pipe or terminal went with the last agent, and its path may now be a stranger's."""
        if kind_of(spawn.task) != TASK_KIND:
            return spawn
        folder = bytes(self._folder or Path())
        kept = tuple(fd for fd in spawn.agents_stdio if spawn.stdio[fd][0].startswith(folder))
        lost = set(spawn.agents_stdio).difference(kept)
        stdio = tuple((b"", 0) if fd in lost else each for fd, each in enumerate(spawn.stdio))
        return spawn._replace(stdio=stdio, agents_stdio=kept)

    def _find(self, part: m.Part) -> tuple[Run | None, Note | None]:
        run = self._agent.runs.get((part.step.job, part.step.attempt))
        packed = run.notes.get(_key(part)) if run else None
        return run, _unpack(packed) if packed else None

    def _keep(self, run: Run, note: Note) -> None:
        run.notes[_key(note.so_far.part)] = codec.encode(note)
        self._agent.changed(run)
        if not note.running:
            self._agent.report(note.so_far)

    def _start(self, start: m.StartTasks) -> None:
        run, note = self._find(start.part)
        if run is None or note is not None:
            return
        held = self._open_streams(start.part, start.node_count, first=0)
        ranks, gpus = tuple(task.rank for task in start.tasks), _pick_gpus(run, start)
        self._keep(run, Note(m.TasksEnded(start.part), start.node_count, ranks, gpus=gpus))
        spawns = Spawns(self._agent, run, start, gpus)
        for local_id, task in enumerate(start.tasks):
            pipes = self._add_pipes(held, task.rank)
            never_ran = orders.Exited(run.id, task_name(start.part, task.rank), code=1)
            if run.phase > Phase.RUNNING:
                self.exited(never_ran._replace(code=0, signal=signal.SIGTERM), start.part.node)
                continue
            try:
                self._connect(pipes, task, start.program)
            except OSError as error:
                pipes.close()
                failure = f"cannot make the task's pipes: {error.strerror}"
                self.exited(never_ran._replace(failure=failure), start.part.node)
            else:
                self._agent.spawn(run, start.part.node, spawns.spawn(local_id, task, pipes.stdio))

    def _connect(self, pipes: Pipes, task: m.Task, program: m.Program) -> None:
        if self._folder is None:
            return
        if program.terminal and task.rank == 0:
            pipes.open_terminal(program.terminal)
            return
        self._folder.mkdir(0o700, exist_ok=True)
        if task.stdin is None:
            pipes.open_input()
        if task.stdout is None:
            pipes.open_output(streams.STDOUT)
        if task.stderr is None and task.stdout is None and program.joined:
            pipes.stdio[streams.STDERR] = pipes.stdio[streams.STDOUT]
        elif task.stderr is None:
            pipes.open_output(streams.STDERR)

    def _open_streams(self, part: m.Part, node_count: int, first: int) -> _Streams:
        flow = Flow(part, node_count, self._agent.report, first)
        held = self._streams[part] = _Streams(flow)
        return held

    def _add_pipes(self, held: _Streams, rank: int) -> Pipes:
        _, job, attempt, step = held.flow.part.step
        stem = (self._folder or Path()) / f"{job}.{attempt}.{step}.{rank}"
        pipes = held.pipes[rank] = Pipes(held.flow, rank, stem)
        self._begin.send_nowait(partial(self._carry, held, rank))
        return pipes

    async def _carry(self, held: _Streams, rank: int) -> None:
        await held.pipes[rank].carry()
        del held.pipes[rank]
        held.flow.emit(*held.exits.pop(rank))
        if held.flow.detached:
            self._detach(held.flow.part)

    def exited(self, exited: orders.Exited, node: str) -> None:
        self._restore()
        run = self._agent.runs.get(exited.run)
        if run is None:
            return
        step, rank = step_and_rank(exited.task)
        part = m.Part(m.StepId(run.launch.uid, *run.id, step), node)
        note, held = self._find(part)[1], self._streams[part]
        assert note is not None
        ended = _task_end(part, exited, _was_out_of_memory(run, exited))
        if run.phase > Phase.RUNNING or note.stop_grace_s < math.inf:
            ended = ended._replace(aborted=True)
        if run.ended:
            self._tell_of_abort(held, _WHY.get(run.ended.cause, ""), job_is_ending=True)
        item = held.exits[rank] = _exit_item(rank, ended)
        held.pipes[rank].task_ended()
        running = tuple(each for each in note.running if each != rank)
        so_far = note.so_far.merged(ended)
        self._keep(run, note._replace(so_far=so_far, running=running, exits=(*note.exits, item)))

    def _tell_of_abort(self, held: _Streams, why: str, *, job_is_ending: bool) -> None:
        if not held.told_of_abort:
            held.told_of_abort = True
            words = f"CANCELLED AT {self._agent.host.local_time()} {why}".rstrip()
            held.flow.emit(streams.ABORTED, 0, words.encode(), int(job_is_ending))

    def _signal(self, part: m.Part, number: int) -> None:
        run, note = self._find(part)
        if run is None or note is None:
            return
        names = {task_name(part, rank) for rank in note.running}
        unborn = [spawn.task for spawn in run.deferred if spawn.task in names]
        is_stopping = note.stop_grace_s < math.inf
        for name in sorted(names.difference(unborn)):
            self._agent.order(orders.Signal(run.id, name, number, True, kill_follows=is_stopping))
        if is_stopping:
            run.deferred = tuple(spawn for spawn in run.deferred if spawn.task not in names)
            for name in unborn:
                self._agent.exited(orders.Exited(run.id, name, signal=number))

    def _stop(self, order: m.StopTasks) -> None:
        run, note = self._find(order.part)
        if run is None:
            return
        if note is None:
            never_ran = m.TasksEnded(order.part, signal=order.number, aborted=True)
            self._keep(run, Note(never_ran))
        elif note.running:
            self._tell_of_abort(self._streams[order.part], order.why, job_is_ending=False)
            if order.grace_s < note.stop_grace_s:
                self._keep(run, note._replace(stop_grace_s=order.grace_s))
                self._signal(order.part, order.number)
                self._signal(order.part, signal.SIGCONT)
            self._begin.send_nowait(partial(self._kill_after, order))

    async def _kill_after(self, order: m.StopTasks) -> None:
        await trio.sleep(order.grace_s)
        self._signal(order.part, signal.SIGKILL)

    def _forget(self, order: m.ForgetTasks) -> None:
        run, note = self._find(order.part)
        if run and note and not note.running:
            del run.notes[_key(order.part)]
            self._agent.changed(run)

    def _attach(self, order: m.Attach) -> None:
        held = self._streams.get(order.part)
        if held and not held.flow.detached:
            held.flow.attach(order.received)
        else:
            self._agent.report(m.Output(order.part, 0, (), -1, resumed=True, gone=True))

    def _detach(self, part: m.Part) -> None:
        if held := self._streams.get(part):
            held.flow.detach()
            if not held.pipes:
                del self._streams[part]

    def _on_streams(self, handle: Callable[[_Streams, Any], None]) -> Callable[[Any], None]:
        def handler(order: m.Acknowledge | m.Input | m.Resize) -> None:
            if held := self._streams.get(order.part):
                handle(held, order)

        return handler


def _resize(held: _Streams, order: m.Resize) -> None:
    if pipes := held.pipes.get(0):
        pipes.resize((order.rows, order.columns))


def _key(part: m.Part) -> str:
    return f"{TASK_KIND}:{part.step.step}@{part.node}"


def _unpack(packed: bytes) -> Note:
    note: Note = codec.builder(Note)(codec.unpack(packed))
    return note


def _notes(run: Run) -> Iterator[Note]:
    return (_unpack(packed) for key, packed in run.notes.items() if kind_of(key) == TASK_KIND)


def _pick_gpus(run: Run, start: m.StartTasks) -> tuple[int, ...]:
    """The job's GPUs that its other steps use least."""
    if not start.gpus:
        return ()
    node = start.part.node
    beside = [note for note in _notes(run) if note.running and note.so_far.part.node == node]
    users = Counter(index for note in beside for index in note.gpus)
    return tuple(sorted(sorted(run.gpus.get(node, ()), key=users.__getitem__)[: start.gpus]))


def _was_out_of_memory(run: Run, exited: orders.Exited) -> bool:
    """The kernel counts for the whole job, so a kill is put down to the next task that fails."""
    kills = exited.run_usage[3]
    if not (exited.code or exited.signal) or kills <= run.notes.get(_OOM_KILLS, 0):
        return False
    run.notes[_OOM_KILLS] = kills
    return True


def _task_end(part: m.Part, exited: orders.Exited, out_of_memory: bool) -> m.TasksEnded:
    usage = exited.max_rss_kb, exited.user_cpu_s, exited.system_cpu_s
    status = exited.code, int(exited.signal), exited.failure
    return m.TasksEnded(part, *status, out_of_memory, False, *usage)


def _exit_item(rank: int, ended: m.TasksEnded) -> m.Item:
    kind = streams.OUT_OF_MEMORY if ended.out_of_memory else streams.EXITED
    kind = streams.NEVER_RAN if ended.failure else kind
    return kind, rank, ended.failure.encode(), ended.code or -ended.signal
