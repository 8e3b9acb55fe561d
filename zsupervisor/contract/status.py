"""Where a task stands."""

from typing import Literal, get_args

from .task import Output

TaskStatus = Literal["queued", "running", "completed", "failed", "cancelled", "waiting_for_master"]
STATUSES: tuple[TaskStatus, ...] = get_args(TaskStatus)
TERMINAL = frozenset(STATUSES) - {"queued", "running"}
CONTINUABLE = TERMINAL - {"cancelled"}

CleanupState = Literal["not_started", "pending", "verified", "unverified"]
ResultState = Literal["absent", "checkpointed", "committed"]


class Liveness(Output):
    state: Literal["alive", "exited", "unknown"]
    reason_code: str
    observed_at: str


class Activity(Output):
    code: str
    reason_code: str
    observed_at: str


class Evidence(Output):
    heartbeat_age_ms: int | None
    last_event_age_ms: int | None
    last_event_seq: int | None
    last_event_type: str | None
    session_id: str | None
    turn_id: str | None
    attempt: int
    status_updated_at: str | None


class Observation(Output):
    schema_version: Literal[1]
    worker: Liveness
    runtime: Liveness
    activity: Activity
    result: ResultState
    cleanup: CleanupState
    stalled: bool
    evidence: Evidence


class Status(Output, kw_only=True):
    task_id: str
    status: TaskStatus
    attempt: int
    created_at: str
    updated_at: str
    started_at: str | None
    finished_at: str | None
    worker_pid: int | None
    zcode_session_id: str | None
    exit_code: int | None
    pending_requests: list[str]
    # Why a queued task has not started, as "<kind>: <words>". The kinds are
    # paused, hold, dependency, directory, profile, workers and starting.
    waiting_on: str | None = None
    error_code: str | None = None
    error: str | None = None
    observation: Observation | None = None


class ListedTask(Status, kw_only=True):
    """A status, with the start of the task's objective and summary."""

    profile: str
    workspace: str
    objective: str
    summary: str | None


class TaskList(Output):
    tasks: list[ListedTask]
    next_cursor: str | None = None


class Waited(Output):
    tasks: list[Status]
    timed_out: bool
