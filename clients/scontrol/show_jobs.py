"""`scontrol show job|step` and `scontrol write batch_script`."""

import os
import sys
lazy from typing import Any

from protocol.values import format_duration, format_memory

from .. import connection, job_list
from ..display import instant, or_null
from ..running import Failure, escape
from .records import print_records
lazy from ..job_json import print_jobs
lazy from ..jsonout import print_json
lazy from ..options import Values

type Job = dict[str, Any]

_COLUMNS = """
    account array_job_id array_max_tasks array_task_id array_task_string batch_flag batch_host
    program comment cpus cpus_per_gpu cpus_per_task current_working_directory deadline dependency
    eligible_time end_time excluded_nodes exclusive features group_id job_id job_state licenses
    limit_s mail_type mail_user max_nodes memory_mb memory_per min_limit_s minimum_cpus_per_node
    name nice node_count nodes partition prefer priority qos requeue required_nodes restart_cnt
    resv_name return_code run_time scheduled_nodes scheduler shares signal standard_error
    standard_input standard_output start_time state_description state_reason submit_host
    submit_time suspend_time tasks tasks_per_node tres tres_per_job tres_per_node tres_per_task
    user_id user_name group_name wckey
"""


def show_jobs(words: list[str], options: Values) -> int:
    query = {
        "jobs": job_list.split_refs(" ".join(words)),
        "states": list(job_list.STATE_CODES),
        "hidden": "all" in options,
        "planned": "details" in options,
    }
    if options.get("json"):
        print_jobs(query)
        return 0
    jobs = job_list.fetch_records(_COLUMNS.split(), **query)
    if not jobs and words:
        raise Failure("slurm_load_jobs error: Invalid job id specified", bare=True)
    if not jobs and "quiet" not in options:
        print("No jobs in the system")
    jobs.sort(key=lambda job: job["job_id"])
    print_records((_job_lines(job, options) for job in jobs), options)
    return 0


def _job_lines(job: Job, options: Values) -> list[str]:
    lines = [
        *_identity_lines(job),
        *_time_lines(job),
        *_resource_lines(job),
        *(_share_lines(job) if options.get("details") else ()),
        *_request_lines(job),
        *_file_lines(job),
        *_optional_lines(job),
    ]
    return [*filter(None, lines), ""]


def _identity_lines(job: Job) -> list[str]:
    array = ""
    if job["array_job_id"]:
        tasks = job["array_task_string"] or job["array_task_id"]
        array = f"ArrayJobId={job['array_job_id']} ArrayTaskId={tasks} "
        array += _if_set("ArrayTaskThrottle={} ", job["array_max_tasks"])
    return [
        f"JobId={job['job_id']} {array}JobName={job['name']}",
        f"UserId={job['user_name']}({job['user_id']})"
        f" GroupId={job['group_name']}({job['group_id']}) MCS_label=N/A",
        f"Priority={job['priority']} Nice={job['nice']} Account={or_null(job['account'])}"
        f" QOS={or_null(job['qos'])}{_if_set(' WCKey={}', job['wckey'])}",
        f"JobState={job['job_state']} Reason={job['state_reason'].replace(' ', '_')}"
        f" Dependency={or_null(job['dependency'])}",
        f"Requeue={job['requeue']:d} Restarts={job['restart_cnt']} BatchFlag={job['batch_flag']:d}"
        f" Reboot=0 ExitCode={job['return_code']}:{job['signal']}",
    ]


def _time_lines(job: Job) -> list[str]:
    def when(name: str) -> str:
        return instant(job[name], "Unknown")

    shortest = format_duration(job["min_limit_s"]) if job["min_limit_s"] else "N/A"
    return [
        f"RunTime={format_duration(job['run_time'])} TimeLimit={format_duration(job['limit_s'])}"
        f" TimeMin={shortest}",
        f"SubmitTime={when('submit_time')} EligibleTime={when('eligible_time')}",
        f"AccrueTime={when('eligible_time')}",
        f"StartTime={when('start_time')} EndTime={when('end_time')}"
        f" Deadline={instant(job['deadline'])}",
        f"SuspendTime={instant(job['suspend_time'], 'None')}"
        f" SecsPreSuspend={job['run_time'] if job['suspend_time'] else 0}"
        f" Scheduler={'Backfill' if job['scheduler'] == 'backfill' else 'Main'}",
    ]


