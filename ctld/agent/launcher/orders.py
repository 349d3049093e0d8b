"""What an agent and its launcher say to each other.

Each side sends lists of these as msgpack. A launcher obeys a list whole or not at all, so the memo
that it keeps of a run always agrees with the tasks that it has started.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgpack

RunId = tuple[int, int]
"""A job id and an attempt number."""

SPOOL_FULL = "the spool is full"
"""The `failure` of a task whose script could not be written."""


class Keep(NamedTuple):
    """Hold the agent's memo of a run, and drop the exits of all its tasks but those `awaited`."""

    run: RunId
    memo: bytes
    awaited: tuple[str, ...]


class Confine(NamedTuple):
    """Put the run's own tasks in cgroups with these limits. No memory means no limit."""

    run: RunId
    cpus: tuple[int, ...]
    memory_mb: int


class Spawn(NamedTuple):
    """Start a task in a session of its own. Exactly one `Exited` follows, even if it fails."""

    run: RunId
    task: str
    argv: tuple[bytes, ...]
    environment: bytes
    """NAME=value entries parted by NUL. The last entry for a name wins."""
    identity: tuple[int, int, tuple[int, ...]] | None = None
    """Its uid, gid and groups. None keeps the launcher's."""
    directory: bytes = b"/"
    umask: int = 0o022
    stdio: tuple[tuple[bytes, int], ...] = ()
    """Path and `os.open` flags for descriptors 0, 1 and 2. An empty path, or none, is /dev/null.

    Output and error share one open file if they have one path.
    """
    agents_stdio: tuple[int, ...] = ()
    """The descriptors whose path is a FIFO or terminal of the agent's, never a path from a user.

    These alone are opened before privileges are dropped. A terminal becomes the controlling one.
    """
    script: bytes | None = None
    """If given, it is written to a private file, whose path goes in front of `argv`."""
    payload: bool = True
    """Whether this is the user's work, to be confined and frozen, and not a helper's."""


class Signal(NamedTuple):
    run: RunId
    task: str
    number: int
    descendants: bool
    kill_follows: bool = False
    """After such a TERM, what the task leaves behind has until the KILL."""


class Freeze(NamedTuple):
    run: RunId
    frozen: bool


class Forget(NamedTuple):
    """Drop all that is held for a run, and kill whatever is left of it."""

    run: RunId


class Abandon(NamedTuple):
    """Forget every run, though the log may lack its end, and so take a new incarnation."""


class Exited(NamedTuple):
    """A task has ended, and so has every process that it left behind, unless `stuck`."""

    run: RunId
    task: str
    code: int = 0
    signal: int = 0
    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    max_rss_kb: int = 0
    run_usage: tuple[float, float, int, int] = (0.0, 0.0, 0, 0)
    """From the run's cgroups so far: user and system CPU seconds, peak KiB, and OOM kills."""
    failure: str = ""
    """Why the task's program never started."""
    node_at_fault: bool = False
    stuck: bool = False


class Inventory(NamedTuple):
    """The launcher's first words. The exits that it holds follow in the same list."""

    incarnation: str
    """It changes whenever the launcher may have lost track of a run."""
    memos: tuple[bytes, ...]


class Unenforced(NamedTuple):
    """What the launcher cannot enforce and why, said once, on the first `Confine`."""

    complaint: str


Order = Keep | Confine | Spawn | Signal | Freeze | Forget
Notice = Exited | Unenforced

# A launcher may be older than its agent: add kinds at the end.
_KINDS = (Keep, Confine, Spawn, Signal, Freeze, Forget, Exited, Inventory, Unenforced, Abandon)
_TAGS = {kind: tag for tag, kind in enumerate(_KINDS)}
Message = Order | Notice | Inventory | Abandon


def pack(messages: Iterable[Message]) -> bytes:
    return msgpack.packb([(_TAGS[type(message)], message) for message in messages])


class Reader:
    """Turns a byte stream back into lists of messages."""

    def __init__(self) -> None:
        # Both ends are ctld's own, behind a private socket, so the size is left unbounded.
        self._unpacker = msgpack.Unpacker(use_list=False, max_buffer_size=0)

    def feed(self, data: bytes) -> Iterator[Message]:
        self._unpacker.feed(data)
        for batch in self._unpacker:
            for tag, fields in batch:
                yield _KINDS[tag](*fields)
