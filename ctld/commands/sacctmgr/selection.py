"""Which associations a `where` clause picks."""

from collections.abc import Iterable

from ctld.commands.sacctmgr.syntax import Sentence, Term, look_up, take_lists
from ctld.model.accounts import ROOT, Accounts, Association
from ctld.model.cluster import Cluster
from ctld.model.config import Config

Lists = dict[str, list[str]]

_ACCOUNT_KEYS = {"Accounts": "account", "Acct": "account"}
_PLACE_KEYS = {**_ACCOUNT_KEYS, "Users": "user", "Partitions": "partition"}
NAMING_KEYS = {
    "account": {"Names": "account", **_ACCOUNT_KEYS},
    "user": {"Names": "user", **_PLACE_KEYS},
    "coordinator": {"Names": "user", "Users": "user", **_ACCOUNT_KEYS},
    "association": _PLACE_KEYS,
    "qos": {"Names": "qos", "QOSLevel": "qos"},
    "cluster": {"Names": "cluster"},
    "tres": {},
}
# These narrow a selection, but in `add` they are settings.
_FILTER_KEYS = {
    "account": {"Parent": "parent", "Users": "user"},
    "user": {"DefaultAccount": "default_account"},
    "association": {"Parent": "parent", "QOSLevel": "qos"},
}


def split_names(config: Config, sentence: Sentence) -> tuple[Lists, list[Term]]:
    """The names in a `where` clause by kind, and for `add` the settings among them."""
    keys = NAMING_KEYS[sentence.entity] | {"Clusters": "cluster"}
    if sentence.verb != "add":
        keys |= _FILTER_KEYS.get(sentence.entity, {})
    if sentence.verb == "show":
        keys["Format"] = "format"
    lists, others = take_lists(sentence.where, keys)
    if others and sentence.verb == "modify" and not sentence.set:
        key, sign, value = others[0]
        raise ValueError(f"The word 'set' is missing: use 'set {key[:80]}{sign}={value[:80]}'")
    if others and sentence.verb != "add":
        look_up(others[0].key, keys, "condition")
        raise ValueError(f"The condition {others[0].key} takes a plain =")
    is_named = config.cluster_name != Config().cluster_name
    for name in lists.get("cluster", ()):
        if is_named and name not in (config.cluster_name.lower(), "all"):
            raise ValueError(
                f"There is no cluster '{name[:80]}': ClusterName is {config.cluster_name}"
            )
    return lists, others


def select(accounts: Accounts, lists: Lists) -> list[Association]:
    """Those that match every list given. An empty one, as from an unset variable, matches none."""
    wanted = {kind: set(names) for kind, names in lists.items()}
    chosen = list(accounts.associations.values())
    for field in wanted.keys() & {"account", "user", "partition", "parent"}:
        chosen = [each for each in chosen if getattr(each, field) in wanted[field]]
    if (defaults := wanted.get("default_account")) is not None:
        users = {user.name for user in accounts.users.values() if user.default_account in defaults}
        chosen = [each for each in chosen if each.user in users]
    if (qos := wanted.get("qos")) is not None:
        chosen = [each for each in chosen if qos.intersection(accounts.inherited(each).qos or ())]
    return chosen


def with_subaccounts(accounts: Accounts, tops: Iterable[str]) -> set[str]:
    names = set(tops)
    for each, _ in in_tree_order(accounts):  # Parents come first.
        if each.parent in names:
            names.add(each.account)
    return names


def tres_names(cluster: Cluster) -> list[str]:
    gres = [f"gres/{name}" for name in cluster.layout.resources[2:]]
    licenses = [f"license/{name}" for name, _ in cluster.config.licenses]
    return ["cpu", "mem", "node", "billing", *gres, *licenses]


def in_tree_order(accounts: Accounts) -> list[tuple[Association, int]]:
    """Each with its depth: an account, then its users, then the accounts under it."""
    below: dict[str, list[Association]] = {}
    for each in accounts.associations.values():
        below.setdefault(each.account if each.user else each.parent, []).append(each)
    ordered, waiting = [], [(accounts.associations[ROOT, "", ""], 0)]
    while waiting:
        association, depth = waiting.pop()
        ordered.append((association, depth))
        children = [] if association.user else below.get(association.account, [])
        children.sort(key=lambda each: (not each.user, each.key), reverse=True)
        waiting += [(child, depth + 1) for child in children]
    return ordered
