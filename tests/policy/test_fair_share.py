import pytest

from ctld.model.jobs import Route
from ctld.model.usage import CHARGED, Usage
from ctld.policy.fair_share import fair_shares
from tests.policy.site import Site

POOL = "NodeName=n1 CPUs=64 RealMemory=64000\nPartitionName=main Nodes=ALL Default=YES"
WEEK_S = 7 * 86400


def factors(site, usage):
    for (account, user), used in usage.items():
        site.cluster.usage[Route(user, account, "main", "normal")] = Usage(
            site.now, {CHARGED: used}, {}
        )
    shares = fair_shares(site.cluster, site.now)
    return {each.association.user: each.factor for each in shares if each.association.user}


def two_accounts(shares_a=60, shares_b=40):
    site = Site(POOL)
    site.sacctmgr(
        f"add account a Fairshare={shares_a}",
        f"add account b Fairshare={shares_b}",
        "add user al,bo Account=a",
        "add user cy,di Account=b",
    )
    return site


def test_the_account_decides_before_the_user():
    usage = {("a", "al"): 100, ("a", "bo"): 700, ("b", "di"): 200}
    assert factors(two_accounts(), usage) == {"root": 1, "cy": 0.8, "di": 0.6, "al": 0.4, "bo": 0.2}


def test_tied_accounts_pool_their_users():
    usage = {("a", "al"): 10, ("a", "bo"): 90, ("b", "cy"): 40, ("b", "di"): 60}
    assert factors(two_accounts(1, 1), usage) == {
        "root": 1,
        "al": 0.8,
        "cy": 0.6,
        "di": 0.4,
        "bo": 0.2,
    }


def test_users_with_no_association_are_still_told_apart():
    assert factors(Site(POOL), {("", "al"): 9, ("", "bo"): 1}) == {
        "root": 1,
        "bo": 2 / 3,
        "al": 1 / 3,
    }


def test_usage_is_billed_by_weight_and_halves_each_half_life():
    site = Site(POOL + ' TRESBillingWeights="CPU=2,Mem=1G"')
    site.add("al", 100, cpus_per_task=3, mem_per_node=4096)
    site.wait(100)
    assert fair_shares(site.cluster, site.now)[0].raw_usage == pytest.approx(1000, rel=1e-3)
    assert fair_shares(site.cluster, site.now + WEEK_S)[0].raw_usage == pytest.approx(500, rel=1e-3)
