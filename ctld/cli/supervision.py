"""What a service manager expects of a daemon: word that it is ready, and an upgrade in place."""

import os
import signal
import socket
from pathlib import Path

lazy from ctld.agent.spool import python_running


def tell_ready() -> None:
    """systemd's Type=notify. Only the first call speaks, and no child inherits the address."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        abstract = address.startswith("@")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if abstract else address)


def start_afresh_on_signal(subcommand: str, folder: Path, as_json: bool) -> None:
    """SIGUSR2 runs whatever version is installed, under the same pid and so in the same cgroup.

    Nothing is tidied first: to the daemon it is a crash, which loses nothing.
    """
    command = [*python_running("ctld.cli.main"), subcommand, "--state-dir", str(folder)]
    command += ["--json-diagnostics"] * as_json

    def start_afresh(*_: object) -> None:
        # Ignoring outlasts the exec, so a second signal cannot kill it before it is set up again.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        os.execv(command[0], command)

    signal.signal(signal.SIGUSR2, start_afresh)
