"""The hosts that have joined or been invited, and the authority that signs their certificates."""

from enum import StrEnum
from typing import NamedTuple

from ctld.model.events import Event, changes_state
from protocol.codec import record
lazy from ctld.model.state import State

AUTHORITY = "authority"
INVITATIONS = "invitations"
MEMBERS = "members"


class HostRole(StrEnum):
    NODE = "node"
    LOGIN = "login"
    ADMIN = "admin"


class Invitation(NamedTuple):
    role: str
    digest: bytes
    """Of the token's secret, which the log never sees."""
    expires_at: float


class Member(NamedTuple):
    role: str
    digest: bytes
    """Its invitation's. Its certificates name this, so those of an earlier joining are void."""
    joined_at: float


@record
class AuthorityFounded(Event):
    certificate: bytes
    key: bytes  # The digest of a blob, so that no listing of events shows the key.


@record
class HostsInvited(Event):
    invitations: tuple[tuple[str, bytes], ...]  # Each host with its secret's digest.
    role: HostRole
    expires_at: float


@record
class HostJoined(Event):
    host: str


@record
class HostsRevoked(Event):
    hosts: tuple[str, ...]


def invitation(state: State, host: str) -> Invitation | None:
    found = state.facts.get(INVITATIONS, {}).get(host)
    return Invitation(*found) if found else None


def member(state: State, host: str) -> Member | None:
    found = state.facts.get(MEMBERS, {}).get(host)
    return Member(*found) if found else None


@changes_state(AuthorityFounded)
def _found(state: State, event: AuthorityFounded, at: float) -> None:
    state.facts[AUTHORITY] = event.certificate, event.key


@changes_state(HostsInvited)
def _invite(state: State, event: HostsInvited, at: float) -> None:
    earlier = state.facts.get(INVITATIONS, {}).items()
    state.facts[INVITATIONS] = {
        **{host: each for host, each in earlier if Invitation(*each).expires_at > at},
        **{
            host: (event.role.value, digest, event.expires_at) for host, digest in event.invitations
        },
    }


@changes_state(HostJoined)
def _join(state: State, event: HostJoined, at: float) -> None:
    role, digest, _ = state.facts[INVITATIONS][event.host]
    state.facts[MEMBERS] = state.facts.get(MEMBERS, {}) | {event.host: (role, digest, at)}
    _drop(state, INVITATIONS, (event.host,))


@changes_state(HostsRevoked)
def _revoke(state: State, event: HostsRevoked, at: float) -> None:
    _drop(state, MEMBERS, event.hosts)
    _drop(state, INVITATIONS, event.hosts)


def _drop(state: State, table: str, hosts: tuple[str, ...]) -> None:
    remaining = dict(state.facts.get(table, {}))
    for host in hosts:
        remaining.pop(host, None)
    state.facts[table] = remaining
