"""A real controller on a disk that fills up or is damaged."""

import errno
import resource
import subprocess

import psutil
import pytest

from tests.harness import needs_root, wait_until


@pytest.fixture
def small_disk(new_cluster):
    """A cluster whose state folder is a file system of 8 MB."""
    cluster = new_cluster()
    cluster.state_dir.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m,mode=755", "tmpfs", cluster.state_dir]
    if subprocess.run(mount).returncode:
        pytest.skip("file systems cannot be mounted here")
    try:
        yield cluster.start()
    finally:
        cluster.attempt(f"ctld stop --kill-jobs --state-dir {cluster.state_dir}")
        print(cluster.diagnostics)
        subprocess.run(["umount", "--lazy", cluster.state_dir], check=True)


def fill(path):
    with pytest.raises(OSError) as full, open(path, "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))
    assert full.value.errno == errno.ENOSPC


def submit_until_refused(cluster):
    accepted = []
    while not (done := cluster.attempt("sbatch --parsable -H --wrap true")).returncode:
        accepted.append(done.stdout.strip())
    assert "no room for the log" in done.stderr
    return accepted


def queue(cluster):
    return sorted(cluster.lines("squeue -h -o %i -t PD"), key=int)


@needs_root
def test_a_full_disk_refuses_changes_answers_queries_and_recovers(small_disk):
    cluster = small_disk
    ending = cluster.submit(wrap="while [ ! -e go ]; do sleep 0.05; done; touch gone; exit 7")
    cluster.wait_for_state(ending, "RUNNING")
    fill(cluster.state_dir / "filler")
    accepted = submit_until_refused(cluster)
    (cluster.work / "go").touch()
    wait_until((cluster.work / "gone").exists)
    assert queue(cluster) == accepted
    assert "OK" in cluster.run("ctld replay --verify")

    cluster.kill()
    cluster.restart()
    assert queue(cluster) == accepted

    (cluster.state_dir / "filler").unlink()
    wait_until(lambda: cluster.lines(f"sacct -nXP -o State,ExitCode -j {ending}"), ["FAILED|7:0"])
    cluster.run("sbatch -W --wrap true")
    assert queue(cluster) == accepted
    assert "OK" in cluster.run("ctld replay --verify")


def test_a_limit_on_file_size_is_a_full_disk_too(new_cluster):
    cluster = new_cluster().start(nodes="emulated")
    controller = psutil.Process(cluster.pid)
    usual = controller.rlimit(resource.RLIMIT_FSIZE)
    size = (cluster.state_dir / "log.db-wal").stat().st_size
    controller.rlimit(resource.RLIMIT_FSIZE, (size + 50_000, usual[1]))
    accepted = submit_until_refused(cluster)
    assert accepted and queue(cluster) == accepted
    controller.rlimit(resource.RLIMIT_FSIZE, usual)
    wait_until(lambda: cluster.attempt("sbatch -H --wrap true").returncode, 0)
    assert len(queue(cluster)) == len(accepted) + 1


def test_a_lost_wal_is_refused_and_salvage_says_what_is_lost(new_cluster):
    cluster, saved = new_cluster().start(nodes="emulated"), new_cluster()
    kept = cluster.submit("-H")
    cluster.stop()
    cluster.restart()
    cluster.submit("-H")
    cluster.kill()
    (cluster.state_dir / "log.db-wal").unlink()
    refusal = cluster.refused(f"ctld start --state-dir {cluster.state_dir}")
    assert "were acknowledged" in refusal and "ctld log salvage" in refusal
    assert "LOST: the events from" in cluster.run(f"ctld log salvage {saved.state_dir}")
    assert queue(saved.start(nodes="emulated")) == [str(kept)]
