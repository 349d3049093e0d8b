"""squeue: list jobs."""

import os
lazy from collections.abc import Callable
lazy from typing import Any

from protocol.values import parse_list

from . import connection, display, job_list, layout
from .options import CLUSTERS, JSON, Ignored, Option, Parser, Unsupported, Values
from .running import Failure, warn
from .squeue_fields import JOB_FIELDS, SORT_KEYS, STEP_FIELDS, Field
lazy from .job_json import print_jobs

type Columns = dict[str, list[Any]]

_PLAIN_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
_LONG_FORMAT = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
_START_FORMAT = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
_STEP_FORMAT = "%.15i %.8j %.9P %.8u %.9M %N"

# fmt: off
PARSER = Parser("squeue", "[OPTION...]", [
    Option("A account accounts", "NAMES", "only jobs of these accounts", parse_list, key="accounts",
           variables="_ACCOUNT"),
    Option("a all", "", "jobs in hidden partitions too", variables="_ALL"),
    Option("r array", "", "a line for each task of an array", variables="_ARRAY"),
    CLUSTERS,
    *layout.FORMAT_OPTIONS,
    Option("hide", "", "leave out hidden partitions", key="all", const=False),
    display.ITERATE,
    Option("j jobs job", "[IDS]", "only these jobs", job_list.split_refs, const=[]),
    JSON,
    Option("L licenses", "NAMES", "only jobs that need one of these", parse_list,
           variables="_LICENSES"),
    Option("l long", "", "show the full state and the time limit"),
    Option("me", "", "only your own jobs"),
    Option("n name", "NAMES", "only jobs with these names", parse_list, key="names",
           variables="_NAMES"),
    Option("w nodelist nodes", "NODES", "only jobs on these nodes", key="nodes"),
    Option("h noheader", "", "print no header"),
    Option("p partition partitions", "NAMES", "only jobs in these partitions", parse_list,
           key="partitions", variables="_PARTITION"),
    Option("P priority", "", "a line for each partition and QOS in which a job waits, with its own"
           " priority and reason", variables="_PRIORITY"),
    Option("q qos", "NAMES", "only jobs under these QOS", parse_list, variables="_QOS"),
    Option("R reservation", "NAMES", "only jobs in these reservations", parse_list,
           key="reservations"),
    Option("S sort", "FIELDS", "sort by these letters or names; - reverses one (default P,t,-p)",
           variables="_SORT"),
    Option("start", "", "show when pending jobs are planned to start"),
    Option("t states", "STATES", "only jobs in these states, or all", job_list.parse_states,
           variables="_STATES"),
    Option("s steps", "[IDS]", "list steps, or only these", job_list.split_refs, const=[]),
    Option("u user users", "NAMES", "only jobs of these users", display.parse_users, key="users",
           variables="_USERS"),
    Ignored("array-unique"),
    Ignored("federation"),
    Ignored("local"),
    Ignored("sibling"),
    Ignored("v verbose"),
    Unsupported("noconvert", "", "--json gives sizes in MiB"),
    Unsupported("yaml", "", "use --json"),
], epilogue=lambda: layout.describe_fields({name: row[0] for name, row in JOB_FIELDS.items()}))
# fmt: on


def main(argv: list[str]) -> int:
    values = _read_arguments(argv)
    connection.check_cluster(values.get("clusters"))
    if values.get("json"):
        print_jobs(_query(values))
    else:
        display.show(_Listing(values).render, values)
    return 0


def _read_arguments(argv: list[str]) -> Values:
    given, operands = PARSER.parse(argv)
    # The ids of -j and -s are optional, so in `-j 12` they come as an operand.
    for key in ("jobs", "steps"):
        if operands and given.get(key) == []:
            given[key] = job_list.split_refs(operands.pop(0))
    if operands:
        raise PARSER.misuse(f"unrecognized argument '{operands[0]}'")
    for ref in given.get("jobs", ()):
        if not job_list.is_ref(ref.partition(".")[0]):
            raise Failure(f"Invalid job id: {ref}")
    values = PARSER.parse_variables(os.environ) | given
    if "format" not in given and given.keys() & {"long", "start", "steps"}:
        values.pop("format", None)
    if values.get("me"):
        values["users"] = [display.user_name(os.getuid())]
    elif "users" in values:
        for name in display.unknown_users(values["users"]):
            warn(f"squeue: error: Invalid user: {name}")
    return values


def _query(values: Values) -> dict[str, Any]:
    query = {
        "jobs": [ref.partition(".")[0] for ref in values.get("jobs", ())],
        "filter": job_list.filter_of(values),
        "licenses": values.get("licenses"),
        "states": values.get("states") or (["PENDING"] if values.get("start") else None),
        "hidden": values.get("all"),
        "each_task": values.get("array"),
        "each_candidate": values.get("priority"),
        "planned": values.get("start") or not values.get("json"),
    }
    return {key: value for key, value in query.items() if value}


class _Listing:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._of_steps = "steps" in values
        self._fields = fields = STEP_FIELDS if self._of_steps else JOB_FIELDS
        letters = {name: field[0] for name, field in fields.items()}
        self._layout = layout.choose_format(values, self._default_format(), letters)
        self._layout.unclipped = ("timeleft", "timelimit", "timeused")
        order = values.get("sort") or self._default_order()
        self._order = [
            (SORT_KEYS.get(name) or (fields[name][2], None), is_reversed)
            for name, is_reversed in layout.parse_sort(order, letters)
        ]
        self._order.append((("job_id" if self._of_steps else "ticket", None), False))

    def _default_format(self) -> str:
        if self._of_steps:
            return _STEP_FORMAT
        if self._values.get("start"):
            return _START_FORMAT
        return _LONG_FORMAT if self._values.get("long") else _PLAIN_FORMAT

    def _default_order(self) -> str:
        return "P,i" if self._of_steps else "S" if self._values.get("start") else "P,t,-p"

    def render(self) -> str:
        shown: list[Field] = [self._fields[cell.field] for cell in self._layout.cells]
        sources = [field[2] for field in shown] + [key[0] for key, _ in self._order]
        names = dict.fromkeys(" ".join(sources).split())
        columns = self._fetch(list(names))
        order = list(range(len(next(iter(columns.values())))))
        for (source, key), is_reversed in reversed(self._order):
            order.sort(key=_convert(columns, source, key).__getitem__, reverse=is_reversed)
        texts = [_convert(columns, source, show) for _, _, source, show in shown]
        headers = None if self._values.get("noheader") else [field[1] for field in shown]
        return self._layout.render(texts, headers, order)

    def _fetch(self, names: list[str]) -> Columns:
        values = self._values
        if not self._of_steps:
            return job_list.fetch_columns(names, **_query(values))
        refs = values["steps"] or values.get("jobs", [])
        steps = job_list.fetch_steps(refs, job_list.filter_of(values))
        return {name: [step[name] for step in steps] for name in names}


def _convert(columns: Columns, source: str, convert: Callable[..., Any] | None) -> list[Any]:
    """Apply `convert` to each row of the named columns, once for each distinct value."""
    first, *others = (columns[name] for name in source.split())
    rows = list(zip(first, *others, strict=True)) if others else first
    if convert is None:
        return rows
    converted = {row: convert(*row) if others else convert(row) for row in set(rows)}
    return list(map(converted.__getitem__, rows))
