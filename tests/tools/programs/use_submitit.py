import operator
import subprocess
import time
from pathlib import Path

import submitit
from waiting import wait_for


def executor(**parameters):
    made = submitit.AutoExecutor("logs")
    assert made.cluster == "slurm"
    made.update_parameters(timeout_min=10, slurm_partition="main", mem_gb=1, **parameters)
    return made


def state(job):
    return job.get_info(mode="force").get("State", "")


def whereabouts():
    here = submitit.JobEnvironment()
    return here.global_rank, here.local_rank, here.node, here.hostnames[here.node]


def linger(name):
    Path(name).touch()
    time.sleep(600)


class Resumable(submitit.helpers.Checkpointable):
    starts = 0

    def __call__(self):
        self.starts += 1
        if self.starts == 1:
            linger("resumable")
        return self.starts


assert executor(name="one call").submit(operator.add, 2, 3).result() == 5

array = executor(slurm_array_parallelism=2).map_array(operator.mul, range(4), range(4))
assert [job.result() for job in array] == [0, 1, 4, 9]
wait_for(lambda: {state(job) for job in array} == {"COMPLETED"})

places = executor(nodes=2, tasks_per_node=2).submit(whereabouts).results()
assert [place[:3] for place in places] == [(0, 0, 0), (1, 1, 0), (2, 0, 1), (3, 1, 1)], places
assert len({place[3] for place in places}) == 2

failing = executor().submit(operator.truediv, 1, 0)
assert "ZeroDivisionError" in str(failing.exception())
wait_for(lambda: state(failing) == "FAILED")

cancelled = executor().submit(linger, "cancelled")
wait_for(Path("cancelled").exists)
cancelled.cancel()
wait_for(lambda: state(cancelled).startswith("CANCELLED"))

# On USR2 the task saves itself and requeues its own job.
resumable = executor().submit(Resumable())
wait_for(Path("resumable").exists)
subprocess.run(["scancel", resumable.job_id, "--signal", "USR2"], check=True)
assert resumable.result() == 2
