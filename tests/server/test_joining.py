"""Tokens and certificates, against a real controller on loopback."""

import json
import socket
import ssl
import stat
import time

import pytest
import trio

from ctld.agent import messages
from ctld.agent.remote import certificates, dialling, greetings, membership, tokens
from ctld.agent.remote.identity import Identity
from ctld.server.remote import authority
from protocol import codec, framing
from protocol.addresses import Address
from tests.harness import PATIENCE_S, wait_until
from tests.hosts import token_for

RENEW = greetings.Renew(certificates.public_bytes(certificates.new_key()))


@pytest.fixture(scope="module")
def node(site):
    return site.join("n1", then="--join-only")


def join(token):
    return trio.run(membership.join, token)[0]


def invite(site, name, options=""):
    return tokens.parse_token(token_for(site.head, name, options))


def ask(site, context, greeting):
    return trio.run(dialling.ask_leader, [Address("127.0.0.1", site.port)], context, greeting)


def test_a_token_works_once_even_across_a_crash(site):
    token = invite(site, "n2")
    assert join(token).holder[:2] == ("n2", "node")
    site.head.kill()
    site.head.restart()
    with pytest.raises(greetings.Refused, match="has been used"):
        join(token)


def test_a_join_whose_answer_was_lost_may_be_repeated_with_the_same_key(site, node):
    token, context = invite(site, "n2"), certificates.client_context(node.identity.authority)
    request = greetings.Join("n2", token.secret, RENEW.public_key)
    assert all(b"CERTIFICATE" in ask(site, context, request) for _ in range(2))


def test_a_token_is_bound_to_its_host_and_its_cluster_and_survives_failed_tries(site, node):
    token = invite(site, "n2")
    for wrong in token._replace(host="n3"), token._replace(secret=b"guess"):
        with pytest.raises(greetings.Refused):
            join(wrong)
    with pytest.raises(ConnectionError, match="not the one that issued"):
        join(token._replace(authority=b"another's"))
    with pytest.raises(greetings.Refused, match="P-256"):
        node.greet(greetings.Join("n2", token.secret, b"no key"))
    assert join(token).holder.host == "n2"


def test_tokens_and_certificates_expire_unless_renewed(site):
    token = invite(site, "n3", "--lifetime 0:01")
    site.head.reconfigure(site.config + "CertificateLifetime=0:02")
    identity = join(invite(site, "n2"))
    site.head.reconfigure(site.config)
    wait_until(lambda: time.time() > identity.expires_at + 1)
    with pytest.raises(ConnectionError):
        ask(site, identity.context, RENEW)
    with pytest.raises(greetings.Refused, match="expired"):
        join(token)


def test_joining_again_voids_the_earlier_certificate(site):
    first, second = join(invite(site, "n2")), join(invite(site, "n2"))
    assert ask(site, second.context, RENEW)
    with pytest.raises(greetings.Refused, match="revoked"):
        ask(site, first.context, RENEW)


@pytest.mark.parametrize("greeting", [greetings.Serve(), greetings.Vouch(0, 0), RENEW])
def test_without_a_certificate_a_host_can_only_join(node, greeting):
    with pytest.raises(greetings.Refused, match="certificate is needed"):
        node.greet(greeting, with_certificate=False)


def test_a_certificate_of_another_authority_is_refused(site, node):
    other, key = authority.Authority(*authority.found(time.time())), certificates.new_key()
    forged = other.certify(node.identity.holder, key.public_key(), time.time(), 1000)
    with pytest.raises(ConnectionError) as failure:
        ask(site, Identity.of(key, forged, node.identity.authority).context, RENEW)
    assert not isinstance(failure.value, greetings.Refused)


async def test_a_host_cannot_pose_as_a_controller(nursery):
    signer, key = authority.Authority(*authority.found(time.time())), certificates.new_key()
    holder = certificates.Holder(certificates.CONTROLLER_NAME, "admin", b"1")
    own = certificates.key_pem(key) + signer.certify(holder, key.public_key(), time.time(), 1000)
    context = certificates.server_context(signer.certificate, own)
    (listener,) = await trio.open_ssl_over_tcp_listeners(0, context, host="127.0.0.1")

    async def impostor(stream):
        with pytest.raises(trio.BrokenResourceError):
            await stream.do_handshake()

    nursery.start_soon(trio.serve_listeners, impostor, [listener])
    address = Address(*listener.transport_listener.socket.getsockname())
    with pytest.raises(ConnectionError, match="purpose"):
        await dialling.ask_leader([address], certificates.client_context(signer.certificate), RENEW)


def test_a_certificate_speaks_only_for_its_own_node(site, node):
    assert node.claim_nodes("n1", "n2") == messages.Rejected(
        "this connection may not speak for node 'n2'"
    )
    named_like_a_node = site.join("n3", "--admin", "--join-only")
    assert isinstance(named_like_a_node.claim_nodes("n3"), messages.Rejected)


@pytest.mark.parametrize(
    "sent",
    [b"\xff" * 64, framing.frame(b"\xc1"), framing.frame(codec.encode(("Vouch", "root", 0)))],
)
def test_a_malformed_greeting_harms_nobody(site, node, sent):
    for context in None, node.identity.context:
        with socket.create_connection(("127.0.0.1", site.port), PATIENCE_S) as tcp:
            name = certificates.CONTROLLER_NAME
            with context.wrap_socket(tcp, server_hostname=name) if context else tcp as stream:
                stream.sendall(sent)
                try:
                    answer = stream.recv(1000)
                except ConnectionResetError, ssl.SSLError:
                    answer = b""
        assert not answer or b"malformed" in answer
    assert node.greet(RENEW)
    assert "Traceback" not in site.head.diagnostics


def test_secrets_stay_private(site, node):
    assert stat.S_IMODE((node.state_dir / "identity.pem").stat().st_mode) == 0o600
    events = site.head.run("ctld log --json")
    assert "HostJoined" in events
    assert "PRIVATE KEY" not in events


def test_hosts_are_listed_until_they_are_revoked(site, node):
    site.head.run("ctld token --login gate[1-2]")
    site.head.run("ctld revoke gate2")
    listed = {each["name"]: each for each in json.loads(site.head.run("ctld hosts --json"))}
    assert listed["gate1"].keys() == {"name", "role", "invited_until"}
    assert "joined_at" in listed["n1"]
    assert "gate2" not in listed


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("ctld token n9", "no node n9"),
        ("ctld token --login a/b", "is not a name"),
        ("ctld token n1 --lifetime 8-0", "seven days"),
        ("ctld revoke stranger", "no host has joined"),
        ("ctld agent", "a controller's state folder"),
        ("ctld agent --state-dir new", "has not joined"),
        ("ctld agent --state-dir new --join ctld1.lKJuMZ", "not a whole token"),
    ],
)
def test_mistakes_are_explained(site, command, cause):
    assert cause in site.head.refused(command)


def test_a_token_that_a_mail_has_wrapped_is_the_same_token():
    token = tokens.Token("n1", ("head:6820", "[::1]:6820"), b"a" * 20, b"s" * 16)
    assert tokens.parse_token(f" {str(token)[:40]}\r\n{str(token)[40:]}\n") == token
