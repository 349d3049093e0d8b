"""Prometheus metrics. They are worked out when they are scraped, and cost nothing until then."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import prometheus_client
import trio
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from ctld.actors.post import ACTORS
from ctld.actors.world import Histogram, World
from ctld.server.inquiry import inquire
from protocol.addresses import Address

_JOB_STATES = ("pending", "running", "suspended")
_JOB_EVENTS = ("submitted", "started", "backfilled", "completed", "failed", "canceled", "requeued")
_HISTOGRAMS = {
    "wait": ("job_wait", "From a job's becoming eligible to its start."),
    "commit": ("commit", "Making one batch of events durable."),
    "priority": ("priority_pass", "One ranking of the queue."),
    "main": ("main_pass", "One pass of the main scheduler."),
    "backfill": ("backfill_pass", "One pass of the backfill scheduler."),
}


async def serve(world: World, address: Address, bound: Callable[[], None]) -> None:
    registry = prometheus_client.CollectorRegistry()
    registry.register(_Controller(world))
    prometheus_client.ProcessCollector(registry=registry)
    server, _ = prometheus_client.start_http_server(
        address.port, address.host or "0.0.0.0", registry
    )
    try:
        bound()
        await trio.sleep_forever()
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(server.shutdown)
        server.server_close()


class _Controller(Collector):
    """`collect` runs in one of the HTTP server's threads, and has Trio do the reading."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._token = trio.lowlevel.current_trio_token()

    def collect(self) -> list[Metric]:
        return trio.from_thread.run(self._gather, trio_token=self._token)

    async def _gather(self) -> list[Metric]:
        world = self._world
        census, counts = await inquire(world, "census"), await inquire(world, "diagnostics")
        return [*_gauges(census, counts), *_counters(counts), *_histograms(world)]


def _gauges(census: dict[str, Any], counts: dict[str, float]) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
        return _labelled(GaugeMetricFamily(f"ctld_{name}", meaning, labels=[label]), values)

    jobs = {state: counts[f"jobs_{state}"] for state in _JOB_STATES}
    yield gauge("jobs", "Jobs, with each task of an array.", "state", jobs)
    yield gauge("queued_jobs", "Candidates eligible to start.", "partition", census["queued"])
    yield gauge(
        "longest_wait_seconds", "The age of the oldest.", "partition", census["longest_wait_s"]
    )
    yield gauge("nodes", "Nodes, by whether they take work.", "state", census["nodes"])
    yield gauge(
        "capacity", "What the nodes have. Memory is in MiB.", "resource", census["capacity"]
    )
    yield gauge("allocated", "What jobs hold of it.", "resource", census["allocated"])
    yield GaugeMetricFamily("ctld_log_position", "The number of the last event.", counts["seq"])


def _counters(counts: dict[str, float]) -> Iterator[Metric]:
    def counter(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
        return _labelled(CounterMetricFamily(f"ctld_{name}", meaning, labels=[label]), values)

    def by_request(prefix: str) -> dict[str, float]:
        return {key.removeprefix(prefix): n for key, n in counts.items() if key.startswith(prefix)}

    events = {event: counts.get(f"jobs_{event}", 0) for event in _JOB_EVENTS}
    restarts = {actor: counts.get(f"restarts_{actor}", 0) for actor in ACTORS}
    yield counter("job_events", "What has happened to jobs.", "event", events)
    yield counter("actor_restarts", "Crashes and kills of actors.", "actor", restarts)
    yield counter("requests", "Clients' requests.", "op", by_request("rpc_count_"))
    yield counter("request_seconds", "The time taken to answer them.", "op", by_request("rpc_s_"))
    refused = counts.get("hosts_refused", 0)
    yield CounterMetricFamily("ctld_refused_connections", "On the agents' port.", refused)


def _histograms(world: World) -> Iterator[Metric]:
    for key, (name, meaning) in _HISTOGRAMS.items():
        times = world.histograms[key]
        yield HistogramMetricFamily(f"ctld_{name}_seconds", meaning, _buckets(times), times.total_s)
    meaning = "From reading a request to sending its answer, unless it lists many jobs."
    answers = HistogramMetricFamily("ctld_answer_seconds", meaning, labels=["op"])
    for op, times in world.answer_times.items():
        answers.add_metric([op], _buckets(times), times.total_s)
    yield answers


def _buckets(times: Histogram) -> list[tuple[str, float]]:
    bounds = [*(f"{bound:g}" for bound in times.bounds_s), "+Inf"]
    return list(zip(bounds, itertools.accumulate(times.counts), strict=True))


def _labelled(
    family: GaugeMetricFamily | CounterMetricFamily, values: Mapping[str, float]
) -> Metric:
    for label, value in values.items():
        family.add_metric([label], value)
    return family
