"""The little that the log asks of a database. Both back ends take the same SQL."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

Row = tuple[Any, ...]
Statement = tuple[str, Sequence[Any]]

_ROWS_IN_A_STATEMENT = 500


class Database(Protocol):
    where: str  # For messages, so it holds no password.

    def rows(self, sql: str, *values: Any) -> list[Row]:
        """The whole result. A cursor left open would hold up SQLite's checkpoints."""

    def commit(self, statements: Sequence[Statement]) -> None:
        """All or none, durably."""

    def close(self) -> None: ...


def scan(db: Database, table: str, key: str, size: int) -> Iterator[list[Row]]:
    """Every row, in short reads. `key` lists the table's first columns, which are its key."""
    width = key.count(",") + 1
    order = f"ORDER BY {key} LIMIT {size}"
    rows = db.rows(f"SELECT * FROM {table} {order}")
    while rows:
        yield rows
        onward = f"SELECT * FROM {table} WHERE ({key}) > {marks(width)} {order}"
        rows = db.rows(onward, *rows[-1][:width])


def batches[T](items: Sequence[T], size: int = _ROWS_IN_A_STATEMENT) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def marks(count: int) -> str:
    return f"({','.join('?' * count)})"


def values_of(rows: Sequence[Row]) -> Statement:
    """A VALUES clause. As a table, its columns are named column1, column2 and so on."""
    clause = ",".join([marks(len(rows[0]))] * len(rows))
    return f"VALUES {clause}", [*row for row in rows]


def inserts(table: str, rows: Sequence[Row], suffix: str = "") -> list[Statement]:
    """Many rows to a statement, since after each one the thread waits for the interpreter lock."""
    return [
        (f"INSERT INTO {table} {clause} {suffix}", values)
        for clause, values in map(values_of, batches(rows))
    ]
