"""Many rows of one type as columns, in which a value that recurs is stored and built once."""

import functools
import itertools
import typing
from collections.abc import Sequence
from typing import Any

from protocol import codec

# The distinct values, and which of them each row has. With no places, there is one for each row.
Column = tuple[Any, Sequence[int] | None]


def to_columns(kind: Any, values: Sequence[Any]) -> Column:
    places = None
    if codec.is_shared(kind) or not codec.is_row(kind):
        numbers = dict(zip(dict.fromkeys(values), itertools.count()))
        if len(numbers) < len(values):
            values, places = list(numbers), list(map(numbers.__getitem__, values))
    if codec.is_row(kind):
        values = list(map(to_columns, _field_kinds(kind), zip(*values, strict=True)))
    return values, places


def from_columns(kind: Any, column: Column) -> list[Any]:
    stored, places = column
    if codec.is_row(kind):
        fields = list(map(from_columns, _field_kinds(kind), stored))
        # A type may have gained fields since this was stored.
        make = functools.partial(codec.new_row, kind) if len(fields) == len(kind._fields) else None
        rows = zip(*fields, strict=True)
        values = list(map(make, rows) if make else itertools.starmap(kind, rows))
    else:
        values = list(map(codec.builder(kind), stored))
    if codec.is_shared(kind):
        values = list(map(_first_equal(kind), values))
    return values if places is None else list(map(values.__getitem__, places))


@functools.cache
def _field_kinds(kind: Any) -> list[Any]:
    return list(typing.get_type_hints(kind).values())


@functools.cache
def _first_equal(kind: Any) -> Any:
    """So that equal rows of different parts are one object."""
    return functools.lru_cache(1 << 14)(lambda row: row)
