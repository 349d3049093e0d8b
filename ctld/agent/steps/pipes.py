"""The descriptors between the agent and one task.

Output goes through named FIFOs that the task holds open for reading too. So while there is no
agent it waits and gets no SIGPIPE, and the next agent opens them again. Input is a plain pipe,
since opening /dev/stdin on a FIFO would block once its writer had closed.
"""

import os
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import trio

from ctld.agent.steps.flow import Flow
from protocol import streams

_OURS = os.O_RDWR | os.O_NONBLOCK


class Pipes:
    def __init__(self, flow: Flow, rank: int, stem: Path) -> None:
        self.stdio: dict[int, tuple[bytes, int]] = {}
        """The path and flags with which the task opens each descriptor."""
        self._flow, self._rank, self._stem = flow, rank, stem
        self._outputs: dict[int, int] = {}
        self._input: int | None = None
        self._terminal: int | None = None
        self._cleanup = ExitStack()
        self._ended = trio.Event()
        self._waits: set[trio.CancelScope] = set()

    def open_input(self) -> None:
        # The reading end stays open here: nothing says when the task has opened its own.
        theirs, self._input = os.pipe()
        self._cleanup.callback(os.close, theirs)
        self._give(0, theirs, f"/proc/{os.getpid()}/fd/{theirs}", os.O_RDONLY)
        self._start_input()

    def open_output(self, fd: int) -> None:
        path = self._fifo(fd)
        path.unlink(missing_ok=True)
        os.mkfifo(path, 0o600)
        self._adopt_output(fd)
        self._give(fd, self._outputs[fd], str(path), os.O_RDWR)

    def reopen_outputs(self) -> set[Path]:
        for fd in (streams.STDOUT, streams.STDERR):
            with suppress(OSError):
                self._adopt_output(fd)
        return set(map(self._fifo, self._outputs))

    def open_terminal(self, size: tuple[int, int]) -> None:
        master, theirs = os.openpty()
        self._cleanup.callback(os.close, master)
        self._cleanup.callback(os.close, theirs)
        self._terminal = self._outputs[streams.STDOUT] = master
        self._input = os.dup(master)
        self.resize(size)
        for fd in range(3):
            self._give(fd, theirs, os.ttyname(theirs), os.O_RDWR)
        self._start_input()

    def resize(self, size: tuple[int, int]) -> None:
        if self._terminal is not None:
            termios.tcsetwinsize(self._terminal, size)

    def _fifo(self, fd: int) -> Path:
        return self._stem.with_name(f"{self._stem.name}.{fd}")

    def _adopt_output(self, fd: int) -> None:
        self._cleanup.callback(self._fifo(fd).unlink, missing_ok=True)
        self._outputs[fd] = os.open(self._fifo(fd), _OURS)
        self._cleanup.callback(os.close, self._outputs[fd])

    def _give(self, fd: int, descriptor: int, path: str, flags: int) -> None:
        """The owner may open it again, as /dev/stdout."""
        os.fchown(descriptor, self._flow.part.step.uid, -1)
        self.stdio[fd] = os.fsencode(path), flags

    def _start_input(self) -> None:
        assert self._input is not None
        os.set_blocking(self._input, False)
        self._flow.add_reader(self._rank)

    def task_ended(self) -> None:
        self._ended.set()
        for wait in self._waits:
            wait.cancel()

    async def carry(self) -> None:
        """Until the task has ended and all its output is in the flow."""
        async with trio.open_nursery() as nursery:
            for kind, descriptor in self._outputs.items():
                nursery.start_soon(self._carry_output, kind, descriptor)
            if self._input is not None:
                with self._while_task_lives():
                    await self._carry_input(self._input)
                self._close_input()
        await self._ended.wait()
        self.close()

    def close(self) -> None:
        self._close_input()
        self._terminal, self._outputs = None, {}
        self._cleanup.close()

    def _close_input(self) -> None:
        if self._input is not None:
            os.close(self._input)
            self._input = None
            self._flow.drop_reader(self._rank)

    @contextmanager
    def _while_task_lives(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._waits.add(scope)
            if self._ended.is_set():
                scope.cancel()
            try:
                yield
            finally:
                self._waits.remove(scope)

    async def _carry_output(self, kind: int, descriptor: int) -> None:
        while True:
            await self._flow.wait_for_room()
            try:
                data = os.read(descriptor, self._flow.room)
            except BlockingIOError:
                data = b""
            except OSError:  # The task has hung up its terminal.
                return
            if data:
                self._flow.emit(kind, self._rank, data)
                await trio.lowlevel.checkpoint()
            elif self._ended.is_set():
                return
            else:
                with self._while_task_lives():
                    await trio.lowlevel.wait_readable(descriptor)

    async def _carry_input(self, descriptor: int) -> None:
        with suppress(OSError):
            while data := await self._flow.input_for(self._rank):
                await trio.lowlevel.wait_writable(descriptor)
                with suppress(BlockingIOError):
                    self._flow.note_read(self._rank, os.write(descriptor, data))
            if self._terminal is not None:  # It has no end to close, so type the end of a file.
                os.write(descriptor, termios.tcgetattr(descriptor)[6][termios.VEOF])
