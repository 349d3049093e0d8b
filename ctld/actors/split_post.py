"""A post for a controller of two processes. Each mailbox lies in the process of its actor."""

import contextlib
from collections.abc import AsyncIterator, Sequence

import trio

from ctld.actors.line import Line
from ctld.actors.post import Post, Question
from protocol import codec


@codec.record
class FarLetter:
    actors: tuple[str, ...]
    encoded: bytes
    may_be_lost: bool


@codec.record
class FarQuestion:
    actor: str
    encoded: bytes
    ticket: int


@codec.record
class FarAnswer:
    ticket: int
    answer: bytes | None  # None means ask again.


@codec.record
class FarWithdrawal:
    ticket: int


@codec.record
class FarForget:
    actor: str


class SplitPost(Post):
    """The two ends must draw their tickets from ranges that do not meet."""

    _line: Line
    _nursery: trio.Nursery
    _far: Sequence[str] = ()
    _asked_from_afar: set[int]

    @contextlib.asynccontextmanager
    async def joined(self, line: Line, far: Sequence[str]) -> AsyncIterator[None]:
        """Meanwhile, mail for these actors goes down the line. Give `take` what comes up it."""
        self._start_afresh(far)
        self._line, self._far, self._asked_from_afar = line, far, set()
        try:
            async with trio.open_nursery() as self._nursery:
                yield
                self._nursery.cancel_scope.cancel()
        finally:
            self._far = ()
            for ticket in list(self._asked_from_afar):
                self._drop(ticket)
            self._start_afresh(far)

    def take(self, note: object) -> None:
        match note:
            case FarLetter():
                super()._deliver(note.actors, note.encoded, note.may_be_lost)
            case FarQuestion():
                self._questions[note.ticket] = Question(note.actor)
                self._asked_from_afar.add(note.ticket)
                if not self._put(note.actor, note.encoded, note.ticket):
                    self._nursery.start_soon(self._pose, note.actor, note.encoded, note.ticket)
            case FarAnswer():
                self._settle(note.ticket, note.answer)
            case FarWithdrawal():
                self._drop(note.ticket)
            case FarForget():
                self.forget(note.actor)

    def forget(self, actor: str) -> None:
        if actor in self._far:
            self._line.send(FarForget(actor))
        else:
            super().forget(actor)

    def _start_afresh(self, actors: Sequence[str]) -> None:
        for actor in actors:
            self.forget(actor)

    def _deliver(self, actors: Sequence[str], encoded: bytes, may_be_lost: bool) -> None:
        if far := tuple(actor for actor in actors if actor in self._far):
            self._line.send(FarLetter(far, encoded, may_be_lost))
            actors = [actor for actor in actors if actor not in far]
        super()._deliver(actors, encoded, may_be_lost)

    async def _pose(self, actor: str, encoded: bytes, ticket: int) -> None:
        if actor in self._far:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._line.send(FarQuestion(actor, encoded, ticket))
        else:
            await super()._pose(actor, encoded, ticket)

    def _withdraw(self, ticket: int) -> None:
        question = self._questions[ticket]
        if question.actor in self._far and not question.settled.is_set():
            self._line.send(FarWithdrawal(ticket))
        super()._withdraw(ticket)

    def _settle(self, ticket: int, answer: bytes | None) -> None:
        if self._far and ticket in self._asked_from_afar:
            self._drop(ticket)
            self._line.send(FarAnswer(ticket, answer))
        else:
            super()._settle(ticket, answer)

    def _drop(self, ticket: int) -> None:
        self._asked_from_afar.discard(ticket)
        self._questions.pop(ticket, None)
