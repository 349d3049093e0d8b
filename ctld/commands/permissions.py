"""Who may do what. Every command and query asks this one table."""

import enum

from ctld.commands.registry import Caller, Refusal
from ctld.model.jobs import Job
from ctld.model.state import State

DENIED = "Access/permission denied"


class Role(enum.Enum):
    ANYONE = "any user"
    OWNER = "the job's owner"
    COORDINATOR = "a coordinator of the account"
    OPERATOR = "an operator"
    ADMINISTRATOR = "an administrator"


class Action(enum.Enum):
    VIEW = "see jobs, nodes and accounts"
    SUBMIT = "submit a job"
    CANCEL = "cancel or signal a job"
    HOLD = "hold or release a job"
    UPDATE = "change a job"
    REQUEUE = "requeue a job"
    SUSPEND = "suspend or resume a job"
    HOLD_FIRMLY = "place or lift an administrator's hold"
    FAVOUR = "raise a job's priority or time limit"
    REDIRECT = "change a job's files or mail"
    READ_SCRIPT = "read a job's script or environment"
    RUN_STEP = "run a step in a job"
    MANAGE_ASSOCIATIONS = "change accounts and their users"
    MANAGE_RESERVATIONS = "change reservations"
    MANAGE_QOS = "change a QOS"
    MANAGE_NODES = "change a node's state"
    MANAGE_PARTITIONS = "change partitions"
    MANAGE_HOSTS = "admit or revoke a host"
    GRANT_ADMIN = "grant an AdminLevel"
    RECONFIGURE = "reconfigure the cluster"
    KILL_ACTOR = "kill an actor"


_ADMINISTRATORS = (Role.ADMINISTRATOR,)
_OPERATORS = (Role.OPERATOR, *_ADMINISTRATORS)
_COORDINATORS = (Role.COORDINATOR, *_OPERATORS)
_OWNERS = (Role.OWNER, *_COORDINATORS)

ALLOWED: dict[Action, tuple[Role, ...]] = {
    Action.VIEW: (Role.ANYONE,),
    Action.SUBMIT: (Role.ANYONE,),
    Action.CANCEL: _OWNERS,
    Action.HOLD: _OWNERS,
    Action.UPDATE: _OWNERS,
    Action.REQUEUE: _OWNERS,
    Action.SUSPEND: _COORDINATORS,
    Action.HOLD_FIRMLY: _COORDINATORS,
    Action.FAVOUR: _OPERATORS,
    # Files are opened as the owner, so whoever names them writes with the owner's rights.
    Action.REDIRECT: (Role.OWNER,),
    Action.READ_SCRIPT: (Role.OWNER, Role.ADMINISTRATOR),
    Action.RUN_STEP: (Role.OWNER,),
    Action.MANAGE_ASSOCIATIONS: _COORDINATORS,
    Action.MANAGE_RESERVATIONS: _OPERATORS,
    Action.MANAGE_QOS: _ADMINISTRATORS,
    Action.MANAGE_NODES: _ADMINISTRATORS,
    Action.MANAGE_PARTITIONS: _ADMINISTRATORS,
    Action.MANAGE_HOSTS: _ADMINISTRATORS,
    Action.GRANT_ADMIN: _ADMINISTRATORS,
    Action.RECONFIGURE: _ADMINISTRATORS,
    Action.KILL_ACTOR: _ADMINISTRATORS,
}


def may(
    state: State, caller: Caller, action: Action, job: Job | None = None, account: str = ""
) -> bool:
    """Whether the caller may do this to the job, or within the account."""
    roles = ALLOWED[action]
    return Role.ANYONE in roles or any(_has_role(state, caller, r, job, account) for r in roles)


def require(
    state: State, caller: Caller, action: Action, job: Job | None = None, account: str = ""
) -> None:
    if not may(state, caller, action, job, account):
        raise denial(action, caller)


def denial(action: Action, caller: Caller) -> Refusal:
    *others, last = (role.value for role in ALLOWED[action])
    who = f"{', '.join(others)} or {last}" if others else last
    where = "" if caller.privileged else f" ({caller.host} did not join with --admin)"
    return Refusal(f"{DENIED}: only {who} may {action.value}{where}", "denied")


def _has_role(state: State, caller: Caller, role: Role, job: Job | None, account: str) -> bool:
    if role is Role.OWNER:
        return job is not None and job.spec.origin.uid == caller.uid
    if not caller.privileged:
        return False
    if role is Role.ADMINISTRATOR and caller.owns_cluster:
        return True
    accounts = state.cluster.accounts
    user = accounts.users.get(caller.user)
    if user is None:
        return False
    if role is Role.COORDINATOR:
        account = job.spec.terms.account if job else account
        above = accounts.lineage("", account, "") if account else []
        return any(each.account in user.coordinates for each in above)
    return user.admin_level == ("Operator" if role is Role.OPERATOR else "Administrator")
