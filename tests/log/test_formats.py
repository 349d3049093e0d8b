"""Logs that earlier versions wrote, and the manual's account of the format."""

import contextlib
import gzip
import json
import re
from pathlib import Path

import pytest

from ctld.log import schema
from ctld.log.checking import verify
from ctld.log.listing import event_types
from ctld.log.opening import open_log
from tests.log.make_fixture import FORMATS, facts, stored_fields
from tests.log.story import Story

every_format = pytest.mark.parametrize("number", range(1, schema.FORMAT + 1))


def stored(number, name):
    return json.loads((FORMATS / str(number) / f"{name}.json").read_text())


@every_format
def test_a_stored_log_opens_replays_and_goes_on(number, tmp_path):
    for path in (FORMATS / str(number)).glob("*.gz"):
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    with contextlib.closing(open_log(tmp_path)) as log:
        assert facts(log.reader) == stored(number, "facts")
        Story(log).submit()
        assert verify(log.reader).snapshots == 2


@every_format
def test_stored_types_gain_fields_only_at_their_end(number):
    today = stored_fields()
    for name, fields in stored(number, "fields").items():
        assert today[name][: len(fields)] == fields, name


def test_the_manual_lists_every_event_with_its_fields():
    manual = (Path(__file__).parents[2] / "docs/log.md").read_text()
    listed = dict(re.findall(r"^\| `([A-Z]\w+)` \| `([\w ]*)` \|", manual, re.MULTILINE))
    fields = stored_fields()
    assert listed == {name: " ".join(fields.get(name, ())) for name in event_types()}
