"""A change is worked out on a copy, so that a refusal half way leaves nothing changed."""

from collections.abc import Callable, Iterator

from ctld.model.accounts import Accounts, AccountsChanged, Association, Qos, User
from ctld.model.events import Event
from ctld.model.jobs import Job, Route
from ctld.model.state import State
from ctld.model.usage import UsageReset

Key = tuple[str, str, str]


class Draft:
    def __init__(self, state: State) -> None:
        self.state = state
        self.before = state.cluster.accounts
        self.after = Accounts(
            dict(self.before.associations), dict(self.before.users), dict(self.before.qos)
        )
        # What the command has touched, with None for what it has removed.
        self.associations: dict[Key, Association | None] = {}
        self.users: dict[str, User | None] = {}
        self.qos: dict[str, Qos | None] = {}
        self.forgotten: list[Route] | None = None
        self.report: list[str] = []

    def put(self, record: Association | User | Qos) -> None:
        if isinstance(record, Association):
            self.associations[record.key] = self.after.associations[record.key] = record
        elif isinstance(record, User):
            self.users[record.name] = self.after.users[record.name] = record
        else:
            self.qos[record.name] = self.after.qos[record.name] = record

    def remove(self, record: Association | User | Qos) -> None:
        if isinstance(record, Association):
            self.associations[record.key] = None
            del self.after.associations[record.key]
        elif isinstance(record, User):
            self.users[record.name] = None
            del self.after.users[record.name]
        else:
            self.qos[record.name] = None
            del self.after.qos[record.name]

    def forget_usage(self, covers: Callable[[Route], bool]) -> None:
        self.forgotten = list(filter(covers, self.state.cluster.usage))

    def say(self, heading: str, items: list[str]) -> None:
        if items:
            self.report += [f" {heading}", *(f"  {item}" for item in items)]

    def account(self, name: str) -> Association:
        if found := self.after.associations.get((name, "", "")):
            return found
        raise ValueError(f"The account '{name[:80]}' doesn't exist: add it first")

    def existing_qos(self, name: str) -> Qos:
        if found := self.after.qos.get(name):
            return found
        valid = ",".join(self.after.qos)[:400]
        raise ValueError(f"You gave a bad qos '{name[:80]}'. Valid QOS's are {valid}")

    def refuse_if_used(self, uses: Callable[[Job], object]) -> None:
        """`uses` names whatever doomed thing the job needs, if it needs any."""
        for job in self.state.jobs.values():
            if needed := uses(job):
                raise ValueError(
                    f"{needed} is in use by job {job.id}, which names it and has not ended"
                )

    def events(self) -> Iterator[Event]:
        before = self.before
        change = AccountsChanged(
            tuple(a for k, a in self.associations.items() if a and a != before.associations.get(k)),
            tuple(u for name, u in self.users.items() if u and u != before.users.get(name)),
            tuple(q for name, q in self.qos.items() if q and q != before.qos.get(name)),
            tuple(key for key, each in self.associations.items() if each is None),
            tuple(name for name, each in self.users.items() if each is None),
            tuple(name for name, each in self.qos.items() if each is None),
        )
        if change != AccountsChanged():
            yield change
        if self.forgotten:
            yield UsageReset(tuple(self.forgotten))
