import json
import os
import random
import subprocess

import pytest

from ctld.log.memory import MemoryDisk
from ctld.model import job_events as ev
from ctld.model.jobs import JobState, Outcome
from ctld.model.nodes import NodesChanged, NodeStatus
from ctld.sim.comparison import compare
from ctld.sim.past import read_past
from ctld.sim.simulation import Simulation
from ctld.sim.tables import span
from ctld.sim.traces.sacct import COMMAND
from ctld.sim.workload import Circumstance, Intervention
from tests.harness import BIN
from tests.sim.workloads import (
    START,
    Recorder,
    arrival,
    ctld,
    ctld_json,
    eventful,
    save_history,
    workload,
)

NODES = "emulated"
CONFIG = "NodeName=n1 CPUs=4\nPartitionName=main Nodes=ALL Default=YES\n"
SMALL_FIRST = "PriorityWeightJobSize=1000\nPriorityFavorSmall=YES\n"
# ada fills the node and queues more of the same. ben's small job comes last.
JOBS = [arrival(1, 0, 100, 4), arrival(2, 1, 100, 4), arrival(3, 2, 10, 1, user=1)]


@pytest.fixture
def whatif(tmp_path):
    def run(actions, option, text, command=ctld_json):
        state_dir = tmp_path / f"state{len(list(tmp_path.iterdir()))}"
        save_history(workload(CONFIG, actions), state_dir)
        (tmp_path / "change").write_text(text)
        return command("whatif", "--state-dir", state_dir, option, tmp_path / "change")

    return run


def changes_s(found):
    return {each["name"]: each["change_s"] for each in found["by_user"]}


@pytest.mark.parametrize("seed", [*range(10), 34, 130])
def test_the_unchanged_policy_reproduces_a_history(seed):
    disk = MemoryDisk()
    list(Recorder(disk.open_log()).play(eventful(seed)))
    played, happened, _ = read_past(disk.open_reader())
    again = Simulation(played).run()
    fidelity = compare(happened, again, again).fidelity
    assert fidelity.reproduced == fidelity.jobs >= 30


def test_the_controllers_delay_in_starting_jobs_does_not_pile_up():
    disk, story = MemoryDisk(), workload(CONFIG, [arrival(n, 0, 10, 4) for n in range(1, 11)])
    recorder = Recorder(disk.open_log())
    simulation, starts = Simulation(story, recorder.results.append), 0
    simulation.run()
    for at, result in enumerate(recorder.results):
        starts += isinstance(result.entry.events[0], ev.Started)
        late = result.entry._replace(time=result.entry.time + 0.25 * starts)
        recorder.results[at] = result._replace(entry=late)
    recorder.commit()
    played, happened, _ = read_past(disk.open_reader())
    again = Simulation(played).run()
    assert compare(happened, again, again).fidelity.max_error_s == 0.25


def test_a_pruned_log_is_taken_up_from_its_first_snapshot(tmp_path):
    disk = MemoryDisk()
    log = disk.open_log()
    jobs = [*JOBS, arrival(4, 3, 10, 4, array="0-2"), arrival(5, 50, 10, after=2)]
    requeue = Intervention(START + 60, "6", ((1, 2, 1),), ev.Revived(0, None))
    jobs = [arrival(6, 0, 0.1, array="0-1"), *jobs, requeue]
    list(Recorder(log).play(workload(CONFIG, jobs), is_snapshot_due=lambda s: s.time == START + 3))
    list(log.prune(disk.open_reader().snapshots()[0].seq))
    disk.save(tmp_path)
    found = ctld_json("whatif", "--state-dir", tmp_path)
    assert (found["jobs"], found["fidelity"]["reproduced"]) == (8, 8)
    assert "pruned: its history begins after event" in found["notes"][0]


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 16, 19, 43, 51])
def test_the_unchanged_policy_reproduces_what_follows_a_prune(seed, tmp_path):
    disk, cut_at = MemoryDisk(), START + random.Random(seed).uniform(300, 2000)
    log = disk.open_log()

    def is_first_after_cut(state):
        return state.time > cut_at and not disk.open_reader().snapshots()

    list(Recorder(log).play(eventful(seed), is_snapshot_due=is_first_after_cut))
    list(log.prune(disk.open_reader().snapshots()[0].seq))
    disk.save(tmp_path)
    fidelity = ctld_json("whatif", "--state-dir", tmp_path)["fidelity"]
    assert fidelity["reproduced"] == fidelity["jobs"] >= 30


