"""systemd's readiness protocol, for a unit of Type=notify."""

import os
import socket


def tell_ready() -> None:
    """Only the first call speaks, and no child inherits the address."""
    if address := os.environ.pop("NOTIFY_SOCKET", ""):
        abstract = address.startswith("@")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(b"READY=1", "\0" + address[1:] if abstract else address)
