"""Which hosts belong to the cluster."""

from ctld.commands.registry import Refusal
from ctld.model import hosts
from ctld.queries.registry import View, answers
from protocol import hostlist
from protocol.codec import record


@record
class ListHosts:
    pass


@answers(ListHosts, "hosts")
def _list_hosts(view: View, query: ListHosts) -> list[dict[str, object]]:
    state = view.state
    names = state.facts.get(hosts.MEMBERS, {}).keys() | state.facts.get(hosts.INVITATIONS, {})
    listed: list[dict[str, object]] = []
    for name in sorted(names, key=hostlist.natural_key):
        if member := hosts.member(state, name):
            listed.append({"name": name, "role": member.role, "joined_at": member.joined_at})
        if (invited := hosts.invitation(state, name)) and invited.expires_at > view.now:
            listed.append({"name": name, "role": invited.role, "invited_until": invited.expires_at})
    return listed


@record
class CheckHost:
    host: str
    digest: bytes
    for_root: bool = False


@answers(CheckHost, "check_host")
def _check_host(view: View, query: CheckHost) -> bool:
    """Refuses a certificate that is void. If asked, tells whether a job of root's runs there."""
    state = view.state
    member = hosts.member(state, query.host)
    if member is None or member.digest != query.digest:
        raise Refusal(f"the certificate of {query.host:.80} has been revoked", "denied")
    if not query.for_root:
        return False
    runs = state.cluster.runs
    of_root = runs.keys() & state.by_user.get("root", {}).keys()
    return any(share.node == query.host for job in of_root for share in runs[job].shares)
