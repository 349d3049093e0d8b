"""Jobs on real nodes, through the commands."""

import os
import pwd
import signal
import time

import psutil

from tests.agent.stand import is_gone, text
from tests.harness import DEFAULT_CONFIG, needs_root, wait_until

CONFIG = DEFAULT_CONFIG + "NodeName=g1 CPUs=4 Gres=gpu:a100:2,gpu:t4:1 Weight=9\n"


def variables(cluster, arguments, **options):
    job = cluster.submit(f"--wait -o env.out {arguments}", "env", **options)
    lines = text(cluster.work / "env.out").splitlines()
    return job, dict(line.split("=", 1) for line in lines if "=" in line)


def process(path):
    return psutil.Process(int(wait_until(lambda: text(path).partition("\n")[0])))


def test_a_job_is_told_what_it_has(shared_cluster):
    job, seen = variables(shared_cluster, "-N2 -n3 -c2 --mem=100 -J a -w n[1-2]", env={"MINE": "1"})
    expected = {
        "MINE": "1",
        "SLURM_JOB_ID": str(job),
        "SLURM_JOB_NAME": "a",
        "SLURM_JOB_NODELIST": "n[1-2]",
        "SLURM_JOB_CPUS_PER_NODE": "4,2",
        "SLURM_TASKS_PER_NODE": "2,1",
        "SLURM_NTASKS": "3",
        "SLURM_CPUS_ON_NODE": "4",
        "SLURM_CPUS_PER_TASK": "2",
        "SLURM_MEM_PER_NODE": "100",
        "SLURM_SUBMIT_DIR": str(shared_cluster.work),
        "SLURMD_NODENAME": "n1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    assert expected.items() <= seen.items()
    _, seen = variables(shared_cluster, "-a 5 --gres=gpu:t4:1 --export=NONE", env={"MINE": "1"})
    assert (seen["SLURM_ARRAY_TASK_ID"], seen["CUDA_VISIBLE_DEVICES"]) == ("5", "2")
    assert not {"MINE", "SLURM_NTASKS", "SLURM_MEM_PER_NODE"} & seen.keys()


def test_a_launch_that_fails_through_the_job_says_why(shared_cluster):
    job = shared_cluster.submit("-o no/such/out")
    shared_cluster.wait_for_reason(job, "JobLaunchFailure")
    assert "output file 'no/such/out'" in shared_cluster.run(f"scontrol show job {job}")
    assert shared_cluster.run("sinfo -h -R") == ""


def test_a_launch_that_fails_through_the_node_drains_it_and_the_job_runs_later(shared_cluster):
    scripts = shared_cluster.state_dir / "spool/scripts"
    scripts.rename(scripts.with_name("aside"))
    job = shared_cluster.submit("-w n3 --no-requeue", "echo ran")
    assert "Job launch failed" in wait_until(lambda: shared_cluster.run("sinfo -h -R -o '%N %E'"))
    scripts.with_name("aside").rename(scripts)
    shared_cluster.run("scontrol update NodeName=n3 State=RESUME")
    shared_cluster.wait_for_state(job, "COMPLETED")
    assert shared_cluster.output(job) == "ran\n"


def test_suspend_resume_signal_and_cancel_reach_the_processes(shared_cluster):
    script = "trap 'echo usr1' USR1; echo $$ >shell.pid; while :; do sleep 0.02; done"
    job = shared_cluster.submit("-N2", script)
    shell = process(shared_cluster.work / "shell.pid")
    shared_cluster.run(f"scontrol suspend {job}")
    wait_until(shell.status, psutil.STATUS_STOPPED)
    shared_cluster.run(f"scontrol resume {job}")
    shared_cluster.run(f"scancel -b -s USR1 {job}")
    wait_until(lambda: shared_cluster.output(job), "usr1\n")
    shared_cluster.run(f"scancel {job}")
    shared_cluster.wait_for_state(job, "CANCELLED")
    assert is_gone(shell)
    assert f"JOB {job} ON n1 CANCELLED AT" in shared_cluster.output(job)


def test_jobs_outlive_the_agent_and_the_controller_but_not_the_launcher(shared_cluster):
    cluster, spool = shared_cluster, shared_cluster.state_dir / "spool"
    os.mkfifo(cluster.work / "go")
    job = cluster.submit(wrap="echo $$ >waits.pid; echo began; cat go; exit 7")
    script = process(cluster.work / "waits.pid")
    cluster.kill()
    process(spool / "agent.pid").send_signal(signal.SIGKILL)
    (cluster.work / "go").write_text("")
    wait_until(lambda: is_gone(script))
    news_is_late_at = time.time() + 1.1
    wait_until(lambda: time.time() > news_is_late_at)
    cluster.restart()
    cluster.wait_for_state(job, "FAILED")
    assert (cluster.job(job)["ExitCode"], cluster.output(job)) == ("7:0", "began\n")
    assert cluster.lines(f"scontrol history {job}")[-1].startswith(cluster.job(job)["EndTime"])

    again = cluster.submit("--open-mode=append", "echo ${SLURM_RESTART_COUNT-0}; exec sleep 600")
    wait_until(lambda: cluster.output(again), "0\n")
    process(spool / "launcher.pid").kill()
    wait_until(lambda: cluster.output(again), "0\n1\n")


@needs_root
def test_a_job_runs_as_its_submitter(shared_cluster):
    nobody = pwd.getpwnam("nobody")
    job = shared_cluster.submit("--wait", "id -u; id -G", user="nobody")
    assert shared_cluster.output(job) == f"{nobody.pw_uid}\n{nobody.pw_gid}\n"


def test_mail_goes_to_addresses_only(shared_cluster):
    cluster, program = shared_cluster, shared_cluster.folder / "mail"
    program.write_text(f'#!/bin/sh\necho "$1|$2|$3" >>{program}.out\n')
    program.chmod(0o755)
    cluster.reconfigure(f"{CONFIG}MailProg={program}\n")
    cluster.attempt("sbatch --wait --mail-type=ALL --mail-user=-Sx=y --wrap true")
    cluster.submit("--wait --mail-type=FAIL", "true")
    job = cluster.submit("-J 'a b' --mail-type=BEGIN,FAIL --mail-user=al@example.org", "exit 2")
    wait_until(lambda: text(program.with_suffix(".out")).count("\n"), 2)
    began, failed = text(program.with_suffix(".out")).splitlines()
    assert began.startswith(f"-s|Slurm Job_id={job} Name=a b Began, Queued time ")
    assert failed.endswith(", FAILED, ExitCode 2|al@example.org")


def test_with_no_configuration_this_machine_is_the_node_and_nothing_stays_behind(new_cluster):
    cluster = new_cluster().start(None, nodes="")
    job = cluster.submit("--wait", "echo $PPID")
    launcher = psutil.Process(int(cluster.output(job)))
    agent = process(cluster.state_dir / "spool/agent.pid")
    cluster.stop()
    wait_until(lambda: is_gone(launcher) and is_gone(agent))


def test_a_hook_that_floods_takes_no_room_and_its_last_words_are_kept(cluster):
    program = cluster.folder / "floods"
    flood = "head -c 20000000 /dev/zero | tr '\\0' x"
    held = 'echo "holds $(stat -L -c %s /proc/$$/fd/2) bytes"'
    program.write_text(f"#!/bin/sh\n{{ {flood}; {held}; }} >&2\nexit 1\n")
    program.chmod(0o755)
    cluster.reconfigure(f"{CONFIG}Epilog={program}\nMailProg={program}\n")
    cluster.submit("--mail-type=END", "true")
    wait_until(lambda: cluster.diagnostics.count("xxxholds 0 bytes"), 2)
    assert len(cluster.diagnostics) < 100_000
