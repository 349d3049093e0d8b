"""ctld log, its subcommands, ctld backup and ctld replay --verify, on a running cluster."""

import json
import subprocess

import pytest
from typer.testing import CliRunner

from ctld.cli.main import build_app
from tests.harness import ME, needs_root, wait_until

CONFIG = """
ClusterName=hogwarts
NodeName=owlery[1-2] CPUs=4 RealMemory=16000 Features=quidditch Gres=gpu:nimbus:1
PartitionName=gryffindor Nodes=ALL Default=YES
Licenses=parseltongue:2
"""
NODES = "emulated"
BRIEF = {"env": {"CTLD_EMULATE_SECONDS": "0", "PASSWORD": "alohomora"}}
SECRETS = """hogwarts owlery quidditch nimbus gryffindor parseltongue alohomora expelliarmus
potions snape marauder azkaban leaky yule"""


@pytest.fixture(scope="module")
def past(module_cluster):
    cluster = module_cluster
    cluster.run("sacctmgr -i add account snape")
    cluster.run("sacctmgr -i add user nobody account=snape")
    cluster.run(
        "scontrol create res name=yule start=now+9days duration=5 nodes=owlery1 users=-nobody"
    )
    asks = "-w owlery2 -C quidditch --gres=gpu:nimbus:1 -L parseltongue -o azkaban.out"
    cluster.submit(f"-W -J potions --comment=marauder {asks}", wrap="expelliarmus", **BRIEF)  # 1
    cluster.submit("-W -a 1-2 -w owlery1 -t 1", **BRIEF)  # 2, with task 1 as 3
    cluster.submit("-H -J 'a\x1b[2J'")  # 4
    cluster.run("scontrol update nodename=owlery2 state=drain reason=leaky")
    return cluster


def events(cluster, options=""):
    """In this process, which spares each listing the start of an interpreter."""
    done = CliRunner().invoke(build_app(), f"log --json --state-dir {cluster.state_dir} {options}")
    assert done.exit_code == 0, done.output
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_events_are_numbered_and_hide_scripts(past):
    listed = events(past)
    assert [event["seq"] for event in listed] == list(range(1, len(listed) + 1))
    assert listed[0]["type"] == "Configured"
    text = past.run("ctld log")
    assert len(text.splitlines()) == len(listed)
    assert f"job 1 submitted by {ME}" in text
    for private in "expelliarmus", "alohomora", "\x1b":
        assert private not in text + str(listed)


def test_filters(past):
    def told(options):
        return [(event["type"], event.get("job_id")) for event in events(past, options)]

    assert told("--job 1") == [(kind, 1) for kind in ("Submitted", "Queued", "Started", "Ended")]
    assert told("--job 2_1 --type started,Ended") == [("Started", 3), ("Ended", 3)]
    assert told("--node owlery2")[-3:] == [("Started", 1), ("Ended", 1), ("NodesChanged", None)]
    assert told(f"--user {ME} --type submitted") == [("Submitted", n) for n in (1, 2, 4)]
    assert told("--user stranger --since now-1hour") == []
    assert [event["seq"] for event in events(past, "--since 2 --until 3")] == [2, 3]


def test_an_empty_listing_says_so(past):
    assert past.attempt("ctld log --node elsewhere").stderr == "No event matches.\n"


@needs_root
def test_other_users_are_told_what_they_can_read(past):
    assert "scontrol history" in past.refused("ctld log", user="nobody")


def test_a_printed_time_selects_its_event(past):
    seq, when, *_ = past.run("ctld log --job 4").split()
    assert int(seq) in [event["seq"] for event in events(past, f"--since {when} --until {when}")]


@pytest.mark.parametrize(
    ("options", "message"),
    [("--type Stared", "did you mean 'Started'"), ("--until 999", "there is no event 999")],
)
def test_bad_options_are_named(past, options, message):
    assert message in past.refused(f"ctld log {options}")


def test_following_goes_on_through_a_restart(past):
    past.run("scontrol update jobid=4 StartTime=now+1day")
    follower = past.spawn("ctld log -f --json --type Held,Released", stdout=subprocess.PIPE)
    for command, kind in ("release", "Released"), ("hold", "Held"):
        past.run(f"scontrol {command} 4")
        assert json.loads(follower.stdout.readline())["type"] == kind
        if command == "release":
            past.stop()
            past.restart()
    follower.kill()


def check_export(past, copy):
    past.run(f"ctld log export {copy}")
    stored = b"".join(path.read_bytes() for path in copy.iterdir())
    assert [
        word for word in (*SECRETS.split(), "nobody", str(past.work)) if word.encode() in stored
    ] == []
    assert "OK" in past.run(f"ctld replay --verify --state-dir {copy}")
    timeline = [
        [(e["seq"], e["time"], e["type"]) for e in events(past, o)]
        for o in ("", f"--state-dir {copy}")
    ]
    assert timeline[0] == timeline[1]


def test_an_export_replays_and_names_nothing(past):
    check_export(past, past.folder / "export")


def test_a_backup_restores(past, new_cluster):
    restored = new_cluster()
    past.run(f"ctld backup {restored.state_dir}")
    restored.start(CONFIG, NODES)
    assert restored.run("sacct -b") == past.run("sacct -b")


def test_pruning_a_running_cluster_keeps_the_present(past):
    archive, present = past.folder / "archive", past.run("squeue") + past.run("sacct")
    whole = events(past)
    submission = events(past, "--job 4")[0]["seq"]
    assert "--archive or --discard" in past.refused(f"ctld log prune --before {submission}")
    past.run(f"ctld log prune --before {submission} --archive {archive}")
    assert events(past) == whole[submission - 1 :]
    assert events(past, f"--state-dir {archive}") == whole
    assert "and the running controller" in past.run("ctld replay --verify")
    assert "have been pruned" in past.attempt("ctld log --job 1").stderr
    check_export(past, past.folder / "pruned-export")
    past.stop()
    past.run("ctld log prune --before now+1hour --discard")
    assert "no controller runs" in past.run("ctld replay --verify")
    past.restart()
    wait_until(lambda: past.run("squeue") + past.run("sacct"), present)
    past.run("scontrol update job=4 name=renamed")
    _, pruned, changed = past.lines("scontrol history 4")
    assert "pruned" in pruned and "changed" in changed
