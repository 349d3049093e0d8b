"""Each cell of the table of who may do what, and privacy, as real different users."""

import os
import pwd
import sysconfig
from pathlib import Path

import pytest

from ctld.commands.permissions import ALLOWED, Action, Role
from tests.harness import DEFAULT_CONFIG, needs_root, wait_until
from tests.hosts import free_port

# Accounts that every Debian or Red Hat system has.
USERS = {
    Role.ANYONE: "nobody",
    Role.OWNER: "games",
    Role.COORDINATOR: "lp",
    Role.OPERATOR: "mail",
    Role.ADMINISTRATOR: "daemon",
}
OWNER, STRANGER = USERS[Role.OWNER], USERS[Role.ANYONE]
CONFIG = DEFAULT_CONFIG + f"AgentListen=127.0.0.1:{free_port()}"

pytestmark = [
    needs_root,
    pytest.mark.skipif(
        not set(USERS.values()) <= {each.pw_name for each in pwd.getpwall()},
        reason="needs the usual system users",
    ),
]

# What to do first as root, what each user then tries, and how root undoes a success.
TRIALS = {
    Action.VIEW: ("", "scontrol why {waiting}", ""),
    Action.SUBMIT: ("", "sbatch -H --wrap true", ""),
    Action.CANCEL: ("", "scancel -b -s CONT {running}", ""),
    Action.HOLD: ("", "scontrol uhold {waiting}", ""),
    Action.UPDATE: ("", "scontrol update JobId={waiting} Comment={user}", ""),
    Action.REQUEUE: ("", "scontrol requeuehold {waiting}", ""),
    Action.SUSPEND: ("", "scontrol suspend {running}", "scontrol resume {running}"),
    Action.HOLD_FIRMLY: ("scontrol hold {waiting}", "scontrol release {waiting}", ""),
    Action.FAVOUR: ("", "scontrol update JobId={running} TimeLimit=+1", ""),
    Action.REDIRECT: ("", "scontrol update JobId={waiting} StdOut={user}.out", ""),
    Action.READ_SCRIPT: ("", "scontrol write batch_script {waiting} -", ""),
    Action.RUN_STEP: ("", "srun --jobid={running} true", ""),
    Action.MANAGE_ASSOCIATIONS: ("", "sacctmgr -i add account of{user} Parent=lab", ""),
    Action.MANAGE_RESERVATIONS: (
        "",
        "scontrol create reservation Name=r StartTime=now+9days Duration=1 Nodes=n4 Users=root",
        "scontrol delete ReservationName=r",
    ),
    Action.MANAGE_QOS: ("", "sacctmgr -i add qos {user}", ""),
    Action.MANAGE_NODES: ("", "scontrol update NodeName=n4 State=DRAIN Reason={user}", ""),
    Action.MANAGE_PARTITIONS: ("", "scontrol update PartitionName=main MaxTime=2-0", ""),
    Action.MANAGE_HOSTS: ("", "ctld token n4", ""),
    Action.GRANT_ADMIN: ("", "sacctmgr -i add user bin Account=lab AdminLevel=Operator", ""),
    Action.RECONFIGURE: ("", "scontrol reconfigure", ""),
    Action.KILL_ACTOR: ("", "scontrol kill-actor priority", ""),
}


@pytest.fixture(scope="module")
def cluster(module_cluster):
    for command in (
        "add account lab,other",
        f"add user {OWNER},{USERS[Role.COORDINATOR]} Account=lab",
        f"add coordinator Account=lab Names={USERS[Role.COORDINATOR]}",
        f"add user {USERS[Role.OPERATOR]} Account=other AdminLevel=Operator",
        f"add user {USERS[Role.ADMINISTRATOR]} Account=other AdminLevel=Administrator",
        # So the stranger has every right but the one over this account.
        f"add user {STRANGER} Account=other",
        f"add coordinator Account=other Names={STRANGER}",
    ):
        module_cluster.run(f"sacctmgr -i {command}")
    return module_cluster


@pytest.fixture(scope="module")
def jobs(cluster):
    waiting = cluster.submit("-b now+1day", user=OWNER)
    running = cluster.submit("-t 10", user=OWNER)
    cluster.wait_for_state(running, "RUNNING")
    return {"waiting": waiting, "running": running}


def is_allowed(action, role):
    return role in ALLOWED[action] or Role.ANYONE in ALLOWED[action]


def test_every_action_has_a_trial_and_its_row_in_the_manual():
    assert TRIALS.keys() == ALLOWED.keys()
    manual = (Path(__file__).parents[2] / "docs/security.md").read_text()
    for action in Action:
        cells = " | ".join("yes" if is_allowed(action, role) else "no" for role in Role)
        assert f"| {action.value} | {cells} |" in manual


