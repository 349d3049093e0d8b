"""Cutting a long answer into pages."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_pages(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The last page is the first that is not full, so there is always one."""
    rest = iter(items)
    while len(page := list(itertools.islice(rest, size))) == size:
        yield page
    yield page
