import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol import values

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
NOW = time.mktime((2027, 3, 10, 13, 30, 0, 0, 0, -1))


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("10", 600),
        ("45:30", 2730),
        ("72:00:00", 259200),
        ("1-12", 129600),
        ("0-3:20", 12000),
        ("2-0:0:5", 172805),
        ("Unlimited", None),
    ],
)
def test_durations(text, seconds):
    assert values.parse_duration_s(text) == seconds


def test_a_time_limit_rounds_up_and_zero_is_none():
    assert values.parse_time_limit_s("0:01") == 60
    assert values.parse_time_limit_s("0") is None


@pytest.mark.parametrize(
    ("text", "size_mb"),
    [("500", 500), ("4G", 4096), ("6gb", 6144), ("1.5GiB", 1536), ("1K", 1), ("1T", 2**20)],
)
def test_sizes(text, size_mb):
    assert values.parse_memory_mb(text) == size_mb


def test_sizes_print_as_slurm_prints_them():
    printed = map(values.format_memory, (0, 2500, 1536, 4096, 16000, 64000))
    assert list(printed) == ["0", "2500M", "1.50G", "4G", "16000M", "62.50G"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now+90", "2027-03-10T13:31:30"),
        ("now+2hours", "2027-03-10T15:30:00"),
        ("NOW-1day", "2027-03-09T13:30:00"),
        ("now + 5 minutes", "2027-03-10T13:35:00"),
        ("12:00 tomorrow", "2027-03-11T12:00:00"),
        ("2027-12-31 08:00", "2027-12-31T08:00:00"),
        ("16:00", "2027-03-10T16:00:00"),
        ("noon", "2027-03-11T12:00:00"),
        ("12:15 AM", "2027-03-11T00:15:00"),
        ("tomorrow", "2027-03-11T00:00:00"),
        ("yesterday 23:00", "2027-03-09T23:00:00"),
        ("2027-12-31", "2027-12-31T00:00:00"),
        ("2027-12-31T23:59:58", "2027-12-31T23:59:58"),
        ("04/01/27-08:00", "2027-04-01T08:00:00"),
        ("040127", "2027-04-01T00:00:00"),
    ],
)
def test_instants(text, expected):
    assert values.format_instant(values.parse_instant(text, NOW)) == expected


def test_tres_and_signals():
    assert values.parse_tres("CPU=4, mem=1G,gres/gpu=-1") == {"cpu": 4, "mem": 1024, "gres/gpu": -1}
    assert values.parse_tres("gres/scratch=500G") == {"gres/scratch": 500 << 30}
    assert values.format_tres({"cpu": 4, "mem": 1024}) == "cpu=4,mem=1G"
    assert {values.parse_signal(text) for text in ("15", "term", "SIGTERM")} == {15}


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((values.parse_duration_s, t) for t in ("2h", "", "-5", "1:2:3:4", "1-", "9" * 12)),
        *((values.parse_memory_mb, t) for t in ("", "G", "-1", "1e3", "4B", "1,5G", "9999P")),
        *((values.parse_tres, t) for t in ("cpu", "cpus=1", "gres=1", "cpu=x")),
        *((values.parse_signal, t) for t in ("0", "999", "_IGN", "NOSUCH")),
        *((values.parse_count, t) for t in ("1_000", "\u0663", "9" * 5000)),
        *(
            (lambda text: values.parse_instant(text, NOW), t)
            for t in ("2027-02-30", "25:00", "now+1eon", "soon", "", "now5")
        ),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_bad_values_are_named(parse, text):
    with pytest.raises(ValueError, match=r"is (not|longer|larger)"):
        parse(text)


@quick
@given(st.integers(0, 2**31 - 1))
def test_what_is_printed_reads_back(number):
    assert values.parse_duration_s(values.format_duration(number)) == number
    assert values.parse_duration_s(values.format_short_duration(number)) == number
    assert values.parse_memory_mb(values.format_memory(number)) == number
