"""srun alone: ranks, streams, files and exit codes."""

import hashlib
import os
import random
import re

import psutil
import pytest

from tests.harness import needs_root, wait_until


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster


def last_job(cluster):
    return cluster.lines("sacct -X -n -P -o state,exitcode")[-1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-N2 -n3", ["0 0 0 n1 0,1", "1 1 0 n1 0,1", "2 0 1 n2 2"]),
        ("-N2 -n4 -m cyclic", ["0 0 0 n1 0,2", "1 0 1 n2 1,3", "2 1 0 n1 0,2", "3 1 1 n2 1,3"]),
        ("-w n3 -O -n5", [f"{rank} {rank} 0 n3 0,1,2,3,4" for rank in range(5)]),
    ],
)
def test_each_task_knows_its_place(cluster, options, expected):
    echo = "echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME $SLURM_GTIDS"
    options += " -w n[1-2] -c2" * ("-N2" in options)
    assert sorted(cluster.lines(f"srun {options} sh -c '{echo}'")) == expected


@pytest.mark.parametrize(
    ("script", "status", "message", "record"),
    [
        ("exit $((SLURM_PROCID * 3))", 3, "task 1: Exited with exit code 3", "FAILED|3:0"),
        ("[ $SLURM_PROCID = 0 ] || kill -9 $$", 137, "task 1: Killed", "FAILED|0:9"),
    ],
)
def test_the_worst_status_is_passed_on(cluster, script, status, message, record):
    done = cluster.attempt(["srun", "-Q", "-n2", "-w", "n1", "sh", "-c", script])
    assert (done.returncode, done.stderr) == (status, f"srun: error: n1: {message}\n")
    wait_until(lambda: last_job(cluster), record)


def test_arguments_environment_and_directory_arrive_unchanged(cluster):
    script = 'printf "%s|" "$@" "$ODD" "$PWD" "$(umask)"'
    words = ["srun", "-D", "/usr", "sh", "-c", script, "sh", "-n", "a 'b'", ""]
    assert cluster.run(words, env={"ODD": "x\ny"}, umask=0o027) == "-n|a 'b'||x\ny|/usr|0027|"
    script = "echo $KEPT.$DROPPED.$SET"
    both = {"KEPT": "1", "DROPPED": "2"}
    assert cluster.run(["srun", "--export=KEPT,SET=3", "sh", "-c", script], env=both) == "1..3\n"


def test_labels_go_before_whole_lines_of_each_stream(cluster):
    script = "printf 'a'; echo warned >&2; printf 'b\\nunfinished'"
    done = cluster.attempt(["srun", "-Q", "-l", "-n11", "sh", "-c", script])
    ranks = [f"{rank:2}: " for rank in range(11)]
    expected = [rank + text for rank in ranks for text in ("ab", "unfinished")]
    assert sorted(done.stdout.splitlines()) == expected
    assert sorted(done.stderr.splitlines()) == [f"{rank}warned" for rank in ranks]


def test_output_and_error_in_one_place_keep_their_order(cluster):
    script = "for i in $(seq 200); do echo $i; echo $i >/dev/stderr; done"
    cluster.run(["srun", "-o", "both", "sh", "-c", script])
    assert (cluster.work / "both").read_text() == "".join(f"{i}\n{i}\n" for i in range(1, 201))


def test_input_larger_than_any_window_reaches_every_task(cluster):
    data = random.Random(1).randbytes(3_000_000)
    sums = cluster.run("srun -N2 -n3 sha256sum /dev/stdin", input=data, text=False).split()[::2]
    assert sums == [hashlib.sha256(data).hexdigest().encode()] * 3
    assert cluster.run("srun cat", input=data, text=False) == data


def test_input_can_go_to_one_task_or_come_from_files(cluster):
    (cluster.work / "in0").write_text("zero\n")
    (cluster.work / "in1").write_text("one\n")
    assert cluster.lines("srun -l -n2 -i 1 cat", input="typed\n") == ["1: typed"]
    assert sorted(cluster.lines("srun -l -n2 -i in%t cat")) == ["0: zero", "1: one"]
    assert sorted(cluster.lines("srun -l -n2 -i in0 cat")) == ["0: zero", "1: zero"]


