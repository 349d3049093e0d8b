"""Answers clients as the controller would have at a past instant."""

import functools
from collections.abc import Iterator
from pathlib import Path

import trio

from ctld.agent.sockets import listen
from ctld.commands.registry import Caller, Refusal
from ctld.log.interface import LogError
from ctld.log.reader import Reader
from ctld.policy.forecast import foresee
from ctld.policy.slices import finish
from ctld.queries.asking import accepted, checked, jobs_to_foresee, open_frame, refused
from ctld.queries.registry import QUERIES, NotYet, Pages, View
from ctld.queries.standing import Standings
from ctld.server.clients import peer_of
from protocol import framing

_PRIVATE_QUERIES = ("batch_script", "sacct_text")


class Instant:
    def __init__(self, reader: Reader, seq: int, now: float = 0.0) -> None:
        """Just after event `seq`, or at a later time before the next."""
        self.state = reader.state_at(seq)
        self.now = max(now, self.state.time)
        self._history = reader.history(seq)

    @functools.cached_property
    def _standings(self) -> Standings:
        return Standings(self.state, self.now)

    def answer(self, frame: bytes, caller: Caller) -> Iterator[bytes]:
        try:
            *pages, last = self._pages(frame, caller)
        except Refusal as refusal:
            yield refused(refusal)
        except LogError as error:
            yield refused(Refusal(str(error), "log"))
        else:
            yield from (accepted(page, more=True) for page in pages)
            yield accepted(last)

    def _pages(self, frame: bytes, caller: Caller) -> list[object]:
        envelope = open_frame(frame)
        if envelope.op in _PRIVATE_QUERIES:
            raise Refusal("a replay shows no scripts or environments", "denied")
        if envelope.op not in QUERIES:
            raise Refusal("a replay is read-only: the past cannot be changed", "read_only")
        view = View(self.state, self.now, caller, self._history, self._standings)
        if (job_ids := jobs_to_foresee(envelope)) is not None:
            ranked = self._standings.ranked
            finish(ranked.rank(self.now))
            view.forecast = finish(foresee(ranked.catalog, ranked.order, self.now, job_ids))
        answer = QUERIES[envelope.op].answer(view, checked(envelope))
        if isinstance(answer, NotYet):
            raise Refusal("time stands still in a replay, so that would wait for ever", "read_only")
        return (list(answer.pages) or [None]) if isinstance(answer, Pages) else [answer]


async def serve_during(
    instant: Instant, socket: Path, command: list[str], environment: dict[str, str]
) -> int:
    """Listens for as long as the command runs, and gives its exit status."""

    async def serve(stream: trio.SocketStream) -> None:
        caller, frames = peer_of(stream), framing.FrameReader()
        try:
            async for data in stream:
                frames.feed(data)
                while (frame := frames.next_body()) is not None:
                    for reply in instant.answer(frame, caller):
                        await stream.send_all(framing.frame(reply))
        except trio.BrokenResourceError:
            pass

    async with await listen(socket) as listener, trio.open_nursery() as nursery:
        nursery.start_soon(trio.serve_listeners, serve, [listener])
        done = await trio.run_process(command, stdin=None, env=environment, check=False)
        nursery.cancel_scope.cancel()
    return done.returncode
