"""The fields of squeue's -o, -O and --sort."""

lazy from collections.abc import Callable

from protocol.values import format_memory, format_short_duration

from .display import instant, or_null
from .job_list import STATE_CODES

# The letter for -o, the header, the columns that it needs, and how to show their values.
# With None there, the one column is text already.
type Field = tuple[str, str, str, Callable[..., str] | None]


def _or_na(value: object) -> str:
    return "N/A" if value in (None, "") else str(value)


def _nodes_or_reason(nodes: str, reason: str, state: str) -> str:
    has_reason = state in ("PENDING", "FAILED", "TIMEOUT", "DEADLINE", "OUT_OF_MEMORY")
    return f"({reason})" if has_reason else nodes


def _time_left(limit_s: int | None, used_s: int) -> str:
    return format_short_duration(None if limit_s is None else max(0, limit_s - used_s))


def _fixed(letter: str, header: str, text: str) -> Field:
    """Something that ctld does not have, shown as Slurm shows it when it is not set."""
    return letter, header, "batch_flag", lambda _: text


JOB_FIELDS: dict[str, Field] = {
    "account": ("a", "ACCOUNT", "account", or_null),
    "accruetime": ("", "ACCRUE_TIME", "eligible_time", instant),
    "allocnodes": ("", "ALLOC_NODES", "submit_host", or_null),
    "arrayjobid": (
        "F",
        "ARRAY_JOB_ID",
        "array_job_id job_id",
        lambda array, job: str(array or job),
    ),
    "arraytaskid": (
        "K",
        "ARRAY_TASK_ID",
        "array_task_string array_task_id",
        lambda tasks, task: tasks or _or_na(task),
    ),
    "batchflag": ("", "BATCH_FLAG", "batch_flag", "{:d}".format),
    "batchhost": ("B", "EXEC_HOST", "batch_host", lambda host: host or "n/a"),
    "cluster": ("", "CLUSTER", "cluster", None),
    "command": ("o", "COMMAND", "command", or_null),
    "comment": ("k", "COMMENT", "comment", or_null),
    "contiguous": _fixed("O", "CONTIGUOUS", "0"),
    "cores": _fixed("I", "CORES_PER_SOCKET", "*"),
    "corespec": _fixed("X", "CORE_SPEC", "N/A"),
    "cpus-per-task": ("", "CPUS_PER_TASK", "cpus_per_task", str),
    "cpus-per-tres": (
        "",
        "CPUS_PER_TRES",
        "cpus_per_gpu",
        lambda n: f"gres:gpu:{n}" if n else "N/A",
    ),
    "deadline": ("", "DEADLINE", "deadline", instant),
    "dependency": ("E", "DEPENDENCY", "dependency", or_null),
    "eligibletime": ("", "ELIGIBLE_TIME", "eligible_time", instant),
    "endtime": ("e", "END_TIME", "end_time", instant),
    "excnodes": ("x", "EXC_NODES", "excluded_nodes", None),
    "exit_code": ("", "EXIT_CODE", "return_code signal", lambda code, sig: str(code << 8 | sig)),
    "feature": ("f", "FEATURES", "features", or_null),
    "gres": ("", "TRES_PER_NODE", "tres_per_node", _or_na),
    "groupid": ("G", "GROUP", "group_id", str),
    "groupname": ("g", "GROUP", "group_name", None),
    "hetjobid": _fixed("", "HET_JOB_ID", "N/A"),
    "hetjoboffset": _fixed("", "HET_JOB_OFFSET", "N/A"),
    "jobarrayid": ("i", "JOBID", "label", None),
    "jobid": ("A", "JOBID", "job_id", str),
    "licenses": ("W", "LICENSES", "licenses", or_null),
    "maxcpus": ("", "MAX_CPUS", "cpus", str),
    "maxnodes": ("", "MAX_NODES", "max_nodes node_count", lambda most, count: str(most or count)),
    "mem-per-tres": (
        "",
        "MEM_PER_TRES",
        "memory_per memory_mb",
        lambda per, size_mb: f"gres:gpu:{size_mb}" if per == "gpu" else "N/A",
    ),
    "mincpus": ("c", "MIN_CPUS", "minimum_cpus_per_node", str),
    "minmemory": ("m", "MIN_MEMORY", "memory_mb", format_memory),
    "mintime": ("", "TIME_MIN", "min_limit_s", format_short_duration),
    "mintmpdisk": _fixed("d", "MIN_TMP_DISK", "0"),
    "name": ("j", "NAME", "name", None),
    "nice": ("y", "NICE", "nice", str),
    "nodelist": ("N", "NODELIST", "nodes", None),
    "ntpernode": ("", "NTASKS_PER_NODE", "tasks_per_node", str),
    "numcpus": ("C", "CPUS", "cpus", str),
    "numnodes": ("D", "NODES", "node_count", str),
    "numtasks": ("", "TASKS", "tasks", str),
    "oversubscribe": ("h", "OVER_SUBSCRIBE", "exclusive", lambda whole: "NO" if whole else "OK"),
    "partition": ("P", "PARTITION", "partition", None),
    "pendingtime": ("", "PENDING_TIME", "pending_time", str),
    "prefer": ("", "PREFER", "prefer", or_null),
    "priority": ("p", "PRIORITY", "priority", lambda n: f"{n / (2**32 - 1):.14f}"),
    "prioritylong": ("Q", "PRIORITY", "priority", str),
    "qos": ("q", "QOS", "qos", or_null),
    "reason": ("r", "REASON", "state_reason", None),
    "reasonlist": ("R", "NODELIST(REASON)", "nodes state_reason job_state", _nodes_or_reason),
    "reqnodes": ("n", "REQ_NODES", "required_nodes", None),
    "requeue": ("", "REQUEUE", "requeue", "{:d}".format),
    "reservation": ("v", "RESERVATION", "resv_name", or_null),
    "restartcnt": ("", "RESTART_COUNT", "restart_cnt", str),
    "schednodes": ("Y", "SCHEDNODES", "scheduled_nodes", or_null),
    "sct": _fixed("z", "S:C:T", "*:*:*"),
    "selectjobinfo": _fixed("s", "", ""),
    "sockets": _fixed("H", "SOCKETS_PER_NODE", "*"),
    "starttime": ("S", "START_TIME", "start_time", instant),
    "state": ("T", "STATE", "job_state", None),
    "statecompact": ("t", "ST", "job_state", STATE_CODES.__getitem__),
    "stderr": ("", "STDERR", "standard_error", None),
    "stdin": ("", "STDIN", "standard_input", None),
    "stdout": ("", "STDOUT", "standard_output", None),
    "submittime": ("V", "SUBMIT_TIME", "submit_time", instant),
    "threads": _fixed("J", "THREADS_PER_CORE", "*"),
    "timeleft": ("L", "TIME_LEFT", "limit_s run_time", _time_left),
    "timelimit": ("l", "TIME_LIMIT", "limit_s", format_short_duration),
    "timeused": ("M", "TIME", "run_time", format_short_duration),
    "tres": ("", "TRES_ALLOC", "tres", None),
    "tres-alloc": ("", "TRES_ALLOC", "tres", None),
    "tres-per-job": ("", "TRES_PER_JOB", "tres_per_job", _or_na),
    "tres-per-node": ("b", "TRES_PER_NODE", "tres_per_node", _or_na),
    "tres-per-task": ("", "TRES_PER_TASK", "tres_per_task", _or_na),
    "userid": ("U", "UID", "user_id", str),
    "username": ("u", "USER", "user_name", None),
    "wckey": ("w", "WCKEY", "wckey", or_null),
    "workdir": ("Z", "WORK_DIR", "current_working_directory", None),
}