def test_a_log_may_be_pruned_while_the_cluster_is_drained(cluster):
    running, waiting = cluster.submit("-n4"), cluster.submit("-n4")
    cluster.wait_for_state(running, "RUNNING")
    cluster.run("scontrol update NodeName=n1 State=DRAIN Reason=disks")
    cluster.run("scontrol update PartitionName=main State=DRAIN")
    cluster.run(f"scontrol update JobId={waiting} Comment=kept")
    cluster.run(f"ctld log prune --discard --before {cluster.lines('ctld log')[-1].split()[0]}")
    found = json.loads(cluster.run("ctld whatif --json"))
    assert found["pruned_seq"] and not found["refused"]
    assert (found["unchanged"]["jobs"], found["fidelity"]["reproduced"]) == (1, 2)


def test_jobs_that_run_where_a_log_was_pruned_keep_their_places(tmp_path):
    disk = MemoryDisk()
    log = disk.open_log()
    # The array's second task outranks the first job, and would take its CPUs.
    jobs = [arrival(1, 0, 500, 3), arrival(2, 1, 10, array="0-5")]
    story = workload(CONFIG + SMALL_FIRST, jobs)
    list(Recorder(log).play(story, is_snapshot_due=lambda state: state.time == START + 21))
    list(log.prune(disk.open_reader().snapshots()[0].seq))
    disk.save(tmp_path)
    found = ctld_json("whatif", "--state-dir", tmp_path)
    assert (found["jobs"], found["fidelity"]["reproduced"]) == (6, 6)
    (tmp_path / "other").write_text("NodeName=other CPUs=8\n")
    found = ctld_json("whatif", "--state-dir", tmp_path, "--config", tmp_path / "other")
    assert (found["whatif"]["jobs"], found["whatif"]["max_wait_s"]) == (6, 0)


def test_an_array_that_was_under_way_where_a_log_was_pruned_keeps_its_turn():
    disk = MemoryDisk()
    log = disk.open_log()
    # One task is backfilled, and the others wait behind the wide job.
    jobs = [arrival(1, 0, 100, 3, limit_s=120), arrival(2, 1, 10, 4)]
    story = workload(CONFIG, [*jobs, arrival(3, 2, 30, limit_s=100, array="0-1")])
    list(Recorder(log).play(story, is_snapshot_due=lambda state: state.time == START + 2))
    list(log.prune(disk.open_reader().snapshots()[0].seq))
    played, happened, _ = read_past(disk.open_reader())
    again = Simulation(played).run()
    assert compare(happened, again, again).fidelity.reproduced == 4


def test_it_shows_who_gains_and_who_loses(whatif):
    found = whatif(JOBS, "--config", SMALL_FIRST)
    assert changes_s(found) == {"ben": -100, "ada": 5}
    assert found["fidelity"]["share_reproduced"] == 1
    assert (found["happened"]["max_wait_s"], found["whatif"]["max_wait_s"]) == (198, 109)
    assert [each["name"] for each in found["by_partition"] + found["by_qos"]] == ["main", "normal"]
    text = whatif(JOBS, "--config", SMALL_FIRST, ctld).stdout
    assert "1 would start sooner, 1 later" in text and "reproduces 3 of 3 waits" in text


def test_more_nodes_or_fewer(whatif):
    assert whatif(JOBS, "--config", CONFIG.replace("n1", "n[1-3]"))["whatif"]["max_wait_s"] == 0
    found = whatif(JOBS, "--config", "NodeName=other CPUs=2\n")
    assert (found["refused"], found["total"]["shut_out"], found["whatif"]["jobs"]) == (2, 2, 1)
    assert found["total"]["happened_wait_s"] == found["happened"]["mean_wait_s"] == 99


def test_the_jobs_left_out_add_up(whatif):
    cancel = Intervention(START + 5, "5", None, ev.Ended(0, Outcome(JobState.CANCELLED)))
    jobs = [*JOBS, arrival(4, 3, 10, 4, array="0-2"), arrival(5, 4, 10, 4), cancel]
    found = whatif(jobs, "--config", "NodeName=other CPUs=2\n")
    assert (found["refused"], found["total"]["shut_out"]) == (6, 5)
    text = whatif(jobs, "--config", "NodeName=other CPUs=2\n", ctld).stdout
    for part in "5 not at all", "not shut out: 1 job ", "Jobs refused: 6", "1 job that never start":
        assert part in text
    assert "Over the jobs that ran" in text and "by user, over all jobs" in text
    assert max(map(len, text.partition("\n\n")[2].splitlines())) <= 100


def test_a_change_that_rounds_to_nothing_has_no_sign():
    assert span(-0.01) == "0.0 s"


def test_a_partition_that_the_cluster_lacks_is_called_out(whatif):
    note = whatif(JOBS, "--config", "PartitionName=mian MaxTime=10\n")["notes"][0]
    assert "no partition mian" in note and "Did you mean main?" in note
    assert "no partition" not in whatif(JOBS, "--config", SMALL_FIRST, ctld).stdout


