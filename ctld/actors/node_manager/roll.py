"""Which agent serves each node, and for how long each of the others has had none."""

import math
from collections.abc import Callable, Iterable

import attrs
import trio

from ctld.actors.node_manager.fleet import Agent, Fleet, Told
from ctld.agent import link, messages
from ctld.agent.deadlines import Deadlines
from ctld.commands.nodes import Capacity, NodesHeard, Registration
from ctld.model.nodes import NodeStatus

ABSENT_AFTER_S = 5.0
"""An agent that is only restarting is back within this, and its node's status never changes."""
LONGEST_HEARTBEAT_S = 10.0
HURRIED_HEARTBEAT_S = 1.5
MOST_HURRIED_BEATS_A_SECOND = 200


@attrs.frozen
class Arrival:
    """A new connection, and what the listener has established about the agent at its other end."""

    stream: trio.abc.Stream
    nodes: frozenset[str] | None = None
    """The names that it may serve. None is all, and is for the controller's own agent."""
    real: bool = True
    """Whether its hardware is checked against the configuration and its jobs are confined."""
    on_registered: Callable[[], None] = lambda: None
    on_closed: Callable[[], None] = lambda: None
    hurried: bool = False
    """Whether there is a standby to turn to, so that it pays to notice a silent leader soon."""
    host: str = "localhost"
    """For the diagnostics."""


@attrs.define(eq=False)
class Session:
    arrival: Arrival
    hello: messages.Hello
    agent: Agent
    close: Callable[[str], None]
    heartbeat_s: float
    welcomed: bool = False


class Unwelcome(Exception):
    pass


