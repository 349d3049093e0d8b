"""Accounts, users and QOS."""

import attrs

from ctld.model.events import Event, changes_cluster
from protocol.codec import record
lazy from ctld.model.cluster import Cluster

ROOT = "root"
NORMAL_QOS = "normal"
PARENTS_SHARES = -1

# A limit's name in `limits.LIMITS`, its TRES ("" if it has none), and its value. Wall times are
# in seconds and memory is in MiB.
Limits = tuple[tuple[str, str, int], ...]


@record
class Association:
    """An account when `user` is empty; else a user's place in it, perhaps for one partition."""

    account: str
    user: str = ""
    partition: str = ""
    parent: str = ""  # Of an account.
    shares: int = 1
    priority: int | None = None  # Inherited when None, like the next two.
    qos: tuple[str, ...] | None = None
    default_qos: str | None = None
    limits: Limits = ()
    description: str = ""
    organization: str = ""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.account, self.user, self.partition


@record
class User:
    name: str
    default_account: str
    admin_level: str = "None"  # Or Operator, Administrator.
    coordinates: tuple[str, ...] = ()


@record
class Qos:
    name: str
    priority: int = 0
    flags: tuple[str, ...] = ()  # As sacctmgr spells them, such as DenyOnLimit.
    limits: Limits = ()
    usage_factor: float = 1.0
    preempts: tuple[str, ...] = ()
    preempt_mode: str = ""  # OFF, CANCEL or REQUEUE; the cluster's when empty.
    grace_time_s: int = 0
    description: str = ""


@record
class Accounts:
    associations: dict[tuple[str, str, str], Association] = attrs.field(
        factory=lambda: {
            (ROOT, "", ""): Association(ROOT, qos=(NORMAL_QOS,)),
            (ROOT, ROOT, ""): Association(ROOT, ROOT),
        }
    )
    users: dict[str, User] = attrs.field(factory=lambda: {ROOT: User(ROOT, ROOT, "Administrator")})
    qos: dict[str, Qos] = attrs.field(factory=lambda: {NORMAL_QOS: Qos(NORMAL_QOS)})

    def association(self, user: str, account: str, partition: str) -> Association | None:
        find = self.associations.get
        return find((account, user, partition)) or find((account, user, ""))

    def lineage(self, user: str, account: str, partition: str) -> list[Association]:
        """The user's association, if there is one, then each account from theirs up to root."""
        own = self.association(user, account, partition) if user else None
        lineage = [own] if own else []
        account = account or ROOT
        while above := self.associations.get((account, "", "")):
            lineage.append(above)
            account = above.parent
        return lineage

    def above(self, association: Association) -> list[Association]:
        """The accounts over it, the nearest first."""
        nearest = association.account if association.user else association.parent
        return self.lineage("", nearest, "") if nearest else []

    def inherited(self, association: Association) -> Association:
        """It, with what it leaves unset taken from above. Grp limits are not handed down."""
        chain = [association, *self.above(association)]
        limits: dict[tuple[str, str], int] = {}
        for each in chain:
            for name, tres, value in each.limits:
                if each is association or not name.startswith("Grp"):
                    limits.setdefault((name, tres), value)
        return attrs.evolve(
            association,
            priority=next((e.priority for e in chain if e.priority is not None), None),
            qos=next((e.qos for e in chain if e.qos is not None), None),
            default_qos=next((e.default_qos for e in chain if e.default_qos is not None), None),
            limits=tuple((*key, value) for key, value in limits.items()),
        )


@record
class AccountsChanged(Event):
    """Those given are added or replaced, and those named are removed."""

    associations: tuple[Association, ...] = ()
    users: tuple[User, ...] = ()
    qos: tuple[Qos, ...] = ()
    removed_associations: tuple[tuple[str, str, str], ...] = ()
    removed_users: tuple[str, ...] = ()
    removed_qos: tuple[str, ...] = ()


@changes_cluster(AccountsChanged)
def _change_accounts(cluster: Cluster, event: AccountsChanged, at: float) -> None:
    accounts = cluster.accounts
    for key in event.removed_associations:
        del accounts.associations[key]
    for name in event.removed_users:
        del accounts.users[name]
    for name in event.removed_qos:
        del accounts.qos[name]
    accounts.associations.update({each.key: each for each in event.associations})
    accounts.users.update({user.name: user for user in event.users})
    accounts.qos.update({qos.name: qos for qos in event.qos})
    cluster.rules_changed()