def test_a_reader_that_pauses_holds_the_task_back(cluster):
    srun = cluster.spawn("srun sh -c 'echo $$; exec head -c 30000000 /dev/zero'", text=False)
    task = psutil.Process(int(srun.stdout.readline()))
    written = []

    def has_stalled():
        written.append(task.io_counters().write_chars)
        return written[-6:] == [written[-1]] * 6

    wait_until(has_stalled)
    assert written[-1] < 2_000_000
    assert (len(srun.stdout.read()), srun.wait()) == (30_000_000, 0)


def test_a_closed_pipe_ends_the_tasks_quietly(cluster):
    done = cluster.attempt(["sh", "-c", "srun -Q yes | head -1"])
    assert (done.stdout, done.stderr) == ("y\n", "")
    wait_until(lambda: cluster.run("squeue -h"), "")


def test_patterns_name_files_by_task_and_by_node(cluster):
    script = "echo $SLURM_JOB_ID; echo e$SLURM_PROCID >&2"
    srun = ["srun", "-Jp", "-w", "n[1-2]", "--ntasks-per-node=2"]
    for mode in ("truncate", "truncate", "append"):
        cluster.run([*srun, f"--open-mode={mode}", "-o%x.%s.%2t", "-e%N.%n", "sh", "-c", script])
    files = {path.name: path.read_text().split() for path in cluster.work.glob("[pn]*")}
    assert [len(files[f"p.0.0{rank}"]) for rank in range(4)] == [2] * 4
    assert sorted(files["n1.0"]) == ["e0", "e0", "e1", "e1"]
    assert sorted(files["n2.1"]) == ["e2", "e2", "e3", "e3"]


def test_a_step_that_cannot_start_on_one_node_ends_naming_it(cluster):
    (cluster.work / "only-n1").mkdir()
    done = cluster.attempt("srun -w n[1-2] -o only-%N/out sleep 600")
    path = cluster.work / "only-n2/out"
    assert f"n2: task 1: cannot open the output file '{path}': No such file" in done.stderr
    assert done.returncode == 1
    done = cluster.attempt("srun -w n4 nosuchprogram")
    assert "n4: task 0: cannot execute 'nosuchprogram': No such file" in done.stderr
    assert done.returncode == 2


@pytest.mark.parametrize("option", ["-K", "--wait=1"])
def test_one_task_can_end_the_others(cluster, option):
    script = "[ $SLURM_PROCID = 1 ] && exit 3; sleep 600"
    done = cluster.attempt(["srun", "-N2", option, "sh", "-c", script])
    assert re.search("task 1: Exited with exit code 3.*task 0: Terminated", done.stderr, re.S)
    assert done.returncode == 143


def test_multi_prog_gives_ranks_their_own_commands(cluster):
    text = "\ufeff# who does what\r\n1,3 echo 'odd %t' %o\r\n\r\n* echo even %t\r\n"
    (cluster.work / "ranks").write_bytes(text.encode())
    lines = cluster.lines("srun -n4 --multi-prog ranks !")
    assert sorted(lines) == ["even 0 !", "even 2 !", "odd 1 0 !", "odd 3 1 !"]
    assert "3 is not among the ranks" in cluster.refused("srun -n2 --multi-prog ranks")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "No command given"),
        ("--mpi=pmix true", "start MPI programs with mpirun"),
        ("-N9 true", "Unable to allocate resources"),
        ("-o /nowhere/x true", "cannot open the output file '/nowhere/x'"),
        ("-i 7 true", "there is no task 7"),
        ("--jobid=99999 true", "Invalid job id specified"),
    ],
)
def test_bad_requests_name_their_cause(cluster, arguments, message):
    assert message in cluster.refused(f"srun {arguments}")
    wait_until(lambda: cluster.run("squeue -h"), "")


def test_the_agent_keeps_no_pipe_of_a_step_that_is_over(cluster):
    cluster.run("srun -n4 cat", input="x")
    (folder,) = cluster.state_dir.glob("*/streams")
    wait_until(lambda: os.listdir(folder), [])


@needs_root
def test_tasks_run_as_their_owner_and_nobody_else_can_join_the_job(cluster):
    script = "id -un >/dev/stdout; cat /dev/stdin"
    assert cluster.lines(["srun", "sh", "-c", script], user="nobody", input="x") == ["nobody", "x"]
    job_id = cluster.submit()
    cluster.wait_for_state(job_id, "RUNNING")
    assert "only the job's owner" in cluster.refused(f"srun --jobid={job_id} id", user="nobody")
