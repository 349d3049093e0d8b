import random

import pytest

from ctld.commands.registry import SYSTEM
from ctld.log.memory import MemoryDisk
from ctld.model import snapshot
from ctld.sim.replay import Instant
from protocol import codec
from tests.harness import wait_until
from tests.sim.workloads import (
    MIXED_CLUSTER,
    RESPONSIVE,
    Recorder,
    arrival,
    ctld,
    eventful,
    save_history,
    workload,
)

NODES = "emulated"
CONFIG = f"""
NodeName=n[1-2] CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES
{RESPONSIVE.read_text()}
PriorityWeightAge=0
"""
QUESTIONS = (
    "squeue -o '%i %j %T %N %r %Q'",
    "sinfo -N -o '%N %T %C'",
    "sprio -l",
    "sshare -a -o Account,User,RawShares",
    "sacct -X -P -S now-1hour -o JobID,JobName,State,Start,End",
    "scontrol show partition",
)


def digest(state):
    return snapshot.digest(snapshot.state_parts(state))


@pytest.mark.parametrize("seed", range(12))
def test_at_random_points_of_random_histories_the_replayed_state_is_the_live_one(seed):
    rng, disk, live = random.Random(seed), MemoryDisk(), []
    commits = Recorder(disk.open_log()).play(
        eventful(seed), lambda: rng.random() < 0.5, lambda state: rng.random() < 0.05
    )
    for simulation in commits:
        if rng.random() < 0.15:
            state = simulation.state
            live.append((state.seq, state.time, digest(state)))
    reader = disk.open_reader()
    assert len(live) > 1
    for seq, time, expected in live:
        assert digest(Instant(reader, seq).state) == expected
        assert reader.seq_at(time) >= seq


@pytest.mark.parametrize("seed", range(4))
def test_any_event_can_be_asked_about_even_in_the_middle_of_a_command(seed):
    disk = MemoryDisk()
    list(Recorder(disk.open_log()).play(eventful(seed, 12)))
    reader = disk.open_reader()
    for seq in range(reader.last_seq() + 1):
        instant = Instant(reader, seq)
        why = {"op": "why", "job_ids": list(instant.state.jobs)}
        for question in why, {"op": "priorities"}, {"op": "shares"}:
            for reply in instant.answer(codec.encode(question), SYSTEM):
                assert "ok" in codec.unpack(reply), (seq, question)


def last_seq(cluster):
    return cluster.run("ctld replay").split()[2].rstrip(",")


def test_the_commands_print_what_they_printed_then(cluster):
    first = cluster.submit("-J early -n4 -t 10", wrap="echo secret")
    second = cluster.submit("-J late -n4 -t 10")
    cluster.wait_for_state(first, "RUNNING")
    live, seq = [cluster.run(each) for each in QUESTIONS], last_seq(cluster)
    cluster.run(f"scancel {first}")
    wait_until(lambda: cluster.run("squeue -h -o %T"), "RUNNING\n")
    cluster.reconfigure(CONFIG.replace("Default=YES", "Default=YES MaxTime=30"))
    cluster.kill()

    for question, expected in zip(QUESTIONS, live, strict=True):
        assert cluster.run(f"ctld replay --until {seq} -- {question}") == expected
    assert "SMALL" in live[2].upper()
    assert f"job {first}" in cluster.run(f"ctld replay --until {seq} -- scontrol why {second}")
    assert "read-only" in cluster.refused(f"ctld replay --until {seq} -- scontrol hold {second}")
    assert "secret" not in cluster.refused(f"ctld replay -- scontrol write batch_script {first} -")


def test_a_time_picks_the_instant_and_sets_the_commands_clock(tmp_path, new_cluster):
    runner = new_cluster()
    jobs = [arrival(1, 10, 600, cpus=12), arrival(2, 20, 60)]
    replay = f"ctld replay --state-dir {save_history(workload(MIXED_CLUSTER, jobs), tmp_path)}"
    at = f"{replay} --until 2023-11-14T22:15:30 --"
    utc = {"TZ": "UTC"}
    assert runner.lines(f"{at} squeue -h -S i -o '%i %t %M'", env=utc) == ["1 R 2:00", "2 PD 0:00"]
    assert runner.lines(f"{at} sacct -a -X -n -P -o State", env=utc) == ["RUNNING", "PENDING"]
    for words, message in (
        (["--until", "99999"], "the log ends at"),
        (["--until", "teatimes"], "is not a time"),
        (["--until", "2001-01-01"], "the log begins after"),
        (["--", "sbatch", "job.sh"], "read-only"),
    ):
        result = ctld("replay", "--state-dir", tmp_path, *words)
        assert result.exit_code == 1 and message in result.stderr
