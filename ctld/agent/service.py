"""The agent's task tree: it carries messages between the controller, the `Agent` and a launcher.

Streams, clock and randomness are all passed in, so this runs unchanged under a virtual clock.
"""

import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import attrs
import structlog
import trio

from ctld.agent import health, link, messages, steps
from ctld.agent.core import Agent, Extension
from ctld.agent.host import Host
from ctld.agent.launcher import orders

log = structlog.get_logger()

_FIRST_RETRY_S = 0.05


class Launcher(Protocol):
    """One agent's connection to a launcher, which may have been running before it."""

    async def take_inventory(self) -> tuple[orders.Inventory, list[orders.Notice]]:
        """Called once, first. The notices are the exits that it still holds."""

    async def send(self, batch: list[orders.Order]) -> None: ...

    async def receive(self) -> list[orders.Notice]: ...

    def now(self) -> float:
        """Seconds on a steady clock that outlives the agent."""


class Fence:
    """The newest leader that the agent has obeyed. This one forgets; a subclass writes it down."""

    def __init__(self, epoch: int = 0) -> None:
        self.epoch = epoch

    def raise_to(self, epoch: int) -> None:
        self.epoch = epoch


@attrs.frozen
class Settings:
    connect: Callable[[], Awaitable[trio.abc.Stream]]
    """Dials a controller, or raises OSError."""
    nodes: tuple[str, ...] = ()
    host: Host = attrs.Factory(Host)
    fence: Fence = attrs.Factory(Fence)
    rng: random.Random = attrs.Factory(random.Random)
    longest_retry_s: float = 5.0
    leaves: Callable[[Agent], bool] = lambda agent: False
    """Asked whenever no controller can be dialled: should the agent end?"""
    link_changed: Callable[[str], None] = lambda trouble: None
    """Told why there is no link, or an empty text once a controller has welcomed the agent."""
    extensions: Sequence[tuple[str, Callable[[Agent], Extension]]] = (
        (health.TASK_KIND, health.HealthChecks),
        (steps.TASK_KIND, steps.Steps),
    )


async def serve(launcher: Launcher, settings: Settings) -> None:
    """Be the agent until `settings.leaves`. Cancelling this leaves every job running."""
    service = _Service(launcher, settings, *await launcher.take_inventory())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(service.act)
        nursery.start_soon(service.hear_launcher)
        if settings.host.spool:
            nursery.start_soon(service.agent.transcripts.serve)
        for extension in service.agent.extensions.values():
            nursery.start_soon(extension.serve)
        await service.stay_connected()
        nursery.cancel_scope.cancel()


class _Service:
    def __init__(
        self,
        launcher: Launcher,
        settings: Settings,
        inventory: orders.Inventory,
        exits: list[orders.Notice],
    ) -> None:
        self._launcher, self._settings = launcher, settings
        self._incarnation = inventory.incarnation
        self._woken = trio.Event()
        self._link: link.Link | None = None
        """Set only once the controller has welcomed this agent."""
        self.agent = Agent(settings.host, launcher.now, lambda: self._woken.set())
        for task_kind, make in settings.extensions:
            self.agent.extend(task_kind, make(self.agent))
        for memo in filter(None, inventory.memos):
            self.agent.restore(memo)
        self.agent.transcripts.take_up([*self.agent.runs, health.NO_JOB])
        self._notice(exits)

    async def act(self) -> None:
        """Carry out whatever has been decided, and sleep until there is more or a deadline."""
        while True:
            self.agent.tick()
            self._woken = trio.Event()
            batch, reports = self.agent.take_output()
            reporting_to = self._link
            if batch:
                await self._launcher.send(batch)
            if reporting_to:
                for report in reports:
                    reporting_to.post(report)
            with trio.move_on_after(max(0, self.agent.deadlines.soonest - self.agent.now())):
                await self._woken.wait()

    async def hear_launcher(self) -> None:
        while True:
            self._notice(await self._launcher.receive())

    def _notice(self, notices: list[orders.Notice]) -> None:
        for notice in notices:
            if isinstance(notice, orders.Exited):
                self.agent.exited(notice)
            else:
                log.warning("some resources cannot be enforced here", missing=notice.complaint)

    async def stay_connected(self) -> None:
        settings, retry_s, last_trouble = self._settings, _FIRST_RETRY_S, ""
        while True:
            try:
                stream = await settings.connect()
            except OSError as error:
                if settings.leaves(self.agent):
                    return
                trouble = f"cannot connect: {error}"
            else:
                trouble = await self._converse(stream)
                if self._link:
                    self._link, retry_s, last_trouble = None, _FIRST_RETRY_S, ""
            settings.link_changed(trouble)
            if trouble != last_trouble:
                log.info("no link to the controller", cause=trouble)
            last_trouble, retry_s = trouble, min(2 * retry_s, settings.longest_retry_s)
            # Jitter keeps thousands of agents from all coming back in the same instant.
            await trio.sleep(settings.rng.uniform(0, retry_s))

    async def _converse(self, stream: trio.abc.Stream) -> str:
        nodes, hardware = self._settings.nodes, self._settings.host.hardware
        held, epoch = tuple(self.agent.runs), self._settings.fence.epoch
        async with link.to_controller(stream) as controller:
            controller.post(
                messages.Hello(messages.VERSION, nodes, self._incarnation, hardware, held, epoch)
            )
            return await controller.serve(lambda batch: self._hear(controller, batch))

    def _hear(self, controller: link.Link, batch: list[Any]) -> None:
        for order in batch:
            if isinstance(order, messages.Rejected):
                return controller.close(f"rejected: {order.reason}")
            if self._link:
                self.agent.obey(order)
            elif isinstance(order, messages.Welcome) and order.epoch >= self._settings.fence.epoch:
                self._accept(controller, order)
            else:
                return controller.close("the controller has been succeeded by a newer leader")
        return None

    def _accept(self, controller: link.Link, welcome: messages.Welcome) -> None:
        if welcome.epoch > self._settings.fence.epoch:
            self._settings.fence.raise_to(welcome.epoch)
        controller.beat_every(welcome.heartbeat_s)
        self._link = controller
        self._settings.link_changed("")
        self.agent.welcomed()
