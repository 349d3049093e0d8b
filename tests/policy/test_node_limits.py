"""A limit on nodes counts each node once, however many jobs are on it."""

import pytest

from ctld.policy import sieve
from tests.policy.site import Site

FOUR = "NodeName=n[1-4] CPUs=4 RealMemory=4000\nPartitionName=main Nodes=ALL Default=YES\n"


def limited(limit="MaxTRESPerUser=node=2", more=""):
    site = Site(FOUR + more)
    site.sacctmgr(f"modify qos normal set {limit}")
    return site


def nodes_in_use(site):
    return sorted(share.node for run in site.cluster.runs.values() for share in run.shares)


@pytest.mark.parametrize("more", ["", "PriorityFlags=OVER_LIMIT_LAST"])
@pytest.mark.parametrize(
    ("limit", "reason"),
    [("MaxTRESPerUser=node=2", "QOSMaxNodePerUserLimit"), ("GrpTRES=node=2", "QOSGrpNodeLimit")],
)
def test_small_jobs_fill_the_nodes_that_are_allowed(limit, reason, more):
    site = limited(limit, more)
    array = site.add(limit_s=100, array="1-10")
    site.schedule()
    assert nodes_in_use(site) == ["n1"] * 4 + ["n2"] * 4
    assert site.reason(array) == reason


def test_a_wide_job_takes_a_node_that_is_held_and_one_more():
    site = limited()
    site.add(limit_s=100, nodelist="n3")
    site.schedule()
    wide = site.add(limit_s=100, min_nodes=2)
    site.schedule()
    assert site.nodes_of(wide) == ["n1", "n3"]


def test_a_job_with_no_room_on_its_users_nodes_keeps_nothing_from_others():
    site = limited("MaxTRESPerUser=node=1")
    site.add(limit_s=100)
    site.schedule()
    stuck, other = site.add(limit_s=100, cpus_per_task=4), site.add("bo", cpus_per_task=4)
    site.run_main()
    assert (site.reason(stuck), site.nodes_of(other)) == ("QOSMaxNodePerUserLimit", ["n2"])


def test_nothing_more_starts_while_a_lowered_limit_is_passed():
    site = limited()
    site.add(limit_s=100, min_nodes=2)
    site.schedule()
    site.sacctmgr("modify qos normal set MaxTRESPerUser=node=1")
    job = site.add(limit_s=100)
    site.schedule()
    assert site.reason(job) == "QOSMaxNodePerUserLimit"


@pytest.mark.parametrize("shape", [{}, {"mem_per_node": 3000}, {"exclusive": True}])
def test_jobs_that_are_stuck_on_it_are_passed_over_in_bulk(monkeypatch, shape):
    site, visits, look_up = limited(), [], sieve.candidate_at
    for _ in range(1000):
        site.add(limit_s=100, **shape)
    behind = site.add("bo", 100, exclusive=True)
    monkeypatch.setattr(sieve, "candidate_at", lambda *args: visits.append(1) or look_up(*args))
    site.schedule()
    assert site.nodes_of(behind) == ["n3"]
    assert len(visits) < 60
