"""How far a host is believed when it says who is calling.

Whoever is root on a host holds its key. So unless it joined with --admin, it must not reach root's
rights elsewhere: by a privileged request, or by a job that runs as root or in any group.
"""

import os

from ctld.agent.remote.certificates import Holder
from ctld.commands.registry import Caller, Refusal
from ctld.model.hosts import HostRole
from ctld.server.clients import Onlooker, identify

_MAX_ID = 2**32 - 2
_UNKNOWN_HERE = (
    "the controller does not know uid {uid} as a member of group {gid}. Users and groups must be"
    " the same on every host"
)
_ROOT = (
    "root on {host} may only look, since that host did not join with --admin. Act as another"
    " user, or on the controller's host"
)


def vouched_for(holder: Holder, uid: int, gid: int, runs_job_of_root: bool) -> Caller | Onlooker:
    """Names and groups come from the controller's own databases, never from the host."""
    if not (0 <= uid <= _MAX_ID and 0 <= gid <= _MAX_ID):
        raise Refusal("malformed request: no such uid or gid", "malformed")
    caller, own_gids = identify(uid, gid)
    caller = caller._replace(host=holder.host)
    if holder.role == HostRole.ADMIN:
        return caller
    caller = caller._replace(owns_cluster=False, privileged=False)
    if uid == 0 and not runs_job_of_root:
        return Onlooker(caller, _ROOT.format(host=holder.host))
    if gid not in own_gids and os.geteuid() == 0:
        return Onlooker(caller, _UNKNOWN_HERE.format(uid=uid, gid=gid))
    return caller
