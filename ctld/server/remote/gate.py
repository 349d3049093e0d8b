"""One TLS connection: who is at the other end, what they have come for, and whether they may."""

import socket
from collections.abc import Iterable
from contextlib import suppress

import structlog
import trio
from cryptography import x509

from ctld.actors.messages import Perform
from ctld.actors.node_manager import Arrival
from ctld.actors.post import JOB_STORE
from ctld.actors.replica import perform
from ctld.actors.world import World
from ctld.agent import link
from ctld.agent.remote import certificates, greetings, tokens
from ctld.agent.remote.certificates import Holder
from ctld.commands.hosts import FoundAuthority, JoinHost
from ctld.commands.registry import SYSTEM, Refusal
from ctld.config.load import host_name
from ctld.model.config import Config
from ctld.model.hosts import HostRole
from ctld.queries.asking import accepted, refused
from ctld.server.clients import Door
from ctld.server.inquiry import inquire
from ctld.server.remote import authority
from ctld.server.remote.vouching import vouched_for
from protocol import codec, framing
from protocol.addresses import Address, parse_address

log = structlog.get_logger()

MAX_STRANGERS = 4096
"""Connections that have yet to show a certificate. One more displaces the oldest."""
_COMPLAINT_PAUSE_S = 1.0
_KEEPALIVE_IDLE_S = 60

Stream = trio.SSLStream[trio.SocketStream]