STEP_FIELDS: dict[str, Field] = {
    "jobid": ("", "JOBID", "job_id", str),
    "nodes": ("N", "NODELIST", "nodes", None),
    "numcpus": ("", "CPUS", "cpus", str),
    "numtasks": ("A", "TASKS", "tasks", str),
    "partition": ("P", "PARTITION", "partition", None),
    "starttime": ("S", "START_TIME", "start_time", instant),
    "stepid": ("i", "STEPID", "label", None),
    "stepname": ("j", "NAME", "name", None),
    "stepstate": ("", "STATE", "state", None),
    "timeused": ("M", "TIME", "run_time", format_short_duration),
    "userid": ("U", "UID", "user_id", str),
    "username": ("u", "USER", "user_name", None),
}


def _last_if_unknown(value: int | None) -> float:
    return value or float("inf")


def _id_order(array_id: int, job_id: int, task: int | None) -> tuple[int, float]:
    return array_id or job_id, float("inf") if task is None else task


# A field sorts by its columns' values, but for these: the columns, and their key.
SORT_KEYS: dict[str, tuple[str, Callable[..., object] | None]] = {
    "jobarrayid": ("array_job_id job_id array_task_id", _id_order),
    "arraytaskid": ("array_task_id", lambda task: -1 if task is None else task),
    "endtime": ("end_time", _last_if_unknown),
    "priority": ("precedence", None),
    "prioritylong": ("precedence", None),
    "starttime": ("start_time", _last_if_unknown),
    "statecompact": ("job_state", STATE_CODES.__getitem__),
    "stepid": ("job_id", None),
    "timeleft": ("limit_s run_time", lambda limit_s, used_s: _last_if_unknown(limit_s) - used_s),
    "timelimit": ("limit_s", _last_if_unknown),
}