class Roll:
    def __init__(self, fleet: Fleet, statuses: dict[str, NodeStatus], epoch: int) -> None:
        self.statuses = statuses
        self.sessions: dict[Session, None] = {}
        self.have_room: set[str] = set()
        self._fleet, self._epoch = fleet, epoch
        self._session_of: dict[str, Session] = {}
        self._unregistered: dict[Session, None] = {}
        self._absences: Deadlines[tuple[str, bool]] = Deadlines()
        """By node, and whether it is then down or only absent."""
        self._miss(fleet.nodes)

    def _heartbeat_s(self, arrival: Arrival) -> float:
        timeout_s = self._fleet.config.node_timeout_s or math.inf
        usual_s = min(LONGEST_HEARTBEAT_S, timeout_s / (2 * link.HEARTBEATS_MISSED))
        hurried_s = max(HURRIED_HEARTBEAT_S, len(self._fleet.nodes) / MOST_HURRIED_BEATS_A_SECOND)
        return min(usual_s, hurried_s) if arrival.hurried else usual_s

    @property
    def next_news_at(self) -> float:
        return -math.inf if self._unregistered or self.have_room else self._absences.soonest

    def arrive(self, arrival: Arrival, hello: messages.Hello, line: link.Link) -> Session:
        """Raises `Unwelcome`."""
        if hello.version != messages.VERSION:
            raise Unwelcome(f"the agent speaks version {hello.version}, not {messages.VERSION}")
        if hello.epoch > self._epoch:  # It would take no orders, so its nodes must get no jobs.
            raise Unwelcome(
                f"this controller, of epoch {self._epoch}, has been succeeded by one of epoch"
                f" {hello.epoch}. If its log is a backup, delete the agent's spool/epoch"
            )
        for name in hello.nodes:
            if arrival.nodes is not None and name not in arrival.nodes:
                raise Unwelcome(f"this connection may not speak for node {name!r:.80}")
            if name not in self._fleet.nodes:
                raise Unwelcome(f"the configuration has no node {name!r:.80}")
        agent = Agent(line.post, arrival.real, dict.fromkeys(hello.held, Told()))
        session = Session(arrival, hello, agent, line.close, self._heartbeat_s(arrival))
        rivals = {n: self._session_of[n] for n in self._wanted(session) if n in self._session_of}
        for name, rival in rivals.items():
            if rival.hello.incarnation != hello.incarnation:
                raise Unwelcome(f"node {name} has another agent, which is still connected")
        for rival in dict.fromkeys(rivals.values()):
            rival.close("the agent has connected again")
            self.leave(rival)
        self.sessions[session] = None
        self._assign(session)
        return session

    def leave(self, session: Session) -> None:
        if session in self.sessions:
            del self.sessions[session]
            self._unregistered.pop(session, None)
            self._unassign(session)
            self._miss(session.agent.nodes)

    def reconfigure(self) -> None:
        """Every agent registers again, since its nodes may have changed."""
        for session in self.sessions:
            self._unassign(session)
        for session in self.sessions:
            self._assign(session)
        self.statuses = {name: self.statuses.get(name, NodeStatus()) for name in self._fleet.nodes}
        self._miss(self._fleet.nodes.keys() - self._session_of.keys())

    def status_changed(self, name: str, status: NodeStatus) -> None:
        self.statuses[name] = status
        if name not in self._session_of and not status.down:  # It may have been resumed too soon.
            self._miss([name])

    def ask_for_room(self) -> bool:
        """Whether any node is drained for a full spool. It may share its disk with the log."""
        full = [name for name, status in self.statuses.items() if status.reason == messages.NO_ROOM]
        for name in full:
            if agent := self._fleet.agent_of.get(name):
                agent.send(messages.CheckRoom((name,)))
        return bool(full)

    def _wanted(self, session: Session) -> list[str]:
        names = session.hello.nodes or session.arrival.nodes
        known = self._fleet.nodes
        return list(known) if names is None else sorted(name for name in names if name in known)

    def _assign(self, session: Session) -> None:
        names = [name for name in self._wanted(session) if name not in self._session_of]
        session.agent.nodes = frozenset(names)
        self._unregistered[session] = None
        for name in names:
            self._session_of[name] = session
            self._absences.clear((name, False))
            self._absences.clear((name, True))

    def _unassign(self, session: Session) -> None:
        self._fleet.detach(session.agent)
        for name in session.agent.nodes:
            del self._session_of[name]

    def _miss(self, names: Iterable[str]) -> None:
        timeout_s = self._fleet.config.node_timeout_s or math.inf
        now = trio.current_time()
        for name in names:
            for down, after_s in ((False, min(ABSENT_AFTER_S, timeout_s / 2)), (True, timeout_s)):
                self._absences.set(
                    (name, down), min(self._absences.get((name, down)), now + after_s)
                )

    def take_news(self) -> tuple[NodesHeard, dict[Session, frozenset[str]]]:
        """A command for the log, and the sessions to pass to `registered` once it has that."""
        due = list(self._absences.take_due(trio.current_time()))
        sessions = {session: session.agent.nodes for session in self._unregistered}
        news = NodesHeard(
            tuple(map(self._registration, sessions)),
            absent=tuple(name for name, down in due if not down),
            silent=tuple(name for name, down in due if down),
            unwell=tuple(self._fleet.unwell.items()),
            mended=tuple((name, messages.NO_ROOM) for name in sorted(self.have_room)),
        )
        self._unregistered, self._fleet.unwell, self.have_room = {}, {}, set()
        return news, sessions

    def _registration(self, session: Session) -> Registration:
        hello, agent = session.hello, session.agent
        reborn = [n for n in agent.nodes if self.statuses[n].incarnation != hello.incarnation]
        lost = {
            key: attempt
            for key, attempt in self._fleet.on_nodes(reborn).items()
            if attempt.maybe_launched and not attempt.over and key not in agent.held
        }
        for attempt in lost.values():
            attempt.over = True
        found = hello.hardware
        capacity = Capacity(len(found.cpu_ids), found.memory_mb, len(found.gpu_models))
        nodes = tuple(name for name in self._wanted(session) if name in agent.nodes)
        return Registration(
            nodes, hello.incarnation, capacity if agent.confine else None, tuple(lost)
        )

    def registered(self, session: Session, nodes: frozenset[str]) -> bool:
        """Begin giving the agent orders, unless it has left or its nodes have changed meanwhile."""
        if session not in self.sessions or nodes is not session.agent.nodes:
            return False
        if not session.welcomed:
            session.welcomed = True
            session.agent.send(messages.Welcome(self._epoch, session.heartbeat_s))
        self._fleet.attach(session.agent)
        session.arrival.on_registered()
        return True
