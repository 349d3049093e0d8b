"""Jobs under the key names and in the units of Slurm's JSON."""

from typing import Any

from . import job_list
from .jsonout import print_json

_AS_THEY_COME = """
    account array_job_id array_max_tasks array_task_id array_task_string batch_flag batch_host
    cluster command comment cpus cpus_per_task current_working_directory deadline dependency
    eligible_time end_time excluded_nodes features group_id group_name job_id job_state licenses
    mail_type mail_user max_nodes minimum_cpus_per_node name nice node_count nodes partition prefer
    priority qos requeue required_nodes restart_cnt resv_name scheduled_nodes standard_error
    standard_input standard_output start_time state_description state_reason submit_time
    suspend_time tasks tasks_per_node tres_per_job tres_per_node tres_per_task user_id user_name
    wckey
"""
_CONVERTED = "exclusive limit_s memory_mb memory_per min_limit_s return_code shares signal tres"


def print_jobs(query: dict[str, Any]) -> None:
    jobs = job_list.fetch_records(f"{_AS_THEY_COME} {_CONVERTED}".split(), **query)
    print_json(jobs=[_in_slurms_terms(job) for job in sorted(jobs, key=lambda job: job["job_id"])])


def _in_slurms_terms(job: dict[str, Any]) -> dict[str, Any]:
    nodes = [
        {"nodename": name, "cpus": cpus, "memory_allocated": memory_mb}
        for name, _, cpus, memory_mb, _ in job["shares"]
    ]
    resources = {"nodes": job["nodes"], "allocated_hosts": len(nodes), "allocated_nodes": nodes}
    memory = {job["memory_per"]: job["memory_mb"]}
    return {name: job[name] for name in _AS_THEY_COME.split()} | {
        "exit_code": job["return_code"] << 8 | job["signal"],
        "job_resources": resources if nodes else {},
        "memory_per_cpu": memory.get("cpu"),
        "memory_per_node": memory.get("node"),
        "memory_per_tres": f"gres:gpu:{memory['gpu']}" if "gpu" in memory else "",
        "shared": "none" if job["exclusive"] else None,
        "time_limit": job["limit_s"] and job["limit_s"] // 60,
        "time_minimum": job["min_limit_s"] // 60,
        "tres_alloc_str": job["tres"] if nodes else "",
        "tres_req_str": job["tres"],
    }
