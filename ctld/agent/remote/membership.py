"""A host's side of belonging to a cluster: joining, dialling, and renewing its certificate."""

import time
from collections.abc import Sequence
from contextlib import suppress

import structlog
import trio

from ctld.agent.remote import certificates, dialling, greetings, tokens
from ctld.agent.remote.identity import Identity, Keyring
from protocol.addresses import Address, parse_address

log = structlog.get_logger()

_JOIN_TRIES = 3
_JOIN_PAUSE_S = 1.0
_RENEWAL_PAUSE_S = 0.5, 600.0
_LONGEST_SLEEP_S = 3600.0  # Expiry is in wall time, which can be stepped.


async def join(token: tokens.Token) -> tuple[Identity, list[Address]]:
    """Raises ConnectionError. The secret goes only to a controller of the token's own authority."""
    controllers = [parse_address(each) for each in token.controllers]
    trusting = certificates.client_context(None)
    authority = await dialling.ask_leader(controllers, trusting, greetings.ShowAuthority())
    if not isinstance(authority, bytes) or tokens.digest(authority) != token.authority:
        raise ConnectionError("the controller that answered is not the one that issued the token")
    key, context = certificates.new_key(), certificates.client_context(authority)
    request = greetings.Join(token.host, token.secret, certificates.public_bytes(key))
    tries = 1
    while True:
        try:
            certificate = await dialling.ask_leader(controllers, context, request)
            return Identity.of(key, certificate, authority), controllers
        except ConnectionError as error:
            # If only the answer was lost, the token is spent, but the same key may ask again.
            if isinstance(error, greetings.Refused) or tries == _JOIN_TRIES:
                raise
        tries += 1
        await trio.sleep(_JOIN_PAUSE_S)


class Membership:
    def __init__(
        self, keyring: Keyring, identity: Identity, controllers: Sequence[Address]
    ) -> None:
        self.identity = identity
        self.denial = ""
        """Why the host is shut out, if it is. A restored backup may yet let it in again."""
        self._keyring = keyring
        self._controllers = list(controllers)
        self._leader = controllers[0]

    async def connect(self) -> trio.abc.Stream:
        """A stream for the agent's link. Raises ConnectionError."""
        try:
            if self.identity.has_expired:
                raise greetings.Denied("this host's certificate has expired")
            self._leader, stream, listed = await dialling.greet_leader(
                self._controllers, self.identity.context, greetings.Serve()
            )
        except greetings.Denied as error:
            self.denial = f"{error}: join again, with a new token from 'ctld token'"
            raise greetings.Denied(self.denial) from None
        self.denial = ""
        # The address that has just worked stays, since it may be a name that only this host uses.
        controllers = list(dict.fromkeys([*map(parse_address, listed), self._leader]))
        if controllers != self._controllers:
            self._controllers = controllers
            with suppress(OSError):  # A full disk must not keep the agent away.
                self._keyring.keep_controllers(controllers)
        return stream

    async def vouch(self, uid: int, gid: int) -> trio.abc.Stream:
        """A stream to the last leader found, on which a client speaks as this user."""
        stream = await dialling.open_tls(self._leader, self.identity.context)
        try:
            await greetings.send(stream, greetings.Vouch(uid, gid))
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return stream

    async def keep_renewed(self) -> None:
        while not self.identity.has_expired:
            if (due_in_s := self.identity.renew_at - time.time()) > 0:
                await trio.sleep(min(due_in_s, _LONGEST_SLEEP_S))
                continue
            try:
                await self._renew()
            except OSError as error:
                log.warning("the certificate could not be renewed", cause=str(error))
            shortest_s, longest_s = _RENEWAL_PAUSE_S
            if self.identity.renew_at < time.time():
                tenth_s = (self.identity.expires_at - time.time()) / 10
                await trio.sleep(min(max(tenth_s, shortest_s), longest_s))

    async def _renew(self) -> None:
        key, old = certificates.new_key(), self.identity
        request = greetings.Renew(certificates.public_bytes(key))
        certificate = await dialling.ask_leader(self._controllers, old.context, request)
        renewed = Identity.of(key, certificate, old.authority)
        self._keyring.keep_identity(renewed)
        self.identity = renewed
        log.info("the certificate was renewed", until=time.ctime(renewed.expires_at))