def _resource_lines(job: Job) -> list[str]:
    is_range = not job["nodes"] and job["max_nodes"]
    count = f"{job['node_count']}-{job['max_nodes']}" if is_range else job["node_count"]
    return [
        f"Partition={job['partition']} AllocNode:Sid={job['submit_host']}:0",
        f"ReqNodeList={or_null(job['required_nodes'])}"
        f" ExcNodeList={or_null(job['excluded_nodes'])}",
        f"NodeList={job['nodes']}{_if_set(' SchedNodeList={}', job['scheduled_nodes'])}",
        _if_set("BatchHost={}", job["batch_host"]),
        f"NumNodes={count} NumCPUs={job['cpus']} NumTasks={job['tasks']}"
        f" CPUs/Task={job['cpus_per_task']} ReqB:S:C:T=0:0:*:*",
        f"TRES={job['tres']}",
        f"Socks/Node=* NtasksPerN:B:S:C={job['tasks_per_node']}:0:*:* CoreSpec=*",
    ]


def _share_lines(job: Job) -> list[str]:
    return [
        f"  Nodes={node} CPUs={cpus} Mem={memory_mb}"
        f" GRES={','.join(f'{name}:{count}' for name, count in gres)}"
        for node, _, cpus, memory_mb, gres in job["shares"]
    ]


def _request_lines(job: Job) -> list[str]:
    per = "CPU" if job["memory_per"] == "cpu" else "Node"
    memory = format_memory(0 if job["memory_per"] == "gpu" else job["memory_mb"])
    return [
        f"MinCPUsNode={job['minimum_cpus_per_node']} MinMemory{per}={memory} MinTmpDiskNode=0",
        f"Features={or_null(job['features'])}{_if_set(' Prefer={}', job['prefer'])}"
        " DelayBoot=00:00:00",
        _if_set("Reservation={}", job["resv_name"]),
        f"OverSubscribe={'NO' if job['exclusive'] else 'OK'} Contiguous=0"
        f" Licenses={or_null(job['licenses'])} Network=(null)",
    ]


def _file_lines(job: Job) -> list[str]:
    return [
        f"Command={or_null(job['program'])}",
        f"WorkDir={job['current_working_directory']}",
        _if_set("SystemComment={} ", job["state_description"]),
        _if_set("Comment={} ", job["comment"]),
        _if_set("StdErr={}", job["standard_error"]),
        _if_set("StdIn={}", job["standard_input"]),
        _if_set("StdOut={}", job["standard_output"]),
        "Power=",
    ]


def _optional_lines(job: Job) -> list[str]:
    mail = f"MailUser={job['mail_user'] or job['user_name']} MailType={','.join(job['mail_type'])}"
    return [
        _if_set("CpusPerTres=gres:gpu:{}", job["cpus_per_gpu"]),
        _if_set("MemPerTres=gres:gpu:{}", job["memory_per"] == "gpu" and job["memory_mb"]),
        _if_set("TresPerJob={}", job["tres_per_job"]),
        _if_set("TresPerNode={}", job["tres_per_node"]),
        _if_set("TresPerTask={}", job["tres_per_task"]),
        mail if job["mail_type"] else "",
    ]


def _if_set(form: str, value: object) -> str:
    return form.format(value) if value else ""


def show_steps(words: list[str], options: Values) -> int:
    try:
        steps = job_list.fetch_steps(job_list.split_refs(" ".join(words)), {})
    except connection.Refused as error:
        raise Failure(f"slurm_get_job_steps error: {error.message}", bare=True) from None
    if options.get("json"):
        print_json(steps=steps)
    elif steps:
        print_records(map(_step_lines, steps), options)
    else:
        print(escape(f"Job step {words[0]} not found") if words else "No job steps in the system")
    return 1 if words and not steps else 0


def _step_lines(step: Job) -> list[str]:
    return [
        f"StepId={step['label']} UserId={step['user_id']} StartTime={instant(step['start_time'])}",
        f"State={step['state']} Partition={step['partition']} NodeList={step['nodes']}",
        f"Nodes={step['node_count']} CPUs={step['cpus']} Tasks={step['tasks']} Name={step['name']}",
    ]


def write_script(words: list[str], options: Values) -> int:
    if not 1 <= len(words) <= 2:
        raise Failure("write batch_script takes a job, and then a file or - if you wish")
    try:
        script = connection.call("batch_script", job=words[0])
    except connection.Refused as error:
        raise Failure(f"job script retrieval failed: {error.message}", bare=True) from None
    path = words[1] if len(words) == 2 else f"slurm-{words[0]}.sh"
    if path == "-":
        sys.stdout.buffer.write(script)
        return 0
    # A script may hold secrets, so a new file is its owner's alone.
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(script)
    print(escape(f"batch script for job {words[0]} written to {path}"))
    return 0
