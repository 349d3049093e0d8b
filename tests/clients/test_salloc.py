import pytest


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def test_the_command_runs_here_with_the_jobs_variables_and_decides_its_end(cluster):
    script = "echo $SLURM_JOB_ID $SLURM_TASKS_PER_NODE ${SLURMD_NODENAME-here}; srun echo x; exit 4"
    done = cluster.attempt(["salloc", "-N2", "--ntasks-per-node=2", "sh", "-c", script])
    job_id, *words = done.stdout.split()
    assert (words, done.returncode) == (["2(x2)", "here", "x", "x", "x", "x"], 4)
    assert done.stderr.splitlines()[-2:] == [
        f"salloc: Granted job allocation {job_id}",
        f"salloc: Relinquishing job allocation {job_id}",
    ]
    cluster.wait_for_state(job_id, "FAILED")
    assert cluster.job(job_id)["ExitCode"] == "4:0"


def test_with_no_command_it_runs_the_users_shell(cluster):
    output = cluster.run("salloc", env={"SHELL": "/bin/sh"}, input="echo $SLURM_JOB_NAME")
    assert output == "interactive\n"


def test_it_waits_its_turn_unless_immediate(cluster):
    blocker = cluster.submit("-N4 --exclusive")
    cluster.wait_for_state(blocker, "RUNNING")
    assert "Requested nodes are busy" in cluster.refused("salloc -I0 true")
    salloc = cluster.spawn("salloc echo in")
    assert "Pending job allocation" in salloc.stderr.readline()
    cluster.run(f"scancel {blocker}")
    assert salloc.communicate()[0] == "in\n"


def test_a_revoked_allocation_can_signal_the_command(cluster):
    salloc = cluster.spawn("salloc -Q -K sh -c 'echo $SLURM_JOB_ID; exec sleep 600'")
    job_id = int(salloc.stdout.readline())
    cluster.run(f"scancel {job_id}")
    assert salloc.communicate()[1] == f"salloc: Job allocation {job_id} has been revoked.\n"
    assert salloc.returncode == 143


def test_the_allocation_goes_when_salloc_is_killed_though_its_command_lives(cluster):
    salloc = cluster.spawn("salloc sh -c 'echo $SLURM_JOB_ID; cat'")
    job_id = int(salloc.stdout.readline())
    salloc.kill()
    cluster.wait_for_state(job_id, "CANCELLED")
    salloc.communicate()


def test_no_shell_leaves_the_allocation_for_later_steps(cluster):
    job_id = cluster.attempt("salloc --no-shell -n2").stderr.split()[-1]
    assert cluster.lines(f"srun --jobid={job_id} printenv SLURM_JOB_NAME") == ["no-shell"] * 2
    assert cluster.job(job_id)["JobState"] == "RUNNING"


def test_a_missing_command_is_named(cluster):
    assert "cannot run 'nosuchprogram': No such file" in cluster.refused("salloc nosuchprogram")
    assert "The command is empty" in cluster.refused("salloc ''")


def test_any_patience_can_be_given(cluster):
    assert cluster.run(f"salloc -I{10**14} echo in") == "in\n"


def test_scancel_spares_a_step_that_its_filters_or_the_user_rule_out(cluster):
    job_id = cluster.attempt("salloc --no-shell -J mine").stderr.split()[-1]
    srun = cluster.spawn(f"srun --jobid={job_id} cat")
    for options, answer in ("-n other", ""), ("-t PD", ""), ("-i", "n\n"):
        print(options, file=srun.stdin, flush=True)
        assert srun.stdout.readline() == f"{options}\n"
        cluster.run(f"scancel {options} {job_id}.0", input=answer)
    assert "told to stop" not in cluster.run(f"scontrol history {job_id}")
    assert f"job_id={job_id}.0 " in cluster.run(f"scancel -i -n mine {job_id}.0", input="y\n")
    assert srun.wait() == 137
