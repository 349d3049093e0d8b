"""The launcher's children: starting, signalling and reaping them, and what they leave behind.

Orphans come to the launcher, and their marks say whose they are. When a task ends, its orphans are
killed, and its exit is announced once they are gone. In a stop, they have until the KILL.
"""

import errno
import itertools
import os
import resource
import signal
import time
from contextlib import suppress

import msgpack

from ctld.agent.launcher import cgroups, marks, processes
from ctld.agent.launcher.orders import (
    SPOOL_FULL,
    Confine,
    Exited,
    Forget,
    Freeze,
    Keep,
    Message,
    Notice,
    RunId,
    Signal,
    Spawn,
    Unenforced,
)
from ctld.agent.launcher.spawning import Spawner

SAMPLE_PERIOD_S = 2.0
LEFTOVER_PATIENCE_S = 60.0


class Held:
    """All that is kept for one run."""

    __slots__ = ("confinement_failure", "exits", "group", "memo", "tasks")

    def __init__(self) -> None:
        self.memo = b""
        self.exits: dict[str, Exited] = {}
        self.tasks: dict[str, _Task] = {}
        self.group: cgroups.Group | None = None
        self.confinement_failure = ""


class _Task:
    def __init__(self, spawn: Spawn, pid: int, mark: int, script: bytes | None) -> None:
        self.exited = Exited(spawn.run, spawn.task)
        """Filled in as the facts become known."""
        self.payload, self.mark, self.script = spawn.payload, mark, script
        self.pids = [pid]
        """Its own process, until that is reaped."""
        self.warned = False
        self.patience_ends = 0.0


