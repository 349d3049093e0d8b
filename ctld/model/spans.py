"""Sets of array indexes, as disjoint ascending ranges. No operation lists a whole range."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator

from protocol.values import parse_count

Span = tuple[int, int, int]  # Start, stop and step.
Spans = tuple[Span, ...]

MAX_RANGES = 100_000  # In one list, and in what is left when ranges cut through each other.


def parse_spans(text: str) -> Spans:
    """The indexes of `1,5,10-20:2`, in any order and with repeats. Raises ValueError."""
    if text.count(",") >= MAX_RANGES:
        raise ValueError(f"a list of array indexes may have at most {MAX_RANGES} parts")
    return union(_parse_range(part.strip()) for part in text.split(","))


def _parse_range(text: str) -> range:
    bounds, colon, step = text.partition(":")
    first, dash, last = bounds.partition("-")
    try:
        stride = parse_count(step) if colon else 1
        found = range(parse_count(first), parse_count(last if dash else first) + 1, stride)
    except ValueError:
        found = range(0)
    if not found:
        raise ValueError(f"{text[:80]!r} is not an index or a rising range, such as 7 or 1-9:2")
    return found


def format_spans(spans: Spans) -> str:
    """As Slurm prints them: `3-10`, `1-99:2` for a long stride, else `0,2,4,6,9`."""
    parts = []
    for each in itertools.starmap(range, spans):
        if len(each) > 1 and each.step == 1:
            parts.append(f"{each[0]}-{each[-1]}")
        elif len(each) > 10:
            parts.append(f"{each[0]}-{each[-1]}:{each.step}")
        else:
            parts += map(str, each)
    return ",".join(parts)


def count(spans: Spans) -> int:
    return sum(len(range(*span)) for span in spans)


def contains(spans: Spans, index: int) -> bool:
    at = bisect.bisect_right(spans, index, key=lambda span: span[0])
    return at > 0 and index in range(*spans[at - 1])


def indexes(spans: Spans) -> Iterator[int]:
    return itertools.chain.from_iterable(itertools.starmap(range, spans))


def union(ranges: Iterable[range]) -> Spans:
    """Raises ValueError if ranges with different steps interleave over too many indexes."""
    done: list[range] = []
    room = MAX_RANGES
    for group in _overlapping(ranges):
        end = max(each[-1] for each in group) + 1
        if all(each.step == 1 or len(each) == 1 for each in group):
            pieces = [range(group[0].start, end)]
        elif len(group) == 1:
            pieces = group
        else:
            room = _spend(room, sum(map(len, group)))
            pieces = [range(index, index + 1) for index in sorted(set().union(*group))]
        for piece in pieces:
            _append(done, piece)
    return _as_spans(done)


def partition(spans: Spans, wanted: Spans) -> tuple[Spans, Spans]:
    """Those of `spans` that are wanted, and the rest. Raises ValueError like `union`."""
    taken: list[range] = []
    left: list[range] = []
    room = MAX_RANGES
    cuts = [range(*span) for span in reversed(wanted)]
    for rest in itertools.starmap(range, spans):
        while rest and cuts and cuts[-1].start <= rest[-1]:
            if common := _intersect(rest, cuts[-1]):
                _append(taken, common)
                _append(left, rest[: rest.index(common[0])])
                if len(common) > 1 and common.step != rest.step:
                    room = _spend(room, len(common))
                    for index in common[:-1]:
                        _append(left, range(index + rest.step, index + common.step, rest.step))
                rest = rest[rest.index(common[-1]) + 1 :]
            if not rest or cuts[-1][-1] > rest[-1]:
                break  # It may reach into the next span too.
            cuts.pop()
        _append(left, rest)
    return _as_spans(taken), _as_spans(left)


def _overlapping(ranges: Iterable[range]) -> Iterator[list[range]]:
    group: list[range] = []
    reach = -1
    for each in sorted(ranges, key=lambda each: each.start):
        if group and each.start > reach:
            yield group
            group = []
        group.append(each)
        reach = max(reach, each[-1])
    if group:
        yield group


def _intersect(one: range, other: range) -> range:
    shared = math.gcd(one.step, other.step)
    gap, apart = divmod(other.start - one.start, shared)
    if apart:
        return range(0)
    period = other.step // shared
    meeting = one.start + one.step * (gap * pow(one.step // shared, -1, period) % period)
    step, lowest = one.step * period, max(one.start, other.start)
    return range(lowest + (meeting - lowest) % step, min(one.stop, other.stop), step)


def _append(ranges: list[range], new: range) -> None:
    if not new:
        return
    if ranges and new.start == ranges[-1][-1] + 1 and _is_dense(new) and _is_dense(ranges[-1]):
        ranges[-1] = range(ranges[-1].start, new[-1] + 1)
    else:
        ranges.append(new)


def _is_dense(each: range) -> bool:
    return each.step == 1 or len(each) == 1


def _as_spans(ranges: list[range]) -> Spans:
    return tuple((each.start, each[-1] + 1, 1 if _is_dense(each) else each.step) for each in ranges)


def _spend(room: int, pieces: int) -> int:
    if pieces > room:
        raise ValueError(f"these array indexes would make more than {MAX_RANGES} separate ranges")
    return room - pieces
