"""The controller's task tree: the actors, the sockets and the local agent."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import attrs
import structlog
import trio

from ctld.actors.node_manager import Arrival
from ctld.actors.post import JOB_STORE, NODE_MANAGER
from ctld.actors.replica import perform
from ctld.actors.split_post import SplitPost
from ctld.actors.supervisor import Supervisor, all_actors, first_cause
from ctld.actors.world import World
from ctld.agent import diagnostics, signals, sockets
from ctld.commands.configure import Configure
from ctld.commands.registry import Refusal
from ctld.config.load import ConfigError, Loaded, load
from ctld.log.interface import Log, LogError
from ctld.server import agents, clients, process, schedulers
from ctld.server.leadership import lead
from ctld.server.operations import operations
from ctld.server.ports import Ports
from ctld.server.session import Handler
from protocol import paths

log = structlog.get_logger()

_AGENT_MODES = {
    "machine": agents.Mode.HOST,
    "local": agents.Mode.LOCAL_NODES,
    "emulated": agents.Mode.EMULATED,
}


@attrs.frozen
class Settings:
    state_dir: Path
    config_path: Path | None = None
    nodes: Literal["machine", "local", "emulated", "remote"] = "machine"
    json_diagnostics: bool = False


class CannotStart(Exception):
    """The controller cannot start, or cannot go on. The message is for the administrator."""


def serve(settings: Settings, ready: Callable[[], None]) -> None:
    """Returns on SIGTERM or SIGINT. `ready` is called once this machine's nodes take work."""
    diagnostics.set_up(settings.json_diagnostics)
    if process.claim(settings.state_dir) is None:
        raise CannotStart(f"another controller is running in {settings.state_dir}")
    if (settings.state_dir / paths.SOCKET_NAME).exists():
        log.warning("recovering from the log, after a crash or an upgrade in place")
    process.reap_inherited()
    process.tune()
    try:
        load(settings.config_path)  # A standby must not learn of a bad file only when it is needed.
        lead(settings.state_dir, partial(_lead, settings, ready), standing_by=ready)
    except (ConfigError, LogError, agents.AgentFails) as error:
        raise CannotStart(str(error)) from None


def _lead(settings: Settings, ready: Callable[[], None], event_log: Log) -> None:
    try:
        trio.run(_run, settings, load(settings.config_path), event_log, ready)
    except* (LogError, CannotStart, agents.AgentFails) as expected:
        raise first_cause(expected) from None
    finally:
        (settings.state_dir / paths.SOCKET_NAME).unlink(missing_ok=True)


async def _run(
    settings: Settings, loaded: Loaded, event_log: Log, ready: Callable[[], None]
) -> None:
    world = World(post := SplitPost())
    world.count("started_at", world.now())
    arrive, arrivals = trio.open_memory_channel[Arrival](0)
    supervisor = Supervisor(world, all_actors(world, event_log, arrivals))
    socket_path = settings.state_dir / paths.SOCKET_NAME
    # Clients that come during recovery wait in the socket's backlog.
    async with await sockets.listen(socket_path) as listener, trio.open_nursery() as nursery:
        await nursery.start(signals.cancel_when_told_to_stop, nursery.cancel_scope)
        handlers: dict[str, Handler] = {}
        door = clients.Door(world, handlers)
        ports = Ports(world, door, arrive, nursery)
        handlers |= operations(supervisor, settings.config_path, ports.moving_to)
        handlers |= ports.operations()
        nursery.start_soon(supervisor.run, (JOB_STORE, NODE_MANAGER))
        nursery.start_soon(schedulers.keep, world, post, supervisor, settings.json_diagnostics)
        nursery.start_soon(_watch, event_log)
        with process.building_state():
            refusal = (await perform(world, Configure(loaded.config))).refusal
        if refusal:
            raise CannotStart(f"the configuration cannot be put in force: {refusal}")
        try:
            await ports.open(loaded.config)
        except Refusal as error:
            raise CannotStart(str(error)) from None
        nursery.start_soon(trio.serve_listeners, door.serve_local, [listener])
        if mode := _AGENT_MODES.get(settings.nodes):
            registered = trio.Event()
            nursery.start_soon(
                agents.keep_local_agent,
                settings.state_dir,
                mode,
                arrive,
                registered,
                settings.json_diagnostics,
            )
            await registered.wait()
        log.info("ready", socket=str(socket_path), ignored=[str(note) for note in loaded.ignored])
        ready()
    log.info("stopped")


async def _watch(event_log: Log) -> None:
    await trio.to_thread.run_sync(event_log.wait_until_lost, abandon_on_cancel=True)
