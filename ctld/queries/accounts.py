"""`sacctmgr show`: accounts, users, associations, QOS, the cluster and its TRES, as a table."""

from collections.abc import Callable, Iterator

from ctld.commands.registry import Refusal
from ctld.commands.sacctmgr.selection import (
    Lists,
    in_tree_order,
    select,
    split_names,
    tres_names,
    with_subaccounts,
)
from ctld.commands.sacctmgr.syntax import Sentence, look_up, parse
from ctld.model.accounts import ROOT, Association
from ctld.model.cluster import Cluster
from ctld.queries.account_columns import ASSOCIATION_COLUMNS, FORMATS, QOS_COLUMNS, Row
from ctld.queries.paging import in_pages
from ctld.queries.registry import Pages, View, answers
from protocol import codec

MAX_COLUMNS = 200
_CELLS_IN_A_PAGE = 4000


@codec.record
class ShowAccounts:
    words: tuple[str, ...]  # From "show" on.


@answers(ShowAccounts, "show_accounts")
def _show(view: View, query: ShowAccounts) -> Pages:
    """Each page is a table. A column is its header, its usual width and its `NAME%WIDTH`."""
    cluster = view.state.cluster
    try:
        sentence = parse(query.words)
        lists, _ = split_names(cluster.config, sentence)
        specs = lists.get("format") or _usual_format(sentence)
        table = QOS_COLUMNS if sentence.entity == "qos" else ASSOCIATION_COLUMNS
        columns = [look_up(spec.partition("%")[0], table, "field") for spec in specs]
    except ValueError as error:
        raise Refusal(str(error)) from None
    if len(columns) > MAX_COLUMNS:
        raise Refusal(f"A format may have at most {MAX_COLUMNS} fields")
    rows = _ROWS[sentence.entity](cluster, lists, sentence.switches)
    if "tree" in sentence.switches:
        columns = [c._replace(width=-20) if c.header == "Account" else c for c in columns]
    heading = {
        "section": sentence.entity.removesuffix("s") + "s",
        "columns": [(c.header, c.width, spec) for c, spec in zip(columns, specs, strict=True)],
    }
    cells = ([column.show(row) for column in columns] for row in rows)
    pages = in_pages(cells, _CELLS_IN_A_PAGE // max(10, len(columns)))
    return Pages(heading | {"rows": page} for page in pages)


def _usual_format(sentence: Sentence) -> list[str]:
    parts = [sentence.entity, *(f"{sentence.entity} {each}" for each in sorted(sentence.switches))]
    return [name for part in parts for name in FORMATS.get(part, "").split()]


def _row(cluster: Cluster, association: Association, switches: frozenset[str]) -> Row:
    shown = association if "woplimits" in switches else cluster.accounts.inherited(association)
    return Row(cluster, shown, association.account, association.user)


def _associations(cluster: Cluster, lists: Lists, switches: frozenset[str]) -> Iterator[Row]:
    accounts = cluster.accounts
    if "withsubaccounts" in switches and "account" in lists:
        lists = lists | {"account": list(with_subaccounts(accounts, lists["account"]))}
    chosen = {each.key for each in select(accounts, lists)}
    for association, depth in in_tree_order(accounts):
        if association.key in chosen:
            yield _row(cluster, association, switches)._replace(
                indent=depth if "tree" in switches else 0
            )


def _accounts(cluster: Cluster, lists: Lists, switches: frozenset[str]) -> Iterator[Row]:
    chosen = sorted(select(cluster.accounts, lists), key=lambda each: each.key)
    if "withassociations" in switches:
        return (_row(cluster, each, switches) for each in chosen)
    return (Row(cluster, account=name) for name in dict.fromkeys(e.account for e in chosen))


def _users(cluster: Cluster, lists: Lists, switches: frozenset[str]) -> Iterator[Row]:
    chosen = sorted((e for e in select(cluster.accounts, lists) if e.user), key=lambda e: e.user)
    if "withassociations" in switches:
        return (_row(cluster, each, switches) for each in chosen)
    return (Row(cluster, user=name) for name in dict.fromkeys(each.user for each in chosen))


def _coordinators(cluster: Cluster, lists: Lists, switches: frozenset[str]) -> Iterator[Row]:
    for name, user in sorted(cluster.accounts.users.items()):
        for account in user.coordinates:
            if name in lists.get("user", [name]) and account in lists.get("account", [account]):
                yield Row(cluster, account=account, user=name)


def _qos(cluster: Cluster, lists: Lists, switches: frozenset[str]) -> Iterator[Row]:
    every = cluster.accounts.qos.copy()  # It may change between pages.
    return (Row(cluster, qos=qos) for name, qos in every.items() if name in lists.get("qos", every))


def _cluster(cluster: Cluster, lists: Lists, switches: frozenset[str]) -> Iterator[Row]:
    yield _row(cluster, cluster.accounts.associations[ROOT, "", ""], switches)


def _tres(cluster: Cluster, lists: Lists, switches: frozenset[str]) -> Iterator[Row]:
    return (Row(cluster, tres=name) for name in tres_names(cluster))


_ROWS: dict[str, Callable[[Cluster, Lists, frozenset[str]], Iterator[Row]]] = {
    "association": _associations,
    "account": _accounts,
    "user": _users,
    "coordinator": _coordinators,
    "qos": _qos,
    "cluster": _cluster,
    "tres": _tres,
}
