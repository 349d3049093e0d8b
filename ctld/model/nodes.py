"""Whether each node takes work."""

from typing import NamedTuple

from ctld.model.events import SYSTEM_UID, Event, changes_cluster
from protocol import hostlist
from protocol.codec import record, shared
lazy from ctld.model.cluster import Cluster


@shared
class NodeStatus(NamedTuple):
    """The default is that of a node whose agent has never been heard from."""

    responding: bool = False
    drain: bool = False
    down: bool = False
    reason: str = ""
    reason_uid: int = SYSTEM_UID
    reason_at: float = 0.0
    incarnation: str = ""  # Of the launcher to which attempts on this node are sent.
    down_for_silence: bool = False

    @property
    def takes_work(self) -> bool:
        return self.responding and not (self.drain or self.down)


@record
class NodesChanged(Event):
    nodes: str  # A host list.
    status: NodeStatus


@changes_cluster(NodesChanged)
def _change_nodes(cluster: Cluster, event: NodesChanged, at: float) -> None:
    for name in hostlist.expand(event.nodes):
        cluster.set_node_status(name, event.status)
