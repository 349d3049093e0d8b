"""The client socket of a host with no controller. Each connection is passed on, byte for byte."""

from contextlib import suppress

import trio

from ctld.agent import sockets
from ctld.agent.remote import dialling, greetings
from ctld.agent.remote.membership import Membership
from protocol import framing

_WAIT_FOR_LEADER_S = 2.0
_READ_BYTES = 256 * 1024
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


class Relay:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._tried = trio.Event()
        self._trouble = "it is starting"
        self._linked = trio.Event()
        self._passing: set[trio.CancelScope] = set()

    def link_changed(self, trouble: str) -> None:
        """Clients send no heartbeats, so they are cut off with the link, and then ask again."""
        self._trouble = trouble
        self._tried.set()
        if not trouble:
            self._linked.set()
        elif self._linked.is_set():
            self._linked = trio.Event()
            for scope in self._passing:
                scope.cancel()

    async def await_first_try(self) -> None:
        """Not for long, since a controller that is paused or cut off says nothing."""
        with trio.move_on_after(_WAIT_FOR_LEADER_S):
            await self._tried.wait()

    async def serve(self, client: trio.SocketStream) -> None:
        if denial := self._membership.denial:
            return await _turn_away(client, denial, "denied")
        with trio.move_on_after(_WAIT_FOR_LEADER_S):
            await self._linked.wait()
        if self._trouble:
            return await _turn_away(client, self._trouble, "retry")
        with trio.CancelScope() as scope:
            self._passing.add(scope)
            try:
                await self._pass_on(client)
            finally:
                self._passing.remove(scope)
        return None

    async def _pass_on(self, client: trio.SocketStream) -> None:
        try:
            with trio.fail_after(greetings.PATIENCE_S):
                controller = await self._membership.vouch(*sockets.peer_ids(client))
        except dialling.BROKEN as error:
            return await _turn_away(client, dialling.describe(error), "retry")
        # Only a client that has itself gone is followed by TLS's goodbye. That is how the
        # controller tells a dead srun, whose step it cancels, from one that is cut off.
        async with controller, trio.open_nursery() as nursery:
            nursery.start_soon(_copy, client, controller, nursery.cancel_scope)
            nursery.start_soon(_copy, controller, client, nursery.cancel_scope)
        return None


async def _copy(source: trio.abc.Stream, sink: trio.abc.Stream, both: trio.CancelScope) -> None:
    """If the sink has gone, the other direction still delivers its last words, and ends both."""
    with suppress(*_GONE):
        while data := await source.receive_some(_READ_BYTES):
            try:
                await sink.send_all(data)
            except _GONE:
                return
    both.cancel()


async def _turn_away(client: trio.SocketStream, trouble: str, code: str) -> None:
    reply = {"error": f"this host's agent has no controller ({trouble})", "code": code}
    with suppress(*_GONE), trio.move_on_after(_WAIT_FOR_LEADER_S):
        await client.send_all(framing.pack_frame(reply))
        async for _ in client:  # Closing on an unread request would reset the connection.
            pass
