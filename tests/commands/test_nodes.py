import pytest

from ctld.commands.nodes import Capacity, NodesHeard, Registration
from ctld.commands.registry import SYSTEM, Refusal
from ctld.model.jobs import JobState
from tests.commands.desk import ALICE, CONFIG, ROOT, Desk


def status(desk, node="n1"):
    return desk.state.cluster.node_status[node]


def register(desk, node="n1", incarnation="a", **fields):
    desk.do(NodesHeard((Registration((node,), incarnation, **fields),)), SYSTEM)


def update(desk, nodes, state="", reason="", caller=ROOT):
    desk.ask("update_node", caller, nodes=nodes, state=state, reason=reason)


@pytest.mark.parametrize(
    ("setting", "after_silence", "after_order"),
    [(0, False, False), (1, True, False), (2, True, True)],
)
def test_return_to_service(setting, after_silence, after_order):
    desk = Desk(f"{CONFIG}ReturnToService={setting}")
    for node in ("n1", "n2"):
        register(desk, node)
    update(desk, "n2", "down", "fan")
    desk.do(NodesHeard(silent=("n1", "n2")), SYSTEM)
    assert (status(desk).reason, status(desk, "n2").reason) == ("Not responding", "fan")
    for node in ("n1", "n2"):
        register(desk, node)
    assert (status(desk).takes_work, status(desk, "n2").takes_work) == (after_silence, after_order)


def test_a_node_that_joins_late_is_not_left_down(desk):
    desk.do(NodesHeard(silent=("n1",)), SYSTEM)
    register(desk)
    assert (status(desk).takes_work, status(desk).reason) == (True, "")


def test_a_restart_of_the_controller_does_not_undo_an_administrators_order():
    desk = Desk(f"{CONFIG}ReturnToService=2")
    register(desk)
    update(desk, "n1", "down", "fan")
    seq = desk.state.seq
    register(desk)
    assert desk.state.seq == seq


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (Capacity(4, 64000, 2), "Low CPUs (reported:4 < configured:8)"),
        (Capacity(8, 63000, 2), "Low RealMemory (reported:63000 < configured:64000)"),
        (Capacity(8, 64000, 1), "Low GPUs (reported:1 < configured:2)"),
    ],
)
def test_a_node_with_less_than_its_configuration_is_drained_until_it_has_enough(
    desk, found, reason
):
    register(desk, "g1", capacity=found)
    assert (status(desk, "g1").drain, status(desk, "g1").reason) == (True, reason)
    with pytest.raises(Refusal, match="less than is configured"):
        update(desk, "g1", "resume")
    register(desk, "g1", capacity=Capacity(16, 64000, 2))
    assert status(desk, "g1").takes_work


def test_an_administrators_reason_outlasts_the_systems(desk):
    update(desk, "g1", "DRAIN", "Low on coolant")
    desk.do(NodesHeard(unwell=(("g1", "Epilog error"),), silent=("g1",)), SYSTEM)
    register(desk, "g1", capacity=Capacity(8, 64000, 2))
    assert (status(desk, "g1").drain, status(desk, "g1").reason) == (True, "Low on coolant")


def test_attempts_lost_in_a_reboot_are_requeued_or_fail_by_their_setting(desk):
    again, once = desk.submit(), desk.submit(requeue=False)
    for job in (again, once):
        desk.start(job)
    for _ in range(2):
        register(desk, incarnation="b", lost=((again, 0), (once, 0)))
    assert (desk.job(again).state, desk.job(again).attempt) == (JobState.PENDING, 1)
    assert desk.job(once).state is JobState.NODE_FAIL
    assert "n1 restarted" in desk.job(once).outcome.cause


def test_many_nodes_change_in_one_event(desk):
    update(desk, "ALL", "drain", "upgrade")
    assert [event.nodes for event in desk.entries[-1].events] == ["n[1-4],g1"]
    update(desk, "n1", "down", "fan")
    update(desk, "n[1-2]", "undrain")
    update(desk, "n3", "resume")
    assert [status(desk, f"n{n}").reason for n in range(1, 5)] == ["fan", "", "", "upgrade"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("n1", "drain"), "must specify a reason"),
        (("n[4-5]", "drain", "x"), "Invalid node name specified: n5"),
        (("n[", "resume"), "Invalid node name specified"),
        (("n1", "asleep"), "'asleep' is none of DRAIN"),
        (("n1",), "No changes specified"),
        (("n1", "drain", "x", ALICE), "permission denied"),
    ],
)
def test_a_bad_update_changes_nothing(desk, arguments, message):
    seq = desk.state.seq
    with pytest.raises(Refusal, match=message):
        update(desk, *arguments)
    assert desk.state.seq == seq
