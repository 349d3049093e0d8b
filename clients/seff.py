"""seff: how much of what a job asked for it used."""

from protocol.values import format_duration

from .display import group_name
from .job_list import split_refs
from .options import Parser, Values
from .running import Failure, escape, warn
from .sacct import fetch_records

PARSER = Parser("seff", "JOB", [])

_COLUMNS = """alloc_tres array_id cluster cpus elapsed_s end exit gid job_id label nodes peak_kb
start state system_cpu_s tasks user user_cpu_s"""


def main(argv: list[str]) -> int:
    _, operands = PARSER.parse(argv)
    if len(operands) != 1 or "." in operands[0] or not split_refs(operands[0]):
        raise PARSER.misuse("give one job id")
    jobs = fetch_records({"jobs": operands}, _COLUMNS)
    if not jobs:
        raise Failure("Job not found.", 2, bare=True)
    # An array's own id is also that of one of its tasks.
    own = [rows for rows in jobs if str(rows[0]["job_id"]) == operands[0]]
    print("\n\n".join("\n".join(map(escape, _report(job, steps))) for job, *steps in own or jobs))
    if own and (others := [job for job, *_ in jobs if str(job["job_id"]) != operands[0]]):
        warn(_other_tasks(operands[0], others))
    return 0


def _other_tasks(array: str, others: list[Values]) -> str:
    ended = (job for job in others if job["end"] is not None)
    failed = [job for job in ended if not job["state"].startswith(("COMPLETED", "CANCELLED"))]
    some = f", of which {len(failed)} failed (first {failed[0]['label']})" if failed else ""
    return f"seff: array {array} has other tasks{some}: 'sacct -X -j {array}' lists them"


def _report(job: Values, steps: list[Values]) -> list[str]:
    lines = [f"Job ID: {job['job_id']}"]
    if job["array_id"]:
        lines.append(f"Array Job ID: {job['label']}")
    exit_code = "" if job["end"] is None else f" (exit code {job['exit'][0]})"
    lines += [
        f"Cluster: {job['cluster']}",
        f"User/Group: {job['user']}/{group_name(job['gid'])}",
        f"State: {job['state']}{exit_code}",
    ]
    if job["cpus"] == 1:
        lines.append("Cores: 1")
    else:
        lines += [f"Nodes: {job['nodes']}", f"Cores per node: {job['cpus'] / job['nodes']:g}"]
    if job["start"] is None or job["end"] is None:
        return [*lines, f"Efficiency not available for jobs in the {job['state']} state."]
    return lines + _efficiency(job, steps)


def _efficiency(job: Values, steps: list[Values]) -> list[str]:
    cpu_s, core_s = job["user_cpu_s"] + job["system_cpu_s"], job["cpus"] * job["elapsed_s"]
    asked_kb = dict(job["alloc_tres"]).get("mem", 0) * 1024
    used_kb, is_estimate = job["peak_kb"], any(step["tasks"] > 1 for step in steps)
    return [
        f"CPU Utilized: {format_duration(cpu_s)}",
        f"CPU Efficiency: {_percent(cpu_s, core_s)} of {format_duration(core_s)} core-walltime",
        f"Job Wall-clock time: {format_duration(job['elapsed_s'])}",
        f"Memory Utilized: {_size(used_kb)}{' (estimated maximum)' if is_estimate else ''}",
        f"Memory Efficiency: {_percent(used_kb, asked_kb)} of {_size(asked_kb)}"
        if asked_kb
        else "Memory Efficiency: not known, since the job asked for no memory",
    ]


def _percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:.2f}%"


def _size(size_kb: int) -> str:
    power = min(3, max(1, (size_kb.bit_length() - 1) // 10))
    return f"{size_kb / 1024**power:.2f} {'KMGT'[power]}B"
