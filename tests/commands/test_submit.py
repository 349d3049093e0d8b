import pytest

from ctld.commands import job_bounds
from ctld.commands.registry import Refusal, blob_digest
from ctld.model.accounts import AccountsChanged, Qos
from ctld.model.reservations import Reservation, ReservationSet
from tests.commands.desk import ALICE, BOB, CONFIG, ROOT, SCRIPT, Desk


def test_each_job_of_a_request_stands_alone(desk):
    jobs = [{"script": 0}, {"script": 1, "terms": {"partitions": ["nope"]}}, {"script": 0}]
    first, refused, second = desk.ask("submit", blobs=[SCRIPT, SCRIPT + b"#"], jobs=jobs)
    assert (first, second) == (1, 2)
    assert refused[1].startswith("invalid partition specified: nope\n")
    assert desk.job(2).spec.script == blob_digest(SCRIPT)


def test_the_owner_is_the_caller_whatever_the_request_says(desk):
    spec = desk.job(desk.submit(terms={"user": "root"})).spec
    assert (spec.terms.user, spec.origin.uid) == ("alice", ALICE.uid)


def test_the_typed_order_of_partitions_changes_nothing(desk):
    orders = (["main", "gpu"], ["gpu", "main", "gpu"])
    assert len({desk.job(desk.submit(terms={"partitions": each})).spec for each in orders}) == 1


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ({"shape": {"cpus_per_task": 64}}, "configuration is not available"),
        ({"shape": {"min_nodes": 9}}, "configuration is not available"),
        ({"shape": {"mem_per_node": 10**6}}, "Memory specification can not be satisfied"),
        ({"shape": {"gres_per_node": [("gpu", 1)]}}, "configuration is not available"),
        ({"shape": {"gres_per_node": [("fpga", 1)]}}, "no node has the generic resource fpga"),
        ({"shape": {"constraint": "ib&opa"}}, "no node has the feature opa"),
        ({"shape": {"prefer": "ib&&"}}, "Invalid feature specification"),
        ({"shape": {"nodelist": "n9"}}, "there is no node n9"),
        ({"shape": {"exclude": "n[1-99999999]"}}, "at most 200000 hosts"),
        ({"shape": {"nodelist": "n1", "exclude": "n[1-2]"}}, "both required and excluded"),
        ({"shape": {"licenses": [("solver", 2), ("Solver", 1)]}}, "3 of licence solver"),
        ({"shape": {"licenses": [("matlab", 1)]}}, "no licence matlab"),
        ({"shape": {"mem_per_node": 1, "mem_per_cpu": 1}}, "mutually exclusive"),
        ({"shape": {"tasks": -1}}, "tasks must be from 0"),
        ({"shape": {"min_nodes": 3, "max_nodes": 2}}, "runs backwards"),
        ({"terms": {"qos": ["high"]}}, "there is no QOS high (yours are: normal)"),
        ({"terms": {"reservations": ["r"]}}, "there is no reservation r"),
        ({"terms": {"nice": -1}}, "Access/permission denied"),
        ({"terms": {"priority": 9}}, "Access/permission denied"),
        ({"terms": {"limit_s": 60, "min_limit_s": 120}}, "longer than --time"),
        ({"terms": {"partitions": ["main"] * 256}}, "over the limit of 255"),
        ({"terms": {"limit_s": 600}, "options": {"deadline": 1_800_000_300}}, "by its deadline"),
        ({"options": {"output": b"a\0b"}}, "output contains a NUL"),
        ({"options": {"mail_user": "-oQ/tmp"}}, "not a mail address"),
        ({"options": {"mail_types": ["SOON"]}}, "not a mail type"),
        ({"name": "a\0b"}, "name contains a NUL"),
        ({"name": "x" * 1025}, "over the limit of 1024"),
        ({"command": [b"a\0"]}, "argument contains a NUL"),
        ({"command": [b"a" * 100_000] * 6}, "the argument list"),
        ({"work_dir": b"relative"}, "absolute path"),
        ({"umask": 0o7777}, "umask must be"),
        ({"begin_at": float("inf")}, "--begin must be"),
        ({"script": 5}, "lacks the job's script"),
        ({"array": "0-4000001"}, "MaxArraySize"),
        ({"array": "1-5%x"}, "Invalid job array specification"),
        ({"array": "1-5", "script": -1}, "only a batch job"),
        ({"blobs": [b"true\n"]}, "does not start with #!"),
        ({"blobs": [SCRIPT + b"\0"]}, "NUL"),
        ({"blobs": [SCRIPT + b"#" * job_bounds.MAX_SCRIPT_BYTES]}, "over the limit of 4194304"),
        ({"blobs": [SCRIPT, b"=x\0"], "environment": 1}, "not NAME=value"),
        ({"blobs": [SCRIPT, b"BIG=" + b"x" * 2**17 + b"\0"], "environment": 1}, "variable BIG"),
        ({"blobs": [SCRIPT, b"A=1\0" * 300_000], "environment": 1}, "pass less with --export"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_job_that_can_never_run_is_refused_with_the_cause(desk, job, cause):
    assert cause in desk.refusal(**job)


def test_one_partition_that_can_serve_it_is_enough(desk):
    job = desk.submit(terms={"partitions": ["main", "gpu"]}, shape={"gres_per_node": [("GPU", 1)]})
    assert desk.is_queued(job)


@pytest.mark.parametrize(
    ("setting", "alone", "with_another"),
    [("NO", True, True), ("ANY", False, True), ("ALL", False, False)],
)
def test_enforce_part_limits(setting, alone, with_another):
    desk = Desk(f"{CONFIG}EnforcePartLimits={setting}\n")
    for partitions, accepted in ((["main"], alone), (["main", "gpu"], with_another)):
        answer = desk.offer(terms={"partitions": partitions, "limit_s": 2 * 86400})
        assert isinstance(answer, int) if accepted else "at most 1-00:00:00 (MaxTime)" in answer[1]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("AllowGroups=staff", "for the groups staff"),
        ("RootOnly=YES", "for root only"),
        ("State=DRAIN", "takes no new jobs"),
        ("AllowAccounts=lab", "does not take the account"),
        ("DenyQos=normal", "does not take the QOS normal"),
    ],
)
def test_partitions_keep_out_whom_they_say(setting, cause):
    desk = Desk(f"{CONFIG}PartitionName=own Nodes=n1 {setting}\n")
    assert cause in desk.refusal(terms={"partitions": ["own"]})
    assert desk.is_queued(desk.submit(terms={"partitions": ["own", "main"]}))


