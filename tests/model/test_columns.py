from typing import NamedTuple

from ctld.model.columns import from_columns, to_columns
from ctld.model.jobs import Condition, Dependency, Job, JobState, Shape, Spec
from protocol import codec


def stored(kind, rows):
    return codec.unpack(codec.encode(to_columns(kind, rows)))


def test_jobs_come_back_whole_and_share_what_is_equal():
    waits = Dependency((Condition("afterok", 1),))
    jobs = [
        Job(n, Spec(f"j{n}", Shape(tasks=n % 2)), 1.5 * n, dependency=waits if n % 3 else None)
        for n in range(1, 9)
    ]
    back = from_columns(Job, stored(Job, jobs))
    assert back == jobs
    assert (type(back[0].dependency), type(back[0].state)) == (Dependency, JobState)
    assert back[0].spec.shape is back[2].spec.shape


def test_fields_added_since_the_columns_were_stored_take_their_defaults():
    class Old(NamedTuple):
        x: int

    class New(NamedTuple):
        x: int
        y: str = "new"

    assert from_columns(New, stored(Old, [Old(1), Old(2)])) == [New(1), New(2)]
