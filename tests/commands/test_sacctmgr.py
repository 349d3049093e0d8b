import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctld.commands.registry import Caller, Refusal
from ctld.commands.sacctmgr.command import Sacctmgr, read_script
from ctld.commands.sacctmgr.selection import in_tree_order
from ctld.model.limits import ASSOCIATION_NAMES, LIMITS
from tests.commands.desk import ALICE, BOB, ROOT, Desk

SITE = """
#!/bin/sh
sacctmgr -i add cluster ctld
sacctmgr -i add qos high Priority=10 Preempt=normal  # For deadlines.
add account physics,chemistry Description="Hard science" \\
    MaxJobs=10
add account theory Parent=physics
add user alice Account=physics,theory
add user bob Account=chemistry
show user
"""


def set_up(desk):
    for _, command in read_script(SITE):
        desk.do(command, ROOT)
    return desk


@pytest.fixture
def site(desk):
    return set_up(desk)


def run(desk, line, caller=ROOT):
    return desk.do(Sacctmgr(tuple(shlex.split(line))), caller)


def refusal(desk, line, caller=ROOT):
    seq = desk.state.seq
    with pytest.raises(Refusal) as caught:
        run(desk, line, caller)
    assert desk.state.seq == seq
    return str(caught.value)


def association(desk, account, user=""):
    accounts = desk.state.cluster.accounts
    return accounts.inherited(accounts.associations[account, user, ""])


def test_a_file_of_commands_builds_the_tree(site):
    accounts = site.state.cluster.accounts
    assert [(e.user or e.account, depth) for e, depth in in_tree_order(accounts)] == [
        ("root", 0), ("root", 1), ("chemistry", 1), ("bob", 2), ("physics", 1), ("alice", 2),
        ("theory", 2), ("alice", 3),
    ]  # fmt: skip
    assert association(site, "physics").description == "Hard science"
    assert association(site, "theory", "alice").limits == (("MaxJobsPerUser", "", 10),)
    assert accounts.users["alice"].default_account == "physics"


@pytest.mark.parametrize("name", LIMITS)
def test_every_limit_is_set_and_cleared(site, name):
    limit = LIMITS[name]
    text, stored = {"jobs": ("3", ("", 3)), "wall": ("2:00:00", ("", 7200))}.get(
        limit.counts, ("mem=2G", ("mem", 2048))
    )
    accounts = site.state.cluster.accounts
    run(site, f"modify qos high set {name}={text}")
    assert accounts.qos["high"].limits == ((name, *stored),)
    run(site, f"modify qos where name=high set {name.lower()}=-1")
    assert accounts.qos["high"].limits == ()
    on_user = f"modify user bob set {ASSOCIATION_NAMES.get(name, name)}={text}"
    if limit.association_reason:
        run(site, on_user)
        assert accounts.associations["chemistry", "bob", ""].limits == ((name, *stored),)
    else:
        assert "Unknown option" in refusal(site, on_user)


def test_a_tres_list_changes_only_what_it_names(site):
    run(site, "modify qos high set GrpTRES=cpu=8,node=2,gres/gpu=1 MaxNodesPerUser=2")
    run(site, "mod qos high set GrpTRES=node=-1 GrpCPUs=4")
    assert site.state.cluster.accounts.qos["high"].limits == (
        ("GrpTRES", "cpu", 4),
        ("GrpTRES", "gres/gpu", 1),
        ("MaxTRESPerUser", "node", 2),
    )


def test_a_qos_given_to_an_account_reaches_everyone_in_it(site):
    run(site, "add qos low")
    run(site, "modify user where user=alice account=theory set qos=low")
    run(site, "modify account physics set qos+=high")
    assert association(site, "physics", "alice").qos == ("high", "normal")
    assert association(site, "theory", "alice").qos == ("high", "low")
    assert association(site, "chemistry", "bob").qos == ("normal",)
    run(site, "delete qos high")
    assert association(site, "theory", "alice").qos == ("low",)


def test_a_user_goes_with_their_last_association(site):
    run(site, "delete account chemistry")
    run(site, "delete user alice account=theory")
    assert list(site.state.cluster.accounts.users) == ["root", "alice"]


def test_a_preview_changes_nothing(site):
    seq = site.state.seq
    assert (
        site.do(Sacctmgr(("add", "qos", "low"), commit=False), ROOT)["report"][1].strip() == "low"
    )
    assert site.state.seq == seq


