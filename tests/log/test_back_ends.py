"""What both back ends must do."""

import contextlib
import random

import pytest

from ctld.commands.registry import blob_digest
from ctld.log import copying, finished
from ctld.log.checking import Live, verify
from ctld.log.interface import Commit, Damaged, LogError, LogFailed
from ctld.log.opening import open_log, open_reader
from ctld.log.pending import PendingHistory
from ctld.log.schema import Snapshot
from ctld.log.writer import spare_snapshots
from ctld.model import job_events as ev
from ctld.model.history import Selection
from ctld.model.jobs import Array, Step
from ctld.model.snapshot import state_parts
from tests.log.story import DONE, SCRIPT, Story, digest, submitted


def test_a_reopened_log_gives_the_same_state(folder):
    expected = None
    for round_ in range(3):
        with contextlib.closing(open_log(folder)) as log:
            assert expected in (None, digest(log.recover()))
            story = Story(log)
            story.wander(round_, 20)
            if round_:
                story.snapshot()
            story.wander(round_, 5)
            expected = digest(story.state)


def test_a_second_writer_is_refused(story, folder):
    with pytest.raises(LogError, match="Another controller"):
        open_log(folder)


def test_a_commit_out_of_order_is_refused(story):
    with pytest.raises(LogFailed, match="event 9 cannot follow event 1"):
        story.log.append(Commit(9, 9, 0.0, b"", {}, []))


def test_a_newer_format_is_refused(folder):
    with contextlib.closing(open_log(folder)) as log:
        log.db.commit([("UPDATE facts SET value = 99 WHERE name = 'format'", ())])
    for opener in open_log, open_reader:
        with pytest.raises(LogError, match="format 99, written by a newer ctld"):
            opener(folder)


def test_every_instant_opens_as_it_was(story, folder):
    seen = {}
    for at in range(40):
        story.wander(at, 1)
        seen[story.state.seq] = digest(story.state), story.attempts
        if at % 15 == 5:
            story.snapshot()
    with open_reader(folder) as reader:
        for seq, (expected, attempts) in seen.items():
            assert digest(reader.state_at(seq)) == expected
            assert list(reader.history(seq).finished_jobs(Selection())) == attempts


def test_an_instant_may_lie_within_a_commit_of_any_length(story, folder):
    story.commit(*map(submitted, range(1, 6001)))
    story.submit()
    with open_reader(folder) as reader:
        assert list(reader.state_at(4).jobs) == [1, 2, 3]
        assert [(entry.seq, entry.last_seq) for entry in reader.entries(5999)] == [
            (6000, 6001),
            (6002, 6002),
        ]
        assert reader.entry(77).seq == 2
        assert reader.entry(6003) is None


def test_finding_a_time_survives_a_clock_that_is_set_back(story, folder):
    for story.now in 2000, 3000, 1500, 3500:
        story.submit()
    with open_reader(folder) as reader:
        assert [reader.seq_at(at) for at in (0, 1000, 2999, 3000, 3499, 9e9)] == [0, 1, 2, 4, 4, 5]


def test_an_unfinished_snapshot_is_ignored_and_then_replaced(story):
    story.run_job()
    story.log.begin_snapshot(story.state.seq, story.now)
    story.log.add_snapshot_part(next(state_parts(story.state)))
    assert digest(story.log.recover()) == digest(story.state)
    for _ in range(2):
        story.snapshot()
    assert verify(story.log.reader).snapshots == 1


def test_snapshots_that_are_close_together_are_dropped(story):
    for _ in range(5):
        story.run_job()
        story.snapshot()
    kept = [stored.seq for stored in story.log.reader.snapshots()]
    assert kept == [story.state.seq - 5, story.state.seq]
    assert story.log.db.rows("SELECT DISTINCT seq FROM snapshot_parts ORDER BY seq") == [
        (seq,) for seq in kept
    ]


@pytest.mark.parametrize(("size", "gap"), [(10**4, 100_000), (19 * 10**6, 300_000)])
def test_larger_snapshots_are_kept_further_apart(size, gap):
    kept = []
    for seq in range(100_000, 2_000_001, 100_000):
        kept.append(Snapshot(seq, 0.0, 1, size))
        kept = [each for each in kept if each.seq not in spare_snapshots(kept, 0)]
    assert [each.seq for each in kept] == [*range(gap, 1_900_000, gap), 1_900_000, 2_000_000]


def _plainly(jobs, selection):
    return [
        job
        for job in jobs
        if (not selection.job_ids or {job.id, job.array_id} & set(selection.job_ids))
        and job.spec.origin.uid in (selection.uids or [job.spec.origin.uid])
        and job.spec.name in (selection.names or [job.spec.name])
        and selection.ended_after <= job.ended_at
        and job.submitted_at <= selection.submitted_before
    ]


@pytest.mark.parametrize("keys_sorted", [3, 1000])
def test_selections_agree_with_a_plain_search(story, monkeypatch, keys_sorted):
    monkeypatch.setattr(finished, "MAX_KEYS_SORTED", keys_sorted)
    story.wander(1, 150)
    stored = story.log.history()
    overlaid = PendingHistory(story.log.reader.history(story.state.seq - 30))
    overlaid.add(story.departed[-25:], {})
    rng = random.Random(2)
    times = [at for job in story.attempts for at in (job.submitted_at, job.ended_at)]
    for _ in range(60):
        start, end = sorted(rng.sample(times, 2))
        selection = Selection(
            job_ids=tuple(rng.sample(range(1, 90), rng.choice((0, 0, 20)))),
            uids=rng.choice([(), (1000,), (1000, 1001)]),
            names=rng.choice([(), ("a",), ("b", "c")]),
            ended_after=rng.choice((0.0, start)),
            submitted_before=rng.choice((float("inf"), end)),
        )
        for history in stored, overlaid:
            assert list(history.finished_jobs(selection)) == _plainly(story.attempts, selection)
    for job in {job.id: job for job in story.attempts}.values():
        assert stored.finished_job(job.id) == overlaid.finished_job(job.id) == job


