"""What the owner of a waiting job could change. Only what has been tried, and helps, is told."""

from collections.abc import Iterator

from ctld.commands.admission import admit
from ctld.commands.registry import Refusal
from ctld.model.holdings import FOREVER
from ctld.model.jobs import Job
from ctld.policy.alternatives import TIME_TO_TYPE_S, Alternative
from ctld.policy.forecast import Diagnosis
from ctld.policy.wording import duration, plural, roughly
from ctld.queries.narration import short_ref
from ctld.queries.registry import View
from protocol.values import format_memory

_CHANGES_TOLD = 4
_DROPPED = {
    "exclusive": ("without --exclusive", "OverSubscribe=OK"),
    "nodelist": ("without --nodelist", "ReqNodeList="),
    "exclude": ("without --exclude", "ExcNodeList="),
    "constraint": ("without --constraint", "Features="),
}
_COUNTED = {
    "min_nodes": ("on {}", "node", "NumNodes"),
    "tasks": ("with {}", "task", "NumTasks"),
    "cpus_per_task": ("with {} for each task", "CPU", "CPUsPerTask"),
}
_MEMORY = {"mem_per_node": ("node", "MinMemoryNode"), "mem_per_cpu": ("CPU", "MinMemoryCPU")}


def changes_that_help(view: View, job: Job, diagnosis: Diagnosis) -> Iterator[str]:
    found = list(diagnosis.alternatives)
    if (limit_s := (diagnosis.fitting_limit_s - TIME_TO_TYPE_S) // 60 * 60) > 0:
        found.insert(0, Alternative("limit_s", limit_s, diagnosis.route, job.spec.shape, 0))
    by_field: dict[str, Alternative] = {}
    for each in found:
        if each.field not in by_field and _is_allowed(view, job, each):
            by_field[each.field] = each
    for each in sorted(by_field.values(), key=lambda each: each.wait_s)[:_CHANGES_TOLD]:
        words, assignment = _change(job, each)
        command = f"scontrol update JobId={short_ref(job)} {assignment}"
        yield f"{words} it {_outcome(each.wait_s)}: `{command}`."


def _is_allowed(view: View, job: Job, alternative: Alternative) -> bool:
    """Whether an update would be accepted: the schedulers do not know who is in which group."""
    spec, route = job.spec, alternative.route
    terms = spec.terms._replace(partitions=(route.partition,), qos=(route.qos,))
    if alternative.field == "limit_s":
        terms = terms._replace(limit_s=alternative.value)
    try:
        admit(view.state, view.standings.catalog, spec.origin, alternative.shape, terms)
    except Refusal:
        return False
    return True


def _change(job: Job, alternative: Alternative) -> tuple[str, str]:
    """In words, and as `scontrol update` takes it."""
    field, value, terms = alternative.field, alternative.value, job.spec.terms
    if field in _DROPPED:
        return _DROPPED[field]
    if field in _COUNTED:
        words, noun, key = _COUNTED[field]
        return words.format(plural(value, noun)), f"{key}={value}"
    if field in _MEMORY:
        noun, key = _MEMORY[field]
        return f"with {format_memory(value)} for each {noun}", f"{key}={format_memory(value)}"
    if field == "qos":
        return f"with QOS {value} as well", f"QOS={','.join((*terms.qos, value))}"
    if field == "partition":
        return f"in partition {value}", f"Partition={','.join((*terms.partitions, value))}"
    return f"with a time limit of {duration(value)} or less", f"TimeLimit={duration(value)}"


def _outcome(wait_s: float) -> str:
    if wait_s >= FOREVER:
        return "would wait only for other jobs"
    return f"could start in about {roughly(wait_s)}" if wait_s else "would start now"
