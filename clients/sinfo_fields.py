"""The fields of sinfo's -o, -O and --sort, and the names of node states."""

lazy from collections.abc import Callable
lazy from typing import Any

from protocol import hostlist
from protocol.values import format_short_duration
from protocol.version import SLURM_VERSION

from .display import instant, or_null, user_name
lazy from .node_list import Node

# What a field is a fact about. A row's nodes agree on every PARTITION and NODE field that is
# shown, and on every SIZE under --exact. A TOTAL takes the whole row.
PARTITION, NODE, SIZE, TOTAL = range(4)
CONFIGURED_ORDER = "configuredorder"  # What #P sorts by.

_SHORT_STATES = {
    "allocated": "alloc",
    "completing": "comp",
    "drained": "drain",
    "draining": "drng",
    "mixed": "mix",
    "reserved": "resv",
    "unknown": "unk",
}
# Slurm sorts states by these weights.
_STATE_WEIGHTS = {
    "UNKNOWN": 0,
    "DOWN": 1,
    "IDLE": 2,
    "ALLOCATED": 3,
    "MIXED": 5,
    "RESERVED": 10,
    "DRAIN": 100,
    "COMPLETING": 200,
    "NOT_RESPONDING": 400,
    "MAINTENANCE": 1000,
}


class Row:
    """The nodes on one line, and the partition in which they were first met."""

    def __init__(self, partition: dict[str, Any]) -> None:
        self.partition = partition
        self.kinds: dict[str, Node] = {}  # By their first name, so that none counts twice.

    @property
    def names(self) -> list[str]:
        names = (name for kind in self.kinds.values() for name in kind["names"])
        return sorted(names, key=hostlist.natural_key)

    def node_counts(self) -> list[int]:
        """Allocated, idle, other and total."""
        counts = [0, 0, 0]
        for kind in self.kinds.values():
            counts[0 if kind["alloc_cpus"] else 2 if _is_out(kind) else 1] += len(kind["names"])
        return [*counts, sum(counts)]

    def cpu_counts(self) -> list[int]:
        """Allocated, idle, other and total."""
        counts = [0, 0, 0]
        for kind in self.kinds.values():
            used = min(kind["alloc_cpus"], kind["cpus"])
            counts[0] += used * len(kind["names"])
            counts[2 if _is_out(kind) else 1] += (kind["cpus"] - used) * len(kind["names"])
        return [*counts, sum(counts)]


def _is_out(node: Node) -> bool:
    return node["state"] in ("DOWN", "UNKNOWN") or "DRAIN" in node["state_flags"]


def state_word(node: Node) -> str:
    flags, is_busy = node["state_flags"], node["alloc_cpus"] > 0
    if "MAINTENANCE" in flags and not (is_busy or _is_out(node)):
        return "maint"
    if "DRAIN" in flags:
        return "draining" if is_busy else "drained"
    if "COMPLETING" in flags and node["state"] != "DOWN":
        return "completing"
    return "reserved" if "RESERVED" in flags and node["state"] == "IDLE" else node["state"].lower()


def _state(node: Node, names: dict[str, str]) -> str:
    word, flags = state_word(node), node["state_flags"]
    is_in_maintenance = "MAINTENANCE" in flags and word != "maint"
    mark = "$" if is_in_maintenance else "*" if "NOT_RESPONDING" in flags else ""
    return names.get(word, word) + mark


def state_weight(node: Node) -> int:
    return sum(_STATE_WEIGHTS[word] for word in (node["state"], *node["state_flags"]))


def state_words(node: Node) -> set[str]:
    """Every word by which --states finds the node."""
    words = {node["state"].lower(), state_word(node), *map(str.lower, node["state_flags"])}
    return words | {"allocated"} if node["alloc_cpus"] else words


STATE_FILTERS = {short: long for long, short in _SHORT_STATES.items()} | {
    "no_respond": "not_responding",
    "maint": "maintenance",
    **{word: word for word in (*_SHORT_STATES, "drain", "down", "idle", "not_responding")},
    # No node of ctld's is ever in one of these.
    **{word: word for word in ("cloud", "fail", "future", "planned", "powered_down", "reboot")},
}


def _time(seconds: int | None) -> str:
    return "infinite" if seconds is None else format_short_duration(seconds)


def _job_size(partition: dict[str, Any]) -> str:
    least, most = partition["min_nodes"] or 1, partition["max_nodes"] or "infinite"
    return str(least) if least == most else f"{least}-{most}"


def _who(node: Node, form: str) -> str:
    uid = node["reason_uid"]
    return form.format(user_name(uid), uid) if node["reason"] else "Unknown"


def _slashed(counts: list[int]) -> str:
    return "/".join(map(str, counts))


def _keys(*names: str) -> Callable[[Node], tuple[int, ...]]:
    return lambda node: tuple(node[name] for name in names)


