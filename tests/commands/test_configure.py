import time

import pytest

from ctld.commands.configure import Configure
from ctld.commands.engine import Tick, next_alarm
from ctld.commands.registry import SYSTEM, Refusal
from ctld.commands.usage_period import period_end
from ctld.config.load import parse
from tests.commands.desk import ALICE, CONFIG, ROOT


def configure(desk, text):
    desk.do(Configure(parse(text).config), SYSTEM)


def set_partition(desk, name, create=False, caller=ROOT, **settings):
    desk.ask("set_partition", caller, name=name, settings=list(settings.items()), create=create)


def partitions(desk):
    return desk.state.cluster.layout.partitions


def test_an_unchanged_file_logs_nothing(desk):
    set_partition(desk, "main", State="down")
    seq = desk.state.seq
    configure(desk, CONFIG + "# A comment\nAuthType=auth/munge")
    assert desk.state.seq == seq


def test_a_change_at_run_time_lasts_until_the_file_changes_that_value(desk):
    set_partition(desk, "main", State="down", MaxTime="10", Nodes="n[1-2]")
    set_partition(desk, "gpu", Default="yes")
    configure(desk, CONFIG.replace("MaxTime=1-0", "MaxTime=2-0") + "KillWait=3")
    main = partitions(desk)["main"]
    assert (main.state, main.nodes, main.max_time_s) == ("DOWN", "n[1-2]", 2 * 86400)
    assert [name for name, each in partitions(desk).items() if each.default] == ["gpu"]
    assert desk.state.cluster.config.kill_wait_s == 3


def test_created_and_deleted_partitions_stay_so(desk):
    set_partition(desk, "extra", create=True, Nodes="n[3-4]")
    desk.ask("delete_partition", ROOT, name="gpu")
    configure(desk, CONFIG.replace("n[1-4]", "n[1-3]"))
    assert {name: each.nodes for name, each in partitions(desk).items()} == {
        "main": "n[1-3]",
        "extra": "n3",
    }
    configure(desk, CONFIG.replace("Nodes=g1", "Nodes=g1 MaxTime=5"))
    assert partitions(desk)["gpu"].max_time_s == 300


def test_nodes_are_added_to_a_partition_and_taken_from_it(desk):
    set_partition(desk, "gpu", **{"Nodes+": "n[2-3]", "Nodes-": "g1"})
    assert partitions(desk)["gpu"].nodes == "n[2-3]"


def test_what_is_in_use_cannot_be_removed(desk):
    desk.start(desk.submit(), "n4")
    desk.submit(terms={"partitions": ["gpu"]})
    seq = desk.state.seq
    with pytest.raises(Refusal, match="node n4 cannot be removed while job 1"):
        configure(desk, CONFIG.replace("n[1-4]", "n[1-3]"))
    with pytest.raises(Refusal, match="gpu has job 2"):
        configure(desk, CONFIG.replace("PartitionName=gpu", "#"))
    with pytest.raises(Refusal, match="gpu has job 2"):
        desk.ask("delete_partition", ROOT, name="gpu")
    assert desk.state.seq == seq


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("nope", {"State": "up"}, "there is no nope"),
        ("main", {"create": True}, "exists already"),
        ("main", {"State": "down", "MaxTime": "soon"}, "MaxTime: 'soon' is not a duration"),
        ("main", {"Nodes": "n9"}, "no node named n9"),
        ("main", {"QOS": "gold"}, "no QOS gold"),
        ("main", {"LLN": "yes"}, "LLN is not a setting"),
        ("main", {"OverSubscribe": "FORCE"}, "OverSubscribe=FORCE is not a setting"),
        ("main", {"State": "down", "caller": ALICE}, "only an administrator"),
    ],
)
def test_a_bad_partition_change_changes_nothing(desk, name, settings, cause):
    seq = desk.state.seq
    with pytest.raises(Refusal, match=cause):
        set_partition(desk, name, **settings)
    assert desk.state.seq == seq


def test_the_file_takes_nodes_out_of_service_only_when_its_line_changes(desk):
    def out():
        statuses = desk.state.cluster.node_status.items()
        return {name: status.reason for name, status in statuses if not status.takes_work}

    drained = CONFIG + "DownNodes=n[1-3] State=DRAIN Reason=fans\n"
    configure(desk, drained)
    assert out() == {"n1": "fans", "n2": "fans", "n3": "fans"}
    desk.ask("update_node", ROOT, nodes="n1", state="RESUME")
    desk.ask("update_node", ROOT, nodes="n2", state="DRAIN", reason="disk")
    configure(desk, drained + "KillWait=3")
    assert out() == {"n2": "disk", "n3": "fans"}
    configure(desk, CONFIG)
    assert out() == {"n2": "disk"}


@pytest.mark.parametrize(
    ("kind", "date"),
    [
        ("DAILY", (2030, 11, 14)),
        ("WEEKLY", (2030, 11, 17)),
        ("MONTHLY", (2030, 12, 1)),
        ("QUARTERLY", (2031, 1, 1)),
        ("YEARLY", (2031, 1, 1)),
    ],
)
def test_usage_periods_end_at_local_midnight(kind, date):
    wednesday = time.mktime((2030, 11, 13, 15, 0, 0, 0, 0, -1))
    assert time.localtime(period_end(kind, wednesday))[:5] == (*date, 0, 0)


def test_usage_is_forgotten_when_its_period_ends(desk):
    def used():
        return sum(meter.read("cpu", desk.now, 0) for meter in desk.state.cluster.usage.values())

    configure(desk, CONFIG + "PriorityUsageResetPeriod=DAILY")
    desk.start(desk.submit())
    desk.now = next_alarm(desk.state)
    assert used() > 0
    desk.do(Tick(), SYSTEM)
    assert used() == 0
    assert next_alarm(desk.state) > desk.now
