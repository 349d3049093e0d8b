"""An agent takes a step's description on trust, so the server must refuse every bad one."""

import contextlib

import pytest

from clients.connection import Connection

PROGRAM = {"commands": [[b"cat"]], "environment": b"", "variables": b"", "directory": b"/"}


@pytest.fixture(scope="module")
def opening(module_cluster):
    """The request that would start a step of two tasks, which has been granted."""
    job_id = module_cluster.submit("-n2 -w n1")
    module_cluster.wait_for_state(job_id, "RUNNING")
    with contextlib.closing(Connection(str(module_cluster.socket), 60)) as connection:
        connection.send({"op": "start_step", "job_id": job_id})
        assert connection.receive()["ok"]["tasks"] == [2]
    step = {"job_id": job_id, "attempt": 0, "step": 0}
    return {"op": "step_stream", "program": PROGRAM, "nodes": [["n1", [[0], [1]]]], **step}


def refusal(cluster, *messages):
    with contextlib.closing(Connection(str(cluster.socket), 60)) as connection:
        for message in messages:
            connection.send(message)
        return next(frame["error"] for frame in iter(connection.receive, None) if "error" in frame)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes": [["n2", [[0], [1]]]]}, "not the tasks that the step was given"),
        ({"nodes": [["n1", [[0], [1], [2]]]]}, "not the tasks that the step was given"),
        ({"nodes": [["n1", [[0], [0]]]]}, "ranks do not count from 0"),
        ({"nodes": [["n1", [[0], [1, 5]]]]}, "task 1 has no command"),
        ({"nodes": [["n1", [[0], [1, 0, b"a\0b"]]]]}, "contains a NUL"),
        ({"nodes": []}, "ranks do not count from 0"),
        ({"step": 9}, "Invalid job id"),
        ({"program": PROGRAM | {"commands": [[]]}}, "task 0 has no command"),
        ({"program": PROGRAM | {"terminal": [1, 1 << 20]}}, "not the size of a terminal"),
        ({"program": PROGRAM | {"umask": -1}}, "umask must be"),
        ({"program": PROGRAM | {"environment": b"=\0"}}, "not NAME=value"),
    ],
)
def test_a_bad_description_is_refused(module_cluster, opening, change, message):
    assert message in refusal(module_cluster, opening | change)


@pytest.mark.parametrize(
    ("note", "message"),
    [
        ({"node": 1, "received": 0}, "no such node"),
        ({"input": [-1, b"x", False]}, "outside the window"),
        ({"size": [-1, 1]}, "not the size of a terminal"),
        ({"received": "all"}, "malformed note"),
    ],
)
def test_a_bad_note_is_refused(module_cluster, opening, note, message):
    assert message in refusal(module_cluster, opening, [note])
