"""Real processes, below a real launcher."""

import os
import pwd
import signal
import sys
from pathlib import Path

import psutil
import pytest
import structlog.testing

from ctld.agent import messages, spool
from ctld.agent.messages import Cause, Target
from tests.agent.stand import is_gone, processes_in, text, until
from tests.harness import needs_root

NOBODY = pwd.getpwnam("nobody")
AS_NOBODY = {"uid": NOBODY.pw_uid, "gid": NOBODY.pw_gid}


@pytest.fixture(params=["", "# SLURM_TASK_PID\n"], ids=["spawned", "forked"])
def either_way(request):
    """The start of a script that the launcher starts in one of its two ways."""
    return request.param


async def test_a_script_gets_its_arguments_environment_and_files(node, folder, either_way):
    (folder / "in").write_text("typed\n")
    script = (
        either_way
        + 'printf "%s|" "$1" "$A" "$SLURM_JOB_ID" $(umask) "$PWD"; cat; echo e >&2; exit 3'
    )
    environment = b"A=\xc3\xa9=1\0SLURM_JOB_ID=stale\0"
    ended = await node.run(script, environment, arguments=(b"a b",), stdin=b"in", umask=0o027)
    assert (ended.cause, ended.code, ended.signal) == (Cause.EXITED, 3, 0)
    assert text(folder / "out") == f"a b|é=1|1|0027|{folder}|typed\ne\n"
    assert (folder / "out").stat().st_mode & 0o777 == 0o640
    assert not list((folder / "spool/scripts").iterdir())


async def test_a_script_leads_a_session_and_is_forked_only_if_it_must_be(node, folder, either_way):
    probe = "echo $$ $(cut -d' ' -f6 /proc/$$/stat) $(env | grep -c '^SLURM_TASK_PI[D]=')"
    await node.run(either_way + probe)
    pid, session, was_forked = text(folder / "out").split()
    assert (session, int(was_forked)) == (pid, bool(either_way))


async def test_a_script_inherits_nothing_of_the_launchers(node, folder, either_way):
    await node.run(
        either_way + "grep -E 'SigIgn|SigBlk' /proc/self/status; ls /proc/self/fd; env >env"
    )
    masks = text(folder / "out").split()[1:4:2]
    assert [int(mask, 16) % (1 << 31) for mask in masks] == [0, 0]  # The rest are libc's own.
    assert text(folder / "out").split()[4:] == ["0", "1", "2", "3"]  # The last is that of `ls`.
    environment = dict(line.split("=", 1) for line in text(folder / "env").splitlines())
    assert "PYTEST_CURRENT_TEST" not in environment
    assert environment["HOME"] == pwd.getpwuid(os.getuid()).pw_dir
    assert environment["CTLD_SOCKET"] == str(folder / "ctld.sock")
    assert environment["CUDA_VISIBLE_DEVICES"] == ""


async def test_what_a_user_gets_wrong_fails_the_job_and_not_the_node(node):
    for mistake, cause in [
        ({"directory": b"/no/such"}, "working directory '/no/such': No such file"),
        ({"output": b"no/such/out"}, "output file 'no/such/out': No such file"),
        ({"output": b"/proc/self/fd/3"}, "output file '/proc/self/fd/3'"),
        ({"stdin": b"absent"}, "input file 'absent'"),
        ({"script": "#!/no/shell\n"}, "execute '#!/no/shell': No such file"),
        ({"script": "#!/etc/passwd\n"}, "Permission denied"),
        ({"environment": b"A=" + b"x" * 200_000}, "Argument list too long"),
    ]:
        ended = await node.run(**mistake)
        assert (ended.cause, ended.unwell) == (Cause.JOB_FAULT, ())
        assert cause in ended.detail


async def test_a_broken_spool_is_the_nodes_fault(node, folder):
    (folder / "spool/scripts").rmdir()
    ended = await node.run("true")
    assert (ended.cause, ended.ran) == (Cause.NODE_FAULT, False)
    assert "Job launch failed: cannot start a process" in ended.unwell[0].reason


async def test_a_job_that_hangs_opening_its_output_holds_up_no_other(node, folder):
    os.mkfifo(folder / "fifo")
    hung = node.launch("true", output=b"fifo")
    assert (await node.run("true")).cause is Cause.EXITED
    node.send(messages.Stop(hung.job, 0))
    assert (await node.report()).cause is Cause.STOPPED


async def test_daemons_die_with_their_own_job_and_no_other(node, folder):
    daemon = "(setsid env -i sh -c 'echo $$ >>{0}; sleep 600 & echo $! >>{0}; wait' &)"
    staying = node.launch(daemon.format("stays") + "; sleep 600")
    stays = await processes_in(folder / "stays", 2)
    os.mkfifo(folder / "go")
    node.launch(daemon.format("goes") + "; cat go")
    goes = await processes_in(folder / "goes", 2)
    (folder / "go").write_text("")
    assert (await node.report()).cause is Cause.EXITED
    assert [is_gone(process) for process in goes + stays] == [True, True, False, False]
    node.send(messages.Stop(staying.job, 0))
    assert (await node.report()).signal == signal.SIGTERM
    assert all(map(is_gone, stays))


