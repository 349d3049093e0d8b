import parsl
from parsl.app.errors import BashExitFailure
from parsl.executors import HighThroughputExecutor
from parsl.jobs.states import JobState
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider
from waiting import wait_for


@parsl.python_app
def square(number):
    import os

    return number * number, os.environ["SLURM_STEP_NUM_NODES"]


@parsl.bash_app
def fail():
    return "exit 3"


def state(provider, job_id):
    return provider.status([job_id])[0].state


def main():
    provider = SlurmProvider(
        "main", nodes_per_block=2, mem_per_node=1, walltime="00:05:00", launcher=SrunLauncher()
    )
    workers = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
    with parsl.load(parsl.Config([workers], strategy="none", strategy_period=1)):
        results = [square(number) for number in range(10)]
        assert [each.result() for each in results] == [(n * n, "2") for n in range(10)]
        assert isinstance(fail().exception(), BashExitFailure)

        # SrunLauncher's script hides the status of its tasks, so this block fails by itself.
        provider.worker_init = "exit 3"
        failing = provider.submit("true", 1)
        wait_for(lambda: state(provider, failing) == JobState.FAILED)

        provider.worker_init = ""
        lingering = provider.submit("sleep 600", 1)
        wait_for(lambda: state(provider, lingering) == JobState.RUNNING)
        assert provider.cancel([lingering]) == [True]


if __name__ == "__main__":
    main()
