"""Chooses nodes for a job: the lightest and least capable that have room."""

import numpy as np

from ctld.model.holdings import share_vector
from ctld.model.jobs import NO_LIMIT, Amounts, Share
from ctld.model.layout import CPU, MEMORY, Ints, Layout, Mask, gres_totals
from ctld.policy.need import Choice, Need, is_ranged
from protocol.codec import new_row

Shares = tuple[Share, ...]

# Most jobs fit among the first few nodes, so those are tried before all are weighed.
_FIRST_LOOK = 48


def place(
    layout: Layout, need: Need, free: Ints, usable: Mask, most_nodes: int = NO_LIMIT
) -> Shares | None:
    """`free` is by resource and node."""
    tasks = need.shape.tasks or need.sizing.fewest_tasks
    for choice in need.choices:
        if choice.min_nodes > most_nodes:
            continue
        if choice.prefers_one_node:
            first = choice.reach.first_among(usable)
            if first is None:
                continue
            if need.sizing.holds(free, first, tasks):
                return (_share(layout, need, free, first, tasks),)
            if len(choice.reach.nodes) == 1:
                continue
        nodes = choice.reach.among(usable)
        most = min(most_nodes, need.max_nodes)
        if choice.min_nodes > min(len(nodes), most):
            continue
        if choice.prefers_one_node and most == 1:
            picked = _pick_one(layout, need, free, nodes, tasks)
        else:
            picked = _pick(layout, need, choice, free, nodes, most)
        if picked:
            return _shares(layout, need, free, picked)
    return None


def evened(shares: Shares, need: Need) -> Shares:
    """What must be kept for a waiting job to be placed like this again.

    A total for the whole job may not divide evenly, yet each node is chosen for the larger part.
    """
    if not need.shape.gres_per_job:
        return shares
    evenly = []
    for share in shares:
        given = gres_totals(share.gres)
        short = [(name, count - given.get(name, 0)) for name, count in need.gres_per_node]
        evenly.append(
            share._replace(gres=share.gres + tuple(each for each in short if each[1] > 0))
        )
    return tuple(evenly)


def take(layout: Layout, free: Ints, shares: Shares, partition: str, sign: int = 1) -> None:
    """Subtract shares from a table of free resources, or with a `sign` of -1 add them."""
    for share in shares:
        node = layout.index[share.node]
        for column, amount in enumerate(share_vector(layout, share, partition)):
            if amount:
                free[column, node] -= sign * amount


def fits(layout: Layout, free: Ints, shares: Shares, partition: str) -> bool:
    for share in shares:
        node = layout.index[share.node]
        for column, amount in enumerate(share_vector(layout, share, partition)):
            if amount and free.item(column, node) < amount:
                return False
    return True


def _pick_one(layout: Layout, need: Need, free: Ints, nodes: Ints, tasks: int) -> dict[int, int]:
    for some in (nodes[:_FIRST_LOOK], nodes[_FIRST_LOOK:]):
        if len(some):
            enough = need.sizing.task_room(free, layout.capacity, some) >= tasks
            if enough[first := enough.argmax()]:
                return {some.item(first): tasks}
    return {}


def _pick(
    layout: Layout, need: Need, choice: Choice, free: Ints, nodes: Ints, most_nodes: int
) -> dict[int, int]:
    """The nodes to use, each with its room for tasks. Empty if they do not suffice."""
    room = need.sizing.task_room(free, layout.capacity, nodes)
    nodes, room = nodes[room > 0], room[room > 0]
    if len(nodes) < choice.min_nodes or room.sum() < need.shape.tasks:
        return {}
    fixed = _fixed(layout, need, choice, nodes)
    if fixed is None or len(fixed) > most_nodes:
        return {}
    wanted = min(len(nodes), most_nodes) if is_ranged(need.shape) else choice.min_nodes
    count = max(wanted, len(fixed))
    order = np.arange(len(nodes))
    if fixed:
        order = np.concatenate([fixed, np.delete(order, fixed)])
    enough = int(room[order].cumsum().searchsorted(need.shape.tasks)) + 1
    if enough > count:
        order = _fewest(layout, need, nodes, room, order, len(fixed), enough, most_nodes)
        enough = int(room[order].cumsum().searchsorted(need.shape.tasks)) + 1
    if enough > most_nodes:
        return {}
    chosen = order[: max(count, enough)]
    return dict(zip(nodes[chosen].tolist(), room[chosen].tolist(), strict=True))


