"""Slurm's host lists: `n[1-4,7],gpu[01-02]` and the names that they stand for."""

lazy from collections.abc import Iterable

from .values import parse_count

MAX_HOSTS = 200_000
MAX_NAME_LENGTH = 255

_DIGITS = "0123456789"


def expand(text: str) -> list[str]:
    """The names in the order written, repeats included. Commas and blanks both separate."""
    names: list[str] = []
    for pattern in _split(text):
        names += _expand_pattern(pattern, room=MAX_HOSTS - len(names))
    return names


def fold(names: Iterable[str]) -> str:
    """The inverse of `expand`. It keeps the order: sort by `natural_key` for the shortest list."""
    groups: list[tuple[str, list[str]]] = []
    for name in names:
        prefix = name.rstrip(_DIGITS)
        number = name[len(prefix) :]
        if number and groups and groups[-1][0] == prefix and groups[-1][1]:
            groups[-1][1].append(number)
        else:
            groups.append((prefix, [number] if number else []))
    return ",".join(
        f"{prefix}[{_fold_numbers(numbers)}]" if len(numbers) > 1 else prefix + "".join(numbers)
        for prefix, numbers in groups
    )


def natural_key(name: str) -> tuple[str, int, str]:
    """Sorts n2 before n10."""
    prefix = name.rstrip(_DIGITS)
    return prefix, len(name), name


def _split(text: str) -> list[str]:
    patterns, start, inside = [], 0, False
    for position, character in enumerate(text):
        if character in "[]":
            if inside == (character == "["):
                raise ValueError(f"unbalanced brackets in host list {text[:80]!r}")
            inside = not inside
        elif not inside and (character == "," or character.isspace()):
            patterns.append(text[start:position])
            start = position + 1
    if inside:
        raise ValueError(f"unbalanced brackets in host list {text[:80]!r}")
    patterns.append(text[start:])
    return [pattern for pattern in patterns if pattern]


def _expand_pattern(pattern: str, room: int) -> list[str]:
    head, *rest = pattern.split("[")
    names = [head]
    _check_size(1, len(head), room)
    for part in rest:
        ranges, suffix = part.split("]")
        spans = [_parse_span(span) for span in ranges.split(",")]
        longest = max(max(width, len(str(last))) for _, last, width in spans)
        count = sum(last - first + 1 for first, last, _ in spans)
        _check_size(len(names) * count, len(names[-1]) + longest + len(suffix), room)
        tails = [f"{n:0{width}}{suffix}" for a, b, width in spans for n in range(a, b + 1)]
        names = [name + tail for name in names for tail in tails]
    return names


def _check_size(count: int, length: int, room: int) -> None:
    if count > room:
        raise ValueError(f"a host list may name at most {MAX_HOSTS} hosts")
    if length > MAX_NAME_LENGTH:
        raise ValueError(f"a host name may have at most {MAX_NAME_LENGTH} characters")


def _parse_span(span: str) -> tuple[int, int, int]:
    low, dash, high = span.strip().partition("-")
    try:
        first, last = parse_count(low), parse_count(high if dash else low)
    except ValueError:
        raise ValueError(f"{span[:80]!r} in a host list is not a number or a range") from None
    if last < first:
        raise ValueError(f"the range {span!r} in a host list runs backwards")
    return first, last, len(low)


def _fold_numbers(numbers: list[str]) -> str:
    spans: list[list[str]] = []
    for number in numbers:
        if spans and number == str(int(spans[-1][1]) + 1).zfill(len(spans[-1][0])):
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in spans)
