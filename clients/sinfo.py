"""sinfo: list partitions and nodes."""

import os
lazy from typing import Any

from protocol.values import format_duration, parse_list

from . import connection, display, layout, node_list
from .options import CLUSTERS, JSON, Ignored, Option, Parser, Unsupported, Values, suggestion
from .sinfo_fields import (
    CONFIGURED_ORDER,
    FIELDS,
    NODE,
    PARTITION,
    SIZE,
    STATE_FILTERS,
    Row,
    sort_key,
    state_words,
    value_of,
)
lazy from .node_list import Node

# The first view whose option was given wins: its format, its --long format and its order.
_VIEWS = {
    "summarize": ("%#P %.5a %.10l %.16F %N", "%#P %.5a %.10l %.16F %N", "#P,-t"),
    "Node": (
        "%#N %.6D %.#P %6t",
        "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
        "N",
    ),
    "list_reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N", "#P,-t"),
    "": (
        "%#P %.5a %.10l %.6D %.6t %N",
        "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
        "#P,-t",
    ),
}


def _parse_states(text: str) -> list[set[str]]:
    """Alternatives between commas, each of words between `&` that must all hold."""
    choices = [choice.split("&") for choice in parse_list(text.lower()) if choice != "all"]
    for word in (word for choice in choices for word in choice):
        if word not in STATE_FILTERS:
            raise ValueError(f"{word[:40]!r} is not a node state{suggestion(word, STATE_FILTERS)}")
    return [{STATE_FILTERS[word] for word in choice} for choice in choices]


# fmt: off
PARSER = Parser("sinfo", "[OPTION...]", [
    Option("a all", "", "hidden partitions too, and those closed to you", variables="_ALL"),
    CLUSTERS,
    Option("d dead", "", "only nodes that do not respond"),
    Option("e exact", "", "keep nodes of different sizes on separate lines"),
    *layout.FORMAT_OPTIONS,
    Option("hide", "", "leave out hidden partitions", key="all", const=False),
    display.ITERATE,
    JSON,
    Option("R list-reasons", "", "say why nodes are down or drained"),
    Option("l long", "", "show more fields"),
    Option("N Node", "", "a line for each node in each partition"),
    Option("n nodes", "NODES", "only these nodes"),
    Option("h noheader", "", "print no header"),
    Option("p partition", "NAMES", "only these partitions", parse_list, variables="_PARTITION"),
    Option("T reservation", "", "list the reservations instead"),
    Option("r responding", "", "only nodes that respond"),
    Option("S sort", "FIELDS", "sort by these letters or names; - reverses one, and #P is the"
           " configuration's order", variables="_SORT"),
    Option("t states", "STATES", "only nodes in these states, such as idle,mix", _parse_states),
    Option("s summarize", "", "a line for each partition"),
    Ignored("federation"),
    Ignored("local"),
    Ignored("noconvert"),
    Ignored("v verbose"),
    Unsupported("yaml", "", "use --json"),
], epilogue=lambda: layout.describe_fields({name: row[0] for name, row in FIELDS.items()}))
# fmt: on


def main(argv: list[str]) -> int:
    values = PARSER.parse_all(argv, os.environ)
    connection.check_cluster(values.get("clusters"))
    if values.get("list_reasons") and "states" not in values:
        values["states"] = [{"down"}, {"drain"}]
    if values.get("json"):
        node_list.print_nodes_json(node_list.each_node(_chosen_nodes(values)))
    elif values.get("reservation"):
        display.show(lambda: _render_reservations(values), values)
    else:
        display.show(lambda: _render(values), values)
    return 0


def _chosen_nodes(values: Values, cpus_only: bool = False) -> list[Node]:
    def is_chosen(node: Node) -> bool:
        words = state_words(node)
        return (
            ("responding" if "not_responding" in words else "dead") not in values
            and any(choice <= words for choice in values.get("states") or [set()])
            and ("partition" not in values or bool({*node["partitions"]} & {*values["partition"]}))
        )

    return list(filter(is_chosen, node_list.fetch_kinds(values.get("nodes", ""), cpus_only)))


def _chosen_partitions(values: Values) -> list[dict[str, Any]]:
    partitions = connection.call("partitions")
    if "partition" in values:
        return [each for each in partitions if each["name"] in values["partition"]]
    if "all" in values:
        return [each for each in partitions if values["all"] or not each["hidden"]]
    return [each for each in partitions if each["is_listed"]]


def _render(values: Values) -> str:
    plain, long, order = next(view for key, view in _VIEWS.items() if key in values or not key)
    letters = {name: field[0] for name, field in FIELDS.items()}
    form = layout.choose_format(values, long if values.get("long") else plain, letters)
    names = [cell.field for cell in form.cells]
    rows = _group(names, values)
    keys = values.get("sort", order).replace("#P", CONFIGURED_ORDER)
    for name, is_reversed in reversed(layout.parse_sort(keys, letters | {CONFIGURED_ORDER: ""})):
        rows.sort(key=lambda row: sort_key(name, row), reverse=is_reversed)
    columns = [[str(value_of(name, row)) for row in rows] for name in names]
    return form.render(columns, None if "noheader" in values else [FIELDS[n][1] for n in names])


def _group(names: list[str], values: Values) -> list[Row]:
    """One row for each distinct combination of the fields that are shown."""
    by_node = "Node" in values
    cpus_only = "sort" not in values and {"allocmem", "gresused"}.isdisjoint(names)
    kinds = _chosen_nodes(values, cpus_only)
    if by_node or {"nodehost", "nodeaddr"} & set(names):
        kinds = node_list.each_node(kinds)
    fields = [FIELDS[name][2:] for name in names]
    of_partition = [get for subject, get in fields if subject == PARTITION]
    exact = (NODE, SIZE) if "exact" in values else (NODE,)
    of_node = [get for subject, get in fields if subject in exact]
    rows: dict[object, Row] = {}
    for position, partition in enumerate(_chosen_partitions(values)):
        partition["position"] = position
        shared = tuple(get(partition) for get in of_partition)
        members = [kind for kind in kinds if partition["name"] in kind["partitions"]]
        for kind in members:
            first = kind["names"][0]
            key = (position, first) if by_node else (shared, *[get(kind) for get in of_node])
            rows.setdefault(key, Row(partition)).kinds[first] = kind
        if not members and of_partition and not by_node:
            rows.setdefault((shared,), Row(partition))
    return list(rows.values())


def _render_reservations(values: Values) -> str:
    reservations = connection.call("reservations")
    if not reservations:
        return "No reservations in the system\n"
    rows = [
        (
            each["name"],
            "ACTIVE" if each["active"] else "INACTIVE",
            display.instant(each["starts_at"]),
            display.instant(each["ends_at"]),
            format_duration(each["ends_at"] - each["starts_at"]),
            each["nodes"],
        )
        for each in reservations
    ]
    form = layout.parse_short_format("%#x  %.8x  %.19x  %.19x  %.11x  %x", {"x": ""})
    headers = ["RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"]
    return form.render(list(zip(*rows, strict=True)), None if "noheader" in values else headers)
