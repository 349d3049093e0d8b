"""The programs assert what each tool reports. These tests add what the cluster has recorded."""

import shutil
import signal
from collections import Counter

import psutil
import pytest

from tests.harness import wait_until

# The four nodes share one host, so Open MPI must not share memory or leave loopback.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


def endings(cluster):
    """How many jobs ended in each state, once all have."""
    wait_until(lambda: cluster.run("squeue -h"), "")
    return Counter(line.split()[0] for line in cluster.lines("sacct -X -n -P -o state"))


def test_submitit(cluster, tool):
    tool("python use_submitit.py")
    assert endings(cluster) == {"COMPLETED": 7, "FAILED": 1, "CANCELLED": 1}


def test_dask_jobqueue(cluster, tool):
    tool("python use_dask.py")
    ended = endings(cluster)
    assert ended.total() == 2
    assert ended.keys() <= {"COMPLETED", "CANCELLED"}  # A worker may leave before its scancel.


def test_parsl(cluster, tool):
    tool("python use_parsl.py")
    assert endings(cluster)["CANCELLED"] >= 1


def test_psij(cluster, tool):
    tool("python use_psij.py")
    # Its script hands the exit code over in a file, and succeeds itself.
    assert endings(cluster) == {"COMPLETED": 3, "CANCELLED": 1}


def test_simple_slurm(cluster, tool):
    tool("python use_simple_slurm.py")
    assert endings(cluster) == {"COMPLETED": 5, "FAILED": 1, "CANCELLED": 1}


SNAKEMAKE = (
    "snakemake --executor slurm --jobs 4 --latency-wait 2 --default-resources runtime=5 mem_mb=500"
    " --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1 --"
)


def test_snakemake_runs_a_workflow(cluster, tool):
    tool(f"{SNAKEMAKE} total")
    assert (cluster.work / "total").read_text().split() == ["a", "0", "b", "0"]
    assert endings(cluster) == {"COMPLETED": 3}


def test_snakemake_sees_a_failure(cluster, tool):
    assert "SLURM status is: 'FAILED'" in tool(f"{SNAKEMAKE} broken", status=1)
    assert endings(cluster) == {"FAILED": 1}


def test_snakemake_cancels_its_jobs_when_interrupted(cluster, tool_env):
    with (cluster.work / "log").open("w") as log:
        snakemake = cluster.spawn(f"{SNAKEMAKE} endless", env=tool_env, stdout=log, stderr=log)
    wait_until((cluster.work / "begun").exists)
    snakemake.send_signal(signal.SIGINT)
    assert endings(cluster) == {"CANCELLED": 1}


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
class TestMpirun:
    @pytest.fixture
    def submit(self, cluster, tool_env):
        shape, env = "-N2 --ntasks-per-node=2", tool_env | OPEN_MPI
        return lambda command: cluster.submit(shape, f"mpirun {command}", env=env)

    def test_ranks_on_two_nodes_talk_to_each_other(self, cluster, submit):
        job_id = submit("python use_mpi.py")
        assert endings(cluster) == {"COMPLETED": 1}, cluster.output(job_id)
        assert cluster.output(job_id) == "6 n1 n1 n2 n2\n"
        assert cluster.lines(f"sacct -n -P -j {job_id}.0 -o jobname") == ["orted"]

    def test_a_rank_that_fails_fails_the_job(self, cluster, submit):
        job_id = submit("sh -c '[ $OMPI_COMM_WORLD_RANK = 3 ] && exit 5; sleep 600'")
        assert endings(cluster) == {"FAILED": 1}
        assert cluster.job(job_id)["ExitCode"] == "5:0"

    def test_cancelling_ends_every_rank(self, cluster, submit):
        job_id = submit("sh -c 'echo $$; exec sleep 600'")
        wait_until(lambda: len(cluster.output(job_id).split()), 4)
        pids = list(map(int, cluster.output(job_id).split()))
        cluster.run(f"scancel {job_id}")
        assert endings(cluster) == {"CANCELLED": 1}
        assert not any(map(psutil.pid_exists, pids))
