"""One client's connection: each request goes to the actor that answers it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio

from ctld.actors.messages import Locate, NextPage, Performed, Permit, Request, Response
from ctld.actors.post import BACKFILL, JOB_STORE
from ctld.actors.world import World
from ctld.commands.permissions import Action
from ctld.commands.registry import CLIENT_COMMANDS, Caller, Refusal
from ctld.queries.asking import Envelope, jobs_to_foresee, open_frame, refused
from ctld.queries.registry import QUERIES
from ctld.server.inquiry import inquire
from protocol import codec, framing

IDLE_TIMEOUT_S = 300.0  # For a whole request to arrive, or for a page to be taken.
_READ_BYTES = 256 * 1024
_SMALL_FRAME_BYTES = 128 * 1024
_BULK_JOBS = 16
_BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError)

# For a request that the server itself carries out. It sends its own replies.
Handler = Callable[["Session", Envelope], Awaitable[None]]
Work = Callable[[], Awaitable[object]]


class ClientGone(Exception):
    """If it has not died, the path to it has broken, and it may come back by another."""

    def __init__(self, *, has_died: bool) -> None:
        self.has_died = has_died


class Session:
    def __init__(
        self,
        world: World,
        stream: trio.abc.Stream,
        caller: Caller,
        handlers: Mapping[str, Handler],
        large_frames: trio.Semaphore | None = None,
    ) -> None:
        """`large_frames` is shared by one user's sessions, and bounds what they can buffer."""
        self.world = world
        self.stream = stream
        self.caller = caller
        self.frames = framing.FrameReader()
        self._handlers = handlers
        self._large_frames = large_frames or trio.Semaphore(1)

    async def serve(self) -> None:
        """Returns when the client has gone, or has broken the rules and been told so."""
        try:
            try:
                while (frame := await self._next_request()) is not None:
                    try:
                        await self._handle(frame)
                    except Refusal as refusal:
                        await self.send(refused(refusal))
            except framing.FrameError as error:
                await self.send(refused(Refusal(str(error), "malformed")))
        except (ClientGone, *_BROKEN, trio.TooSlowError):
            pass

    async def receive(self) -> bytes | None:
        """The next frame, or None when the client has closed."""
        received, has_turn = 0, False
        try:
            while (frame := self.frames.next_body()) is None:
                if received > _SMALL_FRAME_BYTES and not has_turn:
                    await self._large_frames.acquire()
                    has_turn = True
                if not (data := await self.stream.receive_some(_READ_BYTES)):
                    return None
                self.frames.feed(data)
                received += len(data)
        finally:
            if has_turn:
                self._large_frames.release()
        return frame

    async def receive_more(self) -> bytes:
        """The next frame of a stream. Raises `ClientGone`."""
        try:
            frame = await self.receive()
        except _BROKEN:
            raise self._loss() from None
        if frame is None:
            raise ClientGone(has_died=True)
        return frame

    async def send(self, frame: bytes) -> None:
        with trio.fail_after(IDLE_TIMEOUT_S):
            await self.send_framed(framing.frame(frame))

    async def send_framed(self, frames: bytes) -> None:
        """Waits for as long as the client takes. Raises `ClientGone`."""
        try:
            await self.stream.send_all(frames)
        except _BROKEN:
            raise self._loss() from None

    def _loss(self) -> ClientGone:
        """A bare socket is a Unix one, which only its process can break."""
        return ClientGone(has_died=isinstance(self.stream, trio.SocketStream))

    async def while_connected(self, *works: Work) -> None:
        """Work may wait for days, so it is dropped if its client goes, with `ClientGone`."""
        await self.until_first(*works, self._watch_for_close)

    async def until_first(self, *works: Work) -> None:
        """Run them all until one ends. Its error is raised bare, not in a group."""
        failures: list[Exception] = []

        async def run(work: Work) -> None:
            try:
                await work()
            except Exception as error:
                failures.append(error)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for work in works:
                nursery.start_soon(run, work)
        try:
            if failures:
                raise failures[0]
        finally:
            failures.clear()  # Its traceback leads back here, and old cycles are never collected.

    async def _watch_for_close(self) -> None:
        room = _READ_BYTES  # For later requests, which wait their turn.
        while room > 0:
            try:
                data = await self.stream.receive_some(room)
            except _BROKEN:
                raise self._loss() from None
            if not data:
                raise ClientGone(has_died=True)
            self.frames.feed(data)
            room -= len(data)
        await trio.sleep_forever()

    async def call(self, op: str, fields: Mapping[str, object], request_id: bytes = b"") -> Any:
        """What the client would get for a request with a short answer, or its `Refusal`."""
        return await inquire(self.world, op, self.caller, **fields, id=request_id)

    async def ask(self, message: object) -> Performed:
        """Raises `Refusal` if the job store refuses."""
        performed: Performed = codec.decode(await self.world.post.ask(JOB_STORE, message))
        if performed.refusal:
            raise Refusal(performed.refusal)
        return performed

    async def require(self, action: Action) -> None:
        await self.ask(Permit(self.caller, action.name))

    async def _next_request(self) -> bytes | None:
        with trio.fail_after(IDLE_TIMEOUT_S):
            return await self.receive()

    async def _handle(self, frame: bytes) -> None:
        envelope, began = open_frame(frame), trio.current_time()
        op, is_bulk = envelope.op, _is_bulk(envelope)
        if handler := self._handlers.get(op):
            await handler(self, envelope)
        elif op in QUERIES:
            await self.while_connected(lambda: self._query(envelope, frame))
        else:
            await self._relay(Request(self.caller, op, frame, is_bulk=is_bulk))
        if op in QUERIES or op in CLIENT_COMMANDS:
            self.world.count_request(op, trio.current_time() - began, is_bulk)

    async def _query(self, envelope: Envelope, frame: bytes) -> None:
        post, forecast = self.world.post, b""
        if (job_ids := jobs_to_foresee(envelope)) is not None:
            forecast = await post.ask(
                BACKFILL, codec.decode(await post.ask(JOB_STORE, Locate(job_ids)))
            )
        await self._relay(Request(self.caller, envelope.op, frame, forecast))

    async def _relay(self, request: Request) -> None:
        """A page is asked for only when the one before has been sent."""
        post = self.world.post
        response: Response = codec.decode(await post.ask(JOB_STORE, request))
        try:
            await self.send(response.frame)
            while response.cursor:
                response = codec.decode(await post.ask(JOB_STORE, NextPage(response.cursor)))
                await self.send(response.frame)
        finally:
            if response.cursor:
                post.offer(JOB_STORE, NextPage(response.cursor, abandon=True))


def _is_bulk(envelope: Envelope) -> bool:
    jobs = envelope.fields.get("jobs")
    return type(jobs) is tuple and len(jobs) >= _BULK_JOBS
