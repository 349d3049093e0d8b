"""The launcher's loop. It runs in its spool folder, with its first agent on standard input."""

import fcntl
import gc
import os
import select
import signal
import socket
import sys
import zlib
from contextlib import suppress

from ctld.agent.files import LAUNCHER_PID_FILE, LAUNCHER_SOCKET
from ctld.agent.launcher import handover, marks, orders, processes
from ctld.agent.launcher.parent import Parent
from ctld.agent.launcher.spawning import Spawner

_SCRIPTS = "scripts"


class _Launcher:
    def __init__(self, parent: Parent, failures: socket.socket, incarnation: str) -> None:
        self._parent, self._failures = parent, failures
        self._incarnation = incarnation
        self._listener = _listen()
        self._child_ended, self._wakeup = socket.socketpair()
        self._wakeup.setblocking(False)
        signal.set_wakeup_fd(self._wakeup.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._agent: socket.socket | None = None
        self._reader = orders.Reader()
        self._unsent = bytearray()

    def greet(self, agent: socket.socket) -> None:
        """Only the holder of the agents' lock connects, so a newcomer's predecessor is dead."""
        while self._agent is not None:
            self._receive()
        agent.setblocking(False)
        self._agent, self._reader = agent, orders.Reader()
        held = self._parent.held.values()
        inventory = orders.Inventory(self._incarnation, tuple(kept.memo for kept in held))
        exits = [exited for kept in held for exited in kept.exits.values()]
        self._parent.notices.clear()
        self._unsent = bytearray(orders.pack([inventory, *exits]))

    def serve(self) -> None:
        """Return once there is no agent, and all else that is held is safe on disk."""
        while self._agent is not None or self._parent.busy or not self._hand_over():
            timeout_s = self._parent.tend()
            self._send()
            readable = [self._listener, self._child_ended, self._failures]
            agents = [self._agent] if self._agent else []
            writable = agents if self._unsent else []
            ready = select.select(readable + agents, writable, [], timeout_s)[0]
            if self._failures in ready:
                self._parent.read_failures()
            if self._child_ended in ready:
                self._child_ended.recv(1 << 16)
                self._parent.reap()
                self._send()
            if self._agent in ready:
                self._receive()
            if self._listener in ready:
                self.greet(self._listener.accept()[0])

    def _receive(self) -> None:
        assert self._agent is not None
        data = b""
        with suppress(OSError):
            data = self._agent.recv(1 << 16)
        if not data:
            self._agent.close()
            self._agent = None
        for order in self._reader.feed(data):
            if isinstance(order, orders.Abandon):
                self._incarnation = handover.new_incarnation()
                for run in list(self._parent.held):
                    self._parent.obey(orders.Forget(run))
            else:
                self._parent.obey(order)

    def _send(self) -> None:
        if self._agent is not None and self._parent.notices:
            self._unsent += orders.pack(self._parent.notices)
        self._parent.notices.clear()
        if self._agent is not None and self._unsent:
            with suppress(OSError):  # It is full for now, or the next read finds the agent gone.
                del self._unsent[: self._agent.send(self._unsent, socket.MSG_NOSIGNAL)]

    def _hand_over(self) -> bool:
        try:
            handover.leave(self._incarnation, self._parent.held)
        except OSError as error:
            # On a full disk, stay. If the spool has been deleted, nobody will ever ask.
            return isinstance(error, FileNotFoundError)
        return True


def _listen() -> socket.socket:
    with suppress(FileNotFoundError):
        os.unlink(LAUNCHER_SOCKET)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(LAUNCHER_SOCKET)
    listener.listen()
    return listener


def _restore_default_signals() -> None:
    """Tasks inherit ignored and blocked signals, from Python and from whoever started ctld."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


def _empty_scripts_folder() -> str:
    os.makedirs(_SCRIPTS, exist_ok=True)
    os.chmod(_SCRIPTS, 0o711)
    for entry in os.scandir(_SCRIPTS):
        os.unlink(entry)
    return os.path.abspath(_SCRIPTS)


def main() -> None:
    """The arguments are the pids of ctld's other processes on this host."""
    os.umask(0o077)
    pid_file = os.open(LAUNCHER_PID_FILE, os.O_RDWR | os.O_CREAT)
    fcntl.flock(pid_file, fcntl.LOCK_EX)  # A predecessor may still be writing its handover.
    # The file is emptied on a clean exit. After its pid, it has a launcher's series of marks.
    crashed_series, series = os.read(pid_file, 100).split()[1:], marks.new_series()
    if crashed_series:
        marks.kill_series(int(crashed_series[0]))
    with suppress(OSError):  # A full disk must not keep the launcher from starting.
        os.pwrite(pid_file, b"%-10d\n%d\n" % (os.getpid(), series), 0)
    _restore_default_signals()
    processes.adopt_orphans()
    cgroup_name = f"ctld.{zlib.crc32(os.getcwdb()):08x}"
    spawner = Spawner(_empty_scripts_folder())
    parent = Parent(spawner, series, cgroup_name)
    parent.daemons += map(int, sys.argv[1:])
    if crashed_series:
        parent.open_cgroups()
    incarnation, parent.held = handover.take()
    launcher = _Launcher(parent, spawner.failures, incarnation)
    launcher.greet(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.freeze()
    launcher.serve()
    parent.close()
    os.ftruncate(pid_file, 0)
