import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ctld.commands.targets import MAX_REFS
from tests.harness import wait_until

CONFIG = """
ClusterName=lab
NodeName=n[1-4] CPUs=16 RealMemory=16000 Gres=gpu:a100:4,scratch:800G
PartitionName=main Nodes=ALL Default=YES
KillWait=1
"""


def script(cluster, text, name="job.sh"):
    (cluster.work / name).write_bytes(text.encode())
    return name


def test_a_dos_script_runs_with_its_arguments_and_gives_its_exit_code(shared_cluster):
    name = script(shared_cluster, '\ufeff#!/bin/sh\r\n#SBATCH -o out\r\necho "$1|$2"\r\nexit 3\r\n')
    done = shared_cluster.attempt(["sbatch", "--wait", name, "a b", "--hold"])
    assert (done.returncode, done.stdout.split()[:3]) == (3, ["Submitted", "batch", "job"])
    assert (shared_cluster.work / "out").read_text() == "a b|--hold\n"


def test_options_beat_variables_which_beat_directives(shared_cluster):
    text = "#!/bin/sh\n#SBATCH -H -J script -t 1 -c 2 --mem=1G\n"
    env = {"SBATCH_JOB_NAME": "variable", "SBATCH_TIMELIMIT": "2"}
    job = shared_cluster.job(
        shared_cluster.submit("-J option --mem-per-cpu=5", wrap=None, input=text, env=env)
    )
    seen = [job[key] for key in ("JobName", "TimeLimit", "CPUs/Task", "MinMemoryCPU")]
    assert seen == ["option", "00:02:00", "2", "5M"]


def test_export_chooses_the_environment(shared_cluster):
    def seen(export):
        wrap = 'echo "$A|$B|$C"; scontrol show hostnames'
        job = shared_cluster.submit(f"-W -w n1 {export}", wrap, env={"A": "1", "B": "2"})
        return shared_cluster.output(job)

    assert seen("--export=NONE") == "||\nn1\n"
    assert seen("--export=A,C=3") == "1||3\nn1\n"
    assert seen("""--export="ALL,B='x,y'" """) == "1|x,y|\nn1\n"
    assert seen("""--export=A="it's",B=x,C='{"a":1}' """) == """it's|x|{"a":1}\nn1\n"""


def test_bytes_that_are_not_text_reach_the_job(shared_cluster):
    odd = os.fsdecode(b"\xff\xfe")
    name = script(shared_cluster, '#!/bin/sh\n#SBATCH -o raw\nprintf %s "$1$ODD"\n')
    shared_cluster.run(["sbatch", "-W", name, odd], env={"ODD": odd})
    assert (shared_cluster.work / "raw").read_bytes() == b"\xff\xfe" * 2
    assert "not UTF-8" in shared_cluster.refused(["sbatch", "-J", odd, name])


def test_no_more_nodes_than_tasks(shared_cluster):
    done = shared_cluster.attempt("sbatch --parsable -H -N3 -n2 --wrap true")
    assert "setting nnodes to 2" in done.stderr
    assert shared_cluster.job(int(done.stdout))["NumNodes"] == "2-2"


def test_gpu_options(shared_cluster):
    job = shared_cluster.job(shared_cluster.submit("-H -G a100:2 --ntasks-per-gpu=3"))
    assert (job["TresPerJob"], job["NumTasks"]) == ("gres:gpu:a100:2", "6")


def test_refusals_and_trials_submit_nothing(shared_cluster):
    refused = shared_cluster.refused
    assert refused("sbatch -p nosuch --wrap true").endswith(
        "sbatch: error: Batch job submission failed: Invalid partition name specified\n"
    )
    assert "this one is 'lab'" in refused("sbatch -M other --wrap true")
    assert "larger than the limit" in refused("sbatch /dev/zero")
    assert "names no nodes" in refused("sbatch -F /dev/null --wrap true")
    assert "Unable to open" in refused(f"sbatch --export-file={'9' * 20} --wrap true")
    assert "NUL" in refused("sbatch --many -", input="job\0.sh")
    assert "partition main" in shared_cluster.attempt("sbatch --test-only --wrap true").stderr
    assert shared_cluster.run("squeue -h") == ""


def test_many_submits_a_job_for_each_line_and_names_those_refused(shared_cluster):
    script(shared_cluster, "#!/bin/sh\n#SBATCH -J script\n")
    lines = "\ufeff# a sweep\r\njob.sh 1\r\n\r\n-p nosuch job.sh\r\nsbatch -J 'a b' --wrap true\r\n"
    done = shared_cluster.attempt("sbatch --parsable -H --many -", input=lines)
    assert done.returncode == 1
    assert "nosuch (-, line 4)" in done.stderr
    assert shared_cluster.lines("squeue -h -S i -o %i") == done.stdout.split()
    assert shared_cluster.lines("squeue -h -S i -o %j") == ["script", "a b"]


