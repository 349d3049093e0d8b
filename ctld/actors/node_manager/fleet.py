"""The running attempts, the connected agents, and the orders that make the one match the other.

Nothing here waits or does I/O. Any attempt can be looked at again at any time: orders follow from
the difference between what the log says and what each agent has been told.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from ctld.actors.messages import Attempts
from ctld.actors.node_manager import launches
from ctld.agent import messages
from ctld.agent.launcher.orders import RunId
from ctld.commands.endings import AttemptEnd
from ctld.model.config import Config, NodeGroup
from ctld.model.jobs import Job, Share, Stop
from protocol import hostlist


class Told(NamedTuple):
    """What an agent was last told of an attempt. The default is that nobody remembers."""

    clock: messages.Adjust | None = None
    stop: Stop | messages.Stop | None = None


@attrs.define(eq=False)
class Agent:
    """One connection of an agent."""

    send: Callable[[object], None]
    confine: bool
    held: dict[RunId, Told]
    nodes: frozenset[str] = frozenset()


@attrs.define
class Attempt:
    job: Job
    started: launches.Started
    maybe_launched: bool
    """False only if this manager saw it start and has sent it to nobody."""
    ends: dict[str, messages.Ended] = attrs.Factory(dict)
    """By node."""
    over: bool = False
    """Its end is on its way to the log."""
    # Kept so that a job on thousands of hosts costs each of them no more than its own part.
    variables: bytes = b""
    _places: dict[str, int] | None = None

    @property
    def shares(self) -> tuple[Share, ...]:
        assert self.job.run
        return self.job.run.shares

    def shares_of(self, agent: Agent) -> list[Share]:
        shares = self.shares
        if len(shares) <= len(agent.nodes):
            return [share for share in shares if share.node in agent.nodes]
        places = self._places = self._places or {share.node: at for at, share in enumerate(shares)}
        return [shares[at] for at in sorted(places[n] for n in agent.nodes if n in places)]


class Fleet:
    def __init__(self, config: Config, now: Callable[[], float], wake: Callable[[], None]) -> None:
        self.attempts: dict[RunId, Attempt] = {}
        self.agent_of: dict[str, Agent] = {}
        """By node, from the moment that the log has the agent's registration."""
        self.ends: list[AttemptEnd] = []
        """For the log, like `unwell`."""
        self.unwell: dict[str, str] = {}
        self.commands: list[object] = []
        self._now, self._wake = now, wake
        self._on_node: dict[str, dict[RunId, Attempt]] = {}
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config = config
        self.nodes: dict[str, NodeGroup] = {
            name: group for group in config.nodes for name in hostlist.expand(group.names)
        }

    def ask_log(self, command: object) -> None:
        """It is performed before any end of an attempt that is reported after it."""
        self.commands.append(command)
        self._wake()

    def on_nodes(self, nodes: Iterable[str]) -> dict[RunId, Attempt]:
        found = {key: each for n in nodes for key, each in self._on_node.get(n, {}).items()}
        return dict(sorted(found.items(), key=lambda item: item[0]))

    def track(self, running: Attempts, *, seen_starting: bool) -> None:
        for job in running.jobs:
            key = job.id, job.attempt
            if attempt := self.attempts.get(key):
                attempt.job, attempt.variables = job, b""
            else:
                started = launches.Started(
                    running.arrays.get(job.array_id),
                    running.blobs[job.spec.script] if job.spec.script else b"",
                    running.blobs.get(job.spec.origin.environment, b""),
                )
                attempt = self.attempts[key] = Attempt(job, started, not seen_starting)
                for share in attempt.shares:
                    self._on_node.setdefault(share.node, {})[key] = attempt
            self._reconcile(attempt)

    def finish(self, key: RunId) -> None:
        """The log has the attempt's end, whether or not its agents have reported one."""
        attempt = self.attempts.pop(key, None)
        if attempt is None:
            return
        for share in attempt.shares:
            del self._on_node[share.node][key]
        for agent, shares in self._shares_by_agent(attempt).items():
            if key in agent.held:
                self._dismiss(agent, key, has_ended=shares[0].node in attempt.ends)

    def attach(self, agent: Agent) -> None:
        self.agent_of.update(dict.fromkeys(agent.nodes, agent))
        wanted = self.on_nodes(agent.nodes)
        for key in [key for key in agent.held if key not in wanted]:
            self._dismiss(agent, key, has_ended=False)
        for attempt in wanted.values():
            self._reconcile(attempt, only=agent)

    def detach(self, agent: Agent) -> None:
        for node in agent.nodes:
            if self.agent_of.get(node) is agent:
                del self.agent_of[node]

    def ended(self, agent: Agent, report: messages.Ended) -> None:
        """An agent speaks only for its own nodes, and only for their current attempts."""
        key = report.job, report.attempt
        attempt = self.attempts.get(key)
        nodes = [share.node for share in attempt.shares_of(agent)] if attempt else []
        if attempt is None or not nodes:
            return self._dismiss(agent, key, has_ended=True)
        if not attempt.over:
            self.unwell.update((node, why) for node, why in report.unwell if node in nodes)
        others_know = bool(attempt.ends)
        attempt.ends.update(dict.fromkeys(nodes, report))
        return self._reconcile(attempt, only=agent if others_know else None)

    def signal(
        self, job_id: int, attempt_number: int, number: int, target: messages.Target
    ) -> None:
        if attempt := self.attempts.get((job_id, attempt_number)):
            for agent in self._shares_by_agent(attempt):
                agent.send(messages.Signal(job_id, attempt_number, number, target))

    def _dismiss(self, agent: Agent, key: RunId, *, has_ended: bool) -> None:
        """One that still runs is superseded. It is forgotten when it reports its end."""
        if not has_ended:
            agent.send(messages.Stop(*key, at_once=True))
        agent.held.pop(key, None)
        agent.send(messages.Forget(*key))

    def _shares_by_agent(self, attempt: Attempt) -> dict[Agent, list[Share]]:
        shares: dict[Agent, list[Share]] = {}
        for share in attempt.shares:
            if agent := self.agent_of.get(share.node):
                shares.setdefault(agent, []).append(share)
        return shares

    def _reconcile(self, attempt: Attempt, only: Agent | None = None) -> None:
        """With `only`, nothing has changed for the attempt's other agents."""
        job, run = attempt.job, attempt.job.run
        if attempt.over or run is None:
            return
        if run.stop and not attempt.maybe_launched:
            self._never_ran(attempt, run.shares)
        if len(attempt.ends) < len(run.shares):
            concerned = {only: attempt.shares_of(only)} if only else self._shares_by_agent(attempt)
            for agent, shares in concerned.items():
                if shares[0].node not in attempt.ends:
                    self._instruct(agent, attempt, shares)
        if len(attempt.ends) == len(run.shares):
            attempt.over = True
            reports = [attempt.ends[share.node] for share in run.shares]
            self.ends.append(launches.attempt_end(job, reports, self._now()))

    def _never_ran(self, attempt: Attempt, shares: Iterable[Share]) -> None:
        report = messages.Ended(attempt.job.id, attempt.job.attempt, messages.Cause.STOPPED)
        attempt.ends.update((share.node, report) for share in shares)

    def _instruct(self, agent: Agent, attempt: Attempt, shares: list[Share]) -> None:
        job, run, key = attempt.job, attempt.job.run, (attempt.job.id, attempt.job.attempt)
        assert run
        # When the job is over on one host, it is over on all.
        stop = run.stop or (messages.Stop(*key) if attempt.ends else None)
        limit_s = launches.time_limit_s(run, self.config)
        told = agent.held.get(key)
        if told is None and stop:
            return self._never_ran(attempt, shares)
        if told is None:
            self._launch(agent, attempt, shares)
            told = Told(messages.Adjust(*key, limit_s, False))
        clock = messages.Adjust(*key, limit_s, run.suspended_at is not None)
        if stop is None and clock != told.clock:
            agent.send(clock)
        elif stop != told.stop:
            agent.send(launches.stop(job, run.stop, self._now()) if run.stop else stop)
        agent.held[key] = Told(clock, stop)
        return None

    def _launch(self, agent: Agent, attempt: Attempt, shares: list[Share]) -> None:
        job, started, config = attempt.job, attempt.started, self.config
        if not attempt.variables:
            attempt.variables = launches.variables(job, started.array, config.cluster_name)
        held = [launches.share(each, self.nodes[each.node], config) for each in shares]
        now = self._now()
        agent.send(
            launches.launch(job, started, attempt.variables, held, config, agent.confine, now)
        )
        attempt.maybe_launched = True