# By name: the letter, the header, what it is a fact about, and its value.
FIELDS: dict[str, tuple[str, str, int, Callable[[Any], Any]]] = {
    "allocmem": ("", "ALLOCMEM", NODE, lambda node: node["alloc_memory"]),
    "allocnodes": ("S", "ALLOCNODES", PARTITION, lambda _: "all"),
    "available": ("a", "AVAIL", PARTITION, lambda p: p["state"].lower().replace("ive", "")),
    "cluster": ("V", "CLUSTER", TOTAL, lambda _: "N/A"),
    "cores": ("Y", "CORES", SIZE, _keys("cores")),
    "cpus": ("c", "CPUS", SIZE, _keys("cpus")),
    "cpusload": ("O", "CPU_LOAD", TOTAL, lambda _: "N/A"),
    "cpusstate": ("C", "CPUS(A/I/O/T)", TOTAL, lambda row: _slashed(row.cpu_counts())),
    "defaulttime": (
        "L",
        "DEFAULTTIME",
        PARTITION,
        lambda p: _time(p["default_time_s"]) if p["default_time_s"] else "n/a",
    ),
    "disk": ("d", "TMP_DISK", SIZE, _keys("temporary_disk")),
    "features": ("f", "AVAIL_FEATURES", NODE, lambda node: or_null(node["features"])),
    "features_act": ("b", "ACTIVE_FEATURES", NODE, lambda node: or_null(node["features"])),
    "freemem": ("e", "FREE_MEM", TOTAL, lambda _: "N/A"),
    "gres": ("G", "GRES", NODE, lambda node: or_null(node["gres"])),
    "gresused": ("", "GRES_USED", NODE, lambda node: or_null(node["gres_used"])),
    "groups": ("g", "GROUPS", PARTITION, lambda p: ",".join(p["allow_groups"]) or "all"),
    "maxcpuspernode": (
        "B",
        "MAX_CPUS_PER_NODE",
        PARTITION,
        lambda p: p["max_cpus_per_node"] or "UNLIMITED",
    ),
    "memory": ("m", "MEMORY", SIZE, _keys("real_memory")),
    "nodeaddr": ("o", "NODE_ADDR", NODE, lambda node: node["name"]),
    "nodeai": ("A", "NODES(A/I)", TOTAL, lambda row: _slashed(row.node_counts()[:2])),
    "nodeaiot": ("F", "NODES(A/I/O/T)", TOTAL, lambda row: _slashed(row.node_counts())),
    "nodehost": ("n", "HOSTNAMES", NODE, lambda node: node["name"]),
    "nodelist": ("N", "NODELIST", TOTAL, lambda row: hostlist.fold(row.names)),
    "nodes": ("D", "NODES", TOTAL, lambda row: row.node_counts()[-1]),
    "oversubscribe": (
        "h",
        "OVERSUBSCRIBE",
        PARTITION,
        lambda p: ("NO", "EXCLUSIVE")[p["exclusive"]],
    ),
    "partition": ("P", "PARTITION", PARTITION, lambda p: p["name"] + "*" * p["default"]),
    "partitionname": ("R", "PARTITION", PARTITION, lambda p: p["name"]),
    "preemptmode": ("M", "PREEMPT_MODE", PARTITION, lambda p: p["preempt_mode"]),
    "priorityjobfactor": ("I", "PRIO_JOB_FACTOR", PARTITION, lambda p: p["job_factor"]),
    "prioritytier": ("p", "PRIO_TIER", PARTITION, lambda p: p["tier"]),
    "reason": ("E", "REASON", NODE, lambda node: node["reason"] or "none"),
    "root": ("r", "ROOT", PARTITION, lambda p: "yes" if p["root_only"] else "no"),
    "size": ("s", "JOB_SIZE", PARTITION, _job_size),
    "socketcorethread": ("z", "S:C:T", SIZE, _keys("sockets", "cores", "threads")),
    "sockets": ("X", "SOCKETS", SIZE, _keys("sockets")),
    "statecompact": ("t", "STATE", NODE, lambda node: _state(node, _SHORT_STATES)),
    "statecomplete": (
        "",
        "STATECOMPLETE",
        NODE,
        lambda node: "+".join([node["state"], *node["state_flags"]]).lower(),
    ),
    "statelong": ("T", "STATE", NODE, lambda node: _state(node, {})),
    "threads": ("Z", "THREADS", SIZE, _keys("threads")),
    "time": ("l", "TIMELIMIT", PARTITION, lambda p: _time(p["max_time_s"])),
    "timestamp": ("H", "TIMESTAMP", NODE, lambda n: instant(n["reason_changed_at"], "Unknown")),
    "user": ("u", "USER", NODE, lambda node: _who(node, "{}")),
    "userlong": ("U", "USER", NODE, lambda node: _who(node, "{}({})")),
    "version": ("v", "VERSION", TOTAL, lambda _: SLURM_VERSION),
    "weight": ("w", "WEIGHT", SIZE, _keys("weight")),
}


def value_of(name: str, row: Row) -> Any:
    """A SIZE is the least of the row's, with + if they differ."""
    _, _, subject, get = FIELDS[name]
    if subject == SIZE:
        sizes = zip(*map(get, row.kinds.values()), strict=True)
        return ":".join(f"{min(each)}{'+' * (len(set(each)) > 1)}" for each in sizes) or "0"
    if subject == NODE:
        return get(next(iter(row.kinds.values()))) if row.kinds else "n/a"
    return get(row.partition if subject == PARTITION else row)


def sort_key(name: str, row: Row) -> tuple[Any, ...]:
    if name == CONFIGURED_ORDER:
        return (row.partition["position"],)
    _, _, subject, get = FIELDS[name]
    if name == "time":
        return (row.partition["max_time_s"] or float("inf"),)
    if subject != PARTITION and not row.kinds:
        return ()
    if name.startswith("state"):
        return (state_weight(row.kinds[min(row.kinds, key=hostlist.natural_key)]),)
    if name in ("nodelist", "nodehost", "nodeaddr"):
        return min(map(hostlist.natural_key, row.kinds))
    if subject == SIZE:
        return tuple(min(map(get, row.kinds.values())))
    value = value_of(name, row)
    return isinstance(value, str), value
