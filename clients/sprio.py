"""sprio: the priority of each waiting candidate, factor by factor."""

import os
import sys
lazy from collections.abc import Callable, Sequence
lazy from typing import Any

from protocol.values import parse_list

from . import connection, display, layout
from .job_list import split_refs
from .options import CLUSTERS, JSON, Option, Parser, Values
from .running import Failure
lazy from .jsonout import print_json

type Row = Sequence[Any]
type Weights = dict[str, Any]

MAX_PRIORITY = 2**32 - 1
JOB, USER, ACCOUNT, PARTITION, QOS, RESERVATION, PRIORITY, REASON, NICE, TERMS = range(10)

# A factor's letter gives its weighted term, and in lower case its value from 0 to 1.
FACTORS = {
    "A": ("age", "AGE"),
    "B": ("assoc", "ASSOC"),
    "F": ("fairshare", "FAIRSHARE"),
    "J": ("jobsize", "JOBSIZE"),
    "P": ("partition", "PARTITION"),
    "Q": ("qos", "QOS"),
    "E": ("features", "FEATURES"),
    "M": ("mem_per_cpu", "MEMPERCPU"),
    "X": ("scarcity", "SCARCITY"),
    "Z": ("small_job", "SMALLJOB"),
    "W": ("overdue", "OVERDUE"),
    "T": ("tres", "TRES"),
}
FACTS = {
    "i": (JOB, "JOBID"),
    "r": (PARTITION, "PARTITION"),
    "u": (USER, "USER"),
    "o": (ACCOUNT, "ACCOUNT"),
    "n": (QOS, "QOSNAME"),
    "v": (RESERVATION, "RESERVATION"),
    "Y": (PRIORITY, "PRIORITY"),
    "N": (NICE, "NICE"),
    "R": (REASON, "REASON"),
}
HEADERS = {
    **{letter: header for letter, (_, header) in (FACTS | FACTORS).items()},
    **{letter.lower(): header for letter, (_, header) in FACTORS.items()},
    "y": "PRIORITY",
    "S": "SITE",
}
_FIELDS = dict(zip(HEADERS, HEADERS, strict=True))
_SLURMS_FACTORS = "ABFJPQT"

PARSER = Parser(
    "sprio",
    "[OPTIONS]",
    [
        Option("j jobs", "IDS", "only these jobs", split_refs, adds=True),
        Option("u user", "USERS", "only the jobs of these users", display.parse_users, adds=True),
        Option("p partition", "NAMES", "only these partitions", parse_list, adds=True),
        Option("o format", "FORMAT", "the columns, as in '%.9i %r %Y'", variables="_FORMAT"),
        Option("S sort", "LETTERS", "sort by these columns; - reverses one"),
        Option("l long", "", "show every one of Slurm's factors"),
        Option("n norm", "", "show the factors from 0 to 1, before they are weighed"),
        Option("w weights", "", "show the weights"),
        Option("h noheader", "", "print no header"),
        CLUSTERS,
        JSON,
    ],
    epilogue="There is a row for each partition, QOS and reservation that a job may use. Columns:\n"
    + "\n".join(f"  %{letter}  {header}" for letter, (_, header) in (FACTS | FACTORS).items())
    + "\nA factor's letter in lower case gives it before it is weighed.",
)


def main(argv: list[str]) -> int:
    values = PARSER.parse_all(argv, os.environ)
    connection.check_cluster(values.get("clusters"))
    weights, *pages = connection.pages(
        "priorities",
        jobs=values.get("jobs", ()),
        filter={"users": values.get("user", ()), "partitions": values.get("partition", ())},
        weights_only="weights" in values,
    )
    if weights is None:
        raise Failure(
            "You are not running a supported priority plugin\n(priority/basic).\n"
            "Only 'priority/multifactor' is supported.",
            bare=True,
        )
    rows = _sorted([row for page in pages for row in page], values.get("sort", "i"))
    if "json" in values:
        _print_json(rows, weights)
    elif rows or "weights" in values or not values.keys() & {"jobs", "user"}:
        sys.stdout.write(_render(rows, weights, values))
    else:
        print("Unable to find jobs matching user/id(s) specified")
    return 0


