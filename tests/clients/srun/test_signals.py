"""Ctrl-C, signals, scancel and terminals."""

import os
import signal
import subprocess
import termios

import psutil
import pytest

from tests.harness import wait_until

READY = "echo $SLURM_JOB_ID $$; while :; do sleep 0.02; done"


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def start(cluster, options="", prelude=":"):
    srun = cluster.spawn(["srun", "-Q", *options.split(), "sh", "-c", f"{prelude}; {READY}"])
    job_id, pid = map(int, srun.stdout.readline().split())
    return srun, job_id, pid


def test_one_interrupt_reports_and_the_second_ends_the_step(cluster):
    srun, job_id, _ = start(cluster)
    while "sending Ctrl-C" not in (srun.send_signal(signal.SIGINT) or srun.stderr.readline()):
        assert srun.stderr.readline() == f"srun: StepId={job_id}.0 task 0: running\n"
    assert srun.wait() == 130
    cluster.wait_for_state(job_id, "CANCELLED")


def test_a_task_that_ignores_the_interrupt_is_killed(cluster):
    srun, _, _ = start(cluster, "--quit-on-interrupt", "trap '' INT")
    srun.send_signal(signal.SIGINT)
    assert srun.wait() == 137


def test_signals_reach_the_tasks_from_srun_and_from_scancel(cluster):
    srun, job_id, _ = start(cluster, prelude="trap 'echo one' USR1; trap 'echo two' USR2")
    srun.send_signal(signal.SIGUSR1)
    assert srun.stdout.readline() == "one\n"
    for target in (f"{job_id}.0", job_id):
        cluster.run(f"scancel -s USR2 {target}")
        assert srun.stdout.readline() == "two\n"
    srun.terminate()
    assert srun.wait() == 137


def test_cancelling_the_job_lets_its_tasks_say_their_last_words(cluster):
    srun, job_id, _ = start(cluster, prelude="trap 'echo bye; exit 5' TERM")
    cluster.run(f"scancel {job_id}")
    output, errors = srun.communicate()
    assert (output, srun.returncode) == ("bye\n", 5)
    assert f"job {job_id} has ended as CANCELLED" in errors


def test_an_srun_that_is_killed_takes_its_tasks_and_its_job_along(cluster):
    srun, job_id, pid = start(cluster)
    srun.kill()
    cluster.wait_for_state(job_id, "CANCELLED")
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_job_that_still_waits_goes_with_its_srun(cluster, number):
    srun = cluster.spawn("srun --hold true")
    job_id = int(srun.stderr.readline().removeprefix("srun: job ").split()[0])
    srun.send_signal(number)
    cluster.wait_for_state(job_id, "CANCELLED")


def test_pty_gives_a_terminal_that_follows_the_users(cluster):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    usual, seen = termios.tcgetattr(theirs), bytearray()
    script = (
        "trap 'stty size' WINCH; trap 'exit 7' INT; stty size </dev/tty; read x; echo \"<$x>\";"
        " while :; do sleep 0.02; done"
    )
    srun = cluster.spawn(
        ["setsid", "--ctty", "--wait", "srun", "--pty", "sh", "-c", script],
        stdin=theirs,
        stdout=theirs,
        stderr=subprocess.STDOUT,
    )

    def expect(text):
        while text not in seen:
            seen.extend(os.read(ours, 1024))

    expect(b"30 100\r\n")
    os.write(ours, b"typed\r")
    expect(b"<typed>\r\n")
    termios.tcsetwinsize(ours, (40, 120))
    expect(b"40 120\r\n")
    os.write(ours, b"\x03")
    assert wait_until(srun.poll) == 7
    assert termios.tcgetattr(theirs) == usual
    os.close(ours)
    os.close(theirs)
