"""The checks that every start goes through, in both schedulers and again in the job store."""

from typing import NamedTuple

from ctld.model.cluster import Cluster
from ctld.model.jobs import NO_LIMIT, Amounts, Route
from ctld.model.layout import Ints, Mask
from ctld.model.queue import Ask
from ctld.policy import calendar
from ctld.policy.limits import WALL, Block, Room
from ctld.policy.need import Need
from ctld.policy.placement import Shares, fits, place
from ctld.policy.routes import access_block
from ctld.policy.sharing import place_sharing
from ctld.policy.sieve import shortest_limit_s
from ctld.policy.tres import tres_of


class Start(NamedTuple):
    """A proposal. For an array, it is for the next task."""

    job_id: int
    route: Route
    ask: Ask
    shares: Shares
    limit_s: int
    priority: int = 0
    factors: Amounts = ()


class Admission:
    """The limits and the calendar, at one moment."""

    def __init__(self, cluster: Cluster, now: float) -> None:
        self.cluster = cluster
        self.now = now
        self.room = Room(cluster, now)

    def block(self, route: Route, ask: Ask, need: Need, limit_s: int) -> Block | None:
        """What stops a candidate before any node is looked at."""
        if block := access_block(self.cluster, route):
            return block
        if limit_s <= self.room.unchecked_s(route) and not need.impossible:
            return None
        if need.impossible:
            reason = "BadConstraints" if need.shape.constraint else "PartitionConfig"
            return Block(reason, cause=need.impossible)
        shortest_s = shortest_limit_s(ask, limit_s)
        if route.reservation and shortest_s > (left_s := self.longest_s(route)):
            cause = f"its time limit goes past the end of reservation {route.reservation}"
            return Block("Reservation", None, 0, shortest_s, WALL, left_s, cause)
        if not (blocks := self.room.node_blocks(route, need.least_nodes)):
            return self.room.block(route, need.least, shortest_s)
        return self.room.block(route, need.least, shortest_s, ()) or self._unshareable(blocks, need)

    def unblocked_s(self, route: Route) -> int:
        """The time limit up to which `block` stops no possible job of this route, or -1."""
        return -1 if access_block(self.cluster, route) else self.room.unchecked_s(route)

    def can_share_nodes(self, route: Route, need: Need) -> bool:
        """Whether it has room now, in spite of any limit on nodes."""
        blocks = self.room.node_blocks(route, need.least_nodes)
        return not (blocks and (blocks[0].scarce or self._unshareable(blocks, need)))

    def _unshareable(self, blocks: list[Block], need: Need) -> Block | None:
        layout, free, up = self.cluster.layout, self.cluster.holdings.free, self.cluster.up
        found = place_sharing(layout, self.room, blocks, need, free, up)
        return found if isinstance(found, Block) else None

    def limit_s(self, route: Route, ask: Ask, need: Need, limit_s: int) -> int:
        """The time limit, cut as far as the limits require if the job allows that."""
        if ask.min_limit_s <= 0:
            return limit_s
        limit_s = min(limit_s, self.longest_s(route))
        while (block := self.room.block(route, need.least, limit_s, ())) and block.scarce == WALL:
            limit_s = block.room
        return limit_s

    def longest_s(self, route: Route) -> int:
        return calendar.longest_run_s(self.cluster, route, self.now)

    def open_nodes(self, route: Route, limit_s: int) -> Mask:
        if not self.cluster.reservations:
            return self.cluster.up
        return calendar.open_nodes(self.cluster, route, self.now, limit_s)

    def could_run_on(self, need: Need, nodes: Mask, most_nodes: int = NO_LIMIT) -> bool:
        """Whether these nodes would do if they were idle."""
        if most_nodes >= need.max_nodes and need.reach.lies_within(nodes):
            return True
        layout = self.cluster.layout
        return place(layout, need, layout.capacity, nodes, most_nodes) is not None

    def place(
        self, route: Route, ask: Ask, need: Need, limit_s: int, free: Ints, usable: Mask
    ) -> Shares | Block | None:
        """A `Block` if it has room, but only on nodes that would take it past a limit."""
        if limit_s <= self.room.unchecked_s(route):
            return place(self.cluster.layout, need, free, usable)
        if blocks := self.room.node_blocks(route, need.least_nodes):
            found = place_sharing(self.cluster.layout, self.room, blocks, need, free, usable)
            if isinstance(found, Block):
                return found
            return self.block_on(route, ask, found, limit_s) or found
        most_nodes, block = self.room.most_nodes(route), None
        while shares := place(self.cluster.layout, need, free, usable, most_nodes):
            block = self.block_on(route, ask, shares, limit_s)
            if block is None:
                return shares
            # On fewer nodes it may be smaller. The limit tells roughly how many fewer.
            within = len(shares) * block.room // block.wanted if block.room else len(shares)
            most_nodes = max(1, min(within, len(shares) - 1))
            if len(shares) == 1:
                break
        return block

    def block_on(self, route: Route, ask: Ask, shares: Shares, limit_s: int) -> Block | None:
        """The limit that it would pass with these shares."""
        if limit_s <= self.room.unchecked_s(route):
            return None
        return self.room.block(route, self.tres(route, ask, shares), limit_s, shares)

    def count(
        self,
        route: Route,
        ask: Ask,
        shares: Shares,
        limit_s: int,
        sign: int = 1,
        planned: bool = False,
    ) -> None:
        """Count a start against the limits. A `sign` of -1 takes it back."""
        if (bounds := self.cluster.bounds(route)).gauges or bounds.node_gauges:
            tres = self.tres(route, ask, shares)
            self.room.take(route, tres, () if planned else shares, limit_s, sign)

    def tres(self, route: Route, ask: Ask, shares: Shares) -> Amounts:
        layout = self.cluster.layout
        return tres_of(layout, layout.partitions[route.partition], shares, ask.shape.licenses)

    def allows(self, start: Start, free: Ints) -> bool:
        """Whether a start that was proposed earlier is still possible."""
        cluster, (job_id, route, ask, shares, limit_s, _, _) = self.cluster, start
        layout = cluster.layout
        if not cluster.queue.offers(job_id, route, ask) or access_block(cluster, route):
            return False
        nodes, members = self.open_nodes(route, limit_s), layout.members[route.partition]
        if route.reservation:  # It may have been shortened or moved.
            reserved = calendar.reserved_mask(layout, cluster.reservations[route.reservation].nodes)
            nodes = nodes & reserved & (limit_s <= self.longest_s(route) + 1)
        for share in shares:
            node = layout.index.get(share.node)
            if node is None or not (nodes[node] and members[node]):
                return False
        return fits(layout, free, shares, route.partition) and not self.block_on(
            route, ask, shares, limit_s
        )