def _render(rows: list[Row], weights: Weights, values: Values) -> str:
    text = values.get("format") or _usual_format(rows, weights, values)
    form = layout.parse_short_format(text, _FIELDS)
    letters = [cell.field for cell in form.cells]
    if "weights" in values:
        columns = [[_weight(letter, weights)] for letter in letters]
    else:
        columns = [list(map(_shower(letter, weights), rows)) for letter in letters]
    return form.render(columns, None if "noheader" in values else [HEADERS[x] for x in letters])


def _usual_format(rows: list[Row], weights: Weights, values: Values) -> str:
    """Slurm's, with what tells a job's candidates apart, ctld's own factors and the reason."""
    is_long, is_normalized = "long" in values, "norm" in values
    shown = [
        letter
        for letter, (name, _) in FACTORS.items()
        if name in weights or (is_long and letter in _SLURMS_FACTORS)
    ]
    cells = ["%.15i", "%9r", *["%.8u"] * (is_long or "user" in values)]
    if len({(row[JOB], row[QOS]) for row in rows}) > len({row[JOB] for row in rows}):
        cells.append("%9n")
    if any(row[RESERVATION] for row in rows):
        cells.append("%11v")
    if is_normalized:
        cells += ["%10y", *(f"%{20 if each == 'T' else 10}{each.lower()}" for each in shown)]
    else:
        cells += ["%.10Y", "%.10S", *(f"%.10{each}" for each in shown if each != "T")]
        cells += ["%.11N"] * is_long + ["%.20T"] * ("T" in shown)
    return " ".join(cells + ["%R"] * ("weights" not in values))


def _shower(letter: str, weights: Weights) -> Callable[[Row], str]:
    if letter in FACTS:
        position = FACTS[letter][0]
        return lambda row: str(row[position])
    if letter == "y":
        return lambda row: f"{row[PRIORITY] / MAX_PRIORITY:.8f}"
    if letter == "S":
        return lambda row: "0"
    name = FACTORS[letter.upper()][0]
    if name == "tres":
        return lambda row: _tres(row[TERMS], weights.get(name, ()), letter.isupper())
    if letter.isupper():
        return lambda row: f"{row[TERMS].get(name, 0):.0f}"
    whole = _whole_weight(name, weights) or 1
    return lambda row: f"{row[TERMS].get(name, 0) / whole:.7f}"


def _whole_weight(name: str, weights: Weights) -> int:
    if name == "features":
        return sum(weight for _, weight in weights.get(name, ()))
    return MAX_PRIORITY if name == "overdue" else int(weights.get(name, 0))


def _tres(terms: dict[str, float], weights: Sequence[tuple[str, int]], is_weighed: bool) -> str:
    parts = [(name, terms.get(f"tres:{name}", 0), weight) for name, weight in weights if weight]
    return ",".join(
        f"{name}={term:.0f}" if is_weighed else f"{name}={term / weight:.2f}"
        for name, term, weight in parts
    )


def _weight(letter: str, weights: Weights) -> str:
    if letter.upper() not in FACTORS:
        return {"i": "Weights", "S": "1"}.get(letter, "")
    name = FACTORS[letter.upper()][0]
    if name == "tres":
        return ",".join(f"{each}={weight}" for each, weight in weights.get(name, ()))
    return str(_whole_weight(name, weights))


def _sorted(rows: list[Row], order: str) -> list[Row]:
    for letter, is_reversed in reversed(layout.parse_sort(order, _FIELDS)):
        rows.sort(key=_sort_key(letter), reverse=is_reversed)
    return rows


def _sort_key(letter: str) -> Callable[[Row], Any]:
    if letter.upper() in FACTORS:
        name = FACTORS[letter.upper()][0]
        return lambda row: row[TERMS].get(name, 0)
    position = FACTS.get(letter, FACTS["Y"])[0]
    return lambda row: row[position]


def _print_json(rows: list[Row], weights: Weights) -> None:
    keys = "job_id user account partition qos reservation priority reason nice factors"
    print_json(weights=weights, jobs=[dict(zip(keys.split(), r, strict=True)) for r in rows])
