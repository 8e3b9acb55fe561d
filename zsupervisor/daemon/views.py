"""A stored task, as clients see it."""

from typing import Literal

from ..contract.events import Event
from ..contract.observation import Pulse, judge_activity
from ..contract.status import Activity, Evidence, Liveness, Observation, Status
from ..contract.times import elapsed_ms, now
from ..store.records import Task


def status_of(task: Task, waiting_on: str | None = None) -> Status:
    attempt = task.attempt
    return Status(
        task_id=task.task_id,
        status=attempt.status,
        attempt=attempt.number,
        created_at=task.created_at,
        updated_at=task.updated_at,
        started_at=attempt.started_at,
        finished_at=attempt.finished_at,
        worker_pid=attempt.worker_pid,
        zcode_session_id=attempt.session_id,
        exit_code=attempt.exit_code,
        pending_requests=list(attempt.pending_requests),
        waiting_on=waiting_on,
        error_code=attempt.error_code,
        error=attempt.error,
    )


def observe(task: Task, last: Event | None, pulse: Pulse | None, alive: bool) -> Observation:
    """`alive` says that the daemon's handle shows a running child: that is the heartbeat."""
    attempt, at = task.attempt, now()
    liveness = Liveness(*_liveness(task, alive), at)
    activity = Activity(*judge_activity(attempt.status, pulse, alive=alive), at)
    return Observation(
        schema_version=1,
        worker=liveness,
        runtime=liveness,
        activity=activity,
        result=attempt.result,
        cleanup=attempt.cleanup,
        stalled=activity.code == "stalled",
        evidence=Evidence(
            heartbeat_age_ms=0 if alive else None,
            last_event_age_ms=elapsed_ms(last.at, at) if last else None,
            last_event_seq=last.seq if last else None,
            last_event_type=last.type if last else None,
            session_id=attempt.session_id,
            turn_id=attempt.turn_id,
            attempt=attempt.number,
            status_updated_at=task.updated_at,
        ),
    )


def _liveness(task: Task, alive: bool) -> tuple[Literal["alive", "exited", "unknown"], str]:
    if task.attempt.cleanup == "verified":
        return "exited", "cleanup_verified"
    if task.attempt.cleanup == "unverified":
        return "unknown", "cleanup_unverified"
    if alive:
        return "alive", "live_process_handle"
    if task.attempt.worker_pid:
        return "exited", "process_exited"
    return "unknown", "not_started"
