"""Real agents that dial a real controller on loopback."""

import os
import pwd

import pytest

from tests.harness import ME, needs_root, wait_until
from tests.hosts import token_for

NOBODY = pwd.getpwnam("nobody")
JOB = {"blobs": [b"#!/bin/sh\n"], "jobs": [{"script": 0, "hold": True}]}
DRAIN = {"nodes": "n3", "state": "DRAIN", "reason": "test"}


@pytest.fixture(scope="module")
def n1(site):
    return site.join("n1")


@pytest.fixture(scope="module")
def n2(site):
    return site.join("n2")


@pytest.fixture(scope="module")
def login(site):
    return site.join("login", "--admin")


def test_a_job_spans_hosts_and_its_commands_use_each_hosts_own_socket(n1, n2, login):
    job = login.submit("-W -N2", "srun -l sh -c 'echo $CTLD_SOCKET $(squeue -h -o %u)'")
    expected = [f"0: {n1.socket} {ME}", f"1: {n2.socket} {ME}"]
    assert sorted(login.output(job).splitlines()) == expected


def test_streams_pass_through_whole(n1, login):
    text = "".join(f"line {number}\n" for number in range(300_000))
    assert login.run("srun -w n1 cat", input=text) == text


def test_the_death_of_srun_cancels_its_job(n1, login):
    srun = login.spawn("srun -w n1 sh -c 'echo $SLURM_JOB_ID; sleep 600'")
    job = int(srun.stdout.readline())
    srun.kill()
    login.wait_for_state(job, "CANCELLED")


def test_jobs_and_waiting_commands_outlive_both_daemons(site, n1, login):
    job = login.submit("-w n1", "echo up; while [ ! -e go ]; do sleep 0.02; done; exit 7")
    wait_until(lambda: login.output(job), "up\n")
    waiting = login.spawn(f"scontrol wait {job}")
    site.head.kill()
    n1.stop()
    assert "has no controller" in login.refused("squeue", env={"CTLD_TIMEOUT": "2.5"})
    (n1.work / "go").touch()
    n1.restart()
    site.head.restart()
    waiting.wait()
    assert (login.job(job)["ExitCode"], login.output(job)) == ("7:0", "up\n")


def test_a_node_with_less_than_its_configuration_is_drained(site):
    site.join("big")
    wait_until(lambda: "Low CPUs" in site.head.run("sinfo -h -n big -o %E"))


def test_a_node_cannot_act_as_an_administrator(site, n1, login):
    assert "--admin" in n1.refused("scontrol update NodeName=n3 State=DRAIN Reason=x")
    assert "--admin" in n1.refused("ctld token --admin more")
    assert "--admin" in n1.refused("scontrol reconfigure")
    login.run("scontrol update NodeName=n3 State=DRAIN Reason=x")


@needs_root
def test_a_node_cannot_borrow_an_administrators_name_or_roots_groups(site, n1, login):
    site.head.run("sacctmgr -i add user nobody Account=root AdminLevel=Administrator")
    ids = NOBODY.pw_uid, NOBODY.pw_gid
    assert "ok" in login.request_as(*ids, "update_node", **DRAIN)
    assert n1.request_as(*ids, "update_node", **DRAIN)["code"] == "denied"
    (job,) = n1.request_as(*ids, "submit", **JOB)["ok"]
    assert site.head.job(job)["UserId"] == f"nobody({NOBODY.pw_uid})"
    assert "member of group 0" in n1.request_as(NOBODY.pw_uid, 0, "submit", **JOB)["error"]
    assert n1.request_as(-1, 0, "submit", **JOB)["code"] == "malformed"


@needs_root
def test_root_on_a_node_may_only_look_unless_a_job_of_roots_runs_there(site, n1, n2):
    site.head.clear_queue()
    job = site.head.submit("-w n1")
    site.head.wait_for_state(job, "RUNNING")
    assert n2.job(job)["JobState"] == "RUNNING"
    assert "may only look" in n2.refused("sbatch --wrap true")
    assert "denied" in n2.refused(f"scontrol write batch_script {job} -")
    assert "--admin" in n1.refused("scontrol kill-actor priority")
    n1.run(f"scancel {job}")


@needs_root
def test_the_kernel_says_who_calls_on_another_host(n1, n2):
    job = n2.submit("-W -w n1", "id -un", user="nobody")
    assert n2.output(job) == "nobody\n"


def test_an_agent_renews_its_certificate_with_a_new_key(site):
    site.head.reconfigure(site.config + "CertificateLifetime=0:04")
    host = site.join("renewing", "--login", "--join-only")
    site.head.reconfigure(site.config)
    first = host.identity
    host.restart()
    wait_until(lambda: host.identity.expires_at > first.expires_at + 86400)
    assert host.identity.pem.split(b"-----END")[0] != first.pem.split(b"-----END")[0]
    assert host.run("sinfo")


def test_agents_accept_a_controller_that_is_restored_from_a_backup(site, login):
    head = site.head
    head.run(f"ctld backup {head.folder}/backup")
    head.stop()
    head.state_dir.rename(head.folder / "lost")
    (head.folder / "backup").rename(head.state_dir)
    head.start(site.config, nodes="")
    assert login.run("scontrol ping")


def test_revoking_cuts_a_host_off_at_once(site, n2):
    wait_until(lambda: n2.run("sinfo -h -n n2 -o %t"), "idle\n")
    site.head.run("ctld revoke n2")
    wait_until(lambda: "has been revoked" in n2.diagnostics)
    assert "has been revoked" in n2.request_as(os.getuid(), os.getgid(), "ping")["error"]


def test_a_revoked_host_says_so_to_its_commands_and_does_not_start_again(site):
    host = site.join("retired", "--login")
    host.run("sinfo")
    site.head.run("ctld revoke retired")
    wait_until(lambda: "has been revoked" in host.diagnostics)
    assert "has been revoked" in host.refused("squeue", env={"CTLD_TIMEOUT": "3600"})
    assert "host=retired" in site.head.diagnostics.rpartition("an agent has left")[2]
    host.stop()
    assert "has been revoked" in host.refused(host.agent("--background"))
    assert not host.socket.exists()
    host.join(token_for(site.head, "retired", "--login")).run("sinfo")


def test_the_agents_port_can_be_moved_through_itself(site, login):
    site.head.config.write_text(site.config.replace("127.0.0.1", "localhost"))
    login.run("scontrol reconfigure", env={"CTLD_TIMEOUT": "10"})
    site.head.reconfigure(site.config)
    login.stop()
    login.restart()
    login.run("sinfo")


def test_closing_the_agents_port_cuts_off_its_hosts(site, login):
    site.head.reconfigure(site.config.partition("AgentListen")[0])
    assert "has no controller" in login.refused("squeue", env={"CTLD_TIMEOUT": "2.5"})
    site.head.reconfigure(site.config)
