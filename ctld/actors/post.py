"""The mailboxes. They carry msgpack bytes and outlive the actors that read them."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import trio

from protocol import codec

JOB_STORE = "job-store"
NODE_MANAGER = "node-manager"
PRIORITY = "priority"
MAIN_SCHEDULER = "main-scheduler"
BACKFILL = "backfill"
ACTORS = (JOB_STORE, NODE_MANAGER, PRIORITY, MAIN_SCHEDULER, BACKFILL)

MAILBOX_SIZE = 4096
NO_TICKET = 0


class Letter(NamedTuple):
    message: Any
    ticket: int  # For `reply`.


class _Question:
    def __init__(self, actor: str) -> None:
        self.actor = actor
        self.settled = trio.Event()
        self.answer: bytes | None = None


class Post:
    def __init__(self) -> None:
        channels = {
            name: trio.open_memory_channel[tuple[bytes, int]](MAILBOX_SIZE) for name in ACTORS
        }
        self._slots = {name: sender for name, (sender, _) in channels.items()}
        self._boxes = {name: receiver for name, (_, receiver) in channels.items()}
        self._questions: dict[int, _Question] = {}
        self._tickets = itertools.count(1)
        # Called when a message to an actor is dropped, so that it starts afresh.
        self.on_overflow: Callable[[str], None] = lambda actor: None

    def tell(self, actor: str, message: object) -> None:
        """Never waits. An actor whose mailbox is full is restarted, and so catches up."""
        if not self.offer(actor, message):
            self.on_overflow(actor)

    def offer(self, actor: str, message: object) -> bool:
        """For a message that may be lost. False if there was no room for it."""
        try:
            self._slots[actor].send_nowait((codec.encode(message), NO_TICKET))
        except trio.WouldBlock:
            return False
        return True

    async def ask(self, actor: str, message: object) -> bytes:
        """Asks again if the actor restarts, so the message must be safe to repeat.

        If this is cancelled, the actor may still act on it.
        """
        encoded = codec.encode(message)
        while True:
            ticket = next(self._tickets)
            question = self._questions[ticket] = _Question(actor)
            try:
                await self._slots[actor].send((encoded, ticket))
                await question.settled.wait()
            finally:
                del self._questions[ticket]
            if question.answer is not None:
                return question.answer

    def reply(self, ticket: int, answer: bytes) -> None:
        if question := self._questions.get(ticket):
            question.answer = answer
            question.settled.set()

    def is_awaited(self, ticket: int) -> bool:
        return ticket in self._questions

    async def receive(self, actor: str) -> Letter:
        encoded, ticket = await self._boxes[actor].receive()
        return Letter(codec.decode(encoded), ticket)

    async def receive_all(self, actor: str, deadline: float = math.inf) -> list[Letter]:
        """All that is there, once anything is or the deadline on Trio's clock has come."""
        letters = []
        with trio.move_on_at(deadline):
            letters.append(await self.receive(actor))
        while letter := self.poll(actor):
            letters.append(letter)
        return letters

    def poll(self, actor: str) -> Letter | None:
        """The next letter, if one is there already."""
        try:
            encoded, ticket = self._boxes[actor].receive_nowait()
        except trio.WouldBlock:
            return None
        return Letter(codec.decode(encoded), ticket)

    def forget(self, actor: str) -> None:
        """The actor has died: empty its mailbox, and have those who wait for it ask again."""
        for _ in range(self._boxes[actor].statistics().current_buffer_used):
            self._boxes[actor].receive_nowait()
        for question in self._questions.values():
            if question.actor == actor:
                question.settled.set()