def test_usage_is_reset_for_those_named(site):
    site.start(site.submit(ALICE))
    site.start(site.submit(BOB))
    site.now += 60
    run(site, "modify account physics set RawUsage=0")
    usage = site.state.cluster.usage.items()
    assert {route.user: meter.read("cpu", site.now, 0) for route, meter in usage} == {
        "alice": 0,
        "bob": 60,
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("modify user alice set qos+=gold", "bad qos 'gold'. Valid QOS's are normal,high"),
        ("modify qos gold set Priority=1", "bad qos 'gold'"),
        ("modify qos high set Priority=5 GrpTRES=cpu", "GrpTRES: 'cpu' is not a TRES amount"),
        ("modify qos high set GrpTRES=cpu=lots", "'lots' is not a whole number"),
        ("modify qos high set GrpTRES=gpu=1", "gres/NAME=N"),
        ("modify qos high set MaxWall=1h", "not a duration"),
        ("modify qos high set Priorty=1", "did you mean Priority?"),
        ("modify qos high set Priority+=1", "only on lists"),
        ("modify qos high set Flags=NoReserve", "unsupported flag 'NoReserve'"),
        ("modify qos normal set Preempt=high", "would form a loop"),
        ("modify qos high Priority=1", "'set' is missing: use 'set Priority=1'"),
        ("modify qos high Priority=1 set MaxJobs=2", "Unknown condition 'Priority'"),
        ("modify qos high", "anything to set"),
        ("modify user carol set MaxJobs=1", "no user 'carol'"),
        ("modify user alice set DefaultQOS=high", "no access to its default QOS"),
        ("modify user alice set DefaultAccount=chemistry", "default account 'chemistry'"),
        ("modify user alice set RawUsage=5", "only be set to 0"),
        ("modify account physics set Parent=theory", "under itself"),
        ("modify account root set Parent=physics", "under itself"),
        ("modify account root set QOS=''", "needs a list of QOS"),
        ("modify account nope set MaxJobs=1", "Nothing modified"),
        ("add account a,b Parent=nope", "account 'nope' doesn't exist"),
        ("add account 'a b'", "is not a name"),
        ("add account physics", "Nothing new added"),
        ("add user carol", "give account=NAME"),
        ("add user carol account=physics,nope", "account 'nope' doesn't exist"),
        ("add coordinator account=physics names=carol", "user 'carol' doesn't exist"),
        ("add association x", "Cannot add association"),
        ("delete account", "Name the account"),
        ("delete account root", "not allowed"),
        ("delete account physics", "in use as the parent of theory"),
        ("delete account chemistry", "Account chemistry is in use by job 1"),
        ("delete user bob", "User bob in account chemistry is in use by job 1"),
        ("delete user alice account=physics", "set DefaultAccount"),
        ("delete qos high", "QOS high is in use by job 1"),
        ("delete qos normal", "not allowed"),
        ("promote user alice", "Unknown command"),
    ],
)
def test_bad_input_names_its_cause_and_changes_nothing(site, line, cause):
    run(site, "modify user bob set qos+=high")
    site.submit(BOB, terms={"qos": ["high"]})
    assert cause in refusal(site, line)


OPERATOR = Caller(1003, user="olga")


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("modify user bob set DefaultAccount=chemistry", [BOB, OPERATOR]),
        ("modify user bob set MaxJobs=1", [OPERATOR]),
        ("add user bob account=theory MaxJobs=5", [ALICE, OPERATOR]),
        ("add user carol account=theory MaxJobs=50", [OPERATOR]),
        ("add user carol account=theory qos=high", [OPERATOR]),
        ("add account strings parent=theory", [ALICE, OPERATOR]),
        ("add coordinator account=theory names=bob", [ALICE, OPERATOR]),
        ("add coordinator account=chemistry names=alice", [OPERATOR]),
        ("modify account theory set Fairshare=5", [ALICE, OPERATOR]),
        ("modify account theory set Parent=chemistry", [OPERATOR]),
        ("modify account physics set Fairshare=5", [OPERATOR]),
        ("modify account theory set RawUsage=0", [OPERATOR]),
        ("modify user alice set AdminLevel=admin", []),
        ("delete user olga", []),
        ("modify qos high set Priority=1", []),
    ],
)
def test_who_may_make_a_change(site, line, allowed):
    run(site, "add coordinator account=physics names=alice")
    run(site, "add user olga account=theory AdminLevel=operator")
    preview = Sacctmgr(tuple(line.split()), commit=False)
    for caller in ALICE, BOB, OPERATOR:
        if caller in allowed:
            assert site.do(preview, caller)
        else:
            assert "permission denied" in refusal(site, line, caller)


NAMES = st.sampled_from(["root", "physics", "theory", "alice", "high", "normal", "new", "-1", ""])
KEYS = st.sampled_from(
    ["account", "parent", "qos", "qos+", "qos-", "defaultqos", "defaultaccount", "preempt", "par"]
)
TERMS = st.lists(st.builds("{}={}".format, KEYS, NAMES) | st.just("set"), max_size=3)
HEADS = st.tuples(
    st.sampled_from(["add", "modify", "delete"]),
    st.sampled_from(["account", "user", "qos", "coordinator", "cluster"]),
    NAMES,
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(HEADS, TERMS), min_size=5, max_size=15))
def test_no_commands_leave_a_dangling_name(commands):
    desk = set_up(Desk())
    for head, terms in commands:
        try:
            desk.do(Sacctmgr((*head, *["set"] * (head[0] == "modify"), *terms)), ROOT)
        except Refusal:
            continue
    accounts = desk.state.cluster.accounts
    every = accounts.associations.values()
    assert len(in_tree_order(accounts)) == len(every)
    assert {name for each in every for name in each.qos or ()} <= accounts.qos.keys()
    assert {each.default_qos for each in every} <= {None, *accounts.qos}
    assert {each.user for each in every} == {"", *accounts.users}
    assert {(u.default_account, u.name) for u in accounts.users.values()} <= {
        each.key[:2] for each in every
    }