class Gate:
    def __init__(
        self,
        world: World,
        door: Door,
        arrive: trio.abc.SendChannel[Arrival],
        signer: authority.Authority,
    ) -> None:
        self.authority = signer
        self.controllers: list[str] = []
        self._lifetime_s = 0
        self._world, self._door, self._arrive = world, door, arrive
        self._context = signer.server_context(world.now())
        self._strangers: dict[trio.CancelScope, None] = {}
        self._admitted: dict[str, dict[trio.CancelScope, Holder]] = {}
        self._quiet_until = trio.current_time()

    @classmethod
    async def open(cls, world: World, door: Door, arrive: trio.abc.SendChannel[Arrival]) -> Gate:
        """The authority is in the log, so standbys and backups have it too."""
        performed = await perform(world, FoundAuthority(*authority.found(world.now())))
        return cls(world, door, arrive, authority.Authority(*performed.reply))

    def configure(self, config: Config) -> None:
        listen = parse_address(config.agent_listen)
        own_name = host_name() if listen.host in ("", "0.0.0.0", "::") else listen.host
        self.controllers = [
            str(Address(h, listen.port)) for h in config.controller_hosts or [own_name]
        ]
        self._lifetime_s = config.certificate_lifetime_s

    def cut_off(self, hosts: Iterable[str], but: Holder | None = None) -> None:
        for host in hosts:
            for scope, holder in self._admitted.get(host, {}).items():
                if holder != but:
                    scope.cancel()

    def cut_off_all(self) -> None:
        self.cut_off(self._admitted)

    async def serve(self, tcp: trio.SocketStream) -> None:
        stream = trio.SSLStream(tcp, self._context, server_side=True)
        peer = ""
        try:
            peer = tcp.socket.getpeername()[0]
            # A relayed client may wait for days in silence, and its host may die meanwhile.
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_IDLE_S)
            try:
                await self._converse(stream)
            except Refusal as refusal:
                self._complain(peer, str(refusal))
                await _say_last(stream, refused(refusal))
        except (OSError, framing.FrameError, trio.BrokenResourceError) as error:
            self._complain(peer, link.cause_of(error))
        except Exception:  # One host's trouble must not reach the others.
            log.exception("a host's connection failed", peer=peer)
        finally:
            # An SSLStream refers to itself, and the collector never looks again at what it has
            # once found alive (see `process.tune`), so each connection would stay for ever.
            # Once it is closed, nothing reads that reference, even in the node manager.
            await trio.aclose_forcefully(stream)
            vars(stream).pop("_handshook", None)

    async def _converse(self, stream: Stream) -> None:
        if (greeting := await self._hear_greeting(stream)) is None:
            return
        if isinstance(greeting, greetings.ShowAuthority):
            await _say_last(stream, accepted(self.authority.certificate))
        elif isinstance(greeting, greetings.Join):
            await _say_last(stream, accepted(await self._join(greeting)))
        elif certificate := stream.getpeercert(binary_form=True):
            holder = certificates.holder_of(x509.load_der_x509_certificate(certificate))
            # Listed before it is checked, so that no revocation can fall between the two.
            with trio.CancelScope() as scope:
                self._admitted.setdefault(holder.host, {})[scope] = holder
                try:
                    await self._serve_member(stream, holder, greeting)
                finally:
                    del self._admitted[holder.host][scope]
        else:
            raise Refusal("a certificate is needed: join the cluster first", "denied")

    async def _hear_greeting(self, stream: Stream) -> greetings.Greeting | None:
        if len(self._strangers) >= MAX_STRANGERS:
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            oldest.cancel()
        with trio.move_on_after(greetings.PATIENCE_S) as scope:
            self._strangers[scope] = None
            try:
                body = await greetings.receive(stream)
                greeting: greetings.Greeting = codec.decode_checked(body, greetings.Greeting)
                return greeting
            except codec.Malformed:
                raise Refusal("malformed greeting", "malformed") from None
            finally:
                self._strangers.pop(scope, None)
        return None

    async def _join(self, request: greetings.Join) -> bytes:
        key, digest = _public_key(request.public_key), tokens.digest(request.secret)
        request_id = tokens.digest(request.secret + request.public_key)
        command = Perform(codec.encode(JoinHost(request.host, digest)), SYSTEM, request_id)
        performed = codec.decode(await self._world.post.ask(JOB_STORE, command))
        if performed.refusal:
            raise Refusal(performed.refusal, "denied")
        holder = Holder(request.host, performed.reply, digest)
        await self._check(holder)  # A request that is repeated may have been overtaken.
        self.cut_off([holder.host], but=holder)
        log.info("a host has joined", host=holder.host, role=holder.role)
        return self.authority.certify(holder, key, self._world.now(), self._lifetime_s)

    async def _serve_member(
        self,
        stream: Stream,
        holder: Holder,
        greeting: greetings.Renew | greetings.Serve | greetings.Vouch,
    ) -> None:
        is_node = holder.role == HostRole.NODE
        for_root = is_node and isinstance(greeting, greetings.Vouch) and greeting.uid == 0
        runs_job_of_root = await self._check(holder, for_root)
        match greeting:
            case greetings.Vouch(uid, gid):
                await self._door.serve(stream, vouched_for(holder, uid, gid, runs_job_of_root))
            case greetings.Renew(public_key):
                key, now = _public_key(public_key), self._world.now()
                await _say_last(
                    stream, accepted(self.authority.certify(holder, key, now, self._lifetime_s))
                )
            case greetings.Serve():
                await stream.send_all(framing.frame(accepted(self.controllers)))
                await self._hand_to_node_manager(stream, holder.host, is_node)

    async def _check(self, holder: Holder, for_root: bool = False) -> bool:
        return bool(
            await inquire(
                self._world, "check_host", host=holder.host, digest=holder.digest, for_root=for_root
            )
        )

    async def _hand_to_node_manager(self, stream: Stream, host: str, is_node: bool) -> None:
        closed, nodes = trio.Event(), frozenset([host] if is_node else [])
        hurried = len(self.controllers) > 1
        await self._arrive.send(
            Arrival(stream, nodes, on_closed=closed.set, hurried=hurried, host=host)
        )
        try:
            await closed.wait()
        finally:  # If the host is revoked, this is how the node manager finds out.
            await trio.aclose_forcefully(stream)
            with trio.CancelScope(shield=True):
                await closed.wait()

    def _complain(self, peer: str, cause: str) -> None:
        """Anyone can connect, so they must not be able to fill the diagnostics."""
        self._world.count("hosts_refused")
        if trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _COMPLAINT_PAUSE_S
            log.warning("a connection was refused", peer=peer, cause=cause)


def _public_key(data: bytes) -> certificates.PublicKey:
    try:
        return certificates.parse_public_key(data)
    except ValueError:
        raise Refusal("malformed request: the key is not a P-256 point", "malformed") from None


async def _say_last(stream: Stream, reply: bytes) -> None:
    """Wait for the other side to close, since closing on unread bytes may destroy the reply."""
    with trio.move_on_after(greetings.PATIENCE_S), suppress(trio.BrokenResourceError):
        await stream.send_all(framing.frame(reply))
        async for _ in stream:
            pass
