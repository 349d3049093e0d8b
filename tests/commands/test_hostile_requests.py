"""Whatever a client sends is carried out or refused. Nothing else may come of it."""

import contextlib
import socket

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctld.commands import effort
from ctld.commands.registry import Refusal
from ctld.commands.update import FIELDS
from ctld.model.jobs import Options, Shape, Terms
from ctld.queries.narration import describe
from protocol import framing
from protocol.codec import Malformed
from tests.commands.desk import ALICE, ROOT, SCRIPT, Desk

NODES = "emulated"

_WORDS = (
    "0 1 2 3 99999999999999999999 - : , ? + _ * % [ ] ( ) & | . after afterok aftercorr singleton"
    " n1 n g1 gpu gpu:a100 ib main solver normal UNLIMITED yes \0 é /"
)
texts = st.lists(st.sampled_from(_WORDS.split()), max_size=6).map("".join)
numbers = st.sampled_from([-(2**53), -2, -1, 0, 1, 2, 3, 60, 2**31 - 1, 2**31, 2**40, 2**53])
_BY_TYPE = {
    bool: st.booleans(),
    int: numbers,
    float: numbers | st.just(float("inf")),
    str: texts,
    bytes: texts.map(str.encode),
}
_amounts = st.lists(st.tuples(st.sampled_from(["gpu", "gpu:a100", "solver"]), numbers), max_size=2)


def _some_of(row):
    def field(name):
        lists = _amounts if row is Shape else st.lists(texts, max_size=2)
        return st.tuples(st.just(name), _BY_TYPE.get(type(row._field_defaults[name]), lists))

    return st.lists(st.sampled_from(row._fields).flatmap(field), max_size=3).map(dict)


jobs = st.fixed_dictionaries(
    {"script": st.just(0)},
    optional={
        "shape": _some_of(Shape),
        "terms": _some_of(Terms) | st.just({"partitions": ["gpu"]}),
        "options": _some_of(Options),
        "dependency": texts,
        "array": texts,
    },
)
refs = st.lists(st.sampled_from(["1", "2", "2_3", "2_[1-5]", "3"]) | texts, min_size=1, max_size=2)
changes = st.lists(st.tuples(st.sampled_from(list(FIELDS)), texts | numbers.map(str)), max_size=2)
requests = st.one_of(
    st.tuples(
        st.just("submit"),
        st.fixed_dictionaries({"jobs": st.lists(jobs, max_size=3), "blobs": st.just([SCRIPT])}),
    ),
    st.tuples(st.just("update_job"), st.fixed_dictionaries({"jobs": refs, "changes": changes})),
    st.tuples(
        st.sampled_from(["cancel", "hold", "release", "requeue", "suspend", "resume"]),
        st.fixed_dictionaries({"jobs": refs}),
    ),
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(requests, st.sampled_from([ALICE, ROOT])), min_size=4, max_size=10))
def test_no_request_breaks_the_state(sent):
    desk = Desk()
    desk.start(desk.submit())
    desk.submit(array="1-9")
    desk.submit(dependency="afterok:1")
    for (op, fields), caller in sent:
        before = desk.state.seq
        try:
            desk.ask(op, caller, **fields)
        except Refusal, Malformed:
            assert desk.state.seq == before
    desk.check()
    assert all(describe(event) for entry in desk.entries for event in entry.events)


@pytest.mark.parametrize(
    "heavy",
    [
        lambda n: {"shape": {"exclude": f"a{n}x[1-199999],b[1-199999]"}},
        lambda n: {"array": f"{n}-3999999:2,0-3999999:3"},
        lambda n: {"dependency": "afterok" + ":9" * 50_000},
    ],
)
def test_the_work_of_one_request_is_bounded(desk, heavy, monkeypatch):
    monkeypatch.setattr(effort, "MAX_EFFORT", 500_000)
    asked = [{"script": 0, **heavy(n)} for n in range(10)]
    *_, last, plain = desk.ask("submit", blobs=[SCRIPT], jobs=[*asked, {"script": 0}])
    assert "too much work" in last[1]
    assert plain == 1


def connect(cluster):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(60)
    client.connect(str(cluster.socket))
    return client


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"\xff\xff\xff\xff", "over the limit of 16777216"),
        (framing.frame(b"\x91" * 100_000), ""),
        (framing.frame(b"\xdd\xff\xff\xff\xff"), ""),
        (framing.pack_frame({"op": "submit", "id": b"i" * 16, "jobs": [], "uid": 0}), "uid"),
        (framing.pack_frame({"op": "AttemptsEnded", "id": b"i" * 16, "ends": []}), "AttemptsEnded"),
    ],
    ids=["long", "deep", "hollow", "with a uid", "for the controller only"],
)
def test_a_bad_frame_gets_an_error(module_cluster, sent, cause):
    with connect(module_cluster) as client:
        client.sendall(sent)
        assert cause in msgpack.unpackb(client.recv(65536)[framing.HEADER_BYTES :])["error"]


def test_slow_and_flooding_clients_hold_up_nobody(module_cluster):
    question = framing.pack_frame({"op": "find_jobs", "id": b"i" * 16, "job": "1"})
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(connect(module_cluster)).sendall(question[:7])
        deaf = stack.enter_context(connect(module_cluster))
        deaf.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            while True:
                deaf.sendall(question * 1000)
        module_cluster.wait_for_state(module_cluster.submit(), "RUNNING")