async def test_a_daemon_that_sheds_its_mark_is_still_killed_but_not_too_soon(node, folder):
    daemon = "(setsid prlimit --locks=unlimited sh -c 'echo $$ >pid; exec sleep 600' &)"
    job = node.launch(f"{daemon}; sleep 600").job
    (unmarked,) = await processes_in(folder / "pid")
    await node.run("true")
    assert not is_gone(unmarked)
    node.send(messages.Stop(job, 0))
    await node.report()
    assert is_gone(unmarked)


async def test_a_child_may_finish_handling_term_after_its_shell_has_died(node, folder):
    handler = "trap 'sleep 0.2; echo saved; exit' TERM; echo $$ >pid; while :; do sleep 0.01; done"
    job = node.launch('sh -c "$1"; echo not reached', arguments=(handler.encode(),)).job
    await processes_in(folder / "pid")
    node.send(messages.Stop(job, 0, "DUE TO PREEMPTION"))
    assert (await node.report()).signal == signal.SIGTERM
    assert "saved" in text(folder / "out")
    assert f"*** JOB {job} ON n1 CANCELLED AT " in text(folder / "out")
    assert "DUE TO PREEMPTION ***" in text(folder / "out")


async def test_a_term_that_stops_nothing_spares_no_leftovers(node, folder):
    script = "trap 'exit 3' TERM; (trap '' TERM; exec sh -c 'echo $$ >pid; exec sleep 600') & wait"
    job = node.launch(script).job
    (leftover,) = await processes_in(folder / "pid")
    node.send(messages.Signal(job, 0, signal.SIGTERM, Target.ALL))
    await until(lambda: is_gone(leftover))
    assert (await node.report()).code == 3


@pytest.mark.parametrize("script", ["{}", "({}); true"])
async def test_what_ignores_term_is_killed(node, folder, script):
    node.rules = node.rules._replace(kill_wait_s=0.1)
    job = node.launch(script.format("trap '' TERM; sleep 600 & echo $! >pid; wait")).job
    (stubborn,) = await processes_in(folder / "pid")
    node.send(messages.Adjust(job, 0, time_limit_s=0, suspended=False))
    assert (await node.report()).cause is Cause.TIME_LIMIT
    assert is_gone(stubborn)
    assert "DUE TO TIME LIMIT" in text(folder / "out")


async def test_suspend_resume_and_signals(node, folder):
    script = "trap 'echo got; exit 7' USR1; echo $$ >pid; sleep 600 & echo $! >>pid; wait"
    job = node.launch(script).job
    family = await processes_in(folder / "pid", 2)
    node.send(messages.Signal(job, 0, signal.SIGKILL, Target.STEPS))
    for suspended in (True, False):
        node.send(messages.Adjust(job, 0, None, suspended))
        wanted = {psutil.STATUS_STOPPED if suspended else psutil.STATUS_SLEEPING}
        await until(lambda wanted=wanted: {process.status() for process in family} == wanted)
    node.send(messages.Signal(job, 0, signal.SIGUSR1, Target.SHELL))
    assert (await node.report()).code == 7


async def test_usage_is_measured_without_cgroups(node):
    work = "b = b'x' * (80 << 20); sum(range(2_000_000))"
    ended = await node.run(f'{sys.executable} -S -c "{work}"')
    assert 80 << 10 < ended.max_rss_kb < 120 << 10
    assert ended.user_cpu_s > 0


async def test_an_exit_outlives_the_agent_and_then_the_launcher(node, folder):
    os.mkfifo(folder / "go")
    launch = node.launch("echo $PPID >>pid; cat go; exit 5")
    (launcher,) = await processes_in(folder / "pid")
    await node.kill()
    (folder / "go").write_text("")
    await until(lambda: is_gone(launcher))
    hello = await node.start()
    assert (hello.incarnation, hello.held) == (node.hello.incarnation, ((launch.job, 0),))
    node.send(launch)
    assert (await node.report()).code == 5
    await node.run("true")
    assert text(folder / "pid").count("\n") == 1


async def test_an_end_that_the_log_lacks_outlives_a_reboot(node, folder):
    job = node.launch("echo $PPID >pid; exit 5").job
    await node.report()
    (launcher,) = await processes_in(folder / "pid")
    await node.kill()
    await until(lambda: is_gone(launcher))
    handover, boot_id = folder / "spool/handover", text(Path("/proc/sys/kernel/random/boot_id"))
    handover.write_bytes(handover.read_bytes().replace(boot_id.encode(), b"0" * len(boot_id)))
    hello = await node.start()
    assert hello.incarnation != node.hello.incarnation
    assert hello.held == ((job, 0),)
    assert (await node.report()).code == 5


