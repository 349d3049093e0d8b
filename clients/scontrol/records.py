"""scontrol's `Key=Value` syntax, in and out."""

import sys
lazy from collections.abc import Iterable, Sequence

from ..running import Failure, escape
lazy from ..options import Values


def parse_assignments(words: Iterable[str]) -> list[tuple[str, str]]:
    """Keys stay as typed; `Users+=a` has the key `Users+`."""
    pairs = []
    for word in words:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise Failure(f"Invalid input: {word}: expected Key=Value")
        pairs.append((key, value))
    return pairs


def only_name(what: str, words: list[str]) -> str:
    """The NAME of the one `Key=NAME` that `delete` takes."""
    if len(words) != 1:
        raise Failure(f"Name one {what} to delete, and nothing else")
    return words[0].rpartition("=")[2]


def print_records(records: Iterable[Sequence[str]], options: Values, indent: int = 3) -> None:
    """Each record's lines as an indented paragraph, or as one line under --oneliner."""
    between, end = (" ", "\n") if options.get("oneliner") else ("\n" + " " * indent, "\n\n")
    sys.stdout.writelines(between.join(map(escape, lines)) + end for lines in records)
