"""TCP addresses as they are written in slurm.conf: `head:6820`, `[::1]:6820`, or `:6820`."""

import re
from typing import NamedTuple

_HOST = re.compile(r"[\w.-]{1,253}|[0-9A-Fa-f:.]{2,45}(%\w+)?", re.ASCII)
_ADDRESS = re.compile(r"(?:\[(?P<v6>.+)\]|(?P<host>[^:]*)):(?P<port>\d{1,5})", re.ASCII)


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_host(text: str) -> str:
    if not _HOST.fullmatch(text) or text.count(":") == 1:
        raise ValueError(f"{text[:80]!r} is not a host name or an IP address")
    return text


def parse_address(text: str) -> Address:
    found = _ADDRESS.fullmatch(text)
    if not found or not 0 < int(found["port"]) < 1 << 16:
        raise ValueError(f"{text[:80]!r} is not HOST:PORT, or :PORT for every interface")
    host = found["v6"] or found["host"]
    return Address(host and parse_host(host), int(found["port"]))
