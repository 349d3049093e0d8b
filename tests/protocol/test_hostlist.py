import random

import pytest

from protocol import hostlist


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[1-2],gpu07", "n1 n2 gpu07"),
        ("n[08-10,3]", "n08 n09 n10 n3"),
        ("r[1-2]n[1-2]-ib", "r1n1-ib r1n2-ib r2n1-ib r2n2-ib"),
        (" a b,,c\n", "a b c"),
        ("", ""),
    ],
)
def test_expand(text, names):
    assert hostlist.expand(text) == names.split()


def test_fold_keeps_order_and_padding():
    assert hostlist.fold(["n4", "n1", "n2", "head", "g09", "g10"]) == "n[4,1-2],head,g[09-10]"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-2", "unbalanced"),
        ("n[[1]]", "unbalanced"),
        ("n[2-1]", "backwards"),
        ("n[a]", "not a number"),
        ("n[1-999999999999]", "at most"),
        ("n" + "[0-9]" * 50, "at most"),
        ("x" * 300 + "[1-9]", "characters"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_lists_are_refused_before_they_are_expanded(text, cause):
    with pytest.raises(ValueError, match=cause):
        hostlist.expand(text)


def test_folding_loses_nothing():
    rng = random.Random(1)
    for _ in range(300):
        names = [
            rng.choice(["n", "a1b", ""]) + str(rng.randrange(12)).zfill(rng.randrange(4))
            for _ in range(rng.randrange(12))
        ]
        assert hostlist.expand(hostlist.fold(names)) == names
