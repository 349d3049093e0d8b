import os
import pty
import random
import subprocess

import pytest

from ctld.model.job_events import Stopping
from ctld.sim import passes
from ctld.sim.simulation import Simulation
from ctld.sim.staging import stage
from ctld.sim.traces import read_trace
from tests.harness import BIN
from tests.sim.workloads import (
    EASY,
    RESPONSIVE,
    arrival,
    busy_jobs,
    ctld,
    ctld_json,
    eventful,
    swf,
    workload,
)


@pytest.fixture
def files(tmp_path):
    def write(jobs, config=EASY, cpus=64):
        (tmp_path / "trace.swf").write_text(swf(jobs, cpus))
        (tmp_path / "slurm.conf").write_text(config)
        return tmp_path / "trace.swf", "--config", tmp_path / "slurm.conf"

    return write


def waits_s(trace, _, config):
    records = Simulation(stage(read_trace(trace), config).workload).run().records
    records.sort(key=lambda each: int(each.label))
    return [each.started_at - each.queued_at for each in records]


def textbook_easy(jobs, cpus):
    """Lifka's algorithm, with none of ctld's code."""
    starts, queue, running, arrived = {}, [], set(), 0
    while arrived < len(jobs) or running:
        now, ending = min(((starts[n] + jobs[n][1], n) for n in running), default=(1e18, None))
        if arrived < len(jobs) and jobs[arrived][0] < now:
            now, arrived = jobs[arrived][0], arrived + 1
            queue.append(arrived - 1)
        else:
            running.remove(ending)
        free, shadow, spare = cpus - sum(jobs[n][2] for n in running), None, 0
        for n in list(queue):
            _, _, width, limit_s, _ = jobs[n]
            overstays = shadow is not None and now + limit_s > shadow
            if width <= (min(free, spare) if overstays else free):
                starts[n], free, spare = now, free - width, spare - overstays * width
                running.add(n)
                queue.remove(n)
            elif shadow is None:
                due = [(starts[m] + jobs[m][3], jobs[m][2]) for m in running]
                spares = ((t, free + sum(w for u, w in due if u <= t) - width) for t, _ in due)
                shadow, spare = min(each for each in spares if each[1] >= 0)
    return [starts[n] - job[0] for n, job in enumerate(jobs)]


@pytest.mark.parametrize("seed", range(3))
def test_easy_starts_every_job_when_the_textbook_does(files, seed):
    jobs = busy_jobs(seed, 400)
    expected = textbook_easy(jobs, 64)
    assert sum(map(bool, expected)) > 100
    assert waits_s(*files(jobs)) == expected


def test_the_figures(files):
    jobs = [(0, 100, 4, 100, 1), (0, 100, 2, 100, 2), (50, 5, 4, 60, 1)]
    found = ctld_json("simulate", *files(jobs, cpus=4))
    assert found["jobs"] == 3
    assert found["mean_wait_s"] == pytest.approx((0 + 100 + 150) / 3)
    assert found["max_wait_s"] == 150
    assert found["mean_bounded_slowdown"] == pytest.approx((1 + 2 + 15.5) / 3)
    assert found["utilization"] == pytest.approx(620 / (4 * 205))
    assert "6.17" in ctld("simulate", *files(jobs, cpus=4)).stdout


def test_a_job_is_ended_at_its_time_limit(files):
    assert waits_s(*files([(0, 500, 4, 100, 1), (0, 0, 4, 100, 1), (0, 9, 4, 9, 1)], cpus=4)) == [
        0,
        100,
        100,
    ]


def test_configured_nodes_replace_the_pool_and_refusals_are_counted(files):
    jobs = [(0, 100, 6, 100, 1), (0, 100, 6, 100, 1), (0, 100, 9, 100, 1), (0, 9, 1, 999, 1)]
    config = "NodeName=n[1-2] CPUs=4\nPartitionName=p Nodes=ALL Default=YES MaxTime=5\n"
    found = ctld_json("simulate", *files(jobs, config))
    assert (found["jobs"], found["cpus"], found["max_wait_s"]) == (2, 8, 100)
    assert found["refused"] == 1 and "job 3" in found["refused_causes"][0]["first"]
    assert found["stuck_causes"] == [{"cause": "PartitionTimeLimit", "count": 1, "first": "job 4"}]
    assert "node configuration" in ctld("simulate", *files(jobs[2:3], config)).stderr


def test_limits_come_from_sacctmgr_commands(files, tmp_path):
    arguments, accounts = files([(0, 100, 1, 100, user) for user in (1, 1, 1, 2)]), tmp_path / "a"
    for commands in (
        "sacctmgr -i modify qos normal set MaxJobsPerUser=1",
        "add account lab\r\nadd user user1 account=lab MaxJobs=1",
        "modify user user1 set MaxJobs=1",
    ):
        accounts.write_text(commands)
        assert ctld_json("simulate", *arguments, "--accounts", accounts)["max_wait_s"] == 200
    accounts.write_text("# limits\nmodify user nobody set MaxJobs=1")
    assert "line 2: Nothing modified" in ctld("simulate", *arguments, "--accounts", accounts).stderr


