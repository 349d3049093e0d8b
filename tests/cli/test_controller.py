import json
import os

from tests.harness import DEFAULT_CONFIG, wait_until


def test_a_bare_start_repeats_the_last_and_keeps_what_was_changed(new_cluster):
    cluster = new_cluster().start(nodes="emulated")
    assert "another controller" in cluster.refused("ctld start --local-nodes")
    job_id = cluster.submit(wrap="touch ran")
    cluster.wait_for_state(job_id, "RUNNING")
    cluster.run("scontrol update PartitionName=main State=DRAIN")
    cluster.kill()
    cluster.restart()
    assert cluster.lines("sinfo -h -o '%a %D'") == ["drain 4"]
    assert not (cluster.work / "ran").exists()

    cluster.config.write_text(DEFAULT_CONFIG + "KillWait=7\nMinJobAge=never\n")
    assert "slurm.conf:6: MinJobAge" in cluster.refused("scontrol reconfigure")
    assert "= 1 sec" in cluster.run(["sh", "-c", "scontrol show config | grep KillWait"])
    cluster.reconfigure(DEFAULT_CONFIG + "NodeName=n5\n")
    assert cluster.lines("sinfo -h -o '%a %D'") == ["drain 5"]
    cluster.wait_for_state(job_id, "RUNNING")


def test_serve_runs_in_the_foreground_until_it_is_stopped(new_cluster):
    cluster = new_cluster()
    serving = cluster.spawn(f"ctld serve --emulate-nodes --state-dir {cluster.state_dir}")
    wait_until(cluster.socket.exists)
    assert "UP" in cluster.run("scontrol ping")
    assert "has stopped" in cluster.run("ctld stop")
    assert serving.wait() == 0
    assert "was not running" in cluster.run("ctld stop")


def test_a_bad_file_is_reported_by_line_and_starts_nothing(new_cluster):
    cluster = new_cluster()
    cluster.config.write_text("NodeName=n[1-3] CPUs=2\nAuthType=auth/munge\n")
    report = json.loads(cluster.run(f"ctld check-config {cluster.config} --json"))
    assert (report["nodes"], report["cpus"], report["partitions"]) == (3, 6, 1)
    assert report["ignored"] == [{"file": str(cluster.config), "line": 2, "text": "AuthType"}]

    cluster.config.write_text("NodeName=n1\nPartitionName=p Nodes=n2\n")
    for command in "check-config", "start --config":
        error = cluster.refused(f"ctld {command} {cluster.config}")
        assert error == f"ctld: error: {cluster.config}:2: there is no node named n2\n"
    assert not cluster.state_dir.exists()


def test_a_start_that_would_drop_a_busy_node_is_refused_with_the_cause(new_cluster):
    cluster = new_cluster().start(nodes="emulated")
    cluster.wait_for_state(cluster.submit("-w n4"), "RUNNING")
    cluster.stop()
    cluster.config.write_text("NodeName=n1")
    assert "n4 cannot be removed while job 1 runs" in cluster.refused("ctld start")


def test_a_restored_cluster_is_not_taken_for_this_machine(new_cluster):
    cluster = new_cluster().start(nodes="emulated")
    cluster.run(f"ctld backup copy --state-dir {cluster.state_dir}")
    try:
        assert "give its slurm.conf with --config" in cluster.refused("ctld start --state-dir copy")
    finally:
        cluster.run("ctld stop --state-dir copy")


def test_a_configuration_that_no_node_can_serve_gets_a_warning(new_cluster):
    cluster = new_cluster()
    cluster.config.write_text("NodeName=elsewhere[1-2]\n")
    start = f"ctld start --state-dir {cluster.state_dir} --config {cluster.config}"
    assert "--local-nodes" in cluster.attempt(start).stderr


def test_a_person_who_waits_for_a_dead_controller_is_told(new_cluster):
    cluster = new_cluster().start(nodes="emulated")
    cluster.kill()
    terminal, line = os.openpty()
    with open(terminal, "rb", 0) as screen, open(line, "wb") as stderr:
        waiting = cluster.spawn("squeue", stderr=stderr)
        assert b"Still trying" in screen.readline()
    cluster.restart()
    assert waiting.wait() == 0
