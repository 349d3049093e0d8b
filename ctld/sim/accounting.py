"""Accounts, QOS and limits for a simulation, from a file of sacctmgr commands."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import attrs

from ctld.commands.registry import Refusal
from ctld.commands.sacctmgr.command import Sacctmgr, read_script
from ctld.config.syntax import read_text
from ctld.model.accounts import ROOT, Accounts, AccountsChanged, Association, Qos, User
from ctld.model.config import Config, Configured
from ctld.model.jobs import Terms
from ctld.policy.routes import allowed_qos
from ctld.sim.store import Impose, Store
from ctld.sim.workload import Unusable


class Line(NamedTuple):
    where: str
    command: Sacctmgr


class Failed(NamedTuple):
    line: Line
    refusal: Refusal


def read_commands(path: Path | None) -> list[Line]:
    try:
        numbered = read_script(read_text(path)) if path else ()
        return [Line(f"{path}: line {number}", command) for number, command in numbered]
    except ValueError as error:
        raise Unusable(f"{path}: {error}") from None


def copy_of(accounts: Accounts) -> Accounts:
    return Accounts(dict(accounts.associations), dict(accounts.users), dict(accounts.qos))


class Edited(NamedTuple):
    accounts: Accounts
    failures: list[Failed]
    warnings: list[str]


def edited(accounts: Accounts, config: Config, lines: Iterable[Line]) -> Edited:
    store, failures, warnings = Store(1.0), [], []
    store.execute(Impose([Configured(config, config), difference(Accounts(), accounts)]))
    for line in lines:
        try:
            warnings += store.execute(line.command).reply["warnings"]
        except Refusal as refusal:
            failures.append(Failed(line, refusal))
    return Edited(store.state.cluster.accounts, failures, warnings)


def require_success(failures: Iterable[Failed]) -> None:
    """To add what is there already is no fault."""
    for line, refusal in failures:
        if not str(refusal).startswith("Nothing new added"):
            raise Unusable(f"{line.where}: {refusal}")


def difference(old: Accounts, new: Accounts) -> AccountsChanged:
    return AccountsChanged(
        tuple(each for key, each in new.associations.items() if old.associations.get(key) != each),
        tuple(each for key, each in new.users.items() if old.users.get(key) != each),
        tuple(each for key, each in new.qos.items() if old.qos.get(key) != each),
        tuple(key for key in old.associations if key not in new.associations),
        tuple(key for key in old.users if key not in new.users),
        tuple(key for key in old.qos if key not in new.qos),
    )


def enrolled(accounts: Accounts, jobs: Iterable[Terms]) -> Accounts:
    """With whatever else these jobs used, since they did run. It has one share and no limits."""
    accounts = copy_of(accounts)
    associations = accounts.associations
    for user, account, partitions, qos in dict.fromkeys(terms[:4] for terms in jobs):
        known = accounts.users.setdefault(user, User(user, account or ROOT))
        account, partition = account or known.default_account, next(iter(partitions), "")
        associations.setdefault((account, "", ""), Association(account, parent=ROOT))
        own = accounts.association(user, account, partition) or Association(account, user)
        associations[own.key] = own
        for name in qos:
            accounts.qos.setdefault(name, Qos(name))
            if name not in (allowed := allowed_qos(accounts, user, account, partition)):
                own = associations[own.key] = attrs.evolve(own, qos=(*sorted(allowed), name))
    return accounts