def test_a_setting_that_can_change_nothing_is_called_out(whatif):
    said = whatif(JOBS, "--config", "SchedulerTimeSlice=5\nPriorityFavorSmall=YES\n", ctld).stderr
    assert "SchedulerTimeSlice is ignored" in said and "PriorityWeightJobSize is 0" in said
    assert not whatif(JOBS, "--config", SMALL_FIRST, ctld).stderr


def test_a_file_with_no_nodes_changes_only_what_it_names(whatif):
    found = whatif(JOBS, "--config", "PartitionName=main MaxNodes=1\n")
    assert found["whatif"] == found["unchanged"]
    found = whatif(JOBS, "--config", "PartitionName=main MaxTime=5\n")
    assert found["stuck_causes"][0]["cause"] == "PartitionTimeLimit"
    assert whatif(JOBS, "--config", "DownNodes=n1 State=DOWN\n")["stuck"] == 3


def test_a_huge_array_that_was_cancelled_stays_one_record(whatif):
    cancel = Intervention(START + 500, "1", None, ev.Ended(0, Outcome(JobState.CANCELLED)))
    actions = [arrival(1, 0, 100, array="0-4000000"), cancel]
    found = whatif(actions, "--accounts", "modify qos normal set MaxJobsPerUser=1")
    assert found["jobs"] == found["happened"]["jobs"] + 1 < 20
    assert found["total"]["later"] > 0 == found["total"]["shut_out"]


def test_other_limits(whatif):
    jobs = [arrival(n, n, 100) for n in range(1, 5)] + [arrival(5, 5, 100, user=1)]
    found = whatif(jobs, "--accounts", "sacctmgr modify qos normal set MaxJobsPerUser=2")
    assert changes_s(found) == {"ben": -96, "ada": 49}
    assert "line 1" in whatif(jobs, "--accounts", "modify qos gold set Priority=1", ctld).stderr


def test_dependencies_cancellations_and_outages_still_hold(whatif):
    actions = [
        *JOBS,
        arrival(4, 3, 10, user=2, after=3),
        arrival(5, 4, 10, user=3),
        Intervention(START + 50, "5", None, ev.Ended(0, Outcome(JobState.CANCELLED))),
        Circumstance(START + 90, NodesChanged("n1", NodeStatus(True, drain=True))),
        Circumstance(START + 130, NodesChanged("n1", NodeStatus(True))),
    ]
    found = whatif(actions, "--config", SMALL_FIRST)
    waits_s = {each["name"]: each["whatif_wait_s"] for each in found["by_user"]}
    assert (waits_s["ben"], waits_s["chen"], waits_s["dara"]) == (128, 137, 46)


def test_the_history_of_a_live_cluster(cluster):
    assert "no jobs" in cluster.refused("ctld whatif")
    cluster.run("scontrol update partition main State=DOWN")
    brief = {"CTLD_EMULATE_SECONDS": "0.1"}
    first = cluster.submit("-n4", env=brief)
    last = cluster.submit(f"-n2 -a 1-3 -d afterok:{first}", env=brief)
    cluster.run(f"scancel {cluster.submit('-n4')}")
    cluster.run(f"scontrol update job {last} Nice=5")
    cluster.run("scontrol update partition main State=UP")
    cluster.run(f"scontrol wait {last}")
    cluster.wait_for_state(cluster.submit("-n4"), "RUNNING")
    cluster.submit("-n4")
    found = json.loads(cluster.run(f"ctld whatif --config {cluster.config} --json"))
    assert (found["jobs"], found["happened"]["jobs"], found["whatif"]["jobs"]) == (7, 5, 5)
    assert found["whatif"] == found["unchanged"]
    assert found["whatif"]["max_wait_s"] > 0.1

    export = cluster.run(COMMAND.replace("START", "now-1hour"))
    simulated = cluster.run(
        f"ctld simulate /dev/stdin --config {cluster.config} --json", input=export
    )
    assert (json.loads(simulated)["jobs"], json.loads(simulated)["skipped"]) == (4, 3)


def test_a_priority_that_no_factor_weighs_is_warned_of(whatif):
    done = whatif(JOBS, "--accounts", "modify qos normal set Priority=5", ctld)
    assert "a QOS's Priority moves no job" in done.stderr and done.exit_code == 0


def test_output_that_nobody_reads_ends_the_command_quietly(tmp_path):
    save_history(workload(CONFIG, JOBS), tmp_path / "state")
    reader, writer = os.pipe()
    os.close(reader)
    words = [BIN / "ctld", "whatif", "--state-dir", tmp_path / "state"]
    done = subprocess.run(words, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
