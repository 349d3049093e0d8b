"""The names by which sacctmgr sets and shows each limit."""

from typing import NamedTuple

from ctld.model.limits import ASSOCIATION_NAMES, LIMITS


class Spelling(NamedTuple):
    limit: str  # Its name in LIMITS.
    tres: str  # For an old name that stands for one TRES, such as MaxCPUs.
    header: str


def _spellings() -> dict[str, Spelling]:
    spelled: dict[str, Spelling] = {}
    for name, limit in LIMITS.items():
        short = name.replace("PerUser", "PU").replace("PerAccount", "PA").removesuffix("PerJob")
        header = short.replace("SubmitJobs", "Submit")
        spelled |= dict.fromkeys((name, short, header), Spelling(name, "", header))
        if not limit.counts:
            for word, tres in ("CPUs", "cpu"), ("Nodes", "node"), ("Memory", "mem"):
                old = [each.replace("TRES", word) for each in (name, short)]
                old = [each.replace("CPUsMins", "CPUMins") for each in old]
                old = [each.replace("CPUsRunMins", "CPURunMins") for each in old]
                spelled |= dict.fromkeys(old, Spelling(name, tres, old[1].replace("Memory", "Mem")))
    for name, own in ASSOCIATION_NAMES.items():
        header = own.replace("SubmitJobs", "Submit")
        spelled |= dict.fromkeys((own, header), Spelling(name, "", header))
    spelled["MaxWallDurationPerJob"] = spelled["MaxWall"]
    # An abbreviation means the shortest name that it begins.
    return dict(sorted(spelled.items(), key=lambda item: len(item[0])))


QOS_LIMITS = _spellings()
ASSOCIATION_LIMITS = {
    name: each for name, each in QOS_LIMITS.items() if LIMITS[each.limit].association_reason
}
