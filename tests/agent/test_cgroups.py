"""Real cgroups where this user may make them, always below the test's own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from ctld.agent import hardware, messages, shutdown
from ctld.agent.launcher import cgroups
from ctld.agent.launcher.cgroups import Place
from ctld.agent.messages import Cause, Share
from tests.agent.stand import is_gone, processes_in, text, until
from tests.harness import wait_until

V1 = "30 25 0:26 {} /sys/fs/cgroup/{kind} rw shared:9 - cgroup cgroup rw,{kind}\n"
V2 = "31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw,nsdelegate\n"


def can_enforce(controller):
    place = cgroups.detect().get(controller)
    if place is None or not os.access(place.folder, os.W_OK):
        return False
    enabled = Path(place.folder, "cgroup.subtree_control")
    return not place.v2 or controller == "freezer" or controller in enabled.read_text()


def needs(*controllers):
    return pytest.mark.skipif(not all(map(can_enforce, controllers)), reason="no rights to cgroups")


@pytest.fixture
def confined(node):
    node.rules = node.rules._replace(confine=True)
    return node


def test_each_controller_is_found_on_v1_if_it_is_there_and_else_on_v2():
    mounts = V2 + V1.format("/box", kind="memory") + V1.format("/", kind="cpu,cpuacct")
    places = cgroups.own_places(mounts, "4:memory:/box/a\n2:cpu,cpuacct:/\n0::/unit/ctld.daemon")
    assert places == {
        "memory": Place("/sys/fs/cgroup/memory/a", False),
        "cpuacct": Place("/sys/fs/cgroup/cpu,cpuacct", False),
        "cpuset": Place("/sys/fs/cgroup/unified/unit", True),
        "freezer": Place("/sys/fs/cgroup/unified/unit", True),
    }


def test_what_cannot_be_enforced_is_named_with_its_cause(tmp_path):
    files = {"controllers": "memory", "subtree_control": "", "type": "domain", "procs": "7\n8"}
    for name, content in files.items():
        (tmp_path / f"cgroup.{name}").write_text(content)
    own = dict.fromkeys(("memory", "cpuset", "freezer"), Place(str(tmp_path), True))
    hierarchy = cgroups.Hierarchy(own, "ctld.test", daemons=[7])
    assert list(hierarchy.places) == ["freezer"]
    assert hierarchy.unenforced == [
        f"memory limits ({tmp_path}: other processes share the agent's cgroup)",
        f"CPU limits ({tmp_path}: the cpuset controller is not delegated to it)",
        "CPU accounting by cgroup (no cgroup file system has it)",
    ]


def test_v2_limits_and_figures_use_the_kernels_file_names(tmp_path):
    """Plain files stand in for the kernel's, which a host with v1 controllers cannot offer."""
    files = dict.fromkeys(("cpuset.cpus", "memory.max", "memory.swap.max"), "") | {
        "cpu.stat": "usage_usec 3500000\nuser_usec 3000000\nsystem_usec 500000\n",
        "memory.events": "max 9\noom 1\noom_kill 2\n",
        "memory.peak": f"{50 << 20}\n",
        "memory.stat": f"anon 0\nactive_file {4 << 20}\ninactive_file {6 << 20}\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    group = cgroups.Group(
        dict.fromkeys(("memory", "cpuset", "cpuacct"), Place(str(tmp_path), True))
    )
    group.create((2, 5), 64)
    assert [text(tmp_path / name) for name in list(files)[:3]] == ["2,5", str(64 << 20), "0"]
    assert group.usage() == (3.0, 0.5, 40 << 10, 2)