def test_many_submits_nothing_if_a_line_cannot_be_read(shared_cluster):
    lines = "--wrap true\n" * 600 + "--tmie 5 --wrap true\n"
    assert "line 601" in shared_cluster.refused("sbatch --many -", input=lines)
    assert shared_cluster.run("squeue -h") == ""


def test_no_command_fails_while_twenty_loops_poll_a_thousand_short_jobs(cluster):
    script(cluster, "#!/bin/sh\n#SBATCH -o /dev/null\n")
    polls = ["squeue", "squeue -t all --me -O JobArrayID,StateCompact,Reason", "sacct -X -n -P"]
    polls = [polls[n % len(polls)] for n in range(20)]

    def submit():
        for _ in range(4):
            cluster.run("sbatch --many - --wait", input="job.sh\n" * 250)

    def poll(command):
        cluster.run(command)
        while not submitter.done():
            cluster.run(command)

    with ThreadPoolExecutor(len(polls) + 1) as pool:
        submitter = pool.submit(submit)
        list(pool.map(poll, polls))
        submitter.result()
    assert cluster.lines("sacct -X -n -o State") == ["COMPLETED"] * 1000


def test_clients_ride_out_a_restart_and_submit_once(cluster):
    waiter = cluster.spawn(["sbatch", "-W", "--wrap=until [ -e go ]; do sleep 0.05; done; exit 7"])
    first = int(waiter.stdout.readline().split()[-1])
    cluster.kill()
    submitter = cluster.spawn("sbatch --parsable -H --wrap true")
    cluster.restart()
    assert submitter.communicate() == (f"{first + 1}\n", "")
    (cluster.work / "go").touch()
    assert waiter.wait() == 7
    assert cluster.lines("squeue -h -o %i") == [str(first + 1)]


def test_the_protocols_example_runs(shared_cluster):
    cluster = shared_cluster
    example = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text().split("```")[1]
    example = example.removeprefix("python").replace("/tmp", str(cluster.work))
    assert cluster.run([sys.executable, "-c", f"{example}print(*states)"]) == "COMPLETED\n"


def test_a_resource_that_is_counted_in_bytes(shared_cluster):
    job = shared_cluster.submit("-H --gres=scratch:900M")
    shared_cluster.run(f"scontrol update JobId={job} Gres=scratch:500G")
    shared_cluster.run(f"scontrol release {job}")
    shared_cluster.wait_for_state(job, "RUNNING")
    assert shared_cluster.lines("squeue -h -o %b") == ["gres:scratch:500G"]
    assert "scratch:800G" in shared_cluster.run("sinfo -o %G")
    shared_cluster.run("sbatch -W --gres=scratch:500G --wrap true")


def test_a_value_out_of_bounds_is_named_by_its_option(shared_cluster):
    assert "--job-name has 2000" in shared_cluster.refused(f"sbatch -J {'x' * 2000} --wrap true")
    assert "--gres must be" in shared_cluster.refused("sbatch --gres=scratch:2000T --wrap true")


def test_a_job_that_fails_to_launch_says_why_and_one_that_needs_it_is_warned(shared_cluster):
    failed = shared_cluster.attempt("sbatch --parsable -W -o missing/out --wrap true")
    assert "missing/out" in failed.stderr
    job = failed.stdout.strip()
    doomed = shared_cluster.attempt(f"sbatch -d afterok:{job} --wrap true")
    assert doomed.returncode == 0
    assert f"afterok:{job} can no longer be met" in doomed.stderr


def test_a_job_does_not_inherit_the_size_of_the_job_that_submits_it(shared_cluster):
    inner = "sbatch -W -o inner --wrap 'echo ${SLURM_NTASKS-none} ${SLURM_MEM_PER_NODE-none}'"
    shared_cluster.run(["sbatch", "-W", "-n2", "--mem=1G", "--wrap", inner])
    assert (shared_cluster.work / "inner").read_text() == "none none\n"


def test_many_waits_for_more_jobs_than_one_request_may_name(cluster):
    (cluster.work / "lines").write_text("-H --wrap true\n" * (MAX_REFS + 1))
    waiter = cluster.spawn("sbatch -Q --wait --many lines")
    wait_until(lambda: cluster.run(f"squeue -h -j {MAX_REFS},{MAX_REFS + 1}").count("\n"), 2)
    cluster.run("scancel --me")
    assert (waiter.communicate(), waiter.returncode) == (("", ""), 1)
