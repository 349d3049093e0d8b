"""A broken invariant."""

from collections.abc import Iterator
from typing import NamedTuple


class Violation(NamedTuple):
    rule: str
    detail: str


Findings = Iterator[Violation]
