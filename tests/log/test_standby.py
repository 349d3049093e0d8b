"""A leader and a standby on one log in PostgreSQL."""

import contextlib
import os
import signal
import subprocess
import sys

import pytest

from ctld.log import copying
from ctld.log.interface import Damaged, DiskFull, LogError, LogFailed
from ctld.log.opening import open_log, shared_url
from tests.harness import has_ended, wait_until
from tests.log.story import Story, digest
from tests.server import test_annex


def folder_for(url, path):
    copying.use_shared(path, url)
    return path


def test_the_epoch_fences_a_leader_that_has_not_noticed(url, tmp_path):
    from ctld.log.standby import Standby

    with contextlib.closing(open_log(folder_for(url, tmp_path / "a"))) as old:
        story = Story(old)
        standby = Standby(folder_for(url, tmp_path / "b"), url)
        story.run_job()
        old.db.rows("SELECT pg_advisory_unlock_all()::text")
        with contextlib.closing(standby.step()) as new:
            story_goes_on = Story(new)
            assert new.epoch == old.epoch + 1
            assert digest(story_goes_on.state) == digest(story.state)
            with pytest.raises(LogFailed, match="another controller has taken over"):
                story.submit(name="stale")
            story_goes_on.submit(name="fresh")
            assert [job.spec.name for job in new.recover().jobs.values()] == ["fresh"]


def test_a_commit_is_all_or_nothing(url, tmp_path):
    with contextlib.closing(open_log(folder_for(url, tmp_path))) as log:
        writes = [(f"INSERT INTO facts VALUES ('{n}', ?)", (n,)) for n in range(300)]
        with pytest.raises(LogFailed, match="duplicate key"):
            log.db.commit([*writes, writes[0]])
        assert log.db.rows("SELECT count(*) FROM facts") == [(3,)]


def test_a_database_without_room_refuses_one_commit_and_takes_the_next(url, tmp_path):
    with contextlib.closing(open_log(folder_for(url, tmp_path))) as log:
        with pytest.raises(DiskFull, match="no room"):
            log.db.commit([("DO $$ BEGIN RAISE disk_full; END $$", ())])
        assert Story(log).submit() == 1


def test_a_lost_database_is_reported_once_and_not_by_the_driver_too(url):
    program = f"""
from ctld.log.postgres import PostgresDatabase, LogFailed
try:
    PostgresDatabase({url!r}).commit([("SELECT pg_terminate_backend(pg_backend_pid())", ())] * 999)
except LogFailed:
    print("failed")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("failed\n", "")


def test_a_database_that_has_lost_its_end_is_refused(url, tmp_path):
    with contextlib.closing(open_log(folder_for(url, tmp_path))) as log:
        Story(log).submit()
        log.db.commit([("DELETE FROM commits WHERE last_seq = 2", ())])
    with pytest.raises(Damaged, match="ends at event 1, but 2 were acknowledged"):
        open_log(tmp_path)


def test_an_error_never_shows_the_password(tmp_path):
    pytest.importorskip("psycopg")
    for url in f"postgresql://me:hunter2@/db?host={tmp_path}", "postgresql://me:hunter2%zz@/db":
        with pytest.raises(LogError) as error:
            copying.use_shared(tmp_path, url)
        assert "hunter2" not in str(error.value)
    assert shared_url(tmp_path) is None


def is_leading(cluster):
    return cluster.attempt("squeue", env={"CTLD_TIMEOUT": "0.2"}).returncode == 0


def test_a_moved_log_survives_a_kill_a_pause_and_a_database_crash(
    new_cluster, url, postgres_server
):
    first, second = new_cluster().start(nodes="emulated"), new_cluster()
    jobs = [first.submit("-H")]
    assert "Another controller" in first.refused(f"ctld log move {url}")
    first.stop()
    first.run(f"ctld log move {url}")
    first.restart()
    second.run(f"ctld log use {url}")
    assert "standing by" in second.run(f"ctld start --emulate-nodes --config {first.config}")
    jobs.append(first.submit("-H"))
    advice = second.refused("squeue", env={"CTLD_TIMEOUT": "0.1"})
    assert "standing by" in advice and "ctld start" not in advice

    first.kill()
    jobs.append(second.submit("-H"))

    first.restart()
    os.kill(second.pid, signal.SIGSTOP)
    try:
        jobs.append(first.submit("-H"))
    finally:
        os.kill(second.pid, signal.SIGCONT)
    wait_until(lambda: "no longer leading" in second.diagnostics)

    postgres_server.crash()
    postgres_server.start()
    wait_until(lambda: "no longer leading" in first.diagnostics)
    leader = wait_until(lambda: next(filter(is_leading, (first, second)), None))
    jobs.append(leader.submit("-H"))
    assert (
        list(map(int, jobs)) == sorted(map(int, leader.lines("squeue -h -o %i"))) == [1, 2, 3, 4, 5]
    )
    assert "and the running controller" in leader.run("ctld replay --verify")


def test_only_the_leader_has_a_process_for_its_schedulers(new_cluster, url):
    first, second = new_cluster(), new_cluster()
    for each in first, second:
        each.run(f"ctld log use {url}")
        each.start(test_annex.CONFIG, "emulated")
    test_annex.lengthen(first)
    annex = test_annex.working_annex(first)
    assert not second.annex
    os.kill(first.pid, signal.SIGSTOP)
    try:
        test_annex.working_annex(second)
    finally:
        os.kill(first.pid, signal.SIGCONT)
    wait_until(lambda: has_ended(annex))
