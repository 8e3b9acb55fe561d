"""What the daemon tells its operator about itself."""

from typing import Literal

from .interactions import RequestKind
from .status import TaskStatus
from .task import Output


class Check(Output):
    name: str
    status: Literal["ok", "warning", "error", "unknown"]
    summary: str  # of a failed check, says how to fix it


class Diagnosis(Output):
    checked_at: str
    execution_mode: str
    checks: list[Check]


class WorkerView(Output):
    task_id: str
    profile: str
    directory: str
    objective: str
    model: str | None
    activity: str  # the observation's activity code
    tool: str | None  # the last one used
    started_at: str | None
    tokens: int | None
    memory_bytes: int | None  # measured only on request


class QueuedView(Output):
    task_id: str
    profile: str
    objective: str
    queued_at: str
    waiting_on: str


class RequestView(Output):
    task_id: str
    request_id: str
    kind: RequestKind
    summary: str
    created_at: str


class HoldView(Output):
    profile: str
    task_id: str  # whose failure caused it
    reason: str
    since: str


class StuckView(Output):
    """A task whose clean-up is unverified, and which therefore still holds its directory."""

    task_id: str
    directory: str
    error: str | None


class DaemonStatus(Output):
    version: str
    pid: int
    started_at: str
    state: Literal["running", "paused", "stopping"]
    config: str
    state_dir: str
    max_workers: int
    default_profile: str | None
    storage_error: str | None
    counts: dict[TaskStatus, int]
    workers: list[WorkerView]
    queue: list[QueuedView]  # its head only; `counts` has its length
    requests: list[RequestView]
    holds: list[HoldView]
    stuck: list[StuckView]


class Metrics(Output):
    text: str


class Pruned(Output):
    removed: int


class TaskLogs(Output):
    task_id: str
    attempt: int
    lines: list[str]


class TaskDiff(Output):
    task_id: str
    attempt: int
    file: str  # the exact bytes, for `git apply`
    patch: str
    truncated: bool
