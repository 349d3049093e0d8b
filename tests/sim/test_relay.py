"""A trace that is played in legs gives exactly what it gives in one go."""

import os
import random
import signal
import subprocess

import psutil
import pytest

from ctld.model.jobs import NO_TASK, JobState
from ctld.sim import cores, relay
from ctld.sim.simulation import Simulation
from ctld.sim.staging import stage
from ctld.sim.traces import read_trace
from ctld.sim.workload import Arrival, Attempt
from tests.harness import BIN, has_ended, wait_until
from tests.sim.workloads import EASY, RESPONSIVE, busy_jobs, eventful, swf

NODES = "NodeName=n[1-8] CPUs=8\nSchedulerParameters=bf_reserve_depth=3\n"


@pytest.fixture
def staged(tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "SHORTEST_SPLIT", 60)
    monkeypatch.setattr(relay, "JOBS_IN_A_PIECE", 4)

    def build(jobs, config=EASY, accounts=""):
        paths = [tmp_path / name for name in ("trace.swf", "slurm.conf", "accounts")]
        for path, text in zip(paths, (swf(jobs), config, accounts), strict=True):
            path.write_text(text)
        return stage(read_trace(paths[0]), paths[1], paths[2] if accounts else None).workload

    return build


def play_at_random(workload, rng):
    """Four legs at a time, each at its own pace. Returns the course, and the legs."""
    race = relay.Relay(workload)
    playing = {race.first_leg: race.play(race.first_leg)}
    while wanted := [leg for leg in playing if leg.is_wanted]:
        if len(wanted) < 4 and (leg := race.new_leg()):
            playing[leg] = race.play(leg)
        else:
            leg = rng.choices(wanted, range(1, len(wanted) + 1))[0]
            race.take(leg, next(playing[leg]))
    return race.course, list(playing)


@pytest.mark.parametrize(
    ("config", "accounts"),
    [
        (EASY, ""),
        ("PriorityWeightJobSize=1000", ""),
        (NODES, ""),
        (EASY, "modify qos normal set MaxJobsPerUser=2 MaxSubmitJobsPerUser=3"),
    ],
    ids=["easy", "by size", "nodes", "limits"],
)
@pytest.mark.parametrize("seed", (0, 2))
def test_legs_take_over_and_the_course_is_the_same(staged, config, accounts, seed):
    rng, jobs = random.Random(seed), busy_jobs(seed, 400, load=0.5)
    jobs[::70] = [(at, run_s, 65, limit_s, user) for at, run_s, _, limit_s, user in jobs[::70]]
    workload = staged([(at // 600 * 600, *rest) for at, *rest in jobs], config, accounts)
    for action in workload.actions:
        if isinstance(action, Arrival) and rng.random() < 0.1:
            action.attempts[NO_TASK] = Attempt(900, JobState.REQUEUED), *action.attempts[NO_TASK]
    course, legs = play_at_random(workload, rng)
    assert course == Simulation(workload).run()
    assert course.refused.total >= 5 and legs[0].successor


def test_a_queue_that_never_clears_is_played_by_the_first_leg(staged):
    workload = staged(busy_jobs(1, 300, load=4))
    course, legs = play_at_random(workload, random.Random(1))
    assert course == Simulation(workload).run()
    assert len(legs) > 1 and legs[0].pieces[-1].is_last


def test_a_job_that_is_stuck_from_the_start_is_counted(staged):
    jobs = [(0, 9, 40, 9, 1), *busy_jobs(1, 200, cpus=32, load=0.5)]
    workload = staged(jobs, EASY, "modify qos normal set MaxTRESPerUser=cpu=32")
    course, _ = play_at_random(workload, random.Random(1))
    assert course == Simulation(workload).run() and course.stuck.total == 1


@pytest.mark.parametrize(
    "config",
    ["PriorityWeightFairshare=1000", RESPONSIVE.read_text(), "PriorityFlags=OVER_LIMIT_LAST"],
    ids=["fair share", "responsive", "over limit last"],
)
def test_a_policy_that_remembers_is_played_in_one_go(staged, config):
    assert relay.Relay(staged(busy_jobs(1, 300), config)).new_leg() is None


def test_so_is_a_history_in_which_people_intervene(staged):
    assert relay.Relay(eventful(0, 100)).new_leg() is None


def test_processes_play_several_workloads_and_none_is_left(staged, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    workloads = staged(busy_jobs(1, 400, load=0.6)), eventful(1)
    before = psutil.Process().children()
    courses = cores.play(workloads, lambda done: None)
    assert courses == [Simulation(each).run() for each in workloads]
    assert psutil.Process().children() == before


def test_it_makes_do_with_the_processes_that_it_can_start(tmp_path):
    (tmp_path / "trace.swf").write_text(swf(busy_jobs(1, 5000, load=0.3)))
    words = ["prlimit", "--nofile=10", BIN / "ctld", "simulate", tmp_path / "trace.swf", "--json"]
    output = subprocess.check_output(words, env=os.environ | {"PYTHON_CPU_COUNT": "8"})
    assert output.startswith(b'{"jobs": 5000,')


@pytest.fixture
def simulating(tmp_path):
    """The command, and the two legs of a run that lasts."""
    (tmp_path / "trace.swf").write_text(swf(busy_jobs(1, 60_000, load=2)))
    env = os.environ | {"PYTHON_CPU_COUNT": "2"}
    words = [BIN / "ctld", "simulate", tmp_path / "trace.swf"]
    with subprocess.Popen(words, env=env, stderr=subprocess.PIPE, text=True) as command:
        process = psutil.Process(command.pid)
        wait_until(lambda: len(process.children()) == 2)
        yield command, process.children()
        command.kill()


def test_a_leg_that_dies_ends_the_command(simulating):
    command, legs = simulating
    legs[1].kill()
    assert command.wait() == 1 and "a simulation has died" in command.stderr.read()
    assert all(map(has_ended, legs))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_legs_end_with_the_command(simulating, number):
    command, legs = simulating
    command.send_signal(number)
    assert "Traceback" not in command.stderr.read()
    wait_until(lambda: all(map(has_ended, legs)))
