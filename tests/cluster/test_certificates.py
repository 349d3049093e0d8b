"""Which certificates a controller refuses, from a host on its network."""

import time

import pytest

from ctld.agent import messages
from ctld.agent.remote import greetings
from tests.harness import wait_until
from tests.hosts import token_for


def joined(site, then="--join-only"):
    return site.member("spare").join(token_for(site.login, "spare", "--login"), then)


def test_a_missing_certificate_is_refused(site):
    with site.network.inside("n1"), pytest.raises(greetings.Refused, match="is needed"):
        site.nodes["n1"].greet(greetings.Serve(), with_certificate=False)


def test_an_expired_certificate_is_refused(site):
    site.reconfigure("CertificateLifetime=0:02")
    host = joined(site)
    site.reconfigure()
    wait_until(lambda: time.time() > host.identity.expires_at + 1)
    leader, _ = site.leader_and_standby()

    def is_refused_as_expired():
        with site.network.inside("spare"), pytest.raises(ConnectionError):
            host.greet(greetings.Serve())
        return "certificate has expired" in leader.diagnostics

    wait_until(is_refused_as_expired)
    assert "has expired: join again" in host.refused(host.agent("--background"))


def test_a_revoked_certificate_is_refused_by_the_next_leader_too(site):
    host = joined(site, "--background")
    host.run("sinfo")
    site.login.run("ctld revoke spare")
    wait_until(lambda: "has been revoked" in host.diagnostics)
    host.stop()
    leader, _ = site.leader_and_standby()
    leader.kill()
    site.login.run("sinfo")
    with site.network.inside("spare"), pytest.raises(greetings.Refused, match="revoked"):
        host.greet(greetings.Serve())
    leader.restart()


def test_a_nodes_certificate_serves_no_other_node_and_is_no_administrators(site):
    node = site.nodes["n1"]
    with site.network.inside("n1"):
        assert node.claim_nodes("n2") == messages.Rejected(
            "this connection may not speak for node 'n2'"
        )
    assert "--admin" in node.refused("scontrol update NodeName=n2 State=DOWN Reason=spite")
