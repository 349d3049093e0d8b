"""The files of a log, as a crash, a bad disk or a careless copy leaves them."""

import contextlib
import random
import shutil

import pytest

from ctld.log import copying
from ctld.log.checking import Live, verify
from ctld.log.interface import Damaged, DiskFull, LogError, LogFailed
from ctld.log.memory import MemoryDisk
from ctld.log.opening import open_log, open_reader
from ctld.model.history import Selection
from tests.log.story import Story, digest


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


def _as_after_a_crash(folder):
    return shutil.copytree(folder, folder.with_name("crashed"))


def _contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def _flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


def test_only_the_owner_can_read_the_files(story, folder):
    assert {path.stat().st_mode & 0o777 for path in folder.iterdir()} == {0o600}


def test_a_reader_changes_no_file(folder):
    with contextlib.closing(open_log(folder)) as log:
        Story(log).run_job()
        crashed = _as_after_a_crash(folder)
    copying.back_up(folder, folder.with_name("copy"))
    for each in folder, crashed, folder.with_name("copy"):
        before = _contents(each)
        with open_reader(each) as reader:
            assert verify(reader).last_seq == 6
        assert _contents(each) == before


def test_a_reader_makes_no_log(folder):
    with pytest.raises(LogError, match="There is no log in"):
        open_reader(folder)
    assert not _contents(folder)


def test_a_torn_unacknowledged_tail_recovers_by_itself(story, folder):
    story.run_job()
    acknowledged, mark = digest(story.state), (folder / "log.mark").read_bytes()
    story.submit()
    crashed = _as_after_a_crash(folder)
    (crashed / "log.mark").write_bytes(mark)
    (crashed / "log.db-wal").write_bytes((crashed / "log.db-wal").read_bytes()[:-100])
    with contextlib.closing(open_log(crashed)) as log:
        assert digest(log.recover()) == acknowledged


@pytest.mark.parametrize(
    ("harm", "place"),
    [
        (lambda d: (d / "log.db-wal").unlink(), "ends at event 0, but 51 were acknowledged"),
        (lambda d: _flip(d / "log.db-wal", 200_000), r"ends at event \d+, but 51 were"),
        (lambda d: (d / "log.db").unlink(), "held 51 events, and the file is gone"),
        (lambda d: (d / "log.db").write_bytes(b""), "is empty"),
        (lambda d: (d / "log.mark").unlink(), "log.mark is missing or spoilt"),
        (lambda d: _flip(d / "log.mark", 7), "log.mark is missing or spoilt"),
    ],
)
def test_a_lost_end_is_refused_and_left_as_it_is(story, folder, harm, place):
    for _ in range(10):
        story.run_job()
    crashed = _as_after_a_crash(folder)
    harm(crashed)
    before = {name: data for name, data in _contents(crashed).items() if name != "log.db-shm"}
    for opener in open_log, open_log, open_reader:
        with pytest.raises(Damaged, match=place):
            opener(crashed)
    assert before.items() <= _contents(crashed).items()


def _salvage_gives_a_true_past(folder, target, departed):
    try:
        saved = copying.salvage(folder, target)
    except LogError as error:
        assert "ctld log salvage" not in str(error)
        return
    expected = {record for seq, record in departed if seq <= saved.last_seq}
    with open_reader(target) as reader:
        assert set(reader.history().finished_jobs(Selection())) == expected


def test_no_flipped_bit_changes_what_is_read_unnoticed(folder):
    with contextlib.closing(open_log(folder)) as log:
        story = Story(log)
        story.wander(0, 40)
        story.snapshot()
        story.wander(1, 10)
    path, rng, refused = folder / "log.db", random.Random(0), 0
    whole = path.read_bytes()
    for at in rng.sample([at for at, byte in enumerate(whole) if byte], 40):
        path.write_bytes(whole)
        _flip(path, at)
        try:
            with open_reader(folder) as reader:
                verify(reader, Live(story.state.seq, digest(story.state)))
        except LogError:
            refused += 1
            _salvage_gives_a_true_past(folder, folder.with_name(f"saved{at}"), story.departed)
    assert refused > 28  # The rest fall in free space, and then all has been compared.


def test_damage_before_the_last_snapshot_stops_a_start(folder):
    with contextlib.closing(open_log(folder)) as log:
        story = Story(log)
        story.submit(name="needle")
        story.snapshot()
    _flip(folder / "log.db", (folder / "log.db").read_bytes().index(b"needle"))
    with pytest.raises(Damaged, match="event 2 fails its checksum"):
        open_log(folder)


def test_a_full_database_refuses_a_commit_whole_and_takes_it_later(story):
    story.log.db.rows("PRAGMA max_page_count = 1")
    before = digest(story.state)
    with pytest.raises(DiskFull, match="no room"):
        story.run_job(name="x" * 100_000)
    assert digest(story.log.recover()) == before
    story.log.db.rows("PRAGMA max_page_count = 1000000")
    assert Story(story.log).run_job(name="x" * 100_000) == 1


@pytest.mark.parametrize(("hook", "jobs"), [("before_write", []), ("after_write", [1])])
def test_a_fault_in_memory_loses_or_keeps_the_write(tmp_path, hook, jobs):
    def fail():
        raise LogFailed

    disk = MemoryDisk()
    story = Story(disk.open_log())
    setattr(disk, hook, fail)
    with pytest.raises(LogFailed):
        story.submit()
    story.log.close()
    assert list(disk.open_log().recover().jobs) == jobs
    disk.save(tmp_path)
    with open_reader(tmp_path) as reader:
        assert list(reader.state_at(reader.last_seq()).jobs) == jobs
