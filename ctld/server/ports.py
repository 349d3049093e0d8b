"""The TCP ports, of which there are none until the configuration asks, and the hosts' requests."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog
import trio

from ctld.actors.messages import Perform
from ctld.actors.node_manager import Arrival
from ctld.actors.world import World
from ctld.agent.remote import tokens
from ctld.commands.hosts import InviteHosts, RevokeHosts
from ctld.commands.permissions import Action
from ctld.commands.registry import Refusal
from ctld.model.config import Config
from ctld.queries.asking import Envelope, accepted, checked
from ctld.server.clients import Door
from ctld.server.session import Handler, Session
from protocol import codec
from protocol.addresses import Address, parse_address
lazy from ctld.server import metrics
lazy from ctld.server.remote.gate import Gate

log = structlog.get_logger()

# Binds, or raises OSError; calls its second argument; and serves until it is cancelled.
Serve = Callable[[Address, Callable[[], None]], Awaitable[None]]


class _Port:
    def __init__(self, key: str, serve: Serve, nursery: trio.Nursery) -> None:
        self._key, self._serve, self._nursery = key, serve, nursery
        self._address = ""
        self._scope, self._closed = trio.CancelScope(), trio.Event()

    async def move_to(self, address: str) -> None:
        """An empty address closes it. After a `Refusal` it is where it was."""
        earlier = self._address
        if address == earlier:
            return
        if earlier:
            self._scope.cancel()
            await self._closed.wait()
            self._address = ""
        try:
            if address:
                await self._nursery.start(self._run, address)
        except OSError as error:
            await self.move_to(earlier)
            raise Refusal(f"{self._key}={address}: {error.strerror or error}") from None

    async def _run(self, address: str, task_status: trio.TaskStatus[None]) -> None:
        def bound() -> None:
            self._address = address
            log.info("listening", key=self._key, address=address)
            task_status.started()

        self._closed = trio.Event()
        with trio.CancelScope() as self._scope:
            await self._serve(parse_address(address), bound)
        self._closed.set()


class Ports:
    """What serves a port is imported only when it is opened, to keep the controller small."""

    def __init__(
        self, world: World, door: Door, arrive: trio.abc.SendChannel[Arrival], nursery: trio.Nursery
    ) -> None:
        self._world, self._door, self._arrive = world, door, arrive
        self._nursery = nursery
        self._gate: Gate | None = None
        self._config = Config()
        self._changing = trio.Lock()
        self._agents = _Port("AgentListen", self._serve_agents, nursery)
        self._metrics = _Port("MetricsListen", self._serve_metrics, nursery)

    async def open(self, config: Config) -> None:
        async with self.moving_to(config):
            pass

    @asynccontextmanager
    async def moving_to(self, config: Config) -> AsyncIterator[None]:
        """After a `Refusal`, its own or the body's, the ports are as they were."""
        async with self._changing:
            try:
                await self._follow(config)
                yield
            except Refusal:
                await self._follow(self._config)
                raise
            self._config = config
            if self._gate and not config.agent_listen:
                self._gate.cut_off_all()

    async def _follow(self, config: Config) -> None:
        if config.agent_listen:
            self._gate = self._gate or await Gate.open(self._world, self._door, self._arrive)
            self._gate.configure(config)
        await self._metrics.move_to(config.metrics_listen)
        await self._agents.move_to(config.agent_listen)

    async def _serve_agents(self, address: Address, bound: Callable[[], None]) -> None:
        assert self._gate
        listeners = await trio.open_tcp_listeners(address.port, host=address.host or None)
        bound()
        # Connections outlive the port, since the request to move it may have come by one.
        await trio.serve_listeners(self._gate.serve, listeners, handler_nursery=self._nursery)

    async def _serve_metrics(self, address: Address, bound: Callable[[], None]) -> None:
        await metrics.serve(self._world, address, bound)

    def operations(self) -> dict[str, Handler]:
        return {"invite_hosts": self._invite, "revoke_hosts": self._revoke}

    async def _invite(self, session: Session, envelope: Envelope) -> None:
        await session.require(Action.MANAGE_HOSTS)
        if not (self._gate and self._config.agent_listen):
            raise Refusal(
                "the controller listens for no agents: put AgentListen=:6820 in its configuration"
                " and run 'scontrol reconfigure'"
            )
        await _perform(session, envelope, checked(envelope, InviteHosts))
        authority = tokens.digest(self._gate.authority.certificate)
        await session.send(
            accepted({"controllers": self._gate.controllers, "authority": authority})
        )

    async def _revoke(self, session: Session, envelope: Envelope) -> None:
        command = checked(envelope, RevokeHosts)
        await _perform(session, envelope, command)
        if self._gate:
            self._gate.cut_off(command.hosts)
        await session.send(accepted(None))


async def _perform(session: Session, envelope: Envelope, command: object) -> None:
    await session.ask(Perform(codec.encode(command), session.caller, envelope.request_id))
