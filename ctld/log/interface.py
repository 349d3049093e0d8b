"""What the job store needs of a log. Every call blocks, and no two writes may overlap."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

from ctld.model.history import History
from ctld.model.jobs import Job, Step
from ctld.model.state import State

Departed = Sequence[tuple[int, Job | Step]]


class LogError(Exception):
    """The log cannot do what was asked. The message is for the administrator."""


class DiskFull(LogError):
    """The write surely did not commit. It may succeed later."""


class LogFailed(LogError):
    """Nobody knows whether the write committed. Only opening the log again can tell."""


class Damaged(LogError):
    """What is stored is not what was written."""

    def __init__(self, where: str, what: str) -> None:
        super().__init__(
            f"The log at {where} is damaged: {what}.\n"
            "Nothing has been skipped or changed. Restore a copy made by 'ctld backup', or run\n"
            "'ctld log salvage NEW_STATE_DIR', which copies all that precedes the damage."
        )
        self.what = what


class Commit(NamedTuple):
    first_seq: int
    last_seq: int
    time: float  # Of its last entry.
    payload: bytes  # From `encode_entries`.
    blobs: Mapping[bytes, bytes]  # By digest.
    departed: Departed


class Log(Protocol):
    """Each method that writes may raise `DiskFull` or `LogFailed`."""

    epoch: int  # Rises whenever a controller takes over a shared log. Otherwise 0.

    def recover(self) -> State:
        """The newest snapshot with the later commits applied. Raises `Damaged`."""

    def append(self, commit: Commit) -> None:
        """One transaction, on disk when this returns."""

    def begin_snapshot(self, seq: int, time: float) -> None:
        """`seq` ends a commit. A snapshot that was begun and never finished is dropped."""

    def add_snapshot_part(self, part: bytes) -> None: ...

    def finish_snapshot(self) -> None:
        """It counts from now on, and older ones are thinned."""

    def prune(self, seq: int) -> Iterator[None]:
        """Drop the events up to `seq`, in short steps. Other writes may come between them."""

    def history(self) -> History:
        """What has been committed. One other thread may read it during a write."""

    def wait_until_lost(self) -> None:
        """For a thread of its own. Raises `LogFailed` if another controller may have taken over.

        Returns once that cannot happen: at once for a log that is not shared, else at `close`.
        """

    def close(self) -> None: ...