def test_a_real_v2_group_freezes_counts_and_kills():
    lines = Path("/proc/self/mountinfo").read_text().splitlines()
    mounts = "\n".join(line for line in lines if " - cgroup2 " in line)
    own = cgroups.own_places(mounts, Path("/proc/self/cgroup").read_text())
    if not own or not os.access(own["freezer"].folder, os.W_OK):
        pytest.skip("no rights to cgroups v2")
    hierarchy = cgroups.Hierarchy(
        {c: own[c] for c in ("freezer", "cpuacct")}, f"ctld.{os.getpid()}", []
    )
    group = hierarchy.group("job")
    group.create((), 0)
    events = Path(group.entries[0]).with_name("cgroup.events")
    try:
        with subprocess.Popen(
            ["sh", "-c", f"echo 0 >{group.entries[0]} && while :; do :; done"]
        ) as busy:
            try:
                wait_until(lambda: sum(group.usage()[:2]) > 0)
                group.freeze(True)
                wait_until(lambda: "frozen 1" in events.read_text())
                group.kill()
                assert busy.wait(60) == -signal.SIGKILL
            finally:
                busy.kill()
    finally:
        group.remove()
        hierarchy.close()
    assert not events.parent.parent.exists()


@needs("memory")
async def test_a_job_over_its_memory_is_out_of_memory(confined, folder):
    script = f'{sys.executable} -S -c "bytes(1) * ($1 << 20)"'
    share = Share("n1", 1, memory_mb=64)
    fits = await confined.run(script, shares=(share,), arguments=(b"30",))
    assert fits.cause is Cause.EXITED
    assert 30 << 10 < fits.max_rss_kb < 64 << 10
    over = await confined.run(script, shares=(share,), arguments=(b"200",))
    assert over.cause is Cause.OUT_OF_MEMORY
    assert "Detected 1 oom-kill event(s) in job 2, whose memory limit is 64" in text(folder / "out")


@needs("memory")
async def test_too_little_memory_to_start_is_not_the_nodes_fault(confined):
    share = Share("n1", 1, memory_mb=1)
    ended = await confined.run(
        f"{sys.executable} -c 1", b"A=%s\0" % bytes(b"x" * 99_000) * 9, shares=(share,)
    )
    assert (ended.cause, ended.unwell) == (Cause.OUT_OF_MEMORY, ())


@needs("cpuset", "freezer")
async def test_jobs_get_cpus_of_their_own_freeze_and_leave_no_groups(confined, folder):
    cpus = hardware.detect().cpu_ids[:2]
    jobs = [confined.launch("echo $$ >>pids; exec sleep 600").job for _ in cpus]
    running = await processes_in(folder / "pids", len(cpus))
    assert sorted(process.cpu_affinity() for process in running) == [[cpu] for cpu in cpus]
    membership = text(Path(f"/proc/{running[0].pid}/cgroup"))
    place = cgroups.own_places(text(Path("/proc/self/mountinfo")), membership)["freezer"]
    state, frozen = ("cgroup.events", "frozen 1") if place.v2 else ("freezer.state", "FROZEN")
    for job in jobs:
        confined.send(messages.Adjust(job, 0, None, suspended=True))
    await until(lambda: frozen in text(Path(place.folder, state)))
    for job in jobs:
        confined.send(messages.Stop(job, 0))
        assert (await confined.report()).signal == signal.SIGTERM
    await confined.kill()
    shutdown.stop(folder, kill_jobs=True)
    assert not await trio.Path(place.folder).parent.exists()


@needs("freezer")
async def test_what_a_killed_launcher_leaves_in_cgroups_is_killed_by_the_next(confined, folder):
    confined.launch("echo $PPID >pids; sleep 600 & echo $! >>pids; wait")
    launcher, orphan = await processes_in(folder / "pids", 2)
    assert orphan.pid in [each.pid for each in launcher.children(recursive=True)]
    launcher.kill()
    await confined.accept()
    await until(lambda: is_gone(orphan))


def test_gpus_are_listed_in_bus_order(tmp_path):
    for bus, model in (("0000:af:00.0", "Tesla T4"), ("0000:3b:00.0", "NVIDIA A100-PCIE-40GB")):
        (tmp_path / bus).mkdir()
        (tmp_path / bus / "information").write_text(f"Model: \t\t {model}\nIRQ:   \t\t 94\n")
    assert hardware.gpu_models(tmp_path) == ("NVIDIA A100-PCIE-40GB", "Tesla T4")
    assert hardware.gpu_models(tmp_path / "no driver") == ()
