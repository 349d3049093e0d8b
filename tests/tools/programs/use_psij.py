from datetime import timedelta
from pathlib import Path

from psij import Job, JobAttributes, JobExecutor, JobSpec, JobState, ResourceSpecV1
from psij.executors.batch.slurm import SlurmExecutorConfig

PATIENCE = timedelta(seconds=120)
polling = SlurmExecutorConfig(queue_polling_interval=1, initial_queue_polling_delay=1)
executor = JobExecutor.get_instance("slurm", config=polling)


def submit(script, **spec):
    attributes = JobAttributes(duration=timedelta(minutes=5), queue_name="main")
    job = Job(JobSpec("/bin/sh", ["-c", script], Path.cwd(), attributes=attributes, **spec))
    executor.submit(job)
    return job


ranks, bare = Path("ranks").absolute(), Path("bare").absolute()
two_by_two = ResourceSpecV1(node_count=2, processes_per_node=2, memory=100 << 20)
parallel = submit("printenv SLURM_PROCID", launcher="srun", resources=two_by_two, stdout_path=ranks)
alone = submit(
    "printenv SET", inherit_environment=False, environment={"SET": "1"}, stdout_path=bare
)
failing, lingering = submit("exit 3"), submit("sleep 600")

assert parallel.wait(PATIENCE).state == alone.wait(PATIENCE).state == JobState.COMPLETED
assert sorted(ranks.read_text().split()) == ["0", "1", "2", "3"]
assert bare.read_text() == "1\n"

status = failing.wait(PATIENCE)
assert (status.state, status.exit_code) == (JobState.FAILED, 3), status

assert lingering.wait(PATIENCE, JobState.ACTIVE).state == JobState.ACTIVE
assert lingering.native_id in executor.list()
lingering.cancel()
assert lingering.wait(PATIENCE).state == JobState.CANCELED
