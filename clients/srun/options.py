"""srun's options, and what they ask of a step."""

import os

from protocol.values import parse_boolean, parse_count

from .. import job_values as kinds
from ..allocation import IMMEDIATE
from ..job_options import JOB_OPTIONS
from ..options import Ignored, Option, Parser, Unsupported, Values
from ..submission import merge

STEP_VARIABLE = "CTLD_STEP"


def _distribution(text: str) -> str:
    """Only the first level, over nodes, has a meaning here."""
    method = text.partition(":")[0].partition(",")[0].lower()
    if method not in ("block", "cyclic", "*"):
        raise ValueError(f"{method[:80]!r} is not supported: only block and cyclic are")
    return "cyclic" if method == "cyclic" else "block"


def _mpi(text: str) -> str:
    if text not in ("none", "list"):
        raise ValueError(f"ctld has no {text[:80]} server: start MPI programs with mpirun")
    return text


_IN_THE_COMMAND = "run it from the command itself"

# fmt: off
_OPTIONS = [
    IMMEDIATE,
    Option("c cpus-per-task", "N", "CPUs for each task", kinds.positive,
           variables="SRUN_CPUS_PER_TASK"),
    Option("X disable-status", "", "pass Ctrl-C straight on to the tasks",
           variables="_DISABLE_STATUS"),
    Option("m distribution", "block|cyclic", "fill each node with ranks in turn, or deal them out",
           _distribution, variables="_DISTRIBUTION"),
    Option("e error", "PATTERN", "write standard error here", os.fsencode, variables="SRUN_ERROR"),
    Option("exact", "", "tell the tasks only of the step's own CPUs", variables="_EXACT"),
    Option("export", "ALL|NONE|NAMES", "which variables the tasks get; NAME=VALUE sets one",
           variables="_EXPORT_ENV SRUN_EXPORT_ENV"),
    Option("i input", "all|none|RANK|PATTERN", "which tasks get standard input, or a file to read",
           os.fsencode, variables="SRUN_INPUT"),
    Option("jobid", "JOB", "run as a step of this job", parse_count, variables="_JOBID _JOB_ID"),
    Option("K kill-on-bad-exit", "[0|1]", "stop all the tasks when one fails", parse_boolean,
           variables="_KILL_BAD_EXIT"),
    Option("l label", "", "put the task's rank before each line", variables="_LABELIO"),
    Option("mpi", "none|list", "only none: MPI programs start through mpirun", _mpi),
    Option("multi-prog", "", "the command is a file with a line of RANKS PROGRAM ARGUMENT... each"),
    Option("n ntasks", "N", "how many tasks", kinds.positive, key="tasks",
           variables="_NPROCS _NTASKS"),
    Option("ntasks-per-node tasks-per-node", "N", "tasks on each node", kinds.positive,
           key="tasks_per_node", variables="_NTASKS_PER_NODE"),
    Option("open-mode", "append|truncate", "how to open the output files", kinds.appends,
           key="append", variables="_OPEN_MODE"),
    Option("o output", "PATTERN", "write standard output here; %t is the rank, %s the step",
           os.fsencode, variables="SRUN_OUTPUT"),
    Option("O overcommit", "", "allow more than one task on a CPU", variables="_OVERCOMMIT"),
    Option("overlap", "", "share the job's CPUs with other steps, and never wait for them",
           variables="_OVERLAP"),
    Option("E preserve-env", "", "keep SLURM_NNODES and SLURM_NTASKS as they are"),
    Option("pty", "", "run task 0 on a terminal"),
    Option("quit-on-interrupt", "", "end the step at the first Ctrl-C"),
    Option("r relative", "N", "use the job's nodes from this one on, counting from 0", parse_count),
    Option("test-only", "", "say when the job would start, and submit nothing"),
    Option("u unbuffered", "", "pass on output without waiting for the end of a line",
           variables="_UNBUFFEREDIO"),
    Option("W wait", "SECONDS", "kill the other tasks this long after the first ends", parse_count,
           variables="_WAIT"),
    Option("whole", "", "hold all the job's CPUs on the step's nodes"),

    Ignored("accel-bind", "TYPE"),
    Ignored("cpu-bind cpu_bind", "TYPE"),
    Ignored("external-launcher"),
    Ignored("msg-timeout", "SECONDS"),
    Ignored("resv-ports", "[N]"),
    Ignored("slurmd-debug", "LEVEL"),
    Ignored("T threads", "N"),

    Unsupported("bcast", "[PATH]", "put the program on a shared file system"),
    Unsupported("epilog", "PROGRAM", "run it after srun"),
    Unsupported("het-group", "GROUPS", "ctld has no heterogeneous jobs"),
    Unsupported("Z no-allocate", "", "every task belongs to a job"),
    Unsupported("prolog", "PROGRAM", "run it before srun"),
    Unsupported("task-epilog", "PROGRAM", _IN_THE_COMMAND),
    Unsupported("task-prolog", "PROGRAM", _IN_THE_COMMAND),
    Unsupported("x11", "[NODES]", "ctld forwards no displays"),
]
# fmt: on

PARSER = Parser(
    "srun",
    "[OPTION...] COMMAND [ARGUMENT...]",
    JOB_OPTIONS + _OPTIONS,
    epilogue="Inside a job, or with --jobid, srun starts a step of it. Otherwise it gets a job.",
    stops_at_operand=True,
    error_status=255,
    variable_prefix="SLURM",
)

# In a job these variables describe the job. Each step would otherwise claim all of it.
_OF_THE_JOB = (
    "name limit_s exclusive mem_per_node mem_per_cpu gres gres_per_job gpus_per_node gres_per_task"
)
_SHAPE_KEYS = (
    "tasks tasks_per_node cpus_per_task mem_per_node mem_per_cpu nodelist exclude relative"
    " overlap overcommit whole"
)
_GPU_KEYS = {
    "gres": "gpus_per_node",
    "gpus_per_node": "gpus_per_node",
    "gres_per_job": "gpus",
    "gres_per_task": "gpus_per_task",
}


def read(argv: list[str]) -> tuple[Values, list[str]]:
    given, command = PARSER.parse(argv)
    inherited = PARSER.parse_variables(os.environ)
    overruled = _OF_THE_JOB.split() if "jobid" in inherited or "jobid" in given else []
    is_other_job = given.get("jobid", inherited.get("jobid")) != inherited.get("jobid")
    if "tasks" in given or is_other_job:
        overruled += ["tasks", "tasks_per_node"]
    elif given.keys() & {"tasks_per_node", "nodelist", "exclude", "relative"} or (
        "nodes" in given and "tasks_per_node" in inherited
    ):
        overruled.append("tasks")
    kept = {key: value for key, value in inherited.items() if key not in overruled}
    return merge(kept, given), command


def step_shape(values: Values) -> Values:
    """For a step in a job that is not srun's own."""
    shape = {key: values[key] for key in _SHAPE_KEYS.split() if key in values}
    if "nodes" in values:
        shape["min_nodes"], shape["max_nodes"] = values["nodes"]
    for key, field in _GPU_KEYS.items():
        if key in values:
            amounts = values[key].items()
            shape[field] = sum(n for name, n in amounts if name.partition(":")[0] == "gpu")
    job, _, step = os.environ.get(STEP_VARIABLE, "").partition(".")
    if job == str(values["jobid"]) and step.isdecimal():
        shape["within"] = int(step)
    return shape