def test_a_bad_configuration_is_named_by_line(files):
    result = ctld("simulate", *files([(0, 1, 1, 1, 1)], "PriorityWeightAge=many"))
    assert result.exit_code == 1 and "slurm.conf:1" in result.stderr


@pytest.mark.parametrize("seed", range(4))
def test_the_passes_that_are_skipped_could_start_nothing(seed, monkeypatch):
    skipping = Simulation(eventful(seed)).run()
    monkeypatch.setattr(passes.Passes, "_some_job_fits", lambda self: True)
    assert Simulation(eventful(seed)).run() == skipping


@pytest.mark.parametrize(
    "config", ["ClusterName=c", EASY, RESPONSIVE.read_text()], ids=["default", "easy", "responsive"]
)
def test_so_could_those_that_are_skipped_on_a_pool(files, config):
    alike = [(*job[:4], user) for job in busy_jobs(5, 90, load=0.4) for user in (job[4], 1, 2)]
    trace, _, path = files(alike, config)
    staged = stage(read_trace(trace), path).workload
    assert Simulation(staged).run() == Simulation(staged._replace(on_pool=False)).run()


def play_with_preemption(seed):
    """Fails as soon as a job is stopped twice to make way for the same one at the same instant."""
    rng, at, stops = random.Random(seed), 0, set()
    config = """
        PreemptType=preempt/partition_prio
        PreemptMode=REQUEUE
        NodeName=n[1-4] CPUs=8
        PartitionName=main Nodes=ALL Default=YES
        PartitionName=urgent Nodes=n[1-2] PriorityTier=2 OverSubscribe=EXCLUSIVE
    """
    jobs = []
    for label in range(1, 60):
        at, run_s = at + rng.choice((0, rng.randint(1, 400))), rng.randint(20, 1500)
        cpus, partition = rng.choice([(2, "main"), (3, "main"), (24, "main"), (1, "urgent")] * 2)
        limit_s = run_s * rng.randint(1, 4)
        jobs.append(arrival(label, at, run_s, cpus, limit_s=limit_s, partitions=(partition,)))

    def observe(result):
        for event in result.entry.events:
            if isinstance(event, Stopping):
                stop = result.entry.time, event.job_id, event.stop.for_job
                assert stop not in stops, seed
                stops.add(stop)

    assert not Simulation(workload(config, jobs), observe).run().stuck
    return len(stops)


def test_victims_do_not_take_back_the_room_that_is_being_made():
    assert sum(map(play_with_preemption, [*range(100, 115), 234])) > 20


def test_closed_output_is_no_error(files):
    words = [BIN / "ctld", "simulate", *files(busy_jobs(1, 5))]
    assert subprocess.call(["sh", "-c", '"$@" >&-', "sh", *words]) == 0


def test_the_responsive_policy_beats_easy_on_a_workload_that_it_has_not_seen(files):
    jobs = busy_jobs(11, 800)
    easy = ctld_json("simulate", *files(jobs))
    responsive = ctld_json("simulate", *files(jobs, RESPONSIVE.read_text()))
    assert responsive["mean_bounded_slowdown"] < easy["mean_bounded_slowdown"] / 1.5


def test_predictions_put_a_user_with_short_jobs_first(files):
    learning = [(0, 5000, 1, 9000, 1), (0, 20, 1, 9000, 2), (5000, 100, 2, 100, 3)]
    rivals = [(5001, 700, 2, 9000, 1), (5002, 700, 2, 9000, 2)]
    assert waits_s(*files(learning + rivals, RESPONSIVE.read_text(), 2))[3:] == [799, 98]


def test_no_job_is_overtaken_beyond_the_bound(files):
    stream = [(1800 * n, 3600, 1, 3600, 1) for n in range(200)]
    jobs, config = [stream[0], (1, 9, 2, 86400, 2), *stream[1:]], RESPONSIVE.read_text()
    assert 2 * 86400 < waits_s(*files(jobs, config, 2))[1] <= 2 * 86400 + 3600
    assert waits_s(*files(jobs, config + "PriorityMaxOvertaken=UNLIMITED", 2))[1] > 4 * 86400


def test_progress_shows_on_a_terminal_and_stays_out_of_the_result(files):
    reading, terminal = pty.openpty()
    words = [BIN / "ctld", "simulate", *files(busy_jobs(1, 20)), "--json"]
    env = os.environ | {"TERM": "xterm"}
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=terminal, env=env, check=True)
    assert b"Simulating" in os.read(reading, 65536)
    assert done.stdout.startswith(b'{"jobs": 20,')
    os.close(reading)
    os.close(terminal)


def test_shares_that_no_factor_weighs_are_warned_of(files, tmp_path):
    (tmp_path / "accounts").write_text("add user user1 Account=root Fairshare=50")
    done = ctld("simulate", *files([(0, 9, 1, 9, 1)]), "--accounts", tmp_path / "accounts")
    assert "Fairshare moves no job" in done.stderr
