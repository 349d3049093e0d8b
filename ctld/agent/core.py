"""The agent's decisions. Orders, exits and the time go in; orders and reports come out.

    PROLOG -> RUNNING -> STOPPING -> EPILOG -> ENDED -> (forgotten)

A phase ends when its last task has, except RUNNING, which ends with the batch script, the time
limit or a `Stop`. Every phase but RUNNING has a deadline, so a run that must end does.
"""

import math
import signal
from collections.abc import Callable
from typing import Any, Protocol

from ctld.agent import messages, tasks, verdicts
from ctld.agent.deadlines import SLACK_S, Deadlines
from ctld.agent.host import Host
from ctld.agent.indexes import Indexes
from ctld.agent.launcher import orders
from ctld.agent.launcher.orders import Exited, RunId, Spawn
from ctld.agent.messages import Cause, Ended, Target, Unwell
from ctld.agent.runs import BATCH, EPILOG, NOTICE, PROLOG, Escalation, Phase, Run, is_step, kind_of
from ctld.agent.transcripts import Transcripts


class Extension(Protocol):
    """Work beside batch jobs. It may call the agent's public methods at any time."""

    def handlers(self) -> dict[type, Callable[[Any], None]]:
        """What to do for each kind of order that is its own."""

    def exited(self, exited: Exited, node: str) -> None:
        """A task of its own has ended. A run's tasks all end before the run does."""

    def welcomed(self) -> None:
        """There is a new connection: report again whatever the log may lack."""

    async def serve(self) -> None:
        """Its I/O, for as long as the agent lives."""


