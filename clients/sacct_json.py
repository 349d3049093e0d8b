"""sacct --json, with the keys that Slurm 22.05 uses for what ctld records."""

lazy from typing import Any

from protocol.hostlist import expand
from protocol.values import NO_LIMIT

from .display import group_name
from .jsonout import print_json
from .running import as_text
from .sacct import fetch_records
lazy from .options import Values

_COLUMNS = """account alloc_tres array_id cancelled_by cause cluster comment constraints
derived_exit elapsed_s eligible end exit gid job_id limit_s max_rss_kb name nodelist nodes partition
priority qos reason req_cpus req_tres reservation start state submit suspended_s system_cpu_s task
tasks user user_cpu_s wckey work_dir"""


def print_jobs(values: Values) -> None:
    jobs = [rows for rows in fetch_records(values, _COLUMNS) if rows[0]["step"] is None]
    print_json(jobs=[_job(job, steps) for job, *steps in jobs])


def _job(job: Values, steps: list[Values]) -> Values:
    limit_min = -(-job["limit_s"] // 60) if 0 <= job["limit_s"] < NO_LIMIT else None
    return {
        "account": job["account"],
        "comment": {"job": job["comment"] or None, "system": job["cause"] or None},
        "allocation_nodes": dict(job["alloc_tres"]).get("node", 0),
        "array": {"job_id": job["array_id"], "task_id": job["task"] if job["task"] >= 0 else None},
        "association": {key: job[key] for key in ("account", "cluster", "user")},
        "cluster": job["cluster"],
        "constraints": job["constraints"],
        "derived_exit_code": _exit_code(*job["derived_exit"]),
        "time": _times(job)
        | {"eligible": job["eligible"] or 0, "submission": job["submit"], "limit": limit_min},
        "exit_code": _exit_code(*job["exit"]),
        "group": group_name(job["gid"]),
        "job_id": job["job_id"],
        "name": job["name"],
        "nodes": job["nodelist"] or "None assigned",
        "partition": job["partition"],
        "priority": job["priority"],
        "qos": job["qos"],
        "required": {"CPUs": job["req_cpus"], "memory": dict(job["req_tres"]).get("mem", 0)},
        "reservation": {"name": job["reservation"]},
        "state": {"current": job["state"], "reason": job["reason"]},
        "steps": [_step(step) for step in steps],
        "tres": {"allocated": _tres(job["alloc_tres"]), "requested": _tres(job["req_tres"])},
        "user": job["user"],
        "wckey": {"wckey": job["wckey"]},
        "working_directory": as_text(job["work_dir"]),
    }


def _step(step: Values) -> Values:
    used = [("mem", step["max_rss_kb"] * 1024)] if step["max_rss_kb"] else []
    number = int(step["step"]) if step["step"].isdigit() else step["step"]
    nodes = step["nodelist"]
    return {
        "nodes": {"list": expand(nodes), "count": step["nodes"], "range": nodes},
        "tres": {"requested": {"max": _tres(used)}, "allocated": _tres(step["alloc_tres"])},
        "time": _times(step),
        "exit_code": _exit_code(*step["exit"]),
        "tasks": {"count": step["tasks"]},
        "state": step["state"],
        "step": {"job_id": step["job_id"], "id": number, "name": step["name"]},
    }


def _times(row: Values) -> Values:
    user_s, system_s = row["user_cpu_s"], row["system_cpu_s"]
    cpu = {"user": user_s, "system": system_s, "total": user_s + system_s}
    return {
        "elapsed": row["elapsed_s"],
        "start": row["start"] or 0,
        "end": row["end"] or 0,
        "suspended": row["suspended_s"],
        **{key: {"seconds": int(s), "microseconds": int(s % 1 * 1e6)} for key, s in cpu.items()},
    }


def _exit_code(code: int, signal: int) -> Values:
    if signal:
        return {"status": "SIGNALED", "return_code": None, "signal": {"signal_id": signal}}
    return {"status": "ERROR" if code else "SUCCESS", "return_code": code}


def _tres(amounts: Any) -> list[Values]:
    parts = ((name.partition("/"), count) for name, count in amounts)
    return [{"type": kind, "name": name or None, "count": n} for (kind, _, name), n in parts]