def test_tasks_steps_and_blobs_are_found_before_and_after_their_commit(story):
    before = story.state.seq
    array = story.submit(array=Array(3, 0, 2, 1), tasks=((0, 3, 1),))
    story.commit(ev.TaskSplit(2, array, 0), ev.Ended(2, DONE), ev.Ended(array, DONE))
    stepped = story.run_job()
    pending = PendingHistory(story.log.reader.history(before))
    pending.add(story.departed, {b"new": b"blob"})
    for history in pending, story.log.history():
        assert [history.finished_task(array, task).id for task in range(3)] == [2, array, array]
        assert history.finished_task(array, 3) is history.finished_job(2**53) is None
        assert [(type(step), step.job_id) for step in history.finished_steps([2, stepped])] == [
            (Step, stepped)
        ]
        assert history.blob(blob_digest(SCRIPT)) == SCRIPT
    assert pending.blob(b"new") == b"blob"
    pending.clear()
    assert pending.finished_job(stepped) is None


def test_pruning_between_other_writes_changes_nothing_of_the_present(story):
    story.wander(3, 20)
    story.snapshot()
    story.wander(4, 20)
    cut, at_cut = story.state.seq, digest(story.state)
    for _ in story.log.prune(cut):
        story.run_job()
        story.snapshot()
    reader = story.log.reader
    assert digest(story.log.recover()) == digest(story.state)
    assert digest(reader.state_at(cut)) == at_cut
    assert list(reader.history().finished_jobs(Selection())) == story.attempts
    assert verify(reader).first_seq == cut + 1
    assert reader.entry(cut) is None
    with pytest.raises(LogError, match=f"up to {cut} have been pruned"):
        reader.state_at(cut - 1)


def test_a_log_pruned_to_its_end_opens_and_goes_on(folder):
    for _ in range(2):
        with contextlib.closing(open_log(folder)) as log:
            story = Story(log)
            job_id = story.run_job()
            list(log.prune(story.state.seq))
    assert job_id == 2


def test_a_backup_is_a_state_folder(story, folder, tmp_path):
    story.wander(5, 30)
    story.snapshot()
    story.run_job()
    assert copying.back_up(folder, tmp_path / "copy") == story.state.seq
    with contextlib.closing(open_log(tmp_path / "copy")) as log:
        assert verify(log.reader, Live(story.state.seq, digest(story.state))).snapshots == 1
    with pytest.raises(LogError, match="not an empty folder"):
        copying.back_up(folder, tmp_path / "copy")


def test_a_controller_that_differs_from_its_log_is_noticed(story):
    story.run_job()
    story.state.last_job_id += 1
    with pytest.raises(LogError, match="running controller's state differs"):
        verify(story.log.reader, Live(story.state.seq, digest(story.state)))
    story.snapshot()
    with pytest.raises(Damaged, match="snapshot at event 6 has other state"):
        verify(story.log.reader)


@pytest.mark.parametrize(
    ("harm", "place", "salvaged_seq"),
    [
        ("UPDATE commits SET payload = ? WHERE last_seq = 7", "event 7 fails its checksum", 6),
        ("UPDATE commits SET time = 5 WHERE last_seq = 7", "event 7 fails its checksum", 6),
        ("DELETE FROM commits WHERE last_seq = 7", "event 7 is missing", 6),
        ("UPDATE snapshot_parts SET data = ? WHERE part = 1", "part 1 of the snapshot", 12),
        ("DELETE FROM snapshot_parts WHERE part = 0", "part 0 of the snapshot", 12),
        ("UPDATE attempts SET record = ?", "record of job 1 fails its checksum", 12),
        ("UPDATE attempts SET uid = 5", "record of job . differs from its events", 12),
        ("DELETE FROM steps", "record of job . differs from its events", 12),
        (
            "INSERT INTO steps SELECT key, 1, seq, record, checksum FROM steps",
            "has 6 accounting",
            12,
        ),
        ("UPDATE blobs SET data = ?", "script or environment .* altered", 12),
        ("DELETE FROM blobs", "script or environment .* missing", 12),
    ],
)
def test_damage_is_placed_and_the_rest_is_salvaged(
    story, folder, tmp_path, harm, place, salvaged_seq
):
    story.run_job()
    story.run_job()
    waiting = story.submit()
    story.snapshot()
    story.log.db.commit([(harm, [b"spoilt"] * harm.count("?"))])
    with pytest.raises(Damaged, match=f"(?s){place}.*ctld log salvage"):
        verify(story.log.reader)
    saved = copying.salvage(folder, tmp_path / "saved")
    assert (saved.last_seq, saved.acknowledged_seq) == (salvaged_seq, 12)
    assert saved.jobs_without_blobs == [waiting] * ("blobs" in harm)
    if not saved.jobs_without_blobs:
        with open_reader(tmp_path / "saved") as reader:
            assert verify(reader).last_seq == salvaged_seq


def test_a_pruned_log_is_salvaged_with_its_old_records(story, folder, tmp_path):
    story.run_job()
    list(story.log.prune(story.state.seq))
    story.run_job()
    copying.salvage(folder, tmp_path / "saved")
    with open_reader(tmp_path / "saved") as reader:
        verify(reader, Live(story.state.seq, digest(story.state)))
        assert list(reader.history().finished_jobs(Selection())) == story.attempts
