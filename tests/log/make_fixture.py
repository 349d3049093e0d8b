"""Stores a log of the present format, which every later version must open.

Run `python -m tests.log.make_fixture` when the format's number is raised, and never for a format
that has been released.
"""

import contextlib
import gzip
import json
import typing
from pathlib import Path

import attrs

from ctld.log import copying, schema
from ctld.log.listing import event_types
from ctld.log.opening import open_log
from ctld.log.writer import write_snapshot
from ctld.model import snapshot
from ctld.model.events import Entry
from tests.harness import Cluster

FORMATS = Path(__file__).with_name("formats")
CONFIG = """
NodeName=n[1-4] CPUs=4 RealMemory=16000 Features=ib Gres=gpu:a100:1
PartitionName=main Nodes=ALL Default=YES MaxTime=1-0
PriorityType=priority/multifactor
PriorityWeightAge=100
Licenses=solver:2
"""
COMMANDS = """
sacctmgr -i add account physics GrpJobs=50
sacctmgr -i add qos high Priority=10
scontrol create reservation Name=later StartTime=now+300days Duration=60 Nodes=n4 Users=root
sbatch -W --export=CTLD_EMULATE_SECONDS=0 -C ib --gres=gpu:1 -L solver --wrap true
sbatch -W --export=CTLD_EMULATE_SECONDS=0 -a 1-2 --wrap true
sbatch -N2 -t 600 --wrap true
sbatch -d afterok:4 --wrap true
sbatch -H -a 1-9%2 --wrap true
scancel 6_[3-4]
sbatch --begin=now+200days --wrap true
sbatch --exclusive -N4 --wrap true
scontrol update JobId=5 JobName=renamed
scontrol requeuehold 1
scontrol update NodeName=n3 State=drain Reason=repair
"""


def stored_fields():
    """The fields of each type that events and snapshots hold, in their stored order."""
    fields, hints = {}, [Entry, *event_types().values(), *snapshot._SECTIONS.values()]
    while hints:
        hint = hints.pop()
        hints += typing.get_args(hint)
        names = attrs.fields_dict(hint) if attrs.has(hint) else getattr(hint, "_fields", ())
        if names and hint.__name__ not in fields:
            fields[hint.__name__] = list(names)
            hints += typing.get_type_hints(hint).values()
    return fields


def facts(reader):
    state = reader.state_at(reader.last_seq())
    finished = map(reader.history().finished_job, range(1, state.next_job_id))
    return {
        "last_seq": state.seq,
        "living": sorted([job.id, job.state, job.spec.name] for job in state.jobs.values()),
        "finished": [[job.id, job.state, job.spec.name] for job in finished if job],
        "accounts": sorted(map(list, state.cluster.accounts.associations)),
    }


def main():
    target = FORMATS / str(schema.FORMAT)
    target.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Cluster()) as cluster:
        cluster.start(CONFIG, "emulated")
        for command in COMMANDS.strip().splitlines():
            cluster.run(command)
        cluster.stop()
        # An export, so that nothing of this machine is stored.
        export, backup = cluster.folder / "export", cluster.folder / "backup"
        last = copying.export(cluster.state_dir, export)
        with contextlib.closing(open_log(export)) as log:
            for seq in last // 2, last - 3:
                write_snapshot(log, log.reader.state_at(log.reader.commit_holding(seq).last_seq))
            expected = {"facts": facts(log.reader), "fields": stored_fields()}
        copying.back_up(export, backup)
        for path in backup.iterdir():
            (target / f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
    for name, value in expected.items():
        lines = (f"{json.dumps(key)}: {json.dumps(value[key])}" for key in sorted(value))
        (target / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
