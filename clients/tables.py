"""The tables of sacct, sacctmgr and sshare: ruled and clipped with `+`, or parsable."""

lazy from collections.abc import Iterable, Sequence

from protocol.values import is_number

from .layout import MAX_WIDTH
from .options import Option, Values
from .running import Failure, escape

TABLE_OPTIONS = [
    Option("n noheader", "", "print no header"),
    Option("p parsable", "", "separate and end the fields with |", key="parsable", const=1),
    Option("P parsable2", "", "separate the fields with |", key="parsable", const=2),
]


def split_width(spec: str) -> tuple[str, int | None]:
    """`State%20` or `NodeList%-30` as a name and a width; a negative one aligns left."""
    name, percent, width = spec.partition("%")
    digits = width.removeprefix("-")
    if percent and not (is_number(digits) and int(digits) <= MAX_WIDTH):
        raise Failure(f"Invalid width in {spec[:40]!r}: use NAME%N, with N at most {MAX_WIDTH}")
    return name, int(width) if percent else None


def render_table(
    columns: Sequence[tuple[str, int]], rows: Iterable[Sequence[str]], values: Values
) -> str:
    """Lines for `rows` under (header, width) columns, styled by the values of TABLE_OPTIONS."""
    header = [] if values.get("noheader") else [[name for name, _ in columns]]
    if parsable := values.get("parsable"):
        delimiter: str = values.get("delimiter", "|")
        end = (delimiter if parsable == 1 else "") + "\n"
        return "".join(delimiter.join(map(escape, row)) + end for row in (*header, *rows))
    widths = [width for _, width in columns]
    if header:
        header = [[name[: abs(width)] for name, width in columns], ["-" * abs(w) for w in widths]]
    return "".join("".join(map(_fit, row, widths, strict=True)) + "\n" for row in (*header, *rows))


def _fit(text: str, width: int) -> str:
    text, size = escape(text), abs(width)
    if 0 < size < len(text):
        text = text[: size - 1] + "+"
    return (text.ljust(size) if width < 0 else text.rjust(size)) + " "
