"""What an administrator wires up: ports, metrics, diagnostics and systemd."""

import configparser
import contextlib
import http.client
import json
import shlex
import signal
import socket
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import DEFAULT_CONFIG, PATIENCE_S, REPOSITORY, needs_root
from tests.hosts import Host, free_port, token_for

NODES = "emulated"


def ports_of(cluster):
    sockets = psutil.Process(cluster.pid).net_connections("inet")
    return {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}


def scrape(port):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)) as server:
        server.request("GET", "/metrics")
        return list(text_string_to_metric_families(server.getresponse().read().decode()))


def test_ports_follow_the_configuration(module_cluster):
    cluster, port = module_cluster, free_port()
    cluster.reconfigure(DEFAULT_CONFIG + "SlurmctldHost=localhost\nSlurmctldPort=6817")
    assert ports_of(cluster) == set()
    assert "cryptography" not in Path(f"/proc/{cluster.pid}/maps").read_text()
    assert "AgentListen" in cluster.refused("ctld token n1")
    cluster.reconfigure(DEFAULT_CONFIG + f"AgentListen=127.0.0.1:{port}")
    assert ports_of(cluster) == {port}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cluster.config.write_text(
            f"{DEFAULT_CONFIG}MetricsListen=127.0.0.1:{free_port()}\n"
            f"AgentListen=127.0.0.1:{taken.getsockname()[1]}"
        )
        assert "already in use" in cluster.refused("scontrol reconfigure")
    assert ports_of(cluster) == {port}
    cluster.reconfigure(DEFAULT_CONFIG)
    assert ports_of(cluster) == set()


def test_a_configuration_that_is_refused_moves_no_port(cluster):
    port = free_port()
    cluster.reconfigure(DEFAULT_CONFIG + f"AgentListen=127.0.0.1:{port}")
    cluster.wait_for_state(cluster.submit("-w n4"), "RUNNING")
    cluster.config.write_text("NodeName=n1")
    assert "n4 cannot be removed" in cluster.refused("scontrol reconfigure")
    assert ports_of(cluster) == {port}


def test_metrics(module_cluster):
    cluster, port = module_cluster, free_port()
    cluster.reconfigure(DEFAULT_CONFIG + f"MetricsListen=127.0.0.1:{port}")
    cluster.run("scontrol update NodeName=n4 State=DRAIN Reason=test")
    cluster.wait_for_state(cluster.submit("-N3 --exclusive"), "RUNNING")
    cluster.submit("--array=1-5")
    cluster.run("scontrol kill-actor backfill")
    families = scrape(port)
    seen = {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}
    expected = {
        ("ctld_jobs", "running"): 1,
        ("ctld_jobs", "pending"): 5,
        ("ctld_queued_jobs", "main"): 5,
        ("ctld_nodes", "drained"): 1,
        ("ctld_capacity", "cpu"): 16,
        ("ctld_allocated", "cpu"): 12,
        ("ctld_actor_restarts_total", "backfill"): 1,
        ("ctld_requests_total", "submit"): 2,
        ("ctld_answer_seconds_count", "submit"): 2,
        ("ctld_job_wait_seconds_bucket", "+Inf"): 1,
    }
    assert {key: seen[key] for key in expected} == expected
    assert seen["ctld_commit_seconds_count",] > 2 and seen["ctld_main_pass_seconds_sum",] > 0
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    assert not [
        f.name for f in families if f.name.startswith("ctld") and f"`{f.name}" not in manual
    ]


@contextlib.contextmanager
def run_as_systemd_would(cluster, unit, more):
    """Yields once the unit's command has said that it is ready, and then stops it."""
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(REPOSITORY / "docs/examples" / unit)
    service = parser["Service"]
    assert (service["Type"], service["KillMode"]) == ("notify", "process")
    words = ["ctld", *shlex.split(service["ExecStart"])[1:], "--state-dir", cluster.state_dir]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(cluster.folder / "notify"))
        manager.settimeout(PATIENCE_S)
        process = cluster.spawn([*words, *more], env={"NOTIFY_SOCKET": manager.getsockname()})
        assert manager.recv(100) == b"READY=1"
    yield process
    process.terminate()
    assert process.wait() == 0


def events_until(process, last):
    lines = map(json.loads, process.stderr)
    return list(iter(lambda: next(lines)["event"], last))


@pytest.mark.timeout(PATIENCE_S)
def test_the_units_report_readiness_reload_and_can_write_json(new_cluster):
    head = new_cluster()
    head.config.write_text(f"NodeName=n1\nAgentListen=127.0.0.1:{free_port()}")
    options = ["--json-diagnostics", "--config", head.config]
    with (
        run_as_systemd_would(head, "ctld.service", options) as controller,
        contextlib.closing(Host("n1", head.work)) as node,
    ):
        assert events_until(controller, "ready") == ["listening"]
        node.join(token_for(head, "n1"), "--join-only")
        with run_as_systemd_would(node, "ctld-agent.service", options[:1]) as agent:
            assert events_until(agent, "ready") == []
            agent.send_signal(signal.SIGUSR2)
            assert events_until(agent, "ready") == []
            controller.send_signal(signal.SIGUSR2)
            assert "listening" in events_until(controller, "ready")
            assert head.output(head.submit("-W", "echo $SLURMD_NODENAME")) == "n1\n"


def test_a_start_fails_if_this_machines_agent_cannot_run(new_cluster):
    cluster = new_cluster()
    (cluster.state_dir / "spool/launcher.sock").mkdir(parents=True)
    assert "as it started" in cluster.refused(f"ctld start --state-dir {cluster.state_dir}")


@needs_root
def test_another_user_is_told_who_can_stop_it(module_cluster):
    assert "who started it" in module_cluster.refused("ctld stop", user="nobody")
