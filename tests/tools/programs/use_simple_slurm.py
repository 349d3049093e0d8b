from datetime import timedelta
from pathlib import Path

from simple_slurm import Slurm
from waiting import wait_for


def job(**options):
    return Slurm(partition="main", mem="100M", time=timedelta(minutes=5), **options)


def queue():
    slurm = Slurm()
    slurm.squeue.update_squeue()
    return {job_id: row["ST"] for job_id, row in slurm.squeue.jobs.items()}


parts = job(array=range(1, 4), output="%a.part").sbatch("echo $((SLURM_ARRAY_TASK_ID * 10))")
job(dependency={"afterok": parts}, output="joined").sbatch("cat *.part >all; mv all total")
wait_for(Path("total").exists)
assert Path("total").read_text().split() == ["10", "20", "30"]

assert job(ntasks=2, output="task%t").srun("printenv SLURM_PROCID") == 0
assert [Path(f"task{rank}").read_text() for rank in range(2)] == ["0\n", "1\n"]

job().sbatch("exit 3")

lingering = job().sbatch("sleep 600")
wait_for(lambda: queue() == {lingering: "R"})
Slurm().scancel.cancel_job(lingering)
wait_for(lambda: queue() == {})
