"""srun inside a job: what a step inherits, and how steps share the job."""

import pytest

from tests.harness import wait_until

CONFIG = """
NodeName=n[1-2] CPUs=4 RealMemory=16000 Gres=gpu:4
PartitionName=main Nodes=ALL Default=YES
KillWait=1
"""


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def output_of(cluster, options, script):
    job_id = cluster.submit(f"--wait {options}", script)
    return cluster.output(job_id).splitlines()


def running_job(cluster, options):
    job_id = cluster.submit(options)
    cluster.wait_for_state(job_id, "RUNNING")
    return job_id


def hold(cluster, job_id, options, show="started"):
    """A step that lasts until its input is closed."""
    return cluster.spawn(f"srun --jobid={job_id} {options} sh -c 'echo {show}; cat'")


def test_a_step_takes_the_shape_of_its_job_unless_told_otherwise(cluster):
    show = "printenv SLURMD_NODENAME | sort | xargs"
    variants = ("", "-n1", "--ntasks-per-node=1", "-w n2", "-r1")
    script = "; ".join(f"srun {options} {show}" for options in variants)
    lines = output_of(cluster, "-N2 -n3 -c2 --mem=100", script)
    assert lines == ["n1 n1 n2", "n1", "n1 n2", "n2", "n2"]


def test_the_job_id_alone_is_enough_to_find_the_job(cluster):
    forget = "unset $(env | grep -o '^SLURM[A-Z_]*' | grep -vx SLURM_JOB_ID)"
    script = f"{forget}; srun -n1 --cpu-bind=q -c2 --nodes=1 printenv SLURM_JOB_NAME; srun echo"
    assert output_of(cluster, "-J found -n2 -c2", script) == ["found", "", ""]


def test_steps_share_the_cpus_and_wait_when_there_are_none(cluster):
    job_id = running_job(cluster, "-n2")
    first, second = hold(cluster, job_id, "-n1"), hold(cluster, job_id, "-n1 --exact")
    assert first.stdout.readline() == second.stdout.readline() == "started\n"
    assert cluster.run(f"srun --jobid={job_id} --overlap -n1 echo beside") == "beside\n"
    assert "nodes are busy" in cluster.refused(f"srun --jobid={job_id} -I0 true")
    third = hold(cluster, job_id, "-n1")
    assert "step creation temporarily disabled" in third.stderr.readline()
    first.communicate()
    assert third.stdout.readline() == "started\n"
    assert len(cluster.lines(f"squeue -h -s -j {job_id}")) == 3  # With the batch script.


def test_more_steps_than_cpus_all_run_and_are_accounted(cluster):
    script = "for i in $(seq 12); do srun -Q -n1 sh -c 'exit $((SLURM_STEP_ID % 2))' & done; wait"
    job_id = cluster.submit("--wait -n3", script)
    rows = cluster.lines(f"sacct -n -P -j {job_id} -o jobid,state")
    states = ("COMPLETED", "FAILED")
    assert rows[2:] == [f"{job_id}.{step}|{states[step % 2]}" for step in range(12)]


def test_a_task_can_start_a_step_of_its_own(cluster):
    assert output_of(cluster, "", "srun srun printenv SLURM_STEP_ID") == ["1"]


def test_steps_and_tasks_that_name_gpus_get_different_ones(cluster):
    job_id = running_job(cluster, "-N1 -n4 --gpus=4")
    steps = [hold(cluster, job_id, "-n1 --gpus=2", "$CUDA_VISIBLE_DEVICES") for _ in range(2)]
    assert {step.stdout.readline() for step in steps} == {"0,1\n", "2,3\n"}
    assert "nodes are busy" in cluster.refused(f"srun --jobid={job_id} -I0 -n1 --gpus=1 true")
    show = "printenv CUDA_VISIBLE_DEVICES"
    assert cluster.lines(f"srun --jobid={job_id} -n1 {show}") == ["0,1,2,3"]
    assert sorted(cluster.lines(f"srun -l -n2 --gpus-per-task=2 {show}")) == ["0: 0,1", "1: 2,3"]


@pytest.mark.parametrize("ending", ["scancel", "kill"])
def test_a_step_that_is_ended_frees_its_cpus_and_leaves_the_job(cluster, ending):
    job_id = running_job(cluster, "")
    step = cluster.spawn(f"srun --jobid={job_id} sh -c 'echo; sleep 600'")
    step.stdout.readline()
    if ending == "scancel":
        cluster.run(f"scancel {job_id}.0")
        assert step.wait() == 137
    else:
        step.kill()
    assert cluster.run(f"srun --jobid={job_id} echo next") == "next\n"
    assert cluster.run(f"sacct -n -P -j {job_id}.0 -o state").startswith("CANCELLED")


def test_cancelling_a_batch_job_gives_its_tasks_their_time_to_clean_up(cluster):
    task = 'trap "sleep 0.3; echo cleaned; exit" TERM; echo up; while :; do sleep 0.02; done'
    job_id = cluster.submit("", f"srun sh -c '{task}'")
    wait_until(lambda: cluster.output(job_id), "up\n")
    cluster.run(f"scancel {job_id}")
    cluster.wait_for_state(job_id, "CANCELLED")
    assert "cleaned" in cluster.output(job_id)
    assert f"Slurm job {job_id} has expired" in cluster.refused(f"srun --jobid={job_id} true")


def test_a_step_appends_to_its_files_if_its_job_does(cluster):
    cluster.submit("--wait --open-mode=append -o log0", "echo script; srun -o log%t echo task")
    assert (cluster.work / "log0").read_text() == "script\ntask\n"


def test_a_job_that_runs_out_of_time_says_so_through_srun(cluster):
    srun = cluster.spawn("srun sh -c 'echo $SLURM_JOB_ID; sleep 600'")
    job_id = int(srun.stdout.readline())
    cluster.run(f"scontrol update JobId={job_id} EndTime=now+2")
    errors = srun.communicate()[1]
    assert "DUE TO TIME LIMIT" in errors
    assert (srun.returncode, cluster.job(job_id)["JobState"]) == (143, "TIMEOUT")