async def test_a_killed_launcher_takes_its_jobs_along_and_the_agent_says_so(node, folder):
    node.launch("echo $PPID >pid; setsid sleep 600 & echo $! >>pid; wait")
    launcher, job = await processes_in(folder / "pid", 2)
    launcher.kill()
    hello = await node.accept()
    assert hello.incarnation != node.hello.incarnation
    assert hello.held == ()
    await until(lambda: is_gone(job))


def program(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return str(folder / name)


async def test_prolog_and_epilog_run_round_the_job_without_its_environment(node, folder):
    hook = program(folder, "hook", f"echo $SLURM_SCRIPT_CONTEXT $SLURM_JOB_ID $A >>{folder}/log")
    node.rules = node.rules._replace(prolog=hook, epilog=hook)
    await node.run("echo job $A >>log", b"A=private")
    assert text(folder / "log") == "prolog_slurmd 1\njob private\nepilog_slurmd 1\n"


async def test_a_health_check_reports_the_nodes_that_fail_it(node, folder):
    check = program(folder, "check", '[ "$SLURMD_NODENAME" = n1 ] || exit 4')
    node.send(messages.CheckHealth(check, ("n1", "n2")))
    assert await node.report() == messages.Unwell("n2", "Health check failed: exit code 4")


async def test_what_a_failed_program_said_goes_to_the_diagnostics_alone(node, folder):
    hook = program(folder, "hook", "seq 10000; echo no scratch >&2; exit 4")
    node.rules = node.rules._replace(prolog=hook, epilog=program(folder, "fine", "echo fine"))
    with structlog.testing.capture_logs() as logged:
        assert (await node.run("true")).unwell == (("n1", "Prolog error: exit code 4"),)
        node.send(messages.CheckHealth(hook, ("n2",)))
        await node.report()
    assert [(each["program"], each["node"], each.get("job")) for each in logged] == [
        ("prolog", "n1", 1),
        ("health", "n2", None),
    ]
    for each in logged:
        assert each["output"].endswith("10000\nno scratch") and len(each["output"]) <= 2000
    assert not list((folder / "spool/transcripts").iterdir())


async def test_the_next_agent_reads_on_in_a_prologs_output(node, folder):
    os.mkfifo(folder / "go")
    body = f"echo $$ >{folder}/pid; cat {folder}/go; seq 100000; exit 4"
    node.rules = node.rules._replace(prolog=program(folder, "hook", body))
    node.launch("true")
    await processes_in(folder / "pid")
    await node.kill()
    (folder / "go").write_text("")
    with structlog.testing.capture_logs() as logged:
        await node.start()
        assert (await node.report()).unwell == (("n1", "Prolog error: exit code 4"),)
    assert logged[-1]["output"].endswith("\n100000")


async def test_a_prolog_runs_though_its_output_cannot_be_kept(node, folder):
    (folder / "spool/transcripts").touch()
    node.rules = node.rules._replace(prolog=program(folder, "hook", "echo fine"))
    assert (await node.run("true")).cause is Cause.EXITED


def test_an_epoch_that_cannot_be_written_down_still_fences(folder):
    (folder / "epoch.new").mkdir()
    fence = spool.StoredFence(folder)
    fence.raise_to(2)
    assert fence.epoch == 2


@needs_root
async def test_a_job_has_its_owners_rights_and_no_more(node, folder):
    private = folder / "private"
    private.mkdir(0o700)
    (private / "secret").write_text("root's")
    await node.run("id -u; id -G; stat -c '%a %u' $0; grep CapEff /proc/self/status", **AS_NOBODY)
    groups = " ".join(map(str, os.getgrouplist("nobody", NOBODY.pw_gid)))
    uid = NOBODY.pw_uid
    assert text(folder / "out") == f"{uid}\n{groups}\n500 {uid}\nCapEff:\t{'0' * 16}\n"
    assert (folder / "out").stat().st_uid == uid
    secret = os.fsencode(private / "secret")
    for trespass in ({"directory": os.fsencode(private)}, {"output": secret}, {"stdin": secret}):
        ended = await node.run("true", **trespass, **AS_NOBODY)
        assert ended.cause is Cause.JOB_FAULT
        assert "Permission denied" in ended.detail
    assert text(private / "secret") == "root's"


@needs_root
async def test_the_spool_shows_other_users_nothing(node, folder):
    node.launch("echo $0 >script; sleep 600", output=b"/dev/null")
    script = (await until(lambda: text(folder / "script"))).strip()
    probes = f"{script} spool/launcher.sock spool/launcher.pid spool/scripts spool"
    await node.run(
        f"for f in {probes}; do [ -e $f -a ! -r $f -a ! -w $f ] || echo $f; done", **AS_NOBODY
    )
    assert text(folder / "out") == ""
