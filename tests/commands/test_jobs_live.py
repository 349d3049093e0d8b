"""A job's life through the real commands, with real processes."""

import os
import signal

import psutil
import pytest

from tests.harness import ME, wait_until


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def gated(cluster, name, then="true", arguments=""):
    """A job that runs until the test opens its gate."""
    os.mkfifo(cluster.work / name)
    return cluster.submit(arguments, wrap=f"cat {name}; {then}")


def open_gate(cluster, name):
    (cluster.work / name).write_text("")


def test_a_pipeline_follows_how_its_first_job_ends(cluster):
    first = gated(cluster, "pipeline", "exit 3")
    good = cluster.submit(f"-d afterok:{first} --kill-on-invalid-dep=yes", wrap="true")
    stuck = cluster.submit(f"-d afterok:{good}", wrap="true")
    rescue = cluster.submit(f"-d afternotok:{first}", wrap="echo rescued")
    waiter = cluster.spawn(f"scontrol wait {first},{good} {rescue}")
    assert cluster.job(rescue)["Reason"] == "Dependency"
    open_gate(cluster, "pipeline")
    lines = waiter.communicate()[0].splitlines()
    assert [line.split()[1:3] for line in lines] == [
        ["FAILED", "3:0"],
        ["CANCELLED", "0:0"],
        ["COMPLETED", "0:0"],
    ]
    assert waiter.returncode == 3
    assert cluster.output(rescue) == "rescued\n"
    assert cluster.job(stuck)["Reason"] == "DependencyNeverSatisfied"
    assert f"job {first} (wrap) failed with exit code 3" in cluster.run(f"scontrol why {stuck}")
    cluster.run(f"scontrol update JobId={stuck} Dependency=")
    cluster.run(f"scontrol wait {stuck}")


def test_arrays_pair_up_and_wait_gives_the_highest_code(cluster):
    first = cluster.submit("-a 0-2%1", wrap="exit $SLURM_ARRAY_TASK_ID")
    second = cluster.submit(f"-a 0-2 -d aftercorr:{first} --kill-on-invalid-dep=yes", wrap="true")
    waited, tasks = cluster.attempt(f"scontrol wait {first}"), [f"{first}_{n}" for n in range(3)]
    assert waited.returncode == 2
    assert [line.split()[0] for line in waited.stdout.splitlines()] == tasks
    told = cluster.lines(f"scontrol why {first}")
    assert [line.split()[1] for line in told if line.startswith("Job ")] == tasks
    seff = cluster.attempt(f"seff {first}")
    assert seff.stdout.count("Array Job ID") == 1
    assert f"other tasks, of which 1 failed (first {first}_1)" in seff.stderr
    assert not cluster.attempt(f"seff {first}_2").stderr
    states = dict(
        line.split()[:2] for line in cluster.attempt(f"scontrol wait {second}").stdout.splitlines()
    )
    assert states == {f"{second}_0": "COMPLETED", f"{second}_[1-2]": "CANCELLED"}
    assert cluster.lines(f"scontrol wait {first}_0") == [f"{first}_0 COMPLETED 0:0"]
    for unknown in (f"{first}_7", "99999", "x"):
        assert "Invalid job id" in cluster.refused(f"scontrol wait {unknown}")


def test_requeue_runs_the_script_again_and_history_tells_all(cluster):
    script = 'echo "run ${SLURM_RESTART_COUNT:-0}"; [ -n "$SLURM_RESTART_COUNT" ] || sleep 600'
    job = cluster.submit("-H -t 10 --open-mode=append", wrap=script, env={"TOKEN": "hunter2"})
    cluster.run(f"scontrol update JobId={job} TimeLimit=5 JobName=fit")
    cluster.run(f"scontrol release {job}")
    wait_until(lambda: cluster.output(job), "run 0\n")
    waiter = cluster.spawn(f"scontrol wait {job}")
    cluster.run(f"scontrol requeue {job}")
    assert waiter.communicate()[0] == f"{job} COMPLETED 0:0\n"
    cluster.run(f"scontrol requeuehold {job}")
    assert (cluster.job(job)["Reason"], cluster.job(job)["Restarts"]) == ("JobHeldUser", "2")
    cluster.run(f"scontrol release {job}")
    cluster.run(f"scontrol wait {job}")
    runs = [line for line in cluster.output(job).splitlines() if line.startswith("run")]
    assert runs == ["run 0", "run 1", "run 2"]
    story = cluster.run(f"scontrol history {job}")
    assert "hunter2" not in story
    assert "sleep" not in story
    for words in (
        f"submitted by {ME}",
        f"time from 00:10:00 to 00:05:00 (by {ME})",
        "released",
        "started on n1",
        f"told to stop: requeued (by {ME})",
        "completed",
        "requeued after it had ended",
        "completed",
    ):
        assert words in story
        story = story.partition(words)[2]


