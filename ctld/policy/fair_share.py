"""Fair share: each association's standing, by Fair Tree or by the classic formula."""

import itertools
import math
from collections.abc import Iterator

import attrs

from ctld.model.accounts import PARENTS_SHARES, ROOT, Accounts, Association
from ctld.model.cluster import Cluster
from ctld.model.jobs import Route
from ctld.model.usage import CHARGED

Key = tuple[str, str, str]


@attrs.define(eq=False)
class FairShare:
    """The normalised figures and the factor lie between 0 and 1, as sshare prints them."""

    association: Association
    depth: int = 0
    raw_usage: float = 0.0
    norm_shares: float = 0.0
    norm_usage: float = 0.0
    effective_usage: float = 0.0
    level: float = math.inf
    factor: float = 0.0
    children: list[FairShare] = attrs.field(factory=list, repr=False)

    @property
    def borrows(self) -> bool:
        return self.association.shares == PARENTS_SHARES

    def walk(self) -> Iterator[FairShare]:
        yield self
        for child in self.children:
            yield from child.walk()

    def rivals(self) -> list[FairShare]:
        """Its children, with those of an account that has no shares of its own lifted."""
        return [
            rival
            for child in self.children
            for rival in (
                child.rivals() if child.borrows and not child.association.user else [child]
            )
        ]


def key_of(accounts: Accounts, route: Route) -> Key:
    """A user with no association stands directly under root, with one share."""
    own = accounts.association(route.user, route.account, route.partition)
    return own.key if own else (ROOT, route.user, "")


def fair_shares(cluster: Cluster, now: float) -> list[FairShare]:
    """Every association, each account followed by what is in it."""
    root = _tree(cluster, now)
    root.norm_usage = root.effective_usage = 1.0
    everyone = list(root.walk())
    if "NO_FAIR_TREE" in cluster.config.priority.flags:
        root.norm_shares = 1.0
        _classic(root, root.raw_usage)
        return everyone
    _level(root, root.raw_usage)
    users = sum(1 for each in everyone if each.association.user)
    remaining = users
    for tied in _in_rank_order(root.rivals()):
        for user in tied:
            user.factor = remaining / users
        remaining -= len(tied)
    return everyone


def _tree(cluster: Cluster, now: float) -> FairShare:
    accounts = cluster.accounts
    nodes = {key: FairShare(each) for key, each in accounts.associations.items()}

    def node_of(route: Route) -> FairShare:
        key = key_of(accounts, route)
        return nodes.get(key) or nodes.setdefault(key, FairShare(Association(ROOT, route.user)))

    for route in cluster.queue.routes.values:
        node_of(route)
    half_life_s = cluster.config.priority.half_life_s
    for route, usage in cluster.usage.items():
        node_of(route).raw_usage += usage.read(CHARGED, now, half_life_s)
    for _, node in sorted(nodes.items(), key=lambda item: (not item[0][1], item[0])):
        association = node.association
        if above := association.account if association.user else association.parent:
            nodes[above, "", ""].children.append(node)
    root = nodes[ROOT, "", ""]
    _add_up(root)
    return root


def _add_up(node: FairShare) -> None:
    for child in node.children:
        child.depth = node.depth + 1
        _add_up(child)
        node.raw_usage += child.raw_usage


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def _level(parent: FairShare, total_usage: float) -> None:
    rivals = parent.rivals()
    shares = sum(each.association.shares for each in rivals if not each.borrows)
    for each in rivals:
        each.norm_usage = _ratio(each.raw_usage, total_usage)
        each.effective_usage = _ratio(each.raw_usage, parent.raw_usage)
        if each.borrows:
            each.norm_shares = parent.norm_shares
        else:
            each.norm_shares = _ratio(each.association.shares, shares)
            if not each.norm_shares:
                each.level = 0.0
            elif each.effective_usage:
                each.level = each.norm_shares / each.effective_usage
        _level(each, total_usage)


def _in_rank_order(rivals: list[FairShare]) -> Iterator[list[FairShare]]:
    """Groups of users that share a rank. Tied accounts pool their children."""
    # Rounded, so that the noise of decay does not part those who have used the same.
    levels = {each: float(f"{each.level:.12g}") for each in rivals}
    best_first = sorted(rivals, key=levels.__getitem__, reverse=True)
    for _, group in itertools.groupby(best_first, key=levels.__getitem__):
        tied = list(group)
        below = _in_rank_order([child for each in tied for child in each.rivals()])
        if best := [each for each in tied if each.association.user] + next(below, []):
            yield best
        yield from below


def _classic(parent: FairShare, total_usage: float) -> None:
    rivals = parent.rivals()
    shares = sum(each.association.shares for each in rivals if not each.borrows)
    for each in rivals:
        part = 1.0 if each.borrows else _ratio(each.association.shares, shares)
        each.norm_shares = parent.norm_shares * part
        each.effective_usage = each.norm_usage = _ratio(each.raw_usage, total_usage)
        if parent.depth:
            each.effective_usage += (parent.effective_usage - each.norm_usage) * part
        if each.norm_shares:
            each.factor = 2 ** (-each.effective_usage / each.norm_shares)
        _classic(each, total_usage)
