"""The requests of srun and salloc that last: an allocation, a step's turn, a step's streams."""

import itertools
import weakref
from collections.abc import Callable
from typing import Any

import attrs
import trio

from ctld.actors.messages import Perform
from ctld.actors.node_manager import launches
from ctld.actors.node_manager import step_letters as letters
from ctld.actors.post import NODE_MANAGER
from ctld.agent.steps.messages import Program, StepId
from ctld.commands import job_bounds
from ctld.commands.registry import Refusal
from ctld.commands.steps import BUSY, CLIENT_GONE, ReleaseAllocation, StartStep, belongs_to_client
from ctld.model.jobs import Job, Outcome
from ctld.queries.asking import Envelope, accepted, checked
from ctld.queries.steps import ENDED, GRANTED, WatchAllocation
from ctld.server.session import ClientGone, Handler, Session
from protocol import codec, hostlist, streams

MAX_PROGRAM_BYTES = 8 * 1024 * 1024
_MAX_TERMINAL_SIZE = 65535


@attrs.frozen
class _OpenStream:
    job_id: int
    attempt: int
    step: int
    program: Program
    nodes: tuple[letters.NodeTasks, ...]


def step_operations() -> dict[str, Handler]:
    desk = _StepDesk()
    return {
        "hold_allocation": desk.hold_allocation,
        "await_step": desk.await_step,
        "step_stream": desk.stream,
    }


class _StepDesk:
    def __init__(self) -> None:
        self._tokens = itertools.count()
        self._turns = weakref.WeakValueDictionary[object, trio.StrictFIFOLock]()

    async def hold_allocation(self, session: Session, envelope: Envelope) -> None:
        """A page for each phase of the job. If the client dies first, the job is cancelled."""
        job_id, token = checked(envelope, WatchAllocation).job_id, next(self._tokens)
        answer = await session.call("allocation", {"job_id": job_id})
        post = session.world.post
        try:
            await session.while_connected(
                lambda: _report_phases(session, job_id, answer),
                lambda: post.ask(NODE_MANAGER, letters.Tether(job_id, token)),
            )
        except ClientGone as gone:
            if gone.has_died:
                await _release_abandoned(session, job_id)
            raise
        finally:
            post.offer(NODE_MANAGER, letters.Untether(job_id, _job(answer).attempt, token))

    async def await_step(self, session: Session, envelope: Envelope) -> None:
        """Steps of one shape wait in line, so an end wakes one of them and not a thousand."""
        command = checked(envelope, StartStep)
        turn = self._turns.setdefault((command.job_id, command.shape), trio.StrictFIFOLock())

        async def try_to_start() -> Any:
            try:
                return await session.call("start_step", envelope.fields, envelope.request_id)
            except Refusal as refusal:
                if refusal.code != BUSY:
                    raise
                return None

        async def start() -> None:
            # Tried first, since a request that is repeated may have its step already.
            if (started := await try_to_start()) is None:
                async with turn:
                    while started is None:
                        await session.call("step_room", envelope.fields)
                        started = await try_to_start()
            await session.send(accepted(started))

        await session.while_connected(start)

    async def stream(self, session: Session, envelope: Envelope) -> None:
        """The connection carries nothing else from here on."""
        request: _OpenStream = checked(envelope, _OpenStream)
        _check_program(request)
        step = StepId(session.caller.uid, request.job_id, request.attempt, request.step)
        token, post, has_died = next(self._tokens), session.world.post, False
        program = request.program
        program = program._replace(variables=_step_variables(request) + program.variables)
        opening = letters.OpenStream(step, token, program, request.nodes)
        try:
            standing = codec.unpack(await post.ask(NODE_MANAGER, opening))
            if standing == letters.MISMATCH:
                raise job_bounds.invalid("these are not the tasks that the step was given")
            await session.send(accepted(None, more=True))
            if standing == letters.OVER:
                await _tell_outcome(session, step)
            await session.until_first(
                lambda: _carry_output(session, opening), lambda: _carry_notes(session, opening)
            )
        except ClientGone as gone:
            has_died = gone.has_died
        finally:
            post.offer(NODE_MANAGER, letters.CloseStream(step, token, has_died))
        await trio.aclose_forcefully(session.stream)


def _job(answer: Any) -> Job:
    build: Callable[[Any], Job] = codec.builder(Job)
    return build(answer[1])


