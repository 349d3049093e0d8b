"""The agent that a controller starts on its own machine. It ends when it is no longer needed."""

import functools
import gc
import os
import sys
from pathlib import Path

import structlog
import trio

from ctld.agent import hardware, service, spool
from ctld.agent.emulation import EmulatedLauncher

SOCKET = "controller.sock"
REAL, EMULATED = "real", "emulated"
_LONGEST_RETRY_S = 0.25


def main() -> None:
    """The arguments are the kind of agent, its spool, and the descriptor of the spool's lock."""
    kind, folder, lock = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    spool.sign(lock)
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    settings = functools.partial(
        service.Settings,
        connect=lambda: spool.dial(folder / SOCKET),
        longest_retry_s=_LONGEST_RETRY_S,
    )
    gc.freeze()
    if kind == EMULATED:
        trio.run(service.serve, EmulatedLauncher(), settings(leaves=lambda agent: True))
    else:
        real = settings(host=hardware.this_host(), leaves=lambda agent: not agent.unended)
        trio.run(spool.serve, folder, real, [os.getppid()])