class Parent:
    def __init__(self, spawner: Spawner, series: int, cgroup_name: str) -> None:
        self.held: dict[RunId, Held] = {}
        self.notices: list[Notice] = []
        self.daemons = [os.getpid()]
        """ctld's own processes, which may be moved to make room for cgroups."""
        self._spawner, self._series = spawner, series
        self._serials = itertools.count()
        self._cgroup_name = cgroup_name
        self._hierarchy: cgroups.Hierarchy | None = None
        self._doomed_groups: list[cgroups.Group] = []
        self._tasks: dict[int, _Task] = {}
        self._marks: set[int] = set()
        self._orphans: dict[int, set[int]] = {}
        """The marks of the tasks that each may belong to."""
        self._withheld: list[_Task] = []
        self._sample_at = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._tasks or self._withheld)

    def obey(self, order: Message) -> None:
        match order:
            case Keep():
                held = self._hold(order.run)
                held.memo = order.memo
                for name in held.exits.keys() - order.awaited:
                    del held.exits[name]
            case Spawn():
                self._spawn(order)
            case Forget():
                self._forget(order.run)
            case Confine():
                self._confine(order)
            case Signal():
                self._signal(order)
            case Freeze():
                self._freeze(order)

    def _hold(self, run: RunId) -> Held:
        if run not in self.held:
            self.held[run] = Held()
        return self.held[run]

    def _confine(self, order: Confine) -> None:
        held = self._hold(order.run)
        held.group = self.open_cgroups().group("job_{}.{}".format(*order.run))
        try:
            held.group.create(order.cpus, order.memory_mb)
        except OSError as error:
            held.confinement_failure = f"cannot set up the job's cgroup: {error}"

    def open_cgroups(self) -> cgroups.Hierarchy:
        """Claim ctld's cgroups, killing what a launcher that died has left in them."""
        if self._hierarchy is None:
            self._hierarchy = cgroups.Hierarchy(cgroups.detect(), self._cgroup_name, self.daemons)
            if self._hierarchy.unenforced:
                self.notices.append(Unenforced("; ".join(self._hierarchy.unenforced)))
            for group in self._hierarchy.existing():
                self._discard(group)
        return self._hierarchy

    def _spawn(self, spawn: Spawn) -> None:
        held, serial = self._hold(spawn.run), next(self._serials)
        entries = held.group.entries if held.group and spawn.payload else []
        mark, script = marks.mark(self._series, serial), self._spawner.script_path(spawn, serial)
        failure = held.confinement_failure if spawn.payload else ""
        if not failure:
            try:
                pid = self._spawner.start(spawn, script, entries, mark)
            except OSError as error:
                _remove(script)
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                failure = SPOOL_FULL if is_full else f"cannot start a process: {error}"
        if failure:
            self._announce(Exited(spawn.run, spawn.task, 1, failure=failure, node_at_fault=True))
        else:
            self._tasks[pid] = held.tasks[spawn.task] = _Task(spawn, pid, mark, script)
            self._marks.add(mark)

    def _survey(self) -> None:
        """Find the orphans that have come since last time: the kernel does not say."""
        for pid in processes.own_children().difference(self._tasks, self._orphans):
            mark = marks.worn_by(pid)
            # One that has lost its mark, as under `su`, lives as long as any task it may be from.
            is_marked = marks.series_of(mark) == self._series
            self._orphans[pid] = self._marks & {mark} if is_marked else set(self._marks)

    def _processes(self, task: _Task) -> list[int]:
        """As of the last survey."""
        orphans = [pid for pid, owners in self._orphans.items() if owners == {task.mark}]
        return [pid for root in task.pids + orphans for pid in processes.family(root)]

    def _signal(self, order: Signal) -> None:
        task = self.held[order.run].tasks.get(order.task) if order.run in self.held else None
        if task is None:
            return
        if not order.descendants:
            processes.send(task.pids, order.number)
            return
        self._survey()
        processes.send(self._processes(task), order.number)
        if order.number == signal.SIGTERM and order.kill_follows:
            task.warned = True
        elif order.number == signal.SIGKILL:
            task.warned = False
            task.patience_ends = time.monotonic() + LEFTOVER_PATIENCE_S

    def _freeze(self, order: Freeze) -> None:
        held = self._hold(order.run)
        if held.group and held.group.can_freeze:
            with suppress(OSError):
                held.group.freeze(order.frozen)
                return
        for name, task in held.tasks.items():
            if task.payload and order.frozen:
                self._stop(task)
            elif task.payload:
                self._signal(Signal(order.run, name, signal.SIGCONT, descendants=True))

    def _stop(self, task: _Task) -> None:
        """Go on until a pass finds nobody new: a process may fork just before it is stopped."""
        stopped: set[int] = set()
        for _ in range(100):
            self._survey()
            running = [pid for pid in self._processes(task) if pid not in stopped]
            if not running:
                return
            processes.send(running, signal.SIGSTOP)
            stopped.update(running)

    def _forget(self, run: RunId) -> None:
        for name in self._hold(run).tasks:
            self._signal(Signal(run, name, signal.SIGKILL, descendants=True))
        if group := self.held.pop(run).group:
            self._discard(group)

    def _discard(self, group: cgroups.Group) -> None:
        if not group.remove():
            group.kill()
            self._doomed_groups.append(group)

    def read_failures(self) -> None:
        with suppress(BlockingIOError):
            while True:
                pid, text, node_at_fault = msgpack.unpackb(self._spawner.failures.recv(1 << 14))
                if task := self._tasks.get(pid):
                    task.exited = task.exited._replace(failure=text, node_at_fault=node_at_fault)

    def reap(self) -> None:
        """The only place that waits for a child."""
        ended = _wait_for_all_ended()
        if not ended:
            return
        self.read_failures()
        for pid in ended.keys() & self._tasks.keys():
            self._withhold(self._tasks.pop(pid), *ended[pid])
        for pid in ended.keys() & self._orphans.keys():
            del self._orphans[pid]
        self._release_exits()

    def _withhold(self, task: _Task, status: int, usage: resource.struct_rusage) -> None:
        _remove(task.script)
        task.pids = []
        outcome = os.waitstatus_to_exitcode(status)
        task.exited = task.exited._replace(
            code=max(outcome, 0),
            signal=max(-outcome, 0),
            user_cpu_s=usage.ru_utime,
            system_cpu_s=usage.ru_stime,
            max_rss_kb=max(usage.ru_maxrss, task.exited.max_rss_kb),
        )
        task.patience_ends = time.monotonic() + LEFTOVER_PATIENCE_S
        self._withheld.append(task)

    def _release_exits(self) -> None:
        self._survey()
        now, withheld, self._withheld = time.monotonic(), self._withheld, []
        for task in withheld:
            left = self._processes(task)
            if not task.warned:
                processes.send(left, signal.SIGKILL)
            if left and (task.warned or now < task.patience_ends):
                self._withheld.append(task)
                continue
            self._announce(task.exited._replace(stuck=True) if left else task.exited)
            self._marks.remove(task.mark)
            for owners in self._orphans.values():
                owners.discard(task.mark)
        for pid, owners in self._orphans.items():
            if not owners:
                processes.send(processes.family(pid), signal.SIGKILL)

    def _announce(self, exited: Exited) -> None:
        if held := self.held.get(exited.run):
            if held.group:
                exited = exited._replace(run_usage=held.group.usage())
            held.tasks.pop(exited.task, None)
            held.exits[exited.task] = exited
            self.notices.append(exited)

    def tend(self) -> float | None:
        """Do what goes by the clock. Returns the seconds until it is needed again, if it is."""
        if not self.busy and not self._doomed_groups:
            return None
        now = time.monotonic()
        if now >= self._sample_at:
            self._release_exits()
            # The kernel remembers only the largest single process, so sum up each task's.
            for task in self._tasks.values():
                resident_kb = processes.resident_kb(self._processes(task))
                if resident_kb > task.exited.max_rss_kb:
                    task.exited = task.exited._replace(max_rss_kb=resident_kb)
            self._doomed_groups = [group for group in self._doomed_groups if not group.remove()]
            # However many processes there are, sampling takes at most 1% of a core.
            self._sample_at = now + max(SAMPLE_PERIOD_S, 100 * (time.monotonic() - now))
        return self._sample_at - now

    def close(self) -> None:
        if self._hierarchy:
            for group in self._hierarchy.existing():
                group.remove()
            self._hierarchy.close()


def _wait_for_all_ended() -> dict[int, tuple[int, resource.struct_rusage]]:
    ended = {}
    with suppress(ChildProcessError):
        while (result := os.wait4(-1, os.WNOHANG))[0]:
            ended[result[0]] = result[1:]
    return ended


def _remove(script: bytes | None) -> None:
    if script is not None:
        with suppress(FileNotFoundError):
            os.unlink(script)
