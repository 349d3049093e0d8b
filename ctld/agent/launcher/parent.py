"""The launcher's children: starting, signalling and reaping them, and what they leave behind.

A task adopts its own orphans while it lives. So any child that the launcher did not start was left
by a task that has ended, and is killed; that task's exit is announced once they are gone.
Only those that were sent a TERM are spared, until the KILL that follows it.
"""

import itertools
import os
import resource
import signal
import socket
import time
from contextlib import suppress

import msgpack

from ctld.agent.launcher import cgroups, child, processes
from ctld.agent.launcher.orders import (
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
    def __init__(self, spawn: Spawn, pid: int, script: bytes | None) -> None:
        self.exited = Exited(spawn.run, spawn.task)
        """Filled in as the facts become known."""
        self.payload, self.script = spawn.payload, script
        self.roots = {pid}
        """The launcher's children that are this task's: itself, and later what it has left."""
        self.warned: set[int] = set()
        self.patience_ends = 0.0

    def processes(self) -> list[int]:
        return [pid for root in self.roots for pid in processes.family(root)]


class Parent:
    def __init__(self, scripts: str, cgroup_name: str) -> None:
        self.held: dict[RunId, Held] = {}
        self.notices: list[Notice] = []
        self.daemons = [os.getpid()]
        """ctld's own processes, which may be moved to make room for cgroups."""
        self.failures, self._failures_writer = socket.socketpair(type=socket.SOCK_SEQPACKET)
        """Children that cannot execute their program say why here."""
        self.failures.setblocking(False)
        self._scripts = scripts
        self._script_numbers = itertools.count()
        self._cgroup_name = cgroup_name
        self._hierarchy: cgroups.Hierarchy | None = None
        self._doomed_groups: list[cgroups.Group] = []
        self._tasks: dict[int, _Task] = {}
        self._leftovers: set[int] = set()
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
        held = self._hold(spawn.run)
        entries = held.group.entries if held.group and spawn.payload else []
        failure, script = held.confinement_failure if spawn.payload else "", None
        if not failure:
            try:
                if spawn.script is not None:
                    script = self._script_path(spawn)
                    _write_script(script, spawn.script, spawn.identity)
                pid = os.fork()
            except OSError as error:
                _remove(script)
                failure = f"cannot start a process: {error}"
        if failure:
            self._announce(Exited(spawn.run, spawn.task, 1, failure=failure, node_at_fault=True))
        elif pid == 0:
            child.become(spawn, script, entries, self._failures_writer.fileno())
        else:
            self._tasks[pid] = held.tasks[spawn.task] = _Task(spawn, pid, script)

    def _script_path(self, spawn: Spawn) -> bytes:
        number = next(self._script_numbers)
        return os.fsencode(f"{self._scripts}/job{spawn.run[0]}.{number}.slurm_script")

    def _signal(self, order: Signal) -> None:
        task = self.held[order.run].tasks.get(order.task) if order.run in self.held else None
        if task is None:
            return
        pids = task.processes() if order.descendants else list(task.roots & self._tasks.keys())
        processes.send(pids, order.number)
        if order.number == signal.SIGKILL:
            task.warned.clear()
            task.patience_ends = time.monotonic() + LEFTOVER_PATIENCE_S
        elif order.number == signal.SIGTERM and order.descendants:
            task.warned.update(pids)

    def _freeze(self, order: Freeze) -> None:
        held = self._hold(order.run)
        if held.group and held.group.can_freeze:
            with suppress(OSError):
                return held.group.freeze(order.frozen)
        for task in held.tasks.values():
            if task.payload and order.frozen:
                _stop(task)
            elif task.payload:
                processes.send(task.processes(), signal.SIGCONT)
        return None

    def _forget(self, run: RunId) -> None:
        if held := self.held.pop(run, None):
            for task in held.tasks.values():
                task.warned.clear()
                processes.send(task.processes(), signal.SIGKILL)
            if held.group:
                self._discard(held.group)

    def _discard(self, group: cgroups.Group) -> None:
        if not group.remove():
            group.kill()
            self._doomed_groups.append(group)

    def read_failures(self) -> None:
        with suppress(BlockingIOError):
            while True:
                pid, text, node_at_fault = msgpack.unpackb(self.failures.recv(1 << 14))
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
        self._leftovers -= ended.keys()
        fresh = processes.own_children().difference(self._tasks, self._leftovers)
        self._leftovers |= fresh
        bereaved = [task for task in self._withheld if not task.roots.isdisjoint(ended)]
        doomed = fresh.difference(*(task.warned for task in self._withheld))
        for pid in doomed:
            processes.send(processes.family(pid), signal.SIGKILL)
        for task in bereaved:
            task.roots = task.roots.difference(ended) | doomed
        for task in self._withheld:
            task.roots |= fresh & task.warned
        self._release_exits()

    def _withhold(self, task: _Task, status: int, usage: resource.struct_rusage) -> None:
        _remove(task.script)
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
        now, withheld, self._withheld = time.monotonic(), self._withheld, []
        for task in withheld:
            if not task.roots:
                self._announce(task.exited)
            elif now >= task.patience_ends and not task.warned:
                self._announce(task.exited._replace(stuck=True))
            else:
                self._withheld.append(task)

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
            # The kernel remembers only the largest single process, so sum up each task's.
            for task in self._tasks.values():
                resident_kb = processes.resident_kb(task.processes())
                if resident_kb > task.exited.max_rss_kb:
                    task.exited = task.exited._replace(max_rss_kb=resident_kb)
            self._doomed_groups = [group for group in self._doomed_groups if not group.remove()]
            self._release_exits()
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


def _stop(task: _Task) -> None:
    """Go on until a pass finds nobody new: a process may fork just before it is stopped."""
    stopped: set[int] = set()
    for _ in range(100):
        running = [pid for pid in task.processes() if pid not in stopped]
        if not running:
            return
        processes.send(running, signal.SIGSTOP)
        stopped.update(running)


def _write_script(path: bytes, text: bytes, owner: tuple[int, int, object] | None) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o500), "wb") as file:
        file.write(text)
        if owner is not None:
            os.fchown(file.fileno(), owner[0], -1)


def _remove(script: bytes | None) -> None:
    if script is not None:
        with suppress(FileNotFoundError):
            os.unlink(script)
