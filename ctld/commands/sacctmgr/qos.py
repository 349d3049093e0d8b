"""Adding, changing and removing QOS."""

import attrs

from ctld.commands.sacctmgr.draft import Draft
from ctld.commands.sacctmgr.selection import Lists
from ctld.commands.sacctmgr.settings import QOS_SETTERS, apply_terms, take_usage_reset
from ctld.commands.sacctmgr.syntax import Term
from ctld.model.accounts import NORMAL_QOS, Qos
from ctld.model.jobs import Job
from ctld.model.keys.kinds import parse_name


def add_qos(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    if not lists.get("qos"):
        raise ValueError("Need the name of the QOS to add")
    added = [name for name in map(parse_name, lists["qos"]) if name not in draft.after.qos]
    for name in added:
        draft.put(apply_terms(Qos(name, description=name), terms, QOS_SETTERS))
    draft.say("Adding QOS(s)", added)


def modify_qos(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    terms, resets_usage = take_usage_reset(terms)
    chosen = _chosen(draft, lists)
    for name in chosen:
        draft.put(apply_terms(draft.after.qos[name], terms, QOS_SETTERS))
    if resets_usage:
        draft.forget_usage(lambda route: route.qos in chosen)
    draft.say("Modified qos...", chosen)


def delete_qos(draft: Draft, lists: Lists, terms: list[Term]) -> None:
    names = set(_chosen(draft, lists))
    if NORMAL_QOS in names:
        raise ValueError(f"You are not allowed to remove the QOS {NORMAL_QOS}")
    for partition in draft.state.cluster.config.partitions:
        if partition.qos in names:
            raise ValueError(f"QOS {partition.qos} is in use by partition {partition.name}")

    def needed(job: Job) -> str:
        return next((f"QOS {name}" for name in job.spec.terms.qos if name in names), "")

    draft.refuse_if_used(needed)
    for name in names:
        draft.remove(draft.after.qos[name])
    for qos in list(draft.after.qos.values()):
        if names.intersection(qos.preempts):
            draft.put(attrs.evolve(qos, preempts=_without(qos.preempts, names)))
    for each in list(draft.after.associations.values()):
        if each.qos and names.intersection(each.qos):
            draft.put(attrs.evolve(each, qos=_without(each.qos, names) or None))
    draft.say("Deleting QOS(s)...", sorted(names))


def _chosen(draft: Draft, lists: Lists) -> list[str]:
    return [draft.existing_qos(name).name for name in lists.get("qos", list(draft.after.qos))]


def _without(present: tuple[str, ...], names: set[str]) -> tuple[str, ...]:
    return tuple(name for name in present if name not in names)
