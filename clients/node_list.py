"""Asking the controller for nodes, for sinfo and scontrol."""

lazy from typing import Any

from protocol import hostlist

from . import connection
from .display import user_name
lazy from .jsonout import print_json

type Node = dict[str, Any]


def fetch_kinds(nodes: str = "", cpus_only: bool = False) -> list[Node]:
    """One record for all the nodes, in its `names`, about which everything is the same."""
    pages = connection.pages("nodes", nodes=nodes, cpus_only=cpus_only)
    return [kind for page in pages for kind in page]


def each_node(kinds: list[Node]) -> list[Node]:
    """A record for each node, with its `name`, in order of name."""
    nodes = [kind | {"name": name, "names": [name]} for kind in kinds for name in kind["names"]]
    return sorted(nodes, key=lambda node: hostlist.natural_key(node["name"]))


def print_nodes_json(nodes: list[Node]) -> None:
    print_json(nodes=[_in_slurms_terms(node) for node in nodes])


def _in_slurms_terms(node: Node) -> Node:
    return {key: value for key, value in node.items() if key not in ("names", "reason_uid")} | {
        "hostname": node["name"],
        "state": node["state"].lower(),
        "active_features": node["features"],
        "idle_cpus": max(0, node["cpus"] - node["alloc_cpus"]),
        "reason_set_by_user": user_name(node["reason_uid"]) if node["reason"] else None,
    }
