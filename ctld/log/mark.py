"""A file outside the database that says how far the log has got."""

import contextlib
import fcntl
import os
import struct
import zlib
from pathlib import Path

from ctld.log.database import Database
from ctld.log.interface import Commit, LogError
from ctld.log.reader import Reader
from ctld.log.writer import Writer

MARK_NAME = "log.mark"
_MARK = struct.Struct(">qI")


class Mark:
    """The last event acknowledged. A database that has lost its end looks merely shorter.

    It is written after each commit and not synced, so it is never ahead of the database.
    Whoever holds it open is the state folder's one controller.
    """

    def __init__(self, state_dir: Path) -> None:
        self._descriptor = os.open(state_dir / MARK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise LogError(f"Another controller has the log in {state_dir} open.") from None

    def write(self, seq: int) -> None:
        os.pwrite(self._descriptor, _mark_bytes(seq), 0)

    def sync(self) -> None:
        os.fsync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


def _mark_bytes(seq: int) -> bytes:
    return _MARK.pack(seq, zlib.crc32(seq.to_bytes(8, signed=True)))


def read_mark(state_dir: Path) -> int | None:
    """None if it is missing or spoilt."""
    path = state_dir / MARK_NAME
    for _ in range(2):  # A read can overlap the controller's write.
        data = path.read_bytes() if path.exists() else b""
        if len(data) == _MARK.size and data == _mark_bytes(seq := _MARK.unpack(data)[0]):
            return int(seq)
    return None


class MarkedWriter(Writer):
    """Errors in writing the mark are passed over: the commit stands, and a lagging mark is safe."""

    def __init__(self, db: Database, reader: Reader, mark: Mark) -> None:
        super().__init__(db, reader)
        self._mark = mark

    def append(self, commit: Commit) -> None:
        super().append(commit)
        with contextlib.suppress(OSError):
            self._mark.write(commit.last_seq)

    def finish_snapshot(self) -> None:
        super().finish_snapshot()
        with contextlib.suppress(OSError):
            self._mark.sync()

    def close(self) -> None:
        super().close()
        with contextlib.suppress(OSError):
            self._mark.sync()
        self._mark.close()
