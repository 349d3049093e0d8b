import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctld.model import spans

_ranges = st.builds(
    lambda start, count, step: range(start, start + count * step, step),
    st.integers(0, 40),
    st.integers(1, 12),
    st.integers(1, 5),
)
_lists = st.lists(_ranges, min_size=1, max_size=5)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(_lists, _lists)
def test_spans_behave_as_sets_do(ours, theirs):
    have, want = set().union(*ours), set().union(*theirs)
    found = spans.union(ours)
    taken, left = spans.partition(found, spans.union(theirs))
    assert list(spans.indexes(found)) == sorted(have)
    assert list(spans.indexes(taken)) == sorted(have & want)
    assert list(spans.indexes(left)) == sorted(have - want)
    assert {index for index in range(110) if spans.contains(found, index)} == have
    assert set(spans.indexes(spans.parse_spans(spans.format_spans(left or found)))) == (
        have - want or have
    )


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("0-6:2,9", "0,2,4,6,9"),
        ("3,1,2,2", "1-3"),
        ("1-9:2", "1,3,5,7,9"),
        ("1-99:2", "1-99:2"),
        ("7-10, 3-4", "3-4,7-10"),
    ],
)
def test_lists_are_shown_as_slurm_shows_them(typed, shown):
    assert spans.format_spans(spans.parse_spans(typed)) == shown


@pytest.mark.parametrize("typed", ["", "5-1", "1-", "-1", "1-5:0", "a", "1,,2", "1-2-3", "1:"])
def test_malformed_lists_are_refused(typed):
    with pytest.raises(ValueError, match="not an index"):
        spans.parse_spans(typed)


def test_huge_ranges_are_never_listed():
    every = spans.parse_spans("0-999999999999,5-77777777777")
    assert (
        spans.count(spans.partition(every, spans.parse_spans("10-500000000009"))[1]) == 5 * 10**11
    )
    with pytest.raises(ValueError, match="separate ranges"):
        spans.partition(every, spans.parse_spans("0-999999999999:2"))
    with pytest.raises(ValueError, match="separate ranges"):
        spans.parse_spans("0-999999999999:2,0-999999999999:3")
