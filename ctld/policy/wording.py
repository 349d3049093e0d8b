"""Limits and amounts in plain words, for refusals and for `scontrol why`."""

from collections.abc import Iterable

from ctld.model.cluster import Cluster
from ctld.model.jobs import NO_LIMIT, Amounts, Route
from ctld.model.limits import ASSOCIATION_NAMES, Cap, Measure
from ctld.policy.limits import Block
from protocol.values import format_duration, format_memory

_NOUNS = {"cpu": "CPU", "node": "node", "jobs": "job", "billing": "billing unit"}
_ITEMS_NAMED = 8
_ENDLESS = "has no time limit"


def plural(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], joint: str = "and") -> str:
    words = [str(each) for each in items]
    if len(words) > _ITEMS_NAMED:
        words[_ITEMS_NAMED - 1 :] = [f"{len(words) - _ITEMS_NAMED + 1:,} more"]
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else "".join(words)


def duration(limit_s: float) -> str:
    """As `--time` takes it."""
    return format_duration(None if limit_s >= NO_LIMIT else limit_s)


def roughly(seconds: float) -> str:
    seconds = max(0.0, seconds)
    for noun, size in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return plural(round(seconds / size), noun)
    return plural(round(seconds), "second")


def amount(tres: str, count: float) -> str:
    if tres == "mem":
        return f"{format_memory(int(count))} of memory"
    if tres == "wall":
        return duration(count)
    kind, _, name = tres.rpartition("/")
    if kind == "license":
        return plural(count, f"{name} licence")
    if name.partition(":")[0] == "gpu":
        return plural(count, f"{name.partition(':')[2]} GPU".strip())
    return plural(count, _NOUNS[name]) if name in _NOUNS else f"{count:,.0f} of {name}"


def amounts(tres: Amounts) -> str:
    """Less billing, and the total of a generic resource whose types are given."""
    typed = {name.partition(":")[0] for name, _ in tres if ":" in name} | {"billing"}
    return listed(amount(name, count) for name, count in tres if count and name not in typed)


def describe_block(cluster: Cluster, route: Route, block: Block, limit_s: int = 0) -> str:
    if block.cap:
        return _describe_cap(block.cap, block.used, block.wanted, limit_s == NO_LIMIT)
    if block.cause:
        return block.cause
    where = f"partition {route.partition}"
    if block.reason == "PartitionTimeLimit":
        asked = _ENDLESS if block.wanted >= NO_LIMIT else f"asks for {duration(block.wanted)}"
        return f"{where} allows at most {duration(block.room)} (MaxTime); this job {asked}"
    if block.scarce:
        return f"{where} takes jobs of at most {plural(block.room, 'node')} (MaxNodes)"
    fewest = cluster.layout.partitions[route.partition].min_nodes
    return f"{where} takes jobs of at least {plural(fewest, 'node')} (MinNodes)"


def _describe_cap(cap: Cap, used: float, wanted: float, is_endless: bool) -> str:
    scope, measure = cap.scope, cap.limit.measure
    name = cap.name if scope.qos else ASSOCIATION_NAMES.get(cap.name, cap.name)
    setter = f"{'QOS' if scope.qos else 'account'} {cap.setter}"
    timed = measure in (Measure.RUN_MINUTES, Measure.USED_MINUTES, Measure.JOB_MINUTES)

    def size(count: float) -> str:
        if timed and cap.tres != "wall":
            return f"{count:,.0f} {cap.tres}-minutes"
        return amount(cap.tres, count)

    def this_job(verb: str) -> str:
        is_unbounded = is_endless and (timed or cap.tres == "wall") and wanted > cap.value
        return f"this job {_ENDLESS if is_unbounded else f'{verb} {size(wanted)}'}"

    if cap.limit.per == "job":
        bound = "needs at least" if measure is Measure.JOB_MINIMUM else "allows at most"
        each = "on each node" if measure is Measure.JOB_PER_NODE else "for one job"
        return f"{setter} {bound} {size(cap.value)} {each} ({name}); {this_job('asks for')}"
    whose = f"user {scope.user}" if scope.user else "all its users together"
    if cap.limit.per == "account":
        whose = f"account {scope.account}"
    state = {Measure.SUBMITTED: "waiting or running", Measure.USED_MINUTES: "used"}
    use = f"{state.get(measure, 'in use')}: {size(used)}"
    if cap.gauge.counts_nodes and 0 < used <= cap.value and wanted <= cap.value:
        use += ", with no room for it there"
    return f"{setter} allows {whose} {size(cap.value)} ({name}); {use}; {this_job('adds')}"
