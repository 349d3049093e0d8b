import operator
import os

from dask_jobqueue import SLURMCluster
from distributed import Client
from waiting import wait_for


def job_of_worker():
    return os.environ["SLURM_JOB_ID"]


def main():
    shape = {"cores": 2, "processes": 1, "memory": "1GB", "walltime": "00:05:00", "queue": "main"}
    local = {
        "scheduler_options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        "worker_extra_args": ["--host", "127.0.0.1", "--no-dashboard"],
    }
    with SLURMCluster(log_directory="logs", **shape, **local) as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=120)
        assert len(set(client.run(job_of_worker).values())) == 2
        squares = client.map(operator.mul, range(100), range(100))
        assert client.submit(sum, squares).result() == 328350
        assert isinstance(client.submit(operator.truediv, 1, 0).exception(), ZeroDivisionError)
        cluster.scale(jobs=1)
        wait_for(lambda: len(client.nthreads()) == 1)


if __name__ == "__main__":
    main()
