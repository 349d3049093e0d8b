"""The requests that the server itself carries out, because they act on the controller."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from pathlib import Path

import attrs
import trio

from ctld.actors.messages import Perform, Prune
from ctld.actors.post import ACTORS
from ctld.actors.supervisor import Supervisor
from ctld.commands.configure import Configure
from ctld.commands.permissions import Action
from ctld.commands.registry import Refusal
from ctld.config.load import ConfigError, load
from ctld.model.config import Config
from ctld.queries.asking import Envelope, accepted, checked
from ctld.server.session import Handler, Session
from ctld.server.steps import step_operations
from protocol import codec


@attrs.frozen
class _KillActor:
    name: str


@attrs.frozen
class _PruneLog:
    seq: int


def operations(
    supervisor: Supervisor,
    config_path: Path | None,
    changing_to: Callable[[Config], AbstractAsyncContextManager[object]] = nullcontext,
) -> dict[str, Handler]:
    """A new configuration is put in force within `changing_to`, which may raise `Refusal`."""

    async def reconfigure(session: Session, envelope: Envelope) -> None:
        await session.require(Action.RECONFIGURE)
        try:
            loaded = await trio.to_thread.run_sync(load, config_path)
        except ConfigError as error:
            raise Refusal(str(error), "configuration") from None
        async with changing_to(loaded.config):
            await session.ask(Perform(codec.encode(Configure(loaded.config)), session.caller))
        await session.send(accepted([str(note) for note in loaded.ignored]))

    async def kill_actor(session: Session, envelope: Envelope) -> None:
        await session.require(Action.KILL_ACTOR)
        name = checked(envelope, _KillActor).name
        if name not in ACTORS:
            raise Refusal(f"there is no actor {name!r:.40}; they are {', '.join(ACTORS)}")
        supervisor.kill(name)
        await session.send(accepted(None))

    async def prune_log(session: Session, envelope: Envelope) -> None:
        if not session.caller.owns_cluster:
            raise Refusal("Access/permission denied: only the cluster's owner may prune", "denied")
        await session.ask(Prune(checked(envelope, _PruneLog).seq))
        await session.send(accepted(None))

    own = {"reconfigure": reconfigure, "kill-actor": kill_actor, "prune-log": prune_log}
    return {**own, **step_operations()}