def test_an_account_is_a_label_until_accounts_exist(desk):
    assert desk.is_queued(desk.submit(terms={"account": "proj42"}))
    desk.enrol("alice", "lab")
    assert "there is no account proj42" in desk.refusal(terms={"account": "proj42"})
    assert "bob does not belong to account lab" in desk.refusal(BOB, terms={"account": "lab"})
    assert desk.job(desk.submit()).spec.terms.account == "lab"
    assert desk.job(desk.submit(terms={"account": "LAB"})).spec.terms.account == "lab"
    assert desk.job(desk.submit(BOB)).spec.terms.qos == ("normal",)


def test_an_association_can_be_required():
    desk = Desk(f"{CONFIG}AccountingStorageEnforce=associations\n")
    assert "alice belongs to no account" in desk.refusal()
    desk.submit(ROOT)


def test_a_submit_limit_drops_a_candidate_and_refuses_only_the_last(desk):
    desk.given(AccountsChanged(qos=(Qos("high", 10, limits=(("MaxSubmitJobsPerUser", "", 2),)),)))
    desk.enrol("alice", "lab", qos=("high", "normal"))
    assert "has not been given QOS high" in desk.refusal(BOB, terms={"qos": ["high"]})
    assert "MaxSubmitJobsPerUser" in desk.refusal(terms={"qos": ["high"]}, array="1-3")
    jobs = [desk.submit(terms={"qos": ["normal", "high"]}) for _ in range(3)]
    assert [desk.job(each).barred for each in jobs] == [(), (), (("main", "high"),)]
    assert "QOSMaxSubmitJobPerUserLimit" in desk.refusal(terms={"qos": ["high"]})
    assert desk.update(jobs[0], QOS="high") == ""
    assert "MaxSubmitJobsPerUser" in desk.update(jobs[2], QOS="high")


@pytest.mark.parametrize("flags", [(), ("DenyOnLimit",)])
def test_deny_on_limit_refuses_only_what_breaks_a_limit_alone(desk, flags):
    desk.given(AccountsChanged(qos=(Qos("normal", 0, flags, (("MaxTRESPerUser", "cpu", 2),)),)))
    desk.start(desk.submit())
    desk.submit(shape={"tasks": 2})
    answer = desk.offer(shape={"tasks": 3})
    assert "2 CPUs (MaxTRESPerUser)" in answer[1] if flags else isinstance(answer, int)


def test_a_reservation_admits_its_users_within_its_nodes(desk):
    desk.given(ReservationSet(Reservation("r", "n1", desk.now + 60, desk.now + 9000, ("alice",))))
    terms = {"reservations": ["r"]}
    desk.submit(terms=terms)
    assert "is not for user bob" in desk.refusal(BOB, terms=terms)
    assert "not available" in desk.refusal(terms=terms, shape={"min_nodes": 2})


def test_every_task_counts_towards_max_job_count():
    desk = Desk(f"{CONFIG}MaxJobCount=10\n")
    desk.submit(array="1-9")
    assert "at most 10 jobs" in desk.refusal(array="1-2")
    desk.submit()


def test_a_request_is_bounded(desk):
    with pytest.raises(Refusal, match="over the limit of 5000"):
        desk.ask("submit", jobs=[{}] * 5001)
