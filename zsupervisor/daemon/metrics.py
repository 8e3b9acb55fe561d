"""The daemon's status as Prometheus text. No label names a task, so the series stay few."""

from collections import Counter
from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, generate_latest

from ..contract.operator import DaemonStatus
from ..contract.times import elapsed_ms, now

_PREFIX = "zsupervisor"


def render(status: DaemonStatus) -> str:
    registry = CollectorRegistry()
    ProcessCollector(namespace=_PREFIX, registry=registry)

    def gauge(name: str, meaning: str, value: float) -> None:
        Gauge(name, meaning, namespace=_PREFIX, registry=registry).set(value)

    def gauges(name: str, meaning: str, label: str, values: Mapping[str, int]) -> None:
        family = Gauge(name, meaning, [label], namespace=_PREFIX, registry=registry)
        for key, value in values.items():
            family.labels(key).set(value)

    workers = status.workers
    oldest_ms = elapsed_ms(status.queue[0].queued_at, now()) if status.queue else None
    gauges("build_info", "The daemon's version.", "version", {status.version: 1})
    gauge("paused", "1 if no task may start.", status.state != "running")
    gauge("storage_failing", "1 if the last write failed.", status.storage_error is not None)
    gauges("tasks", "Stored tasks.", "status", {str(k): n for k, n in status.counts.items()})
    gauge(
        "queue_head_age_seconds",
        "How long the first queued task has waited.",
        (oldest_ms or 0) / 1e3,
    )
    gauge("workers_max", "The limit on workers.", status.max_workers)
    gauge("workers", "Running attempts.", len(workers))
    gauges("profile_workers", "Running attempts.", "profile", Counter(w.profile for w in workers))
    gauge("workers_stalled", "Silent workers.", sum(w.activity == "stalled" for w in workers))
    gauge("workers_memory_bytes", "Used by all workers.", sum(w.memory_bytes or 0 for w in workers))
    gauge("workers_tokens", "Spent by running attempts.", sum(w.tokens or 0 for w in workers))
    gauge("pending_requests", "Requests that wait for an answer.", len(status.requests))
    gauge("holds", "Failures that hold a queue.", len(status.holds))
    gauge("cleanup_unverified", "Ended tasks that still hold a directory.", len(status.stuck))
    return generate_latest(registry).decode()