@pytest.mark.parametrize("role", Role, ids=lambda role: role.name)
@pytest.mark.parametrize("action", TRIALS, ids=lambda action: action.name)
def test_cell(cluster, jobs, action, role):
    user = USERS[role]
    before, trial, undo = (command.format(user=user, **jobs) for command in TRIALS[action])
    if before:
        cluster.run(before)
    if is_allowed(action, role):
        cluster.run(trial, user=user)
        if undo:
            cluster.run(undo)
    else:
        assert "permission denied" in cluster.refused(trial, user=user)


def test_a_stranger_cannot_cancel_by_id_filter_or_task(cluster):
    job = cluster.submit("-H -J theirs -a 1-9", user=OWNER)
    for what in (job, f"{job}_2", f"-u {OWNER}"):
        assert "permission denied" in cluster.refused(f"scancel {what}", user=STRANGER)
    cluster.run("scancel -n theirs", user=STRANGER)
    assert cluster.lines("squeue -h -n theirs -o %i") == [f"{job}_[1-9]"]


def test_a_job_has_its_owners_identity_whatever_the_environment_claims(cluster):
    job = cluster.submit(
        wrap="id -u; id -G", user=OWNER, env={"USER": "root", "SLURM_JOB_UID": "0"}
    )
    cluster.run(f"scontrol wait {job}")
    owner = pwd.getpwnam(OWNER)
    uid, *groups = map(int, cluster.output(job).split())
    assert (uid, set(groups)) == (owner.pw_uid, set(os.getgrouplist(OWNER, owner.pw_gid)))
    output = (cluster.work / f"slurm-{job}.out").stat()
    assert (output.st_uid, output.st_gid) == (owner.pw_uid, owner.pw_gid)


def test_directory_and_files_are_opened_as_the_owner(cluster):
    private = cluster.folder / "private"
    private.mkdir(0o700)
    roots = cluster.folder / "roots"
    roots.write_text("root's")
    roots.chmod(0o600)
    (cluster.work / "link").symlink_to(roots)
    for arguments in (f"-D {private} -o /dev/null", f"-o {roots}", "-e link", f"-i {roots}"):
        job = cluster.submit(arguments, wrap="cat", user=OWNER)
        said = cluster.attempt(f"scontrol wait {job}", user=OWNER).stdout
        assert "FAILED" in said, arguments
        assert "Permission denied" in said
    assert roots.read_text() == "root's"
    assert "drain" not in cluster.run("sinfo -h -n n1 -o %T")


def test_the_owners_environment_reaches_no_privileged_process(cluster):
    """The loader writes its trace, as whoever starts a program with these set."""
    traces = cluster.work / "traces"
    traces.mkdir()
    traces.chmod(0o777)
    loader = f"--export=ALL,LD_DEBUG=libs,LD_DEBUG_OUTPUT={traces}/t"
    cluster.run(f"scontrol wait {cluster.submit(loader, wrap='true', user=OWNER)}")
    assert {each.owner() for each in traces.iterdir()} == {OWNER}


def test_no_command_or_file_shows_others_a_script_or_an_environment(cluster):
    script, secret = "#!/bin/sh\n# sesame\necho up; sleep 600\n", {"TOKEN": "sesame"}
    job = cluster.submit(wrap=None, input=script, env=secret, user=OWNER)
    wrapped = cluster.submit("-H", wrap="echo sesame", env=secret, user=OWNER)
    wait_until(lambda: cluster.output(job))
    assert "sesame" in cluster.run(f"scontrol write batch_script {job} -", user=OWNER)
    both, state = f"{job},{wrapped}", f"--state-dir {cluster.state_dir}"
    for command in (
        f"squeue -j {both} -o %all",
        f"squeue -j {both} --json",
        "scontrol -d show job",
        f"scontrol history {both}",
        f"scontrol why {both}",
        f"sacct -a -j {both} -P -o ALL",
        f"sacct -a -j {both} --json",
        f"sacct -a -j {both} --batch-script",
        f"sacct -a -j {both} --env-vars",
        f"ctld replay {state} -- scontrol write batch_script {job} -",
        f"grep -rsa sesame {cluster.state_dir}",
    ):
        done = cluster.attempt(command, user=STRANGER, errors="replace")
        assert "sesame" not in done.stdout + done.stderr, command
    assert "sesame" not in cluster.run(f"ctld log {state} --json") + cluster.diagnostics


def test_an_ordinary_users_cluster_admits_nobody_else(new_cluster):
    own = new_cluster()
    os.chown(own.folder, pwd.getpwnam(OWNER).pw_uid, -1)
    libraries = {"PYTHONPATH": sysconfig.get_path("purelib")}  # For the agent's interpreter.
    own.run(f"ctld start --state-dir {own.state_dir} --emulate-nodes", user=OWNER, env=libraries)
    own.run("sbatch -H --wrap true", user=OWNER)
    assert "ermission denied" in own.refused("squeue", user=STRANGER)
    assert "another user's own cluster" in own.refused("squeue")
    own.run(f"ctld stop --state-dir {own.state_dir}", user=OWNER)
