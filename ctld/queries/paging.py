"""Cutting a long answer into pages."""

import itertools
from collections.abc import Iterable, Iterator


def in_pages[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """The last page is the first that is not full, so there is always one."""
    rest = iter(items)
    while len(page := list(itertools.islice(rest, size))) == size:
        yield page
    yield page
