"""The task tree of `ctld agent`: its link, its client socket and its certificate's renewal."""

import os
from collections.abc import Callable
from pathlib import Path

import attrs
import structlog
import trio

from ctld.agent import files, host, service, signals, sockets, spool
from ctld.agent.emulation import EmulatedLauncher
from ctld.agent.remote.certificates import NODE_ROLE
from ctld.agent.remote.greetings import Denied
from ctld.agent.remote.membership import Membership
from ctld.agent.remote.relay import Relay
from protocol import paths

log = structlog.get_logger()

LONGEST_RETRY_S = 3.0


async def serve(state_dir: Path, membership: Membership, ready: Callable[[], None]) -> None:
    """Returns on SIGTERM or SIGINT, and leaves jobs running. The caller holds the folder's lock.

    Raises `Denied` if the host turns out to be shut out as it starts.
    """
    name, role, _ = membership.identity.holder
    folder, socket_path = state_dir / files.LOCAL_SPOOL, state_dir / paths.SOCKET_NAME
    lock = spool.lock(folder, wait=False)
    spool.sign(lock)
    spool.allow_many_files()
    relay = Relay(membership)
    settings = service.Settings(
        membership.connect,
        fence=spool.StoredFence(folder),
        longest_retry_s=LONGEST_RETRY_S,
        link_changed=relay.link_changed,
    )
    denial = ""
    # The socket file stays when the agent ends, so that commands wait for the next one.
    async with await sockets.listen(socket_path) as listener, trio.open_nursery() as tasks:
        await tasks.start(signals.cancel_when_told_to_stop, tasks.cancel_scope)
        tasks.start_soon(trio.serve_listeners, relay.serve, [listener])
        tasks.start_soon(membership.keep_renewed)
        if role == NODE_ROLE:
            as_node = attrs.evolve(settings, nodes=(name,), host=host.this_host(socket_path))
            tasks.start_soon(spool.serve, folder, as_node)
        else:  # It serves no node and can run nothing. Its link tells it which controller leads.
            tasks.start_soon(service.serve, EmulatedLauncher(), settings)
        await relay.await_first_try()
        if denial := membership.denial:
            tasks.cancel_scope.cancel()
        else:
            log.info("ready", host=name, role=role, socket=str(socket_path))
            ready()
    os.close(lock)
    if denial:
        await trio.Path(socket_path).unlink()
        raise Denied(denial)
    log.info("stopped")
