import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctld.policy.constraint import holds, parse


@pytest.mark.parametrize(
    ("text", "features", "met"),
    [
        ("a&b", "ab", True),
        ("a,b", "a", False),
        ("a|b&c", "a", False),
        ("a|(b&c)", "a", True),
        ("[a|b]&c", "bc", True),
        ("[(a|b)*1&c*2]", "d", False),
    ],
)
def test_operators_go_left_to_right(text, features, met):
    ways = parse(text).alternatives
    assert any(holds(way.every_node, features.__contains__) for way in ways) == met


@pytest.mark.parametrize(
    ("text", "needed"),
    [("a&b", "ab"), ("a|b", ""), ("(a|b)&c", "c"), ("[a*1&b*2]", "ab"), ("[a|b]", "")],
)
def test_the_features_that_a_job_cannot_run_without(text, needed):
    assert "".join(filter(parse(text).needs, "abc")) == needed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a&", "expected a feature"),
        ("(a", "expected &, | or"),
        ("[a|b]&[c|d]", "one pair"),
        ("[a*2&b]", "every term needs one"),
        ("a*0", "at least 1"),
        ("(" * 50 + "a" + ")" * 50, "nest"),
    ],
)
def test_errors_name_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text("ab&|,()[]*12 ", max_size=12))
def test_any_text_is_parsed_or_refused(text):
    try:
        assert parse(text).alternatives
    except ValueError as error:
        assert "constraint" in str(error) or "count" in str(error)
