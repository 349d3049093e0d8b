"""Adding, changing and removing accounts, users and coordinators."""

import itertools

import attrs

from ctld.commands.sacctmgr.draft import Draft
from ctld.commands.sacctmgr.selection import Lists, select, with_subaccounts
from ctld.commands.sacctmgr.settings import (
    ACCOUNT_SETTERS,
    ASSOCIATION_SETTERS,
    USER_SETTERS,
    apply_terms,
    take_usage_reset,
)
from ctld.commands.sacctmgr.syntax import MAX_NAMES, Term, look_up
from ctld.model.accounts import ROOT, Association, User
from ctld.model.jobs import Job
from ctld.model.keys.kinds import parse_name
from ctld.model.keys.lists import is_relative
from ctld.policy.fair_share import key_of
from protocol.values import spelled_out


def add_accounts(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    added = []
    for name in map(parse_name, _named(lists, "account")):
        if (name, "", "") not in draft.after.associations:
            blank = Association(name, parent=ROOT, description=name)
            placed = apply_terms(blank, terms, ACCOUNT_SETTERS)
            account = _changed(draft, attrs.evolve(blank, parent=placed.parent), terms)
            organization = name if account.parent == ROOT else account.parent
            draft.put(attrs.evolve(account, organization=account.organization or organization))
            added.append(name)
    draft.say("Adding Account(s)", added)


def modify_accounts(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    terms, resets_usage = take_usage_reset(terms)
    chosen = [each for each in select(draft.after, lists) if not each.user]
    edits = [term for term in terms if _edits_qos(term)]
    for account in chosen:
        draft.put(_changed(draft, draft.account(account.account), terms))
    covered = with_subaccounts(draft.after, (each.account for each in chosen))
    # Those with a list of their own inherit nothing, so they are edited too.
    for each in select(draft.after, {"account": list(covered)}) if edits else ():
        if each.qos is not None:
            draft.put(_changed(draft, each, edits))
    if resets_usage:
        draft.forget_usage(lambda route: (route.account or ROOT) in covered)
    draft.say("Modified account associations...", _labels(draft, chosen))


def delete_accounts(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    names = {each.account for each in select(draft.after, lists) if not each.user}
    if ROOT in names:
        raise ValueError("You are not allowed to remove the root account")
    for each in draft.after.associations.values():
        if each.parent in names and each.account not in names:
            raise ValueError(
                f"Account {each.parent} is in use as the parent of {each.account}:"
                " delete or move that first"
            )
    for reservation in draft.state.cluster.reservations.values():
        if used := names.intersection(reservation.accounts):
            raise ValueError(f"Account {min(used)} is in use by reservation {reservation.name}")
    draft.refuse_if_used(lambda job: _account(job) in names and f"Account {_account(job)}")
    draft.say("Deleting accounts...", sorted(names))
    _remove(draft, select(draft.after, {"account": list(names)}))
    for user in list(draft.after.users.values()):
        if names.intersection(user.coordinates):
            kept = tuple(name for name in user.coordinates if name not in names)
            draft.put(attrs.evolve(user, coordinates=kept))


def add_users(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    own, shared = _split_user_terms(terms)
    names = list(map(parse_name, _named(lists, "user")))
    default = apply_terms(User("", ""), own, USER_SETTERS).default_account
    accounts = lists.get("account") or ([default] if default else _named(lists, "account"))
    partitions = list(map(parse_name, lists.get("partition", ()))) or [""]
    if len(names) * len(accounts) * len(partitions) > MAX_NAMES:
        raise ValueError(f"One command may add at most {MAX_NAMES} associations")
    added = [
        _changed(draft, Association(*key), shared)
        for key in itertools.product(accounts, names, partitions)
        if key not in draft.after.associations
    ]
    for association in added:
        draft.put(association)
    for name in dict.fromkeys(each.user for each in added):
        user = draft.after.users.get(name) or User(name, accounts[0])
        draft.put(apply_terms(user, own, USER_SETTERS))
    draft.say("Adding User(s)", [name for name in draft.users if name not in draft.before.users])
    draft.say("Associations =", _labels(draft, added))


def modify_users(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    terms, resets_usage = take_usage_reset(terms)
    own, shared = _split_user_terms(terms)
    chosen = [each for each in select(draft.after, lists) if each.user]
    for name in sorted(set(lists.get("user", ())) - draft.after.users.keys()):
        raise ValueError(
            f"Nothing modified: there is no user '{name[:80]}' yet."
            f" Begin with: sacctmgr add user {name[:80]} account={ROOT}"
        )
    if own:
        names = list(dict.fromkeys(each.user for each in chosen))
        for name in names:
            draft.put(apply_terms(draft.after.users[name], own, USER_SETTERS))
        draft.say("Modified users...", names)
    if resets_usage:
        keys = {each.key for each in chosen}
        draft.forget_usage(lambda route: key_of(draft.after, route) in keys)
    if shared or resets_usage:
        for association in chosen:
            draft.put(_changed(draft, association, shared))
        draft.say("Modified user associations...", _labels(draft, chosen))


def delete_users(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    chosen = [each for each in select(draft.after, lists) if each.user]
    keys = {each.key for each in chosen}
    if (ROOT, ROOT, "") in keys:
        raise ValueError("You are not allowed to remove the user root from the root account")

    def needed(job: Job) -> str:
        user, account, partitions = job.spec.terms[:3]
        own = (draft.after.association(user, account, each) for each in partitions)
        is_doomed = any(each and each.key in keys for each in own)
        return f"User {user} in account {account}" if is_doomed else ""

    draft.refuse_if_used(needed)
    draft.say("Deleting user associations...", _labels(draft, chosen))
    _remove(draft, chosen)


def add_coordinators(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    for term in terms:
        raise ValueError(f"Unknown option '{term.key[:80]}': give Account= and Names=")
    accounts = [draft.account(name).account for name in _named(lists, "account")]
    for user in _existing_users(draft, lists):
        draft.put(attrs.evolve(user, coordinates=tuple(sorted({*user.coordinates, *accounts}))))
    draft.say("Adding Coordinator User(s)", lists["user"])
    draft.say("To Account(s) and all sub-accounts", accounts)


def delete_coordinators(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    removed = []
    for user in _existing_users(draft, lists) if "user" in lists else draft.before.users.values():
        lost = set(user.coordinates).intersection(lists.get("account", user.coordinates))
        if lost:
            draft.put(attrs.evolve(user, coordinates=tuple(sorted({*user.coordinates} - lost))))
            removed += [f"U = {user.name:<9} A = {account}" for account in sorted(lost)]
    draft.say("Removed Coordinators (sub accounts not listed)...", removed)


def _named(lists: Lists, kind: str) -> list[str]:
    if not lists.get(kind):
        raise ValueError(f"Need the name of the {kind}: give {kind}=NAME")
    return lists[kind]


def _existing_users(draft: Draft, lists: Lists) -> list[User]:
    for name in _named(lists, "user"):
        if name not in draft.after.users:
            raise ValueError(f"The user '{name[:80]}' doesn't exist: add it first")
    return [draft.after.users[name] for name in lists["user"]]


def _account(job: Job) -> str:
    return job.spec.terms.account


def _split_user_terms(terms: list[Term]) -> tuple[list[Term], list[Term]]:
    """Those that change the user, and those that change their associations."""
    for term in terms:
        look_up(term.key, USER_SETTERS | ASSOCIATION_SETTERS, "option")
    own = [term for term in terms if spelled_out(term.key, USER_SETTERS)]
    return own, [term for term in terms if term not in own]


def _edits_qos(term: Term) -> bool:
    return bool(spelled_out(term.key, ["QOSLevel"])) and is_relative(term.sign, term.value)


def _changed(draft: Draft, association: Association, terms: list[Term]) -> Association:
    if association.key != (ROOT, "", ""):
        draft.account(association.parent or association.account)
    if any(map(_edits_qos, terms)):
        association = attrs.evolve(association, qos=draft.after.inherited(association).qos)
    setters = ASSOCIATION_SETTERS if association.user else ACCOUNT_SETTERS
    changed = apply_terms(association, terms, setters)
    if changed.parent != association.parent:
        above = draft.after.lineage("", draft.account(changed.parent).account, "")
        if any(each.account == changed.account for each in above):
            raise ValueError(f"Account {changed.account} cannot be moved under itself")
    return changed


def _remove(draft: Draft, associations: list[Association]) -> None:
    """A user goes with their last association."""
    for association in associations:
        draft.remove(association)
    left = {each.user for each in draft.after.associations.values()}
    gone = sorted({each.user for each in associations if each.user} - left)
    for name in gone:
        draft.remove(draft.after.users[name])
    draft.say("Deleting users (No Associations)...", gone)


def _labels(draft: Draft, associations: list[Association]) -> list[str]:
    cluster = draft.state.cluster.config.cluster_name
    return [
        (
            f"C = {cluster:<10} A = {each.account:<20}"
            + (f" U = {each.user:<9}" if each.user else "")
            + (f" P = {each.partition}" if each.partition else "")
        ).rstrip()
        for each in associations
    ]
