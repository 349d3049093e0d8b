"""Messages over any Trio stream, in batches, with heartbeats.

A frame is a sequence number and a list of `[name, fields]`. A heartbeat is an empty list. Whatever
the transport does, each side sees a prefix of what the other sent, and then `LinkDown`.
"""

import functools
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import msgpack
import trio

from ctld.agent import messages
from protocol import codec, framing

HEARTBEATS_MISSED = 3
FIRST_HEARTBEAT_S = 10.0
_BATCH_BYTES = 1 << 20


class LinkDown(Exception):
    pass


def cause_of(error: BaseException) -> str:
    """In words. Trio wraps what TLS and the kernel say in errors that have none."""
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, BaseExceptionGroup):
        return cause_of(error.exceptions[0])
    if isinstance(error, ssl.SSLEOFError):
        return "the other side closed the connection"
    return getattr(error, "verify_message", None) or getattr(error, "strerror", None) or str(error)


class Link:
    def __init__(self, stream: trio.abc.Stream, builders: Mapping[str, codec.Builder]) -> None:
        self._heartbeat_s = FIRST_HEARTBEAT_S
        self._stream, self._builders = stream, builders
        self._frames = framing.FrameReader()
        self._sent = self._received = 0
        self._outbox: list[bytes] = []
        self._posted = trio.Event()
        self._failure = ""
        self._receiving = trio.CancelScope()

    def post(self, message: object) -> None:
        """Never waits. What is posted before the sender's next turn shares a frame."""
        self._outbox.append(codec.encode((type(message).__name__, message)))
        self._posted.set()

    def beat_every(self, seconds: float) -> None:
        self._heartbeat_s = seconds
        self._posted.set()

    def close(self, reason: str) -> None:
        """Make `receive` raise `LinkDown`."""
        self._failure = self._failure or reason
        self._receiving.cancel()

    async def receive(self) -> list[Any]:
        """The next messages, of which there is at least one."""
        while not self._failure:
            try:
                if batch := self._next_batch():
                    return batch
                await self._read()
            except (trio.BrokenResourceError, trio.ClosedResourceError) as error:
                self.close(f"the connection broke: {cause_of(error)}")
            except (ValueError, TypeError, KeyError) as error:
                self.close(f"a malformed message arrived: {error}")
        raise LinkDown(self._failure)

    async def _read(self) -> None:
        with trio.move_on_after(self._heartbeat_s * HEARTBEATS_MISSED) as self._receiving:
            data = await self._stream.receive_some(1 << 18)
            if not data:
                self.close("the other side closed the connection")
            self._frames.feed(data)
        if self._receiving.cancelled_caught:
            self.close("the other side fell silent")

    def _next_batch(self) -> list[Any]:
        batch: list[Any] = []
        while not batch and (body := self._frames.next_body()) is not None:
            number, items = codec.unpack(body)
            if number > self._received + 1:
                raise ValueError("the one before it was lost")
            if number > self._received:
                self._received = number
                batch = [self._builders[name](fields) for name, fields in items]
        return batch

    async def flush(self) -> None:
        """Send what has been posted. Only for when `serve` is not running."""
        outbox, self._outbox, self._posted = self._outbox, [], trio.Event()
        frames, start, size = [], 0, 0
        for at, packed in enumerate(outbox):
            if size and size + len(packed) > _BATCH_BYTES:
                frames.append(self._frame(outbox[start:at]))
                start, size = at, 0
            size += len(packed)
        frames.append(self._frame(outbox[start:]))
        try:
            for frame in frames:
                with trio.fail_after(self._heartbeat_s * HEARTBEATS_MISSED):
                    await self._stream.send_all(frame)
        except trio.BrokenResourceError, trio.ClosedResourceError, trio.TooSlowError:
            self.close("the other side stopped reading")

    def _frame(self, packed: list[bytes]) -> bytes:
        self._sent += 1
        head = _packer.pack_array_header(2) + _packer.pack(self._sent)
        return framing.frame(b"".join((head, _packer.pack_array_header(len(packed)), *packed)))

    async def _keep_sending(self) -> None:
        while not self._failure:
            with trio.move_on_after(self._heartbeat_s):
                await self._posted.wait()
            await self.flush()

    async def serve(self, handle: Callable[[list[Any]], None]) -> str:
        """Send what is posted and handle what arrives, until the link is down. Returns why."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_sending)
            try:
                while True:
                    handle(await self.receive())
            except LinkDown:
                nursery.cancel_scope.cancel()
        return self._failure


_packer = msgpack.Packer()


@asynccontextmanager
async def _opened(
    stream: trio.abc.Stream, builders: Mapping[str, codec.Builder]
) -> AsyncIterator[Link]:
    try:
        yield Link(stream, builders)
    finally:
        await trio.aclose_forcefully(stream)


def to_controller(stream: trio.abc.Stream) -> AbstractAsyncContextManager[Link]:
    return _opened(stream, {name: codec.builder(kind) for name, kind in messages.ORDERS.items()})


def to_agent(stream: trio.abc.Stream) -> AbstractAsyncContextManager[Link]:
    """An agent is trusted only for its own nodes, so every field that it sends is checked."""
    kinds = messages.REPORTS.items()
    return _opened(stream, {name: functools.partial(codec.check, kind) for name, kind in kinds})
