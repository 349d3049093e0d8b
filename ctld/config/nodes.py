"""The lines that describe nodes: NodeName, NodeSet and DownNodes."""

from typing import Any

from ctld.model.config import NodeGroup
from ctld.model.keys import kinds as k
from ctld.model.keys.table import Key, KeyTable

MAX_NODE_CPUS = 2**20

_STATE = k.choice(
    dict.fromkeys(("UNKNOWN", "IDLE", "CLOUD"), "")
    | dict.fromkeys(("DOWN", "FUTURE"), "DOWN")
    | dict.fromkeys(("DRAIN", "DRAINED", "FAIL", "FAILING"), "DRAIN")
)
_SERVICE_KEYS = [
    Key("State", "state", _STATE, "`DOWN` or `DRAIN` takes the nodes out of service."),
    Key("Reason", "reason", k.TEXT, "Why they are out of service."),
]

# fmt: off
NODE_KEYS = KeyTable([
    Key("CPUs Procs", "cpus", k.POSITIVE, "By default, sockets times cores times threads."),
    Key("Boards", "boards", k.POSITIVE, "Multiplies `SocketsPerBoard`."),
    Key("SocketsPerBoard", "sockets_per_board", k.POSITIVE, "Sockets on each board."),
    Key("Sockets", "sockets", k.POSITIVE, "Sockets in all."),
    Key("CoresPerSocket", "cores_per_socket", k.POSITIVE, "Cores in each socket."),
    Key("ThreadsPerCore", "threads_per_core", k.POSITIVE, "Threads in each core."),
    Key("RealMemory", "memory_mb", k.MEGABYTES, "In MiB, or with a unit such as `G`; 1 if unset."),
    Key("MemSpecLimit", "system_memory_mb", k.MEGABYTES, "Memory that jobs may not book."),
    Key("TmpDisk", "tmp_disk_mb", k.MEGABYTES, "Shown by `sinfo`."),
    Key("Gres", "gres", k.COUNTED, "Generic resources, such as `gpu:a100:4,scratch:800G`."),
    Key("Features Feature", "features", k.FEATURES, "Words for `--constraint` and `--prefer`."),
    Key("Weight", "weight", k.CEILING, "Jobs take the lightest nodes first; 1 if unset."),
    *_SERVICE_KEYS,
])
NODE_SET_KEYS = KeyTable([
    Key("Nodes", "nodes", k.TEXT, "These nodes."),
    Key("Feature Features", "features", k.FEATURES, "And the nodes with any of these features."),
])
# fmt: on
DOWN_NODES_KEYS = KeyTable(_SERVICE_KEYS)


def node_group(names: str, fields: dict[str, Any]) -> NodeGroup:
    """Fills in whichever of the CPU and socket counts was left out."""
    fields = {name: value for name, value in fields.items() if name not in ("state", "reason")}
    boards, per_board = fields.pop("boards", 1), fields.pop("sockets_per_board", 0)
    per_socket = fields.get("cores_per_socket", 1) * fields.get("threads_per_core", 1)
    implied_sockets = max(boards, fields.get("cpus", 0) // per_socket)
    fields["sockets"] = boards * per_board or fields.get("sockets", implied_sockets)
    if fields.setdefault("cpus", fields["sockets"] * per_socket) > MAX_NODE_CPUS:
        raise ValueError(f"a node may have at most {MAX_NODE_CPUS} CPUs")
    fields["memory_mb"] = fields.get("memory_mb", 1) - fields.pop("system_memory_mb", 0)
    if fields["memory_mb"] < 1:
        raise ValueError("RealMemory, less any MemSpecLimit, must be at least 1")
    return NodeGroup(names, **fields)