async def _release_abandoned(session: Session, job_id: int) -> None:
    job = _job(await session.call("allocation", {"job_id": job_id}))
    if job.run is None or belongs_to_client(job):
        release = ReleaseAllocation(job_id, "CANCELLED", cause=CLIENT_GONE)
        await session.ask(Perform(codec.encode(release), session.caller))


async def _report_phases(session: Session, job_id: int, answer: Any) -> None:
    while True:
        phase, job, cluster_name = answer[0], _job(answer), answer[2]
        page: dict[str, object] = {"phase": phase}
        if phase == GRANTED:
            page["variables"] = launches.variables(job, None, cluster_name)
        elif job.outcome:
            page |= {"state": job.outcome.state, "cause": job.outcome.cause}
        elif job.run and job.run.stop:
            page |= {"state": job.run.stop.outcome, "cause": job.run.stop.cause}
        await session.send(accepted(page, more=phase != ENDED))
        if phase == ENDED:
            return
        answer = await session.call("allocation", {"job_id": job_id, "seen": phase})


def _step_variables(request: _OpenStream) -> bytes:
    counts = [len(each.tasks) for each in request.nodes]
    values = {
        "STEP_ID STEPID": request.step,
        "STEP_NODELIST": hostlist.fold(each.node for each in request.nodes),
        "STEP_NUM_NODES NNODES": len(counts),
        "STEP_NUM_TASKS NTASKS NPROCS": sum(counts),
        "STEP_TASKS_PER_NODE TASKS_PER_NODE": launches.run_lengths(counts),
        "UMASK": f"{request.program.umask:04o}",
        "PRIO_PROCESS": 0,
    }
    entries = (f"SLURM_{name}={value}\0" for key, value in values.items() for name in key.split())
    return "".join(entries).encode()


async def _tell_outcome(session: Session, step: StepId) -> None:
    fields = {"job_id": step.job, "attempt": step.attempt, "step": step.step}
    outcome = codec.builder(Outcome)(await session.call("step_outcome", fields))
    await session.send_framed(letters.end_frame(outcome))


async def _carry_output(session: Session, opened: letters.OpenStream) -> None:
    pull = letters.Pull(opened.step, opened.token)
    while frames := codec.unpack(await session.world.post.ask(NODE_MANAGER, pull)):
        await session.send_framed(frames)


async def _carry_notes(session: Session, opened: letters.OpenStream) -> None:
    while True:
        try:
            notes = codec.decode_checked(await session.receive_more(), tuple[letters.Note, ...])
        except codec.Malformed as error:
            raise Refusal(f"malformed note: {error}", "malformed") from None
        for note in notes:
            _check_note(note, len(opened.nodes))
        await session.world.post.ask(NODE_MANAGER, letters.Push(opened.step, opened.token, notes))


def _check_note(note: letters.Note, node_count: int) -> None:
    _check_terminal(note.size)
    if not 0 <= (note.node or 0) < node_count:
        raise job_bounds.invalid("the step has no such node")
    if note.input and (note.input[0] < 0 or len(note.input[1]) > streams.window_bytes(node_count)):
        raise job_bounds.invalid("the input is outside the window")


def _check_terminal(size: tuple[int, int] | None) -> None:
    if not all(0 <= each <= _MAX_TERMINAL_SIZE for each in size or ()):
        raise job_bounds.invalid("that is not the size of a terminal")


def _check_program(request: _OpenStream) -> None:
    """An agent takes what passes this on trust."""
    program = request.program
    if (size := len(codec.encode((program, request.nodes)))) > MAX_PROGRAM_BYTES:
        raise job_bounds.too_large("the step's description", size, MAX_PROGRAM_BYTES)
    job_bounds.check_environment(program.environment)
    job_bounds.check_environment(program.variables)
    job_bounds.check_directory("directory", program.directory)
    job_bounds.check_value("umask", program.umask)
    job_bounds.check_value("gpus_per_task", program.gpus_per_task)
    _check_terminal(program.terminal)
    for command in program.commands:
        job_bounds.check_arguments(command)
    for each in request.nodes:
        job_bounds.check_value("node", each.node)
    tasks = [task for each in request.nodes for task in each.tasks]
    if not tasks or sorted(task.rank for task in tasks) != list(range(len(tasks))):
        raise job_bounds.invalid("the tasks' ranks do not count from 0")
    for task in tasks:
        if not (0 <= task.command < len(program.commands) and program.commands[task.command]):
            raise job_bounds.invalid(f"task {task.rank} has no command")
        for path in filter(None, task[2:]):
            job_bounds.check_value("file name", path)
