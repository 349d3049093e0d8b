"""sacctmgr and sshare, as they are typed."""

import pytest

NODES = "emulated"


@pytest.fixture
def site(cluster):
    lines = [
        "add qos high",
        "add account physics QOS=normal,high",
        "add account theory Parent=physics",
        "add user bob,treeman Account=theory",
    ]
    cluster.run("sacctmgr -i", input="\n".join(lines))
    return cluster


def test_a_name_may_begin_like_a_switch(site):
    assert site.lines("sacctmgr -nP show user treeman format=user") == ["treeman"]
    for switch in "withass", "WithAssoc", "withassociations":
        assert site.lines(f"sacctmgr -nP show user bob {switch} format=account") == ["theory"]
    below = site.lines("sacctmgr -nP show assoc account=physics withsub format=account,user")
    assert below == ["physics|", "theory|", "theory|bob", "theory|treeman"]


def test_an_empty_condition_matches_nobody(site):
    assert "nothing matches" in site.refused(
        "sacctmgr -i modify user DefaultAccount= set MaxJobs=1"
    )


def test_nobody_below_an_account_loses_their_default_qos(site):
    site.run("sacctmgr -i modify user bob set DefaultQOS=high")
    for line in (
        "delete qos high",
        "modify account physics set QOS-=high",
        "modify account theory set Parent=root",
    ):
        assert "bob would have no access to its default QOS" in site.refused(f"sacctmgr -i {line}")


def test_more_associations_than_fit_a_page_are_listed(site):
    names = [f"u{number}" for number in range(450)]
    site.run(f"sacctmgr -i add user {','.join(names)} Account=physics")
    listed = site.lines("sshare -nP -a -U -A physics -o User")
    assert sorted(listed) == sorted([*names, "bob", "treeman"])
    shown = site.lines("sacctmgr -nP show user account=physics format=user")
    assert shown == sorted(names)
