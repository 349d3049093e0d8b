"""The mailboxes. They carry msgpack bytes and outlive the actors that read them."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import trio

from protocol import codec

JOB_STORE = "job-store"
NODE_MANAGER = "node-manager"
PRIORITY = "priority"
MAIN_SCHEDULER = "main-scheduler"
BACKFILL = "backfill"
SCHEDULING = (PRIORITY, MAIN_SCHEDULER, BACKFILL)
ACTORS = (JOB_STORE, NODE_MANAGER, *SCHEDULING)

MAILBOX_SIZE = 4096
NO_TICKET = 0


class Letter(NamedTuple):
    message: Any
    ticket: int  # For `reply`.


class Question:
    def __init__(self, actor: str) -> None:
        self.actor = actor
        self.settled = trio.Event()
        self.answer: bytes | None = None


class Post:
    def __init__(self, first_ticket: int = 1, size: int | None = None) -> None:
        channels = {
            name: trio.open_memory_channel[tuple[bytes, int]](size or MAILBOX_SIZE)
            for name in ACTORS
        }
        self._slots = {name: sender for name, (sender, _) in channels.items()}
        self._boxes = {name: receiver for name, (_, receiver) in channels.items()}
        self._questions: dict[int, Question] = {}
        self._tickets = itertools.count(first_ticket)
        # Called when a message to an actor is dropped, so that it starts afresh.
        self.on_overflow: Callable[[str], None] = lambda actor: None

    def tell(self, actor: str, message: object) -> None:
        """Never waits. An actor whose mailbox is full is restarted, and so catches up."""
        self.tell_all((actor,), message)

    def tell_all(self, actors: Sequence[str], message: object) -> None:
        """Each has it before any can act on it."""
        self._deliver(actors, codec.encode(message), may_be_lost=False)

    def offer(self, actor: str, message: object) -> None:
        """For a message that may be lost, as it is if there is no room for it."""
        self._deliver((actor,), codec.encode(message), may_be_lost=True)

    async def ask(self, actor: str, message: object) -> bytes:
        """Asks again if the actor restarts, so the message must be safe to repeat.

        If this is cancelled, the actor may still act on it.
        """
        encoded = codec.encode(message)
        while True:
            ticket = next(self._tickets)
            question = self._questions[ticket] = Question(actor)
            try:
                await self._pose(actor, encoded, ticket)
                await question.settled.wait()
            finally:
                self._withdraw(ticket)
            if question.answer is not None:
                return question.answer

    def reply(self, ticket: int, answer: bytes) -> None:
        self._settle(ticket, answer)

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
        for ticket, question in list(self._questions.items()):
            if question.actor == actor and not question.settled.is_set():
                self._settle(ticket, None)

    def _deliver(self, actors: Sequence[str], encoded: bytes, may_be_lost: bool) -> None:
        for actor in actors:
            if not self._put(actor, encoded, NO_TICKET) and not may_be_lost:
                self.on_overflow(actor)

    def _put(self, actor: str, encoded: bytes, ticket: int) -> bool:
        try:
            self._slots[actor].send_nowait((encoded, ticket))
        except trio.WouldBlock:
            return False
        return True

    async def _pose(self, actor: str, encoded: bytes, ticket: int) -> None:
        await self._slots[actor].send((encoded, ticket))

    def _withdraw(self, ticket: int) -> None:
        del self._questions[ticket]

    def _settle(self, ticket: int, answer: bytes | None) -> None:
        if question := self._questions.get(ticket):
            question.answer = answer
            question.settled.set()
