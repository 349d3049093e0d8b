"""The node's half of srun: it starts a step's tasks, and carries their input and output."""

from ctld.agent.steps.extension import Steps
from ctld.agent.steps.spawns import TASK_KIND

__all__ = ["TASK_KIND", "Steps"]
