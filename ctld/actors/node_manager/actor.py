"""The node manager's tasks: one for the mailbox, one for the log, and one for each connection."""

import math
from typing import Any

import structlog
import trio

from ctld.actors import post
from ctld.actors.messages import NodesCommitted, NodesStanding, Subscribe
from ctld.actors.node_manager import mail
from ctld.actors.node_manager.fleet import Fleet
from ctld.actors.node_manager.roll import Arrival, Roll, Session, Unwelcome
from ctld.actors.node_manager.steps import StepRelay
from ctld.actors.replica import perform_all
from ctld.actors.world import World
from ctld.agent import link, messages
from ctld.commands.endings import AttemptsEnded
from ctld.commands.nodes import NodesHeard
from ctld.model import job_events
from ctld.model.config import Configured
from ctld.model.events import decode_events
from ctld.model.nodes import NodesChanged
from protocol import codec, hostlist

log = structlog.get_logger()

MAX_ENDS_A_COMMAND = 64
# Ends must get more turns in the job store than the starts of one pass, or they fall ever behind.
_COMMANDS_AT_ONCE = 8
RETRY_S = 1.0
ROOM_CHECK_PERIOD_S = 2.0
_EVENTS = frozenset(kind.__name__ for kind in (Configured, NodesChanged, job_events.Signalled))
_NO_NEWS = NodesHeard()


async def run(world: World, arrivals: trio.abc.ReceiveChannel[Arrival], epoch: int = 0) -> None:
    """Connections end with the actor, and their agents dial again."""
    standing = codec.decode(await world.post.ask(post.JOB_STORE, Subscribe(post.NODE_MANAGER)))
    manager = _Manager(world, standing, epoch)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(manager.read_mailbox)
        nursery.start_soon(manager.keep_log_informed)
        nursery.start_soon(manager.check_health)
        nursery.start_soon(manager.check_room)
        nursery.start_soon(manager.postman.deliver)
        nursery.start_soon(manager.reminders.serve)
        nursery.start_soon(manager.steps.serve)
        while True:
            nursery.start_soon(manager.converse, await arrivals.receive())


