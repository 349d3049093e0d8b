"""`History`, from the tables of finished attempts and steps."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ctld.commands.registry import blob_digest
from ctld.log import schema
from ctld.log.database import Database, Row, Statement, batches, marks, values_of
from ctld.log.interface import Damaged
from ctld.log.selection import matcher, stands_for_task
from ctld.model.events import Entry
from ctld.model.history import Selection
from ctld.model.jobs import NO_TASK, Job, Step
from protocol import codec

# With more matches than this, walking the table in its own order beats sorting their keys.
MAX_KEYS_SORTED = 50_000
_ROWS_IN_A_READ = 200
_MAX_INDEX_PROBES = 100


class StoredHistory:
    """What had ended by the event `seq`."""

    def __init__(self, db: Database, seq: int, entry: Callable[[int], Entry | None]) -> None:
        self._db = db
        self._seq = seq
        self._entry = entry

    def finished_job(self, job_id: int) -> Job | None:
        if not _is_job_id(job_id):
            return None
        latest = "key BETWEEN ? AND ? ORDER BY key DESC LIMIT 1"
        return next(iter(self._attempts(latest, *schema.key_range(job_id))), None)

    def finished_task(self, array_id: int, task: int) -> Job | None:
        of_task = "array_id > 0 AND array_id = ? AND task = ? ORDER BY key DESC"
        if own := self._attempts(f"{of_task} LIMIT 1", array_id, task):
            return own[0]
        records = self._attempts(of_task, array_id, NO_TASK)
        return next((record for record in records if stands_for_task(record, task)), None)

    def finished_jobs(self, selection: Selection) -> Iterator[Job]:
        found = self._by_id(selection) if selection.job_ids else self._by_time(selection)
        return filter(matcher(selection), found)

    def finished_steps(self, job_ids: Iterable[int]) -> list[Step]:
        rows = self._of_jobs("steps", "key, record, checksum", job_ids, "ORDER BY key, step")
        return [self._opened(Step, *row) for row in rows]

    def blob(self, digest: bytes) -> bytes:
        for (data,) in self._db.rows("SELECT data FROM blobs WHERE digest = ?", digest):
            if isinstance(data, bytes) and blob_digest(data) == digest:
                return data
        what = f"the script or environment {digest.hex()} is missing or altered"
        raise Damaged(self._db.where, what)

    def entry(self, seq: int) -> Entry | None:
        return self._entry(seq) if seq <= self._seq else None

    def _by_id(self, selection: Selection) -> Iterator[Job]:
        keys = {key for (key,) in self._of_jobs("attempts", "key", selection.job_ids)}
        for ids in batches(selection.job_ids):
            tasks = f"SELECT key FROM attempts WHERE array_id > 0 AND array_id IN {marks(len(ids))}"
            keys.update(key for (key,) in self._db.rows(tasks, *ids))
        return self._by_key(keys)

    def _by_time(self, selection: Selection) -> Iterator[Job]:
        source, values = _index_ranges(selection)
        keys = self._db.rows(f"SELECT key {source} LIMIT {MAX_KEYS_SORTED + 1}", *values)
        if len(keys) <= MAX_KEYS_SORTED:
            return self._by_key(key for (key,) in keys)
        ((first, last),) = self._db.rows(f"SELECT min(key), max(key) {source}", *values)
        return self._walk(first, last, selection)

    def _by_key(self, keys: Iterable[int]) -> Iterator[Job]:
        for some in batches(sorted(keys), _ROWS_IN_A_READ):
            yield from self._attempts(f"key IN {marks(len(some))} ORDER BY key", *some)

    def _walk(self, first: int, last: int, selection: Selection) -> Iterator[Job]:
        column, wanted = _leading_column(selection)
        # Adding 0 keeps the planner from the indexes, which are in another order.
        narrowed = f"AND {column} + 0 IN {marks(len(wanted))}" if wanted else ""
        onward = f"key BETWEEN ? AND ? AND ended_at + 0 >= ? {narrowed} ORDER BY key"
        values = last, selection.ended_after, *wanted
        while jobs := self._attempts(f"{onward} LIMIT {_ROWS_IN_A_READ}", first, *values):
            yield from jobs
            first = schema.attempt_key(jobs[-1].id, jobs[-1].attempt) + 1

    def _attempts(self, condition: str, *values: Any) -> list[Job]:
        sql = f"SELECT key, record, checksum FROM attempts WHERE seq <= ? AND {condition}"
        return [self._opened(Job, *row) for row in self._db.rows(sql, self._seq, *values)]

    def _of_jobs(
        self, table: str, columns: str, job_ids: Iterable[int], order: str = ""
    ) -> Iterator[Row]:
        ranges = [schema.key_range(job_id) for job_id in sorted(set(job_ids)) if _is_job_id(job_id)]
        for clause, values in map(values_of, batches(ranges)):
            sql = (
                f"SELECT {columns} FROM ({clause}) AS wanted CROSS JOIN {table} "
                f"WHERE key BETWEEN column1 AND column2 AND seq <= ? {order}"
            )
            yield from self._db.rows(sql, *values, self._seq)

    def _opened(self, kind: type, key: int, record: bytes, checksum: int) -> Any:
        schema.check_seal(self._db.where, key, record, checksum)
        return codec.builder(kind)(codec.unpack(record))


def _is_job_id(number: int) -> bool:
    return 0 < number <= schema.MAX_JOB_ID


def _leading_column(selection: Selection) -> tuple[str, list[int]]:
    """The column that narrows the search most, and its values. There may be none."""
    if 0 < len(selection.names) <= _MAX_INDEX_PROBES:
        return "name", sorted(set(map(schema.name_hash, selection.names)))
    uids = sorted(set(selection.uids))
    return "uid", uids if len(uids) <= _MAX_INDEX_PROBES else []


def _index_ranges(selection: Selection) -> Statement:
    """FROM and WHERE clauses that cover the selection with a few ranges of one index."""
    column, wanted = _leading_column(selection)
    ranges = [
        (span, selection.submitted_before + longest_s, value)
        for (span, longest_s), value in itertools.product(
            enumerate(schema.LONGEST_LIFE_S), wanted or [0]
        )
    ]
    clause, values = values_of(ranges)
    sql = (
        f"FROM ({clause}) AS wanted CROSS JOIN attempts "
        "WHERE span = column1 AND ended_at BETWEEN ? AND column2"
    )
    return f"{sql} AND {column} = column3" if wanted else sql, [*values, selection.ended_after]
