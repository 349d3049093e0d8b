from typing import NamedTuple

import pytest

from ctld.model.jobs import JobState
from protocol import codec


class Point(NamedTuple):
    x: int
    label: str = ""


@codec.record
class Drawing:
    points: tuple[Point, ...]
    state: JobState | None = None
    by_name: dict[str, Point] | None = None
    scale: float = 1.0


def test_a_record_comes_back_as_it_went():
    drawing = Drawing((Point(1, "a"),), JobState.FAILED, {"p": Point(2)}, 0.5)
    back = codec.decode(codec.encode(drawing))
    assert (back, type(back.points[0]), type(back.state)) == (drawing, Point, JobState)


def test_fields_added_since_a_record_was_stored_take_their_defaults():
    assert codec.decode(codec.encode(("Drawing", [[7]]))) == Drawing((Point(7),))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"points": ({"x": "1"},)}, "points: x: expected int, got str"),
        ({"points": ({"x": True},)}, "expected int, got bool"),
        ({"points": ({"x": 2**63},)}, "out of range"),
        ({"points": (), "state": "ASLEEP"}, "state: expected one of"),
        ({"points": (), "scale": float("nan")}, "scale: not a number"),
        ({"points": (), "colour": 1}, "unknown field 'colour'"),
        ({}, "points"),
    ],
)
def test_an_untrusted_map_is_refused_by_field(fields, cause):
    with pytest.raises(codec.Malformed, match=cause):
        codec.check(Drawing, fields)