def _fewest(
    layout: Layout,
    need: Need,
    nodes: Ints,
    room: Ints,
    order: Ints,
    fixed: int,
    enough: int,
    most_nodes: int,
) -> Ints:
    """Put the roomiest first, reaching for scarcer nodes only as far as the node count forces."""
    head, rest = order[:fixed], order[fixed:]
    tiers = layout.tier[nodes[rest]]
    for tier in np.unique(tiers[tiers >= tiers[max(0, enough - fixed - 1) :][:1]]).tolist():
        within = rest[tiers <= tier]
        order = np.concatenate([head, within[np.argsort(-room[within], kind="stable")]])
        if room[order[:most_nodes]].sum() >= need.shape.tasks:
            break
    return order


def _fixed(layout: Layout, need: Need, choice: Choice, nodes: Ints) -> list[int] | None:
    """Where in `nodes` are those that -w and the counts of features call for."""
    if not (need.required or choice.quotas):
        return []
    fixed: list[int] = np.flatnonzero(np.isin(nodes, need.required)).tolist()
    if len(fixed) < len(need.required):
        return None
    counted: set[int] = set()
    offers = [(np.flatnonzero(kinds[layout.kind[nodes]]).tolist(), n) for kinds, n in choice.quotas]
    for offered, count in sorted(offers, key=lambda offer: len(offer[0])):
        chosen = set(fixed)
        taken = sorted(set(offered) - counted, key=lambda at: (at not in chosen, at))[:count]
        if len(taken) < count:
            return None
        fixed += [at for at in taken if at not in chosen]
        if choice.disjoint:
            counted.update(taken)
    return fixed


def _shares(layout: Layout, need: Need, free: Ints, picked: dict[int, int]) -> Shares:
    """Tasks fill one node before the next, and every node gets at least one."""
    nodes = list(picked)
    if len(nodes) > 1:
        nodes.sort(key=lambda node: layout.position[layout.names[node]])
    left = need.shape.tasks or len(nodes) * need.sizing.fewest_tasks
    shares = []
    for at, node in enumerate(nodes):
        tasks = min(picked[node], left - (len(nodes) - at - 1))
        left -= tasks
        shares.append(_share(layout, need, free, node, tasks, at, len(nodes)))
    return tuple(shares)


def _share(
    layout: Layout, need: Need, free: Ints, node: int, tasks: int, at: int = 0, node_count: int = 1
) -> Share:
    sizing = need.sizing
    cpus, memory_mb = sizing.rates[CPU].amount(tasks), sizing.rates[MEMORY].amount(tasks)
    if CPU in sizing.whole:
        cpus = layout.capacity.item(CPU, node)
        memory_mb = max(memory_mb, min(cpus * sizing.memory_per_cpu, free.item(MEMORY, node)))
    if MEMORY in sizing.whole:
        memory_mb = layout.capacity.item(MEMORY, node)
    has_gres = need.gres_per_node or need.shape.gres_per_task
    gres = _gres(layout, need, free, node, tasks, at, node_count) if has_gres else ()
    return new_row(Share, (layout.names[node], tasks, cpus, memory_mb, gres))


def _gres(
    layout: Layout, need: Need, free: Ints, node: int, tasks: int, at: int, node_count: int
) -> Amounts:
    """What was asked for with no type is served from the node's types, in their order."""
    shape = need.shape
    asked = [*shape.gres_per_node, *((name, n * tasks) for name, n in shape.gres_per_task)]
    asked += [(name, (n + node_count - 1 - at) // node_count) for name, n in shape.gres_per_job]
    offered = [name for name, _ in layout.groups[layout.names[node]].gres]
    given: dict[str, int] = {}
    for name, count in sorted(asked, key=lambda item: ":" not in item[0]):
        for typed in offered:
            if ":" not in name and typed.startswith(name + ":"):
                some = min(count, free.item(layout.column[typed], node) - given.get(typed, 0))
                given[typed], count = given.get(typed, 0) + some, count - some
        given[name] = given.get(name, 0) + count
    return tuple(sorted(item for item in given.items() if item[1]))
