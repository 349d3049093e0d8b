"""The columns of `sacctmgr show`, with Slurm's headers and widths."""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from ctld.commands.sacctmgr.spellings import QOS_LIMITS, Spelling
from ctld.model.accounts import PARENTS_SHARES, ROOT, Association, Qos, User
from ctld.model.cluster import Cluster
from ctld.model.limits import LIMITS
from protocol.values import format_duration, format_tres

_NO_ASSOCIATION = Association("")
_ROOT_LABELS = Association(ROOT, description="default root account", organization=ROOT)
_ODD_WIDTHS = {"GrpTRESRunMins": 13, "GrpMem": 7, "GrpCPUMins": 11, "MaxCPUMins": 11}
_TRES_ORDER = ("cpu", "mem", "energy", "node", "billing")


class Row(NamedTuple):
    """One line of any of the tables. A column that is not about its subject stays blank."""

    cluster: Cluster
    association: Association = _NO_ASSOCIATION
    account: str = ""
    user: str = ""
    qos: Qos = Qos("")
    tres: str = ""
    indent: int = 0


class Column(NamedTuple):
    header: str
    width: int
    show: Callable[[Row], str]


def _account(row: Row) -> Association:
    account = row.cluster.accounts.associations.get((row.account, "", ""), _NO_ASSOCIATION)
    return _ROOT_LABELS if account.account == ROOT and not account.description else account


def _user(row: Row) -> User:
    return row.cluster.accounts.users.get(row.user) or User("", "", "")


def _shares(row: Row) -> str:
    shares = row.association.shares
    return (
        "" if not row.association.account else "parent" if shares == PARENTS_SHARES else str(shares)
    )


def _coordinated(row: Row) -> str:
    """For a user, the accounts that they coordinate; for an account, its coordinators."""
    if row.user:
        return ",".join(_user(row).coordinates)
    accounts, known = row.cluster.accounts, row.cluster.memo("coordinators")
    if not known:  # Few users are, and each row would otherwise look at them all.
        known[None] = [user for user in accounts.users.values() if user.coordinates]
    lineage = {each.account for each in accounts.lineage("", row.account, "")}
    return ",".join(sorted(u.name for u in known[None] if lineage & {*u.coordinates}))


def _limit(spelling: Spelling, row: Row) -> str:
    limits = row.qos.limits or row.association.limits
    amounts = {tres: value for name, tres, value in limits if name == spelling.limit}
    counts = LIMITS[spelling.limit].counts
    if not (counts or spelling.tres):
        return format_tres(
            {tres: amounts[tres] for tres in [*_TRES_ORDER, *amounts] if tres in amounts}
        )
    value = amounts.get(spelling.tres)
    return "" if value is None else format_duration(value) if counts == "wall" else str(value)


def _limit_column(spelling: Spelling) -> Column:
    counts = LIMITS[spelling.limit].counts
    usual = 11 if counts == "wall" else 7 if counts else 8 if spelling.tres else 13
    width = _ODD_WIDTHS.get(spelling.header) or max(usual, len(spelling.header))
    return Column(spelling.header, width, functools.partial(_limit, spelling))


def _table(columns: Mapping[str, Column]) -> dict[str, Column]:
    named = {name: column for names, column in columns.items() for name in names.split()}
    return named | {name: _limit_column(each) for name, each in QOS_LIMITS.items()}


def _optional(value: object) -> str:
    return "" if value is None else str(value)


# fmt: off
ASSOCIATION_COLUMNS = _table({
    "Account Acct": Column("Account", 10, lambda row: " " * row.indent + row.account),
    "AdminLevel": Column("Admin", 9, lambda row: _user(row).admin_level),
    "Cluster": Column("Cluster", 10, lambda row: row.cluster.config.cluster_name),
    "Coordinators": Column("Coord Accounts", 20, _coordinated),
    "DefaultAccount DefAcct": Column("Def Acct", 10, lambda row: _user(row).default_account),
    "DefaultQOS DefQOS": Column("Def QOS", 9, lambda row: row.association.default_qos or ""),
    "Description": Column("Descr", 20, lambda row: _account(row).description),
    "FairShare Shares": Column("Share", 9, _shares),
    "Name": Column("Name", 15, lambda row: row.tres.partition("/")[2] or row.user or row.account),
    "Organization": Column("Org", 20, lambda row: _account(row).organization),
    "Partition": Column("Partition", 10, lambda row: row.association.partition),
    "ParentName": Column("ParentName", 10, lambda row: row.association.parent),
    "Priority": Column("Priority", 10, lambda row: _optional(row.association.priority)),
    "QOSLevel": Column("QOS", 20, lambda row: ",".join(row.association.qos or ())),
    "Type": Column("Type", 8, lambda row: row.tres.partition("/")[0]),
    "User": Column("User", 10, lambda row: row.user),
})
QOS_COLUMNS = _table({
    "Name": Column("Name", 10, lambda row: row.qos.name),
    "Description": Column("Descr", 20, lambda row: row.qos.description),
    "Flags": Column("Flags", 40, lambda row: ",".join(row.qos.flags)),
    "GraceTime": Column("GraceTime", 10, lambda row: format_duration(row.qos.grace_time_s)),
    "Priority": Column("Priority", 10, lambda row: str(row.qos.priority)),
    "Preempt": Column("Preempt", 10, lambda row: ",".join(row.qos.preempts)),
    "PreemptMode": Column("PreemptMode", 11, lambda row: row.qos.preempt_mode.lower() or "cluster"),
    "UsageFactor": Column("UsageFactor", 11, lambda row: f"{row.qos.usage_factor:f}"),
    # ctld has neither setting, but scripts find Slurm's columns by their position.
    "PreemptExemptTime": Column("PreemptExemptTime", 19, lambda row: ""),
    "UsageThreshold": Column("UsageThres", 10, lambda row: ""),
})
# fmt: on

_MAXIMA = "MaxJobs MaxNodes MaxCPUs MaxSubmit MaxWall MaxCPUMins QOS DefaultQOS"
FORMATS = {
    "account": "Account Description Organization",
    "account withassociations": "Cluster ParentName User Share Priority GrpJobs GrpNodes GrpCPUs"
    f" GrpMem GrpSubmit GrpWall GrpCPUMins {_MAXIMA}",
    "account withcoordinators": "Coordinators",
    "user": "User DefaultAccount AdminLevel",
    "user withassociations": f"Cluster Account Partition Share Priority {_MAXIMA}",
    "user withcoordinators": "Coordinators",
    "association": "Cluster Account User Partition Share Priority GrpJobs GrpTRES GrpSubmit GrpWall"
    " GrpTRESMins MaxJobs MaxTRES MaxTRESPerNode MaxSubmit MaxWall MaxTRESMins QOS DefaultQOS"
    " GrpTRESRunMins",
    "qos": "Name Priority GraceTime Preempt PreemptExemptTime PreemptMode Flags UsageThreshold"
    " UsageFactor GrpTRES GrpTRESMins GrpTRESRunMins GrpJobs GrpSubmit GrpWall MaxTRES"
    " MaxTRESPerNode MaxTRESMins MaxWall MaxTRESPU MaxJobsPU MaxSubmitPU MaxTRESPA MaxJobsPA"
    " MaxSubmitPA MinTRES",
    "cluster": "Cluster Share GrpJobs GrpTRES GrpSubmit MaxJobs MaxTRES MaxSubmit MaxWall QOS"
    " DefaultQOS",
    "coordinator": "Account User",
    "tres": "Type Name",
}
