"""Many rows of one type as columns, in which a value that recurs is stored and built once."""

import collections
import functools
import itertools
import typing
from collections.abc import Sequence
from typing import Any

from protocol import codec

# The distinct values, and which of them each row has. With no places, there is one for each row.
Column = tuple[Any, Sequence[int] | None]


def to_columns(kind: Any, values: Sequence[Any]) -> Column:
    places, is_row = None, codec.is_row(kind)
    if codec.is_shared(kind) or not is_row:
        distinct, numbers = _numbered(values)
        if len(distinct) < len(values):
            values, places = distinct, numbers
    if is_row:
        values = list(map(to_columns, _field_kinds(kind), zip(*values, strict=True), strict=True))
    return values, places


def _numbered(values: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """Most columns have one value, and that is found without hashing."""
    if values and values[0] is values[-1] and values.count(values[0]) == len(values):
        return [values[0]], [0] * len(values)
    numbers: dict[Any, int] = collections.defaultdict(itertools.count().__next__)
    places = list(map(numbers.__getitem__, values))
    return list(numbers), places


def from_columns(kind: Any, column: Column) -> list[Any]:
    stored, places = column
    if codec.is_row(kind):
        fields = list(map(from_columns, _field_kinds(kind), stored, strict=False))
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
