"""At a limit on nodes, a job may still start on those that count against the limit already."""

import numpy as np

from ctld.model.layout import CPU, MEMORY, Ints, Layout, Mask
from ctld.model.limits import counts_of
from ctld.policy.limits import Block, Room
from ctld.policy.need import Need
from ctld.policy.placement import Shares, place


def place_sharing(
    layout: Layout, room: Room, blocks: list[Block], need: Need, free: Ints, usable: Mask
) -> Shares | Block:
    """`blocks` are the limits that the job would pass if all of its nodes were new."""
    for block in blocks:
        assert block.cap
        held = np.zeros_like(usable)
        held[[layout.index[name] for name in room.nodes_held(block.cap.gauge)]] = True
        shared = (held & usable & (free[CPU] > 0)).nonzero()[0]
        if block is blocks[0] and (hopeless := _out_of_reach(layout, block, need, free, shared)):
            return hopeless
        others = need.reach.among(usable & ~held)
        tasks = need.sizing.task_room(free, layout.capacity, others)
        usable = held & usable
        usable[others[np.argsort(-tasks, kind="stable")[: block.room]]] = True
    return place(layout, need, free, usable) or blocks[0]


def _out_of_reach(
    layout: Layout, block: Block, need: Need, free: Ints, shared: Ints
) -> Block | None:
    """Names what runs short, so that a pass can skip every job that wants as much."""
    most = np.maximum(free[:, shared], 0).sum(axis=1) + block.room * layout.kind_capacity.max(
        axis=1
    )
    bounds = {"node": len(shared) + block.room, "cpu": most.item(CPU), "mem": most.item(MEMORY)}
    for name, bound in bounds.items():
        if counts_of(need.least).get(name, 0) > bound:
            return block._replace(scarce=name, room=bound)
    return None
