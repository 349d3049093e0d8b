"""Jobs on nodes that the controller reaches only through the network."""

import sys

from tests.cluster.site import NODES
from tests.harness import wait_until

OWN_ADDRESS = "ip -brief address show eth0 | grep -o '192[0-9.]*' | head -1"


def test_a_job_runs_across_the_nodes(site):
    (site.work / "whoami").write_text(f"echo $SLURMD_NODENAME $(PATH=$PATH:/sbin; {OWN_ADDRESS})")
    expected = [f"{name} {site.network.addresses[name]}" for name in NODES]
    job = site.login.submit("-W -N3", "srun sh whoami")
    assert sorted(site.login.output(job).splitlines()) == expected
    assert sorted(site.login.lines("srun -N3 sh whoami")) == expected


def test_a_job_submits_another_from_its_node(site):
    job = site.login.submit("-W -w n1", "sbatch -W --parsable -w n2 --wrap 'echo $SLURMD_NODENAME'")
    assert site.login.output(int(site.login.output(job))) == "n2\n"


def test_a_job_that_exceeds_its_memory_is_killed(site):
    def state_after_using(megabytes):
        script = f"{sys.executable} -c 'b\"x\" * ({megabytes} << 20)'"
        job = site.login.submit("--mem 100", script)
        site.login.attempt(f"scontrol wait {job}")
        return site.login.job(job)["JobState"]

    assert state_after_using(20) == "COMPLETED"
    assert state_after_using(400) == "OUT_OF_MEMORY"


def test_a_job_rides_out_a_cut_link_and_its_end_is_reported_late(site):
    login = site.login
    job = login.submit("-w n1", "echo up; until [ -e end ]; do sleep 0.1; done; echo down; exit 3")
    wait_until(lambda: login.output(job), "up\n")
    with site.cut_off("n1"):
        (site.work / "end").touch()
        wait_until(lambda: login.run("sinfo -h -n n1 -o %t"), "alloc*\n")
        assert login.job(job)["JobState"] == "RUNNING"
    login.wait_for_state(job, "FAILED")
    assert (login.job(job)["ExitCode"], login.output(job)) == ("3:0", "up\ndown\n")


def test_silent_nodes_lose_their_jobs_and_kill_them_when_they_return(site):
    login, starts = site.login, site.work / "starts"
    starts.touch()
    script = "echo $SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0} $$ >> starts; exec sleep 600"

    def attempts():
        return dict(line.split() for line in starts.read_text().splitlines())

    def is_alive(attempt):
        return (site.work / "/proc" / attempts()[attempt]).exists()

    site.reconfigure("SlurmdTimeout=6")
    requeued, failed = login.submit("", script), login.submit("--no-requeue", script)
    wait_until(lambda: len(attempts()), 2)
    first, second = (login.job(job)["NodeList"] for job in (requeued, failed))
    with site.cut_off(first), site.cut_off(second):
        login.wait_for_state(failed, "NODE_FAIL")
        wait_until(lambda: f"{requeued}.1" in attempts())
        assert is_alive(f"{requeued}.0"), "this is the overlap of which the manual warns"
    wait_until(lambda: not is_alive(f"{requeued}.0") and not is_alive(f"{failed}.0"))
    wait_until(lambda: login.lines(f"sinfo -h -n {first},{second} -o %t"), ["idle"])
    site.reconfigure()
    assert is_alive(f"{requeued}.1")
    assert [login.job(job)["JobState"] for job in (requeued, failed)] == ["RUNNING", "NODE_FAIL"]
    assert len(starts.read_text().splitlines()) == 3


def test_a_command_on_a_host_that_is_cut_off_waits_and_submits_once(site):
    with site.cut_off("login"):
        losses = site.login.diagnostics.count("no link")
        sbatch = site.login.spawn("sbatch -H -J patient --parsable --wrap true")
        wait_until(lambda: site.login.diagnostics.count("no link") > losses)
    assert site.login.run("squeue -h -o %j -j " + sbatch.stdout.readline()) == "patient\n"
    assert site.login.run("squeue -h -o %j") == "patient\n"
