import pytest

from ctld.log.listing import parse_time
from protocol.values import format_instant, parse_instant


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("14:26", "2027-01-01T14:26:00"),
        ("14:27:00.5", "2027-01-01T14:27:00"),
        ("14:28", "2026-12-31T14:28:00"),
        ("3 pm", "2026-12-31T15:00:00"),
        ("midnight", "2027-01-01T00:00:00"),
        ("today 14:28", "2027-01-01T14:28:00"),
        ("2027-01-02T09:00", "2027-01-02T09:00:00"),
        ("now+1hour", "2027-01-01T15:27:00"),
    ],
)
def test_a_bare_time_of_day_is_the_last_such_moment(text, meant):
    now = parse_instant("2027-01-01T14:27", 0) + 0.7
    assert format_instant(parse_time(text, now)[0]) == meant
