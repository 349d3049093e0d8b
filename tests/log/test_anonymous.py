"""Exports of what a live test does not bring about: hosts, steps, and pruning at any point."""

import contextlib

import pytest

from ctld.log import copying
from ctld.log.checking import verify
from ctld.log.opening import open_log, open_reader
from ctld.model import hosts
from ctld.model import job_events as ev
from ctld.model.jobs import JobState, Stop
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.model.steps import StepEnded, StepStarted, StepStopping
from tests.log.story import DONE, SHARES, Story, started

EVENTS = [
    hosts.AuthorityFounded(b"secret certificate", b"secret key"),
    hosts.HostsInvited((("secret1", b"secret"), ("secret2", b"secret")), hosts.HostRole.LOGIN, 9e9),
    hosts.HostJoined("secret1"),
    started(1),
    NodesChanged("n1", NodeStatus(True, drain=True, reason="secret", incarnation="secret")),
    StepStarted(1, 0, "secret step", SHARES),
    StepStopping(1, 0, Stop(JobState.CANCELLED, 0, cause="secret cause")),
    StepEnded(1, 0, DONE),
    ev.Ended(1, DONE),
    hosts.HostJoined("secret2"),
    hosts.HostsRevoked(("secret1",)),
]


@pytest.mark.parametrize("pruned_seq", [0, 2, 5, 9, 11])
def test_an_export_hides_all_and_folds_wherever_it_begins(tmp_path, pruned_seq):
    with contextlib.closing(open_log(tmp_path)) as log:
        story = Story(log)
        story.submit(name="secret job")
        for event in EVENTS:
            story.commit(event)
        list(log.prune(pruned_seq))
    last = copying.export(tmp_path, tmp_path / "export")
    with open_reader(tmp_path / "export") as copy:
        assert verify(copy)[:2] == (pruned_seq + 1, story.state.seq)
        stored = [commit.payload for commit in copy.commits(pruned_seq)]
        stored += [part for snapshot in copy.snapshots() for part in copy.parts(snapshot)]
        state = copy.state_at(last)
    assert not any(b"secret" in each or b"user1000" in each for each in stored)
    assert [role for role, *_ in state.facts[hosts.MEMBERS].values()] == ["login"]
    assert [meter.used.keys() for meter in state.cluster.usage.values()] == [
        meter.used.keys() for meter in story.state.cluster.usage.values()
    ]
    assert state.cluster.node_status.keys() == state.cluster.layout.index.keys()
