"""The agent that a controller starts on its own machine. It ends when it is no longer needed."""

import functools
import gc
import os
import sys
from pathlib import Path

import trio

from ctld.agent import diagnostics, files, host, service, spool
from ctld.agent.emulation import EmulatedLauncher
from protocol import paths

_LONGEST_RETRY_S = 0.05  # A controller that starts again is not ready until its agent is back.
_LAUNCHER_TRIES = 2  # Then the agent ends, which the controller notices.


def main() -> None:
    """The arguments are its spool, the descriptor of its lock, and perhaps `json`."""
    folder = Path(sys.argv[1])
    spool.sign(int(sys.argv[2]))
    diagnostics.set_up(as_json=sys.argv[3:] == ["json"])
    settings = functools.partial(
        service.Settings,
        connect=lambda: spool.dial(folder / files.CONTROLLER_SOCKET),
        longest_retry_s=_LONGEST_RETRY_S,
    )
    gc.freeze()
    if folder.name == files.EMULATED_SPOOL:
        trio.run(service.serve, EmulatedLauncher(), settings(leaves=lambda agent: True))
    else:
        real = settings(
            host=host.this_host(folder.parent / paths.SOCKET_NAME),
            leaves=lambda agent: not agent.unended,
        )
        trio.run(spool.serve, folder, real, [os.getppid()], _LAUNCHER_TRIES)
