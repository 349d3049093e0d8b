"""A trace as it was read, before it meets a cluster."""

from collections.abc import Iterable
from typing import NamedTuple

import attrs

from ctld.model.jobs import Shape, Terms
from ctld.sim.workload import Attempt, Causes

Lines = Iterable[tuple[int, str]]

# The queue keeps times as 32-bit seconds, and a simulation runs on after the last arrival.
LATEST_INSTANT = 4_000_000_000


class Skip(Exception):
    """The row cannot be used. The message is the same for all rows of its kind."""


class TraceJob(NamedTuple):
    at: float
    label: str
    name: str
    cpus: int
    shape: Shape
    terms: Terms
    attempt: Attempt


@attrs.define
class Trace:
    jobs: list[TraceJob] = attrs.field(factory=list)
    skipped: Causes = attrs.field(factory=Causes)
    pool_cpus: int = 0  # The size of the machine, for a configuration that names no nodes.
    pool_source: str = ""  # Where that figure came from.
    is_dated: bool = True
    notes: list[str] = attrs.field(factory=list)