class Agent:
    def __init__(self, host: Host, now: Callable[[], float], wake: Callable[[], None]) -> None:
        self.host, self.now = host, now
        self.runs: dict[RunId, Run] = {}
        self.unended = 0
        self.deadlines: Deadlines[RunId] = Deadlines()
        self.extensions: dict[str, Extension] = {}
        """By the kind of task that each starts."""
        self.transcripts = Transcripts(host.spool)
        self._wake = wake
        self._indexes = Indexes(host.hardware)
        self._changed: dict[RunId, Run] = {}
        self._orders: list[orders.Order] = []
        self._reports: list[object] = []
        self._handlers: dict[type, Callable[[Any], None]] = {
            messages.Launch: self._launch,
            messages.Forget: self._forget,
            messages.Stop: self._on_held(self._obey_stop),
            messages.Adjust: self._on_held(self._adjust),
            messages.Signal: self._on_held(self._obey_signal),
        }

    def extend(self, task_kind: str, extension: Extension) -> None:
        self.extensions[task_kind] = extension
        self._handlers.update(extension.handlers())

    def restore(self, memo: bytes) -> None:
        self._admit(Run.from_memo(memo))

    def obey(self, order: object) -> None:
        self._handlers[type(order)](order)

    def welcomed(self) -> None:
        self._reports.clear()
        for run in self.runs.values():
            if run.phase is Phase.ENDED:
                self._report_end(run)
        for extension in self.extensions.values():
            extension.welcomed()

    def take_output(self) -> tuple[list[orders.Order], list[object]]:
        """Orders for the launcher, which must be sent as one list, and then reports."""
        for run_id, run in self._changed.items():
            # The script's exit always stays, since only a run that has one outlives a reboot.
            self._orders.append(orders.Keep(run_id, run.memo(), (*run.tasks, BATCH)))
            self.deadlines.set(run_id, run.next_deadline)
        output = self._orders, self._reports
        self._changed, self._orders, self._reports = {}, [], []
        return output

    def order(self, order: orders.Order) -> None:
        self._orders.append(order)
        self._wake()

    def report(self, message: object) -> None:
        """It is dropped if the controller is out of reach."""
        self._reports.append(message)
        self._wake()

    def changed(self, run: Run) -> None:
        """Have the launcher's copy of the run brought up to date."""
        self._changed[run.id] = run
        self._wake()

    def owner(self, run: Run) -> tasks.Identity:
        launch = run.launch
        return launch.uid, launch.gid, self.host.user(launch.uid, launch.gid).groups

    def spawn(self, run: Run, node: str, spawn: Spawn) -> None:
        """Start a task. The user's own wait for the prolog or a resume, and need a live run."""
        assert not spawn.payload or run.phase <= Phase.RUNNING
        run.tasks[spawn.task] = node
        run.ran_steps = run.ran_steps or is_step(spawn.task)
        if spawn.payload and (run.phase is Phase.PROLOG or run.suspended_at is not None):
            run.deferred += (spawn,)
        else:
            self.order(spawn)
        self.changed(run)

    def _on_held(self, handle: Callable[[Run, Any], None]) -> Callable[[Any], None]:
        def handler(order: messages.Stop | messages.Adjust | messages.Signal) -> None:
            run = self.runs.get((order.job, order.attempt))
            if run is not None and run.phase <= Phase.STOPPING:
                handle(run, order)
                self.changed(run)

        return handler

    def _launch(self, launch: messages.Launch) -> None:
        if (launch.job, launch.attempt) in self.runs:
            return
        first, batch, confine = launch.shares[0], launch.batch, launch.rules.confine
        run = Run(
            launch._replace(batch=None, variables=launch.variables + self.host.variables),
            error_path=batch.stderr if batch else b"",
            cpus=self._indexes.pick_cpus(first.cpus) if confine else (),
            gpus={s.node: self._indexes.pick_gpus(s) for s in launch.shares if s.gpus},
            started_at=self.now() - launch.used_s,
        )
        self._admit(run)
        if batch:
            user = self.host.user(launch.uid, launch.gid)
            self.spawn(run, first.node, tasks.batch(run, batch, user))
        self._start_hooks(run, PROLOG, launch.rules.prolog)
        self._advance(run)

    def _admit(self, run: Run) -> None:
        self.runs[run.id] = run
        if run.phase is not Phase.ENDED:
            self._indexes.count(run, +1)
            self.unended += 1
            if run.launch.rules.confine:  # Again on a restart: an idle launcher removes cgroups.
                self.order(orders.Confine(run.id, run.cpus, run.launch.shares[0].memory_mb))
        self.changed(run)

    def _forget(self, order: messages.Forget) -> None:
        run = self.runs.get((order.job, order.attempt))
        if run is not None and run.phase is Phase.ENDED:
            del self.runs[run.id]
            self._changed.pop(run.id, None)
            self.deadlines.clear(run.id)
            self.order(orders.Forget(run.id))

    def _adjust(self, run: Run, order: messages.Adjust) -> None:
        if order.time_limit_s != run.launch.time_limit_s:
            run.launch = run.launch._replace(time_limit_s=order.time_limit_s)
            run.warned = False
        if run.phase <= Phase.RUNNING:
            self._set_suspended(run, order.suspended)
            self._advance(run)

    def _set_suspended(self, run: Run, suspended: bool) -> None:
        if suspended == (run.suspended_at is not None):
            return
        if run.suspended_at is None:
            run.suspended_at = self.now()
        else:
            run.started_at += self.now() - run.suspended_at
            run.suspended_at = None
        self._indexes.count_cpus(run.cpus, -1 if suspended else +1)
        self.order(orders.Freeze(run.id, suspended))

    def _obey_signal(self, run: Run, order: messages.Signal | messages.EarlySignal) -> None:
        for task in run.tasks:
            if task == BATCH and order.target is not Target.STEPS:
                self.order(orders.Signal(run.id, task, order.number, order.target is Target.ALL))
            elif is_step(task) and order.target is not Target.SHELL:
                self.order(orders.Signal(run.id, task, order.number, descendants=True))

    def _obey_stop(self, run: Run, order: messages.Stop) -> None:
        if run.phase <= Phase.RUNNING:
            if not order.grace_s:
                self._tell_owner_stopped(run, order.notice)
            self._stop(run, Cause.STOPPED, order.grace_s)
        hurried = Escalation.KILL if order.at_once else Escalation.TERM
        if run.escalation <= hurried and not order.grace_s:
            run.escalation = hurried
            self._escalate(run)
        self._advance(run)

    def _tell_owner_stopped(self, run: Run, why: str) -> None:
        what = f"JOB {run.launch.job} ON {run.launch.shares[0].node}"
        if BATCH in run.tasks and not run.deferred:
            words = filter(None, ("***", what, "CANCELLED AT", self.host.local_time(), why, "***"))
            self._tell_owner(run, " ".join(words))

    def _tell_owner(self, run: Run, text: str) -> None:
        node = run.launch.shares[0].node
        if run.error_path and NOTICE not in run.tasks:
            self.spawn(run, node, tasks.notice(run, f"ctld-{node}: error: {text}", self.owner(run)))

    def _stop(self, run: Run, cause: Cause, grace_s: float = 0) -> None:
        """Begin the end, which `_advance` completes. The first cause is the one reported."""
        if run.phase > Phase.RUNNING:
            return
        run.phase, run.ended = Phase.STOPPING, Ended(*run.id, cause)
        self._set_suspended(run, False)
        for spawn in run.deferred:
            self._take_exit(run, Exited(run.id, spawn.task, signal=signal.SIGTERM))
        run.deferred = ()
        run.escalation = Escalation.TERM
        self._escalate(run)
        if grace_s:
            run.escalation, run.escalate_at = Escalation.TERM, self.now() + grace_s

    def _escalate(self, run: Run) -> None:
        rules = run.launch.rules
        if run.escalation is Escalation.TERM:
            for task in [task for task in run.tasks if task != NOTICE]:
                self.order(orders.Signal(run.id, task, signal.SIGCONT, descendants=True))
                self.order(orders.Signal(run.id, task, signal.SIGTERM, True, kill_follows=True))
            run.escalation, run.escalate_at = Escalation.KILL, self.now() + rules.kill_wait_s
        elif run.escalation is Escalation.KILL:
            for task in run.tasks:
                self.order(orders.Signal(run.id, task, signal.SIGKILL, descendants=True))
            run.escalation, run.escalate_at = Escalation.GIVE_UP, self.now() + rules.unkillable_s
        else:
            run.escalate_at = math.inf
            for task in list(run.tasks):
                if task in run.tasks:
                    self._take_exit(run, Exited(run.id, task, signal=signal.SIGKILL, stuck=True))

    def tick(self) -> None:
        """Act on every deadline that has come."""
        for run_id in self.deadlines.take_due(self.now()):
            run = self.runs[run_id]
            due = run.next_deadline
            if due > self.now() + SLACK_S:
                pass  # It has moved since the last output.
            elif due == run.escalate_at:
                self._escalate(run)
            elif due == run.warn_at and run.launch.early_signal:
                run.warned = True
                self._obey_signal(run, run.launch.early_signal)
            else:
                self._tell_owner_stopped(run, "DUE TO TIME LIMIT")
                self._stop(run, Cause.TIME_LIMIT)
            self._advance(run)
            self.changed(run)

    def exited(self, exited: Exited) -> None:
        run = self.runs.get(exited.run)
        if run is None:
            if extension := self.extensions.get(kind_of(exited.task)):
                extension.exited(exited, "")
        elif exited.task in run.tasks:
            self._take_exit(run, exited)
            self._advance(run)
            self.changed(run)

    def _take_exit(self, run: Run, exited: Exited) -> None:
        kind, node = kind_of(exited.task), run.tasks[exited.task]
        if kind in self.extensions:
            self.extensions[kind].exited(exited, node)
        elif kind in (PROLOG, EPILOG):
            self.transcripts.close(exited)
        del run.tasks[exited.task]
        problem = verdicts.node_problem(run, exited)
        if kind == BATCH:
            if oom_kills := exited.run_usage[3]:
                self._tell_owner(run, verdicts.oom_notice(run, oom_kills))
            self._stop(run, verdicts.cause_of(exited))
            run.ended = verdicts.with_status(run, exited)
        elif problem:
            self._stop(run, Cause.NODE_FAULT)
        if problem:
            run.ended = verdicts.with_problem(run, Unwell(node, problem))

    def _advance(self, run: Run) -> None:
        """Leave each phase that has nothing left to wait for."""
        if run.phase is Phase.PROLOG and len(run.tasks) == len(run.deferred):
            run.phase, run.escalate_at = Phase.RUNNING, math.inf
        if run.phase is Phase.RUNNING and run.suspended_at is None:
            self._orders += run.deferred
            run.deferred = ()
        if run.phase is Phase.STOPPING and not run.tasks:
            run.phase = Phase.EPILOG
            self._start_hooks(run, EPILOG, run.launch.rules.epilog)
        if run.phase is Phase.EPILOG and not run.tasks:
            run.phase, run.escalate_at, run.ended_at = Phase.ENDED, math.inf, self.now()
            self._indexes.count(run, -1)
            self.unended -= 1
            self._report_end(run)

    def _start_hooks(self, run: Run, kind: str, program: str) -> None:
        if program:
            for share in run.launch.shares:
                hook = tasks.hook(run, kind, program, share)
                self.spawn(run, share.node, self.transcripts.recorded(hook))
            run.escalation = Escalation.KILL
            run.escalate_at = self.now() + run.launch.rules.hook_timeout_s

    def _report_end(self, run: Run) -> None:
        assert run.ended is not None
        # A reboot starts the clock again.
        self.report(run.ended._replace(ago_s=max(0.0, self.now() - run.ended_at)))
