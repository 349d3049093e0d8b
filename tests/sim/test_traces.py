import gzip

import pytest

from ctld.model.jobs import NO_LIMIT, UNSET, JobState, Shape, Terms
from ctld.sim.traces import read_trace
from ctld.sim.workload import Unusable
from tests.sim.workloads import ctld, ctld_json, swf

SWF = swf([(0, 100, 4, 200, 1), (30, 50, 2, 60, 2)], cpus=4)
SACCT = """\
JobID|JobName|User|Account|Partition|QOS|Submit|Start|End|Elapsed|Timelimit|ReqTRES|State
7|fit|ada|Lab|gpu|high|2024-03-01T10:00:00|2024-03-01T10:00:05|2024-03-01T11:00:05|01:00:00|\
1-00:00:00|billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=16G,node=2|COMPLETED
8_1|sweep|ben|lab|cpu|normal|2024-03-01T10:30:00|2024-03-01T11:00:05|2024-03-01T11:10:05|10:00|\
UNLIMITED|cpu=4,node=1|CANCELLED by 1000
"""


@pytest.fixture
def read(tmp_path):
    def read(contents):
        path = tmp_path / "trace"
        path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return read_trace(path)

    return read


def skipped(trace):
    return {cause: (each.count, each.example) for cause, each in trace.skipped.items()}


def backwards(text, kept):
    lines = text.splitlines(keepends=True)
    return "".join(lines[:kept] + lines[: kept - 1 : -1])


@pytest.mark.parametrize(("text", "heading_lines"), [(SWF, 2), (SACCT, 1)], ids=["swf", "sacct"])
def test_files_as_people_save_them(read, text, heading_lines):
    expected = read(text)
    assert len(expected.jobs) == 2
    for variant in (
        gzip.compress(text.encode()),
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        "\n" + text.replace("\n", "  \n\n").rstrip(),
        backwards(text, heading_lines),
        text.replace("MaxProcs", "maxprocs").replace("JobID", "JOBID"),
        text.replace("|", "\t").replace(" -1", "\t-1"),
        text.replace("|", ";").replace(" -1", ",-1"),
        text.replace("\n", "|\n"),
        text.replace("T1", " 1"),
        text.replace("2024-03-01", "2024/03/01").replace("JobName", "Job Name"),
    ):
        assert read(variant) == expected, variant
    assert read("Jobs of March\n" + text).jobs == expected.jobs


def test_swf_rows_that_cannot_be_used_are_counted_by_cause(read):
    rest = "-1 -1 -1 -1 -1 -1"
    trace = read(
        SWF + f"3 40 -1 -1 2 -1 -1 2 60 -1 5 1 {rest}\n4 40 -1 -1 2 -1 -1 2 60 -1 5 1 {rest}\n"
        f"5 40 -1 9 -1 -1 -1 -1 60 -1 1 1 {rest}\n6 40 -1 9\n7 x -1 9 1 -1 -1 1 60 -1 1 1 {rest}\n"
        f"8 nan -1 9 1 -1 -1 1 60 -1 1 1 {rest}\n9 40 -1 9.5 -1 -1 -1 3 -1 -1 0 -1 {rest}\n"
    )
    assert skipped(trace) == {
        "it has no run time": (2, "line 5"),
        "it has no count of processors": (1, "line 7"),
        "it does not have 18 fields": (1, "line 8"),
        "a field is not a number": (1, "line 9"),
        "its submit time is unknown or out of range": (1, "line 10"),
    }
    last = trace.jobs[-1]
    assert (last.cpus, last.terms.limit_s, last.attempt.state) == (3, 10, JobState.FAILED)


def test_an_export_gives_shapes_terms_and_endings(read):
    first, second = read(SACCT).jobs
    assert first.shape == Shape(2, 2, 8, mem_per_cpu=2048, gres_per_job=(("gpu:a100", 2),))
    assert first.terms == Terms("ada", "lab", ("gpu",), ("high",), limit_s=86400)
    assert (second.at - first.at, second.terms.limit_s) == (1800, NO_LIMIT)
    assert (second.label, *second.attempt[:2]) == ("8_1", 600, JobState.CANCELLED)


