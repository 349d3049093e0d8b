"""The `-o '%.9P %j'` and `-O Name:20` formats of squeue, sinfo and sprio."""

lazy import textwrap
lazy from collections.abc import Container, Mapping, Sequence

from protocol.values import is_number

from .options import Option, Values, suggestion
from .running import Failure, escape

MAX_WIDTH = 10_000
_DEFAULT_LONG_WIDTH = 20
_LEAST_FITTED_WIDTH = 9


class Cell:
    """A field's place in a row. A width of 0 takes the text whole; None fits the longest."""

    __slots__ = ("field", "is_right", "suffix", "width")

    def __init__(self, field: str, width: int | None, is_right: bool, suffix: str) -> None:
        self.field = field
        self.width = width
        self.is_right = is_right
        self.suffix = suffix


class Layout:
    def __init__(self, prefix: str, cells: list[Cell]) -> None:
        self.prefix = prefix
        self.cells = cells
        self.unclipped: Container[str] = ()  # Fields whose values may overflow their width.

    def render(
        self,
        columns: Sequence[Sequence[str]],
        headers: Sequence[str] | None,
        order: Sequence[int] | None = None,
    ) -> str:
        """Lines for one column of texts per cell, under `headers` if there are any."""
        columns = [_escape_column(column) for column in columns]
        widths = [
            max([_LEAST_FITTED_WIDTH, *map(len, column)]) if cell.width is None else cell.width
            for cell, column in zip(self.cells, columns, strict=True)
        ]
        heading = "" if headers is None else self._template(widths, ()) % tuple(headers)
        fill = self._template(widths, self.unclipped).__mod__
        rows = zip(*columns, strict=True) if columns else [()] * len(order or ())
        lines = list(map(fill, rows))
        return heading + "".join(lines if order is None else map(lines.__getitem__, order))

    def _template(self, widths: list[int], unclipped: Container[str]) -> str:
        template = self.prefix.replace("%", "%%")
        for cell, width in zip(self.cells, widths, strict=True):
            clip = "" if cell.field in unclipped else f".{width}"
            shape = f"{'' if cell.is_right else '-'}{width}{clip}" if width else ""
            template += f"%{shape}s{cell.suffix.replace('%', '%%')}"
        return template + "\n"


FORMAT_OPTIONS = [
    Option(
        "o format",
        "FORMAT",
        "the fields by letter, each %[.][WIDTH]LETTER; a dot aligns it right",
        lambda text: ("short", text),
        variables="_FORMAT",
    ),
    Option(
        "O Format",
        "FIELDS",
        "the fields by name, each NAME[:[.]WIDTH], with commas between",
        lambda text: ("long", text),
        key="format",
        variables="_FORMAT2",
    ),
]


def choose_format(values: Values, default: str, letters: Mapping[str, str]) -> Layout:
    """What FORMAT_OPTIONS asked for. `letters` has every field's name, and its letter if any."""
    style, text = values.get("format") or ("short", default)
    if style == "long" and text.lower() != "all":
        return parse_long_format(text, {name: name for name in letters})
    fields = {letter: name for name, letter in letters.items() if letter}
    return parse_short_format("%all" if style == "long" else text or default, fields)


def parse_sort(text: str, letters: Mapping[str, str]) -> list[tuple[str, bool]]:
    """`P,-p` or `name,-submittime` as fields, and whether each is reversed."""
    fields = {letter: name for name, letter in letters.items() if letter}
    order = []
    for word in filter(None, text.split(",")):
        key = word.strip().lstrip("+-")
        name = fields.get(key, key.lower())
        if name not in letters:
            raise Failure(f"Invalid sort specification: {word[:40]}{suggestion(key, letters)}")
        order.append((name, word.startswith("-")))
    return order


def describe_fields(letters: Mapping[str, str]) -> str:
    """For --help."""
    names = [f"{name}(%{letter})" if letter else name for name, letter in letters.items()]
    text = f"Fields: {' '.join(names)}"
    return textwrap.fill(text, 100, subsequent_indent="  ", break_on_hyphens=False)


def parse_short_format(text: str, fields: Mapping[str, str]) -> Layout:
    """`%[.][WIDTH|#]LETTER[SUFFIX]...`, where `fields` gives the field of each letter."""
    if text == "%all":
        text = "|".join(f"%{letter}" for letter in fields)
    prefix, *specs = (part.replace("\0", "%") for part in text.replace("%%", "\0").split("%"))
    cells = []
    for spec in specs:
        is_right, width, rest = _parse_size(spec, default=0)
        if rest[:1] not in fields:
            raise Failure(f"Invalid format specification: %{spec[:40].rstrip()}")
        cells.append(Cell(fields[rest[0]], width, is_right, rest[1:]))
    return Layout(prefix, cells)


def parse_long_format(text: str, fields: Mapping[str, str]) -> Layout:
    """`NAME[:[.][WIDTH][SUFFIX]],...`, where `fields` gives the field of each lower-case name."""
    cells = []
    for spec in filter(None, text.split(",")):
        name, colon, size = spec.partition(":")
        field = fields.get(name.strip().lower())
        if field is None:
            raise Failure(f"Invalid format specification: {name[:40]}{suggestion(name, fields)}")
        is_right, width, suffix = _parse_size(size, default=0 if colon else _DEFAULT_LONG_WIDTH)
        cells.append(Cell(field, width, is_right, suffix))
    return Layout("", cells)


def _parse_size(spec: str, default: int) -> tuple[bool, int | None, str]:
    is_right = spec.startswith(".")
    spec = spec.removeprefix(".").removeprefix("-")
    if spec.startswith("#"):
        return is_right, None, spec[1:]
    rest = spec.lstrip("0123456789")
    digits = spec[: len(spec) - len(rest)]
    if digits and not (is_number(digits) and int(digits) <= MAX_WIDTH):
        raise Failure(f"Invalid format specification: a width may be at most {MAX_WIDTH}")
    return is_right, int(digits) if digits else default, rest


def _escape_column(column: Sequence[str]) -> Sequence[str]:
    return column if "".join(column).isprintable() else [escape(text) for text in column]
