"""What must hold of a finished draft, and who may commit it."""

import graphlib

from ctld.commands.permissions import Action, may, require
from ctld.commands.registry import Caller, Refusal
from ctld.commands.sacctmgr.draft import Draft
from ctld.commands.sacctmgr.selection import tres_names
from ctld.model.accounts import ROOT, Accounts, Association, Qos, User

MAX_ACCOUNT_DEPTH = 64


def check_consistent(draft: Draft) -> None:
    """Raises ValueError."""
    for association in filter(None, draft.associations.values()):
        _check_association(draft, association)
    _check_default_qos(draft)
    _check_default_accounts(draft)
    if draft.qos:
        _check_preemption(draft)


def _check_association(draft: Draft, association: Association) -> None:
    for name in association.qos or ():
        draft.existing_qos(name)
    if len(draft.after.above(association)) > MAX_ACCOUNT_DEPTH:
        raise ValueError(f"Accounts may be nested at most {MAX_ACCOUNT_DEPTH} deep")
    if draft.after.inherited(association).qos is None:
        raise ValueError(f"The account {ROOT} needs a list of QOS, since it inherits none")


def _check_default_qos(draft: Draft) -> None:
    """A change to an account's list may take the default from anyone below it."""
    for key, each in draft.after.associations.items():
        old = draft.before.associations.get(key)
        was_sound = old is None or _has_default_qos(draft.before, old)
        if (was_sound or key in draft.associations) and not _has_default_qos(draft.after, each):
            raise ValueError(
                f"{each.user or each.account} would have no access to its default QOS"
                f" '{each.default_qos:.80}': give it that QOS, or another DefaultQOS"
            )


def _has_default_qos(accounts: Accounts, association: Association) -> bool:
    if not association.default_qos:
        return True
    lists = (each.qos for each in (association, *accounts.above(association)))
    return association.default_qos in next((qos for qos in lists if qos is not None), ())


def _check_default_accounts(draft: Draft) -> None:
    places = {key[:2] for key in draft.after.associations}
    names = {user for _, user, _ in draft.associations} | draft.users.keys()
    for user in (draft.after.users[name] for name in sorted(names & draft.after.users.keys())):
        if (user.default_account, user.name) not in places:
            raise ValueError(
                f"User {user.name} would not be in their default account '{user.default_account}':"
                " set DefaultAccount to one that they stay in"
            )


def _check_preemption(draft: Draft) -> None:
    victims = {
        qos.name: [draft.existing_qos(name).name for name in qos.preempts]
        for qos in draft.after.qos.values()
    }
    try:
        graphlib.TopologicalSorter(victims).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"Preempt would form a loop: {', '.join(error.args[1])}") from None


def unknown_resources(draft: Draft) -> list[str]:
    """Warnings, not refusals: a limit may be set ahead of the nodes that it is for."""
    touched = filter(None, (*draft.associations.values(), *draft.qos.values()))
    limited = {tres for each in touched for _, tres, _ in each.limits if "/" in tres}
    known = set(tres_names(draft.state.cluster))
    return [
        f"The cluster has no {name}, so its limit binds nothing" for name in sorted(limited - known)
    ]


def unweighted_priorities(draft: Draft) -> list[str]:
    """A warning for each kind of priority that the command sets and that no factor weighs."""
    settings, before, blank = draft.state.cluster.config.priority, draft.before, Association("")
    found = {}
    for key, new in draft.associations.items():
        old = before.associations.get(key, blank)
        if new and new.priority and new.priority != old.priority:
            found["PriorityWeightAssoc"] = settings.weight_assoc, "an association's Priority"
        if new and new.shares not in (blank.shares, old.shares):
            found["PriorityWeightFairshare"] = settings.weight_fair_share, "Fairshare"
    for name, qos in draft.qos.items():
        if qos and qos.priority not in (0, before.qos.get(name, Qos(name)).priority):
            found["PriorityWeightQOS"] = settings.weight_qos, "a QOS's Priority"
    return [
        f"{f'{key} is 0' if settings.multifactor else 'PriorityType is priority/basic'},"
        f" so {what} moves no job up the queue"
        for key, (weight, what) in found.items()
        if not (settings.multifactor and weight)
    ]


def check_allowed(draft: Draft, caller: Caller) -> None:
    """A coordinator rules below their account, and can hand out no more than it has."""
    state = draft.state
    if draft.qos:
        require(state, caller, Action.MANAGE_QOS)
    joining = {user for _, user, _ in draft.associations}
    for name, user in draft.users.items():
        _check_user_change(draft, caller, draft.before.users.get(name), user, name in joining)
    if may(state, caller, Action.MANAGE_ASSOCIATIONS):
        return
    if draft.forgotten is not None:
        raise Refusal("Access/permission denied: only an operator may reset usage", "denied")
    for key, new in draft.associations.items():
        old = draft.before.associations.get(key)
        for each in filter(None, (old, new)):
            nearest = each.account if each.user else each.parent
            require(state, caller, Action.MANAGE_ASSOCIATIONS, account=nearest)
        if new and (excess := _excess(draft, old, new)):
            raise Refusal(
                f"Access/permission denied: a coordinator cannot give more {excess} than the"
                " account has",
                "denied",
            )


def _check_user_change(
    draft: Draft, caller: Caller, old: User | None, new: User | None, is_joining: bool
) -> None:
    was, now = (each or User("", "") for each in (old, new))
    if was.admin_level != now.admin_level:
        require(draft.state, caller, Action.GRANT_ADMIN)
    accounts = set(was.coordinates) ^ set(now.coordinates)
    if old and new and not accounts and old.name != caller.user:
        accounts = set() if is_joining and old == new else {old.default_account}
    for account in accounts:
        require(draft.state, caller, Action.MANAGE_ASSOCIATIONS, account=account)


def _excess(draft: Draft, old: Association | None, new: Association) -> str:
    ceiling = draft.after.inherited(draft.after.above(new)[0])
    old = old or Association("")
    if set(new.qos or ()) - {*(ceiling.qos or ()), *(old.qos or ())}:
        return "QOS"
    if new.priority != old.priority and (new.priority or 0) > (ceiling.priority or 0):
        return "Priority"
    caps = {(name, tres): value for name, tres, value in ceiling.limits}
    raised = set(new.limits) - set(old.limits)
    return next((name for name, tres, value in raised if value > caps.get((name, tres), value)), "")