def test_an_export_with_other_columns(read):
    trace = read(
        "NCPUS|JobName|ElapsedRaw|Submit|Eligible|TimelimitRaw|NNodes|ReqMem|JobID|State\n"
        "1.50K|a|b|60|1700000000|1700000100|30|2|768Gn|1|TIMEOUT\n"
        '1|"c|60|1700000200|Unknown|Partition_Limit|1|4000Mc|2|FAILED\n'
        "1|batch|60|1700000200|1700000200||1||2.batch|FAILED\n"
        "1|d|0|1700000200|Unknown|5|1||3|CANCELLED by 0\n"
        "1|e|9|1700000200|Unknown|5|1||4|RUNNING\n"
        "1|f|9|03/01/2024 10:00|Unknown|5|1||5|FAILED\n"
        "1|g|9\n"
    )
    facts = [(j.name, j.cpus, j.at, j.terms.limit_s, j.shape.mem_per_cpu) for j in trace.jobs]
    assert facts == [("a|b", 1536, 1700000100, 1800, 1024), ('"c', 1, 1700000200, UNSET, 4000)]
    assert list(trace.skipped) == [
        "it is a step, not a job",
        "it was cancelled with no run time, and only AllocTRES says if it started",
        "it had not ended",
        "its submit cannot be read",
        "it does not have as many fields as the header",
    ]
    assert "line 7: '03/01/2024 10:00'" in trace.skipped["its submit cannot be read"].example


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("", "neither an SWF trace"),
        (SACCT.partition("\n")[2], "with its header line"),
        (SACCT.replace("Submit", "Other"), "no column Submit"),
        (SACCT.replace("2024-03-01", "01.03.2024"), "2 x its submit cannot be read"),
        (SWF.encode("utf-16"), "save it as UTF-8"),
        (gzip.compress(SWF.encode())[:-12], "cut short"),
        (gzip.compress(b"1" * 2**21), "line 1 is longer"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_used_is_refused_with_the_cause(read, contents, message):
    with pytest.raises(Unusable, match=message):
        read(contents)


def test_joined_exports_each_keep_their_own_columns(read):
    jobs = read(SACCT + 'Submit,Elapsed,AllocCPUS,NNodes\n2024-04-01,5:00,"1,200",1\n').jobs
    assert (len(jobs), jobs[-1].shape) == (3, Shape(1, 1, 1200))


def test_an_export_runs_on_a_pool_or_on_the_sites_own_nodes(tmp_path):
    export, config = tmp_path / "jobs.txt", tmp_path / "slurm.conf"
    export.write_text(SACCT)
    found = ctld_json("simulate", export)
    assert (found["jobs"], found["cpus"], found["max_wait_s"]) == (2, 8, 1800)
    config.write_text(
        "NodeName=g[1-2] CPUs=8 RealMemory=32000 Gres=gpu:a100:1\nAccountingStorageEnforce=limits\n"
        "PartitionName=gpu Nodes=ALL AllowGroups=staff\nPartitionName=cpu Nodes=ALL\n"
    )
    found = ctld_json("simulate", export, "--config", config)
    assert (found["jobs"], found["cpus"], found["max_wait_s"]) == (2, 16, 0)
    assert "No such file" in ctld("simulate", tmp_path / "missing").stderr


def test_a_job_cancelled_in_its_first_second_is_told_from_one_that_never_started(tmp_path):
    (tmp_path / "jobs").write_text(
        "JobID|Submit|Start|End|Elapsed|AllocTRES|ReqTRES|State\n"
        "1|1700000000|1700000005|1700000005|00:00:00|cpu=1,node=1|cpu=1|CANCELLED by 1001\n"
        "2|1700000000|1700000005|1700000005|00:00:00||cpu=1|CANCELLED by 1001\n"
        "3|1700000000|None|1700000005|00:00:00||cpu=1|CANCELLED by 1001\n"
    )
    found = ctld_json("simulate", tmp_path / "jobs")
    assert found["jobs"] == 1
    assert found["skipped_causes"] == [{"cause": "it never started", "count": 2, "first": "line 3"}]
