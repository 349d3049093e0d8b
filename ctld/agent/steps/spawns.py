"""A step's tasks, as orders for the launcher."""

import os
from collections.abc import Mapping

from ctld.agent import tasks
from ctld.agent.core import Agent
from ctld.agent.launcher.orders import Spawn
from ctld.agent.runs import Run
from ctld.agent.steps.messages import Part, StartTasks, Task

TASK_KIND = "step"


def task_name(part: Part, rank: int) -> str:
    return f"{TASK_KIND}:{part.step.step}.{rank}"


def step_and_rank(name: str) -> tuple[int, int]:
    step, _, rank = name.partition(":")[2].partition(".")
    return int(step), int(rank)


class Spawns:
    def __init__(self, agent: Agent, run: Run, start: StartTasks, gpus: tuple[int, ...]) -> None:
        self._run, self._start, self._gpus = run, start, gpus
        self._owner = agent.owner(run)
        program, launch = start.program, run.launch
        share = next(share for share in launch.shares if share.node == start.part.node)
        ranks = ",".join(str(task.rank) for task in start.tasks)
        self._environment = b"\0".join(
            (
                agent.host.user(launch.uid, launch.gid).login,
                program.environment,
                tasks.variables(run, share._replace(cpus=start.cpus) if program.exact else share),
                program.variables,
                f"SLURM_NODEID={start.node_index}\0SLURM_GTIDS={ranks}".encode(),
            )
        )

    def spawn(self, local_id: int, task: Task, piped: Mapping[int, tuple[bytes, int]]) -> Spawn:
        program = self._start.program
        written = tasks.output_flags(program.append)
        files = (
            (task.stdin or b"", os.O_RDONLY | os.O_NOCTTY),
            (task.stdout or b"", written),
            (task.stderr or b"", written),
        )
        return Spawn(
            self._run.id,
            task_name(self._start.part, task.rank),
            program.commands[task.command],
            self._environment + self._variables(local_id, task).encode(),
            self._owner,
            program.directory,
            program.umask,
            tuple(piped.get(fd, file) for fd, file in enumerate(files)),
            tuple(piped),
        )

    def _variables(self, local_id: int, task: Task) -> str:
        text = f"\0SLURM_PROCID={task.rank}\0SLURM_LOCALID={local_id}"
        if not self._gpus:
            return text
        each = self._start.program.gpus_per_task
        visible = self._gpus[local_id * each :][:each] if each else self._gpus
        return (
            f"{text}\0CUDA_VISIBLE_DEVICES={','.join(map(str, visible))}"
            f"\0SLURM_STEP_GPUS={','.join(map(str, self._gpus))}"
            f"\0SLURM_GPUS_ON_NODE={len(self._gpus)}"
        )
