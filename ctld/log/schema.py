"""The stored format: the tables, and how each row is made and checked.

Commits and blobs are the record. Snapshots, `attempts` and `steps` follow from them.
"""

import bisect
import math
import struct
import zlib
from typing import NamedTuple

from ctld.log.database import Row, Statement, inserts
from ctld.log.interface import Commit, Damaged, Departed
from ctld.model.jobs import Job, Step
from protocol import codec

FORMAT = 1

TABLES = {
    "facts": "name TEXT PRIMARY KEY, value {integer}",
    "commits": "last_seq {key}, first_seq {integer}, time {real}, payload {bytes}, "
    "checksum {integer}",
    "blobs": "digest {bytes} PRIMARY KEY, data {bytes}",
    "snapshots": "seq {key}, time {real}, parts {integer}, size {integer}",
    "snapshot_parts": "seq {integer}, part {integer}, data {bytes}, PRIMARY KEY (seq, part)",
    "attempts": "key {key}, seq {integer}, array_id {integer}, task {integer}, uid {integer}, "
    "name {integer}, span {integer}, ended_at {real}, record {bytes}, checksum {integer}",
    "steps": "key {integer}, step {integer}, seq {integer}, record {bytes}, checksum {integer}, "
    "PRIMARY KEY (key, step)",
}
KEYS = {
    "facts": "name",
    "commits": "last_seq",
    "blobs": "digest",
    "snapshots": "seq",
    "snapshot_parts": "seq, part",
    "attempts": "key",
    "steps": "key, step",
}
_INDEXES = {
    "attempts_by_task": "attempts (array_id, task) WHERE array_id > 0",
    "attempts_by_time": "attempts (span, ended_at)",
    "attempts_by_user": "attempts (uid, span, ended_at)",
    "attempts_by_name": "attempts (name, span, ended_at)",
}

# Attempts are classed by how long they lived. Those of one class that overlap a time window ended
# within a known distance of it, so a window far in the past is as cheap as the latest.
_SPAN_BASE = 16
LONGEST_LIFE_S = (*(float(_SPAN_BASE**span) for span in range(2, 7)), math.inf)

_ATTEMPT_BITS = 24
_COMMIT_HEAD = struct.Struct(">qqd")


class StoredCommit(NamedTuple):
    last_seq: int
    first_seq: int
    time: float  # The latest so far, so that it never falls when the clock is set back.
    payload: bytes
    checksum: int

    def is_intact(self) -> bool:
        last_seq, first_seq, time, payload, checksum = self
        try:
            return checksum == _commit_checksum(last_seq, first_seq, time, payload)
        except struct.error, TypeError:
            return False


class Snapshot(NamedTuple):
    seq: int
    time: float
    parts: int
    size: int  # In bytes, as stored.


def creation(column_types: dict[str, str]) -> list[Statement]:
    tables = [f"CREATE TABLE {name} ({sql.format(**column_types)})" for name, sql in TABLES.items()]
    indexes = [f"CREATE INDEX {name} ON {sql}" for name, sql in _INDEXES.items()]
    facts = inserts("facts", [("format", FORMAT), ("pruned_seq", 0), ("epoch", 0)])
    return [*((sql, ()) for sql in tables + indexes), *facts]


def _commit_checksum(last_seq: int, first_seq: int, time: float, payload: bytes) -> int:
    return zlib.crc32(_COMMIT_HEAD.pack(last_seq, first_seq, time) + payload)


def commit_statements(commit: Commit) -> list[Statement]:
    fields = commit.last_seq, commit.first_seq, commit.time, commit.payload
    row = StoredCommit(*fields, _commit_checksum(*fields))
    attempts, steps = departed_rows(commit.departed)
    return [
        *inserts("commits", [row]),
        *inserts("blobs", list(commit.blobs.items()), "ON CONFLICT DO NOTHING"),
        *inserts("attempts", sorted(attempts)),  # A B-tree fills fastest from left to right.
        *inserts("steps", steps),
    ]


def departed_rows(departed: Departed) -> tuple[list[Row], list[Row]]:
    attempts = [attempt_row(seq, job) for seq, job in departed if isinstance(job, Job)]
    steps = [step_row(seq, step) for seq, step in departed if isinstance(step, Step)]
    return attempts, steps


def attempt_row(seq: int, job: Job) -> Row:
    life_s = job.ended_at - job.submitted_at
    span = bisect.bisect_left(LONGEST_LIFE_S, life_s)
    uid, name = job.spec.origin.uid, name_hash(job.spec.name)
    key = attempt_key(job.id, job.attempt)
    return key, seq, job.array_id, job.task, uid, name, span, job.ended_at, *_sealed(job)


def step_row(seq: int, step: Step) -> Row:
    return attempt_key(step.job_id, step.attempt), step.id, seq, *_sealed(step)


def _sealed(record: Job | Step) -> tuple[bytes, int]:
    data = codec.encode(record)
    return data, zlib.crc32(data)


def check_seal(where: str, key: int, record: object, checksum: int) -> None:
    if not isinstance(record, bytes) or zlib.crc32(record) != checksum:
        raise Damaged(where, f"the accounting record of job {job_of(key)} fails its checksum")


def name_hash(name: str) -> int:
    return zlib.crc32(name.encode())


def attempt_key(job_id: int, attempt: int) -> int:
    """One integer, so that the table itself is in the order of jobs and needs no index for it."""
    return job_id << _ATTEMPT_BITS | attempt


def key_range(job_id: int) -> tuple[int, int]:
    return attempt_key(job_id, 0), attempt_key(job_id + 1, 0) - 1


def job_of(key: int) -> int:
    return key >> _ATTEMPT_BITS


MAX_INTEGER = 2**63 - 1
MAX_JOB_ID = job_of(MAX_INTEGER)