class _Bell:
    """An event that can be cleared. The fleet holds it in place of the manager: no cycle."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._event = trio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self) -> None:
        await self._event.wait()


class _Manager:
    def __init__(self, world: World, standing: NodesStanding, epoch: int) -> None:
        self.postman = mail.Postman()
        self._world = world
        self._has_news = _Bell()
        self._fleet = Fleet(standing.config, world.now, self._has_news.set)
        self._fleet.track(standing.attempts, seen_starting=False)
        self.reminders = mail.Reminders(self._fleet, self.postman, world.now)
        self.reminders.track(standing.attempts.jobs)
        self._roll = Roll(self._fleet, standing.node_status, epoch)
        self.steps = StepRelay(world, self._fleet)
        self._reconfigured = trio.Event()
        self._spool_filled = trio.Event()

    async def read_mailbox(self) -> None:
        while True:
            letter = await self._world.post.receive(post.NODE_MANAGER)
            if isinstance(letter.message, NodesCommitted):
                self._committed(letter.message)
            else:
                self.steps.letter(letter)

    def _committed(self, commit: NodesCommitted) -> None:
        events = [event for event, _ in decode_events(commit.payload, _EVENTS)]
        self._send_mail(commit)
        for key in commit.ended:
            self._fleet.finish(key)
            self.reminders.forget(key)
        for event in events:
            self._note(event)
        self._fleet.track(commit.attempts, seen_starting=True)
        self.reminders.track(commit.attempts.jobs)
        for event in events:
            if isinstance(event, job_events.Signalled):
                self._signal(event, commit)
        self.steps.committed(commit)
        if events or self._fleet.ends:
            self._has_news.set()

    def _note(self, event: object) -> None:
        if isinstance(event, Configured):
            self._fleet.configure(event.config)
            self._roll.reconfigure()
            self._reconfigured.set()
        elif isinstance(event, NodesChanged):
            for name in hostlist.expand(event.nodes):
                self._roll.status_changed(name, event.status)
            if event.status.reason == messages.NO_ROOM:
                self._spool_filled.set()

    def _signal(self, event: job_events.Signalled, commit: NodesCommitted) -> None:
        target = messages.Target.STEPS
        if event.to_shell:
            target = messages.Target.ALL if event.to_steps else messages.Target.SHELL
        for job in commit.attempts.jobs:
            if job.id == event.job_id:
                self._fleet.signal(job.id, job.attempt, event.signal, target)

    def _send_mail(self, commit: NodesCommitted) -> None:
        program = self._fleet.config.mail_program
        if not program:
            return
        if finished := [job for job in commit.finished if job.spec.options.mail_types]:
            ends = decode_events(commit.payload, (job_events.Ended.__name__,))
            requeued = {e.job_id for e, _ in ends if isinstance(e, job_events.Ended) and e.requeue}
            for job in finished:
                self.postman.send(program, job, mail.at_end(job, job.id in requeued))
        for job in commit.attempts.jobs:
            if (job.id, job.attempt) not in self._fleet.attempts:
                self.postman.send(program, job, mail.at_start(job))

    async def keep_log_informed(self) -> None:
        """One thing at a time, so the log hears them in order and a busy spell is batched."""
        fleet = self._fleet
        while True:
            if not (fleet.ends or fleet.unwell or fleet.commands):
                with trio.move_on_at(self._roll.next_news_at):
                    await self._has_news.wait()
            self._has_news.clear()
            # The ends are taken first: any node that they blame must be drained before it is free.
            most = _COMMANDS_AT_ONCE * MAX_ENDS_A_COMMAND
            ends, fleet.ends = fleet.ends[:most], fleet.ends[most:]
            commands, fleet.commands = fleet.commands, []
            news, sessions = self._roll.take_news()
            if news != _NO_NEWS:
                await self._perform(news)
            for session, nodes in sessions.items():
                if self._roll.registered(session, nodes):
                    self.steps.connected(session.agent)
            for command in commands:
                await self._perform(command)
            if ends:
                firsts = range(0, len(ends), MAX_ENDS_A_COMMAND)
                parts = [tuple(ends[at : at + MAX_ENDS_A_COMMAND]) for at in firsts]
                await self._perform(*map(AttemptsEnded, parts))

    async def _perform(self, *commands: object) -> None:
        """The only refusal to expect is a full disk's. Agents keep their news meanwhile."""
        while True:
            results = zip(commands, await perform_all(self._world, commands), strict=True)
            refused = [(command, done.refusal) for command, done in results if done.refusal]
            if not refused:
                return
            commands, causes = zip(*refused, strict=True)
            log.warning("the log refused news of nodes", cause=causes[0])
            await trio.sleep(RETRY_S)

    async def check_health(self) -> None:
        while True:
            config = self._fleet.config
            interval_s = config.health_check_interval_s if config.health_check else 0
            with trio.move_on_after(interval_s or math.inf) as waiting:
                await self._reconfigured.wait()
            self._reconfigured = trio.Event()
            for session in self._roll.sessions if waiting.cancelled_caught else ():
                if session.welcomed:
                    nodes = tuple(sorted(session.agent.nodes))
                    session.agent.send(messages.CheckHealth(config.health_check, nodes))

    async def check_room(self) -> None:
        while True:
            self._spool_filled = trio.Event()
            if not self._roll.ask_for_room():
                await self._spool_filled.wait()
            await trio.sleep(ROOM_CHECK_PERIOD_S)

    async def converse(self, arrival: Arrival) -> None:
        try:
            await self._converse(arrival)
        finally:
            arrival.on_closed()

    async def _converse(self, arrival: Arrival) -> None:
        async with link.to_agent(arrival.stream) as line:
            try:
                hello, *_ = await line.receive()
                if not isinstance(hello, messages.Hello):
                    raise Unwelcome("an agent must begin with Hello")
                session = self._roll.arrive(arrival, hello, line)
            except link.LinkDown as error:
                log.info(
                    "a connection ended before its agent spoke", host=arrival.host, cause=str(error)
                )
                return
            except Unwelcome as error:
                log.warning("an agent was turned away", host=arrival.host, cause=str(error))
                line.post(messages.Rejected(str(error)))
                await line.flush()
                return
            self._has_news.set()
            line.beat_every(session.heartbeat_s)
            cause = await line.serve(lambda reports: self._hear(session, reports))
            self._roll.leave(session)
            self._has_news.set()
        log.info("an agent has left", host=arrival.host, cause=cause)

    def _hear(self, session: Session, reports: list[Any]) -> None:
        agent = session.agent
        if not session.welcomed or session not in self._roll.sessions:
            return session.close("the agent spoke out of turn")
        for report in reports:
            match report:
                case messages.Ended():
                    self._fleet.ended(agent, report)
                case messages.Unwell():
                    if report.node in agent.nodes:
                        self._fleet.unwell[report.node] = report.reason
                case messages.HasRoom():
                    self._roll.have_room |= agent.nodes.intersection(report.nodes)
                case _:
                    self.steps.report(agent, report)
        if self._fleet.ends or self._fleet.unwell or self._roll.have_room:
            self._has_news.set()
        return None
