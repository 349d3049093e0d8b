"""Losing the leader or the database, under load. `load` checks that each job ran just once."""

import time

from tests.harness import wait_until

PROMISED_TAKEOVER_S = 5


def seconds_to_acknowledge(site, since, what):
    site.login.submit("-H", "true")
    taken_s = time.monotonic() - since
    print(f"{what}: a submission from the login host was acknowledged after {taken_s:.2f} s")
    return taken_s


def has_stepped_down(head, times_before):
    return head.diagnostics.count("no longer leading") > times_before


def test_the_leader_is_killed(site, load):
    for _ in range(2):
        leader, standby = site.leader_and_standby()
        killed_at = time.monotonic()
        leader.kill()
        assert seconds_to_acknowledge(site, killed_at, "killed") < PROMISED_TAKEOVER_S
        assert standby.leads
        load.wait_for_progress()
        leader.restart()


def test_the_leader_is_paused(site, load):
    leader, standby = site.leader_and_standby()
    before = leader.diagnostics.count("no longer leading")
    with leader.paused():
        seconds_to_acknowledge(site, time.monotonic(), "paused")
        load.wait_for_progress()
    wait_until(lambda: has_stepped_down(leader, before))
    load.wait_for_progress()
    assert site.leader_and_standby() == (standby, leader)


def test_the_leader_is_cut_off(site, load):
    leader, standby = site.leader_and_standby()
    before = leader.diagnostics.count("no longer leading")
    with site.cut_off(leader.name):
        seconds_to_acknowledge(site, time.monotonic(), "cut off")
        load.wait_for_progress()
    wait_until(lambda: has_stepped_down(leader, before))
    load.wait_for_progress()
    assert site.leader_and_standby() == (standby, leader)


def test_the_database_crashes_and_restarts(site, load):
    site.database.crash()
    wait_until(lambda: not any(head.leads for head in site.heads))
    site.database.start()
    seconds_to_acknowledge(site, time.monotonic(), "database back")
    load.wait_for_progress()


def test_srun_streams_on_through_a_takeover(site):
    srun = site.login.spawn("srun -N3 -l cat")

    def echoes(word):
        print(word, file=srun.stdin, flush=True)
        return sorted(srun.stdout.readline() for _ in range(3))

    assert echoes("before") == [f"{rank}: before\n" for rank in range(3)]
    leader, _ = site.leader_and_standby()
    leader.kill()
    assert echoes("after") == [f"{rank}: after\n" for rank in range(3)]
    leader.restart()
    srun.stdin.close()
    assert srun.wait() == 0


def test_an_agent_obeys_no_leader_older_than_one_it_has_seen(site):
    node = site.nodes["n3"]
    epoch = node.state_dir / "spool/epoch"
    node.stop()
    epoch.write_text(f"{int(epoch.read_text()) + 1}\n")  # As if the next leader had reached it.
    node.restart()
    wait_until(lambda: "has been succeeded" in node.diagnostics)
    job = site.login.submit("-w n3", "echo ran")
    wait_until(lambda: site.login.run("sinfo -h -n n3 -o %t").endswith("*\n"))
    assert site.login.output(job) == ""
    leader, _ = site.leader_and_standby()
    leader.kill()
    leader.restart()
    site.login.wait_for_state(job, "COMPLETED")


def test_an_upgrade_and_a_backup_with_a_job_running(site):
    """The steps of docs/cluster.md."""
    job = site.login.submit("-N3", "echo up; until [ -e upgraded ]; do sleep 0.1; done; srun true")
    wait_until(lambda: site.login.output(job), "up\n")
    leader, standby = site.leader_and_standby()
    standby.run(f"ctld backup {standby.folder}/backup --state-dir {standby.state_dir}")
    for daemon in standby, leader, site.login, *site.nodes.values():
        daemon.reload()
    (site.work / "upgraded").touch()
    site.login.wait_for_state(job, "COMPLETED")
    assert site.login.output(job) == "up\n"
    standby.run(f"ctld replay --verify --state-dir {standby.folder}/backup")
