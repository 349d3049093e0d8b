"""Inviting, admitting and revoking hosts. The server does the cryptography."""

import hmac

from ctld.commands.permissions import Action, require
from ctld.commands.registry import Context, Decision, Refusal, blob_digest, decides
from ctld.model import hosts
from ctld.model.hosts import HostRole
from ctld.model.keys.kinds import parse_name
from ctld.model.state import State
from protocol import hostlist
from protocol.codec import record

MAX_HOSTS_A_REQUEST = 10_000
MAX_NAME_BYTES = 64  # X.509's bound on a common name.
LONGEST_INVITATION_S = 7 * 86400


@record
class FoundAuthority:
    """The reply is the certificate and key in force, which are these if there were none."""

    certificate: bytes
    key: bytes


@record
class InviteHosts:
    invitations: tuple[tuple[str, bytes], ...]
    role: HostRole
    lifetime_s: int


@record
class JoinHost:
    """The reply is the host's role."""

    host: str
    digest: bytes


@record
class RevokeHosts:
    hosts: tuple[str, ...]


@decides(FoundAuthority)
def _found_authority(state: State, command: FoundAuthority, context: Context) -> Decision:
    if hosts.AUTHORITY in state.facts:
        certificate, key = state.facts[hosts.AUTHORITY]
        return Decision(reply=(certificate, context.history.blob(key)))
    digest = blob_digest(command.key)
    founded = hosts.AuthorityFounded(command.certificate, digest)
    return Decision([founded], (command.certificate, command.key), {digest: command.key})


@decides(InviteHosts)
def _invite_hosts(state: State, command: InviteHosts, context: Context) -> Decision:
    require(state, context.caller, Action.MANAGE_HOSTS)
    names = [name for name, _ in command.invitations]
    _check_names(names)
    if not 0 < command.lifetime_s <= LONGEST_INVITATION_S:
        raise Refusal("a token may last from one second to seven days")
    unknown = [name for name in names if name not in state.cluster.node_status]
    if unknown and command.role is HostRole.NODE:
        raise Refusal(
            f"the configuration has no node {hostlist.fold(unknown):.200}."
            " For a host that runs no jobs, give --login or --admin"
        )
    expires_at = context.now + command.lifetime_s
    return Decision([hosts.HostsInvited(command.invitations, command.role, expires_at)])


@decides(JoinHost)
def _join_host(state: State, command: JoinHost, context: Context) -> Decision:
    invitation = hosts.invitation(state, command.host)
    if not invitation or not hmac.compare_digest(invitation.digest, command.digest):
        raise Refusal("the token has been used, replaced or revoked, or has expired")
    if invitation.expires_at <= context.now:
        raise Refusal("the token has expired")
    return Decision([hosts.HostJoined(command.host)], invitation.role)


@decides(RevokeHosts)
def _revoke_hosts(state: State, command: RevokeHosts, context: Context) -> Decision:
    require(state, context.caller, Action.MANAGE_HOSTS)
    _check_names(list(command.hosts))
    unknown = [
        n for n in command.hosts if not (hosts.member(state, n) or hosts.invitation(state, n))
    ]
    if unknown:
        raise Refusal(f"no host has joined or been invited as {hostlist.fold(unknown):.200}")
    return Decision([hosts.HostsRevoked(command.hosts)])


def _check_names(names: list[str]) -> None:
    if not 0 < len(names) <= MAX_HOSTS_A_REQUEST:
        raise Refusal(f"name from 1 to {MAX_HOSTS_A_REQUEST} hosts")
    for name in names:
        try:
            if len(parse_name(name).encode()) > MAX_NAME_BYTES:
                raise ValueError(f"a certificate holds a name of {MAX_NAME_BYTES} bytes at most")
        except ValueError as error:
            raise Refusal(str(error)) from None
