"""The agent that a controller starts on its own machine. It ends when it is no longer needed."""

import functools
import gc
import os
import sys
from pathlib import Path

import structlog
import trio

from ctld.agent import files, host, service, spool
from ctld.agent.emulation import EmulatedLauncher
from protocol import paths

_LONGEST_RETRY_S = 0.25
_LAUNCHER_TRIES = 2  # Then the agent ends, which the controller notices.


def main() -> None:
    """The arguments are its folder in the state folder, and the descriptor of its lock."""
    folder = Path(sys.argv[1])
    spool.sign(int(sys.argv[2]))
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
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