def test_waits_and_dependencies_outlast_a_crash(cluster):
    first = gated(cluster, "crash", arguments="-J once")
    second = cluster.submit("-J once -d singleton", wrap="true")
    cluster.wait_for_state(first, "RUNNING")
    waiter = cluster.spawn(f"scontrol wait {second}")
    cluster.kill()
    open_gate(cluster, "crash")
    cluster.restart()
    assert waiter.communicate()[0] == f"{second} COMPLETED 0:0\n"


def test_suspend_stops_processes_and_frees_cpus(cluster):
    first = cluster.submit("-w n1 --exclusive", wrap="echo $$; exec sleep 600")
    process = psutil.Process(int(wait_until(lambda: cluster.output(first))))
    second = cluster.submit("-w n1", wrap="true")
    cluster.run(f"scontrol suspend {first}")
    cluster.run(f"scontrol wait {second}")
    wait_until(lambda: process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP))
    assert "is suspended" in cluster.run(f"scontrol why {first}")
    cluster.run(f"scontrol resume {first}")
    wait_until(process.status, psutil.STATUS_SLEEPING)
    assert "Job has already finished" in cluster.refused(f"scontrol suspend {second}")


def test_scancel_signals_the_script_and_filters(cluster):
    job = cluster.submit("-J trap", wrap="trap 'exit 7' USR1; echo ready; sleep 600 & wait")
    kept, dropped = cluster.submit("-H -J kept"), cluster.submit("-H -J dropped -a 1-1000000")
    wait_until(lambda: cluster.output(job))
    cluster.run(f"scancel -b -s {signal.SIGUSR1.value} {job}")
    assert cluster.attempt(f"scontrol wait {job}").returncode == 7
    cluster.run(f"scancel {dropped}_[2-999999]")
    assert cluster.lines("squeue -h -n dropped -o %i") == [f"{dropped}_[1,1000000]"]
    cluster.run(f"scancel -u {ME} -t PD -n dropped")
    assert cluster.lines("squeue -h -o %i") == [str(kept)]


def test_test_only_estimates_and_submits_nothing(cluster):
    blocker = cluster.submit("-N4 --exclusive -t 30")
    cluster.wait_for_state(blocker, "RUNNING")
    said = cluster.attempt("sbatch --test-only -N2 -n8 --wrap true").stderr
    ends = cluster.job(blocker)["EndTime"]
    assert f"to start at {ends} using 8 processors on nodes n[1-2] in partition main" in said
    assert "the most in partition main is 4" in cluster.refused(
        "sbatch --test-only -c9 --wrap true"
    )
    assert cluster.lines("squeue -h -o %i") == [str(blocker)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-a", "0-99999999999"], "MaxArraySize"),
        (["-a", "0-3999999:2,1-3999999:3"], "100000 separate ranges"),
        (["-w", "n[1-999999999]"], "at most 200000 hosts"),
        (["-C", "(" * 5000 + "a" + ")" * 5000], "Invalid feature specification"),
        (["-p", ",".join(f"p{n}" for n in range(300))], "over the limit of 255"),
        (["-d", "afterok" + ":1" * 45_000], "at most 20000 jobs"),
        (["-J", "x" * 2000], "over the limit of 1024"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_requests_past_a_bound_are_refused_with_it(cluster, arguments, cause):
    assert cause in cluster.refused(["sbatch", "--wrap", "true", *arguments])


def test_scripts_and_environments_are_bounded_well_above_real_use(cluster):
    def variables(count):
        return {f"V{n}": "x" * 100_000 for n in range(count)}

    script = "#!/bin/sh\necho ${#V8}\nexit\n" + "#" * 4_000_000
    job = cluster.submit(wrap=None, input=script, env=variables(9))
    cluster.run(f"scontrol wait {job}")
    assert cluster.output(job) == "100000\n"
    assert "4" in cluster.refused("sbatch", input=script + "#" * 200_000)
    assert "--export" in cluster.refused("sbatch --wrap true", env=variables(11))
    assert "NUL" in cluster.refused("sbatch", input="#!/bin/sh\n\0\n")


def test_control_characters_stay_text_in_every_listing(cluster):
    name = "a\n  999 main forged\x1b[2J\x9b\r"
    job = int(
        cluster.run(["sbatch", "--parsable", "-H", "-J", name, "--comment", name, "--wrap=true"])
    )
    child = cluster.submit(f"-d afterok:{job}")
    for command in (
        "squeue -o '%j %k'",
        f"scontrol show job {job}",
        f"scontrol why {job} {child}",
        f"scontrol history {job}",
        f"sacct -P -j {job} -o JobName,Comment",
        f"ctld log --state-dir {cluster.state_dir} --job {job}",
    ):
        printed = cluster.run(command, text=False).decode()
        assert "forged" in printed, command
        assert printed.replace("\n", "").isprintable(), command
        assert "\n  999" not in printed, command
