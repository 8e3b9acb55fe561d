"""What is stored. These structs are part of the database format: add fields with defaults only."""

from typing import NamedTuple

from msgspec import Struct

from ..contract.status import CleanupState, ResultState, TaskStatus
from ..contract.task import Continuation, Mode, Model, ModelSource


class Progress(Struct, omit_defaults=True):
    """The current attempt. Continuing a task replaces this whole."""

    queued_at: str
    ticket: int  # rises with every submit and continue; a hold covers the tickets up to its own
    number: int = 1
    status: TaskStatus = "queued"
    started_at: str | None = None
    turn_started_at: str | None = None
    turn_ended_at: str | None = None
    finished_at: str | None = None
    worker_pid: int | None = None
    session_id: str | None = None
    turn_id: str | None = None
    pending_requests: tuple[str, ...] = ()
    result: ResultState = "absent"
    cleanup: CleanupState = "not_started"
    released: bool = False  # by an operator, without proof
    exit_code: int | None = None
    error_code: str | None = None
    error: str | None = None
    summary: str | None = None


class Entry(Struct, frozen=True, order=True, gc=False):
    """As much of a task as scheduling needs. Entries sort oldest first."""

    number: int
    task_id: str
    profile: str
    directory: str
    ticket: int
    after: tuple[str, ...]


class Task(Struct, kw_only=True, omit_defaults=True):
    task_id: str
    number: int  # its first ticket
    profile: str
    project: str
    directory: str
    objective: str  # its start only
    timeout_ms: int
    created_at: str
    updated_at: str
    attempt: Progress
    after: tuple[str, ...] = ()  # emptied once the task has started
    mode: Mode | None = None  # None: the profile's
    model: Model | None = None  # the task's own, or the one that its first session verified
    model_source: ModelSource = "task"
    host_model: Model | None = None  # an MCP server's default
    resumable_session: str | None = None  # one that a prompt has reached
    unsent: tuple[Continuation, ...] = ()  # feedback that no prompt has delivered, oldest first

    @property
    def entry(self) -> Entry:
        ticket = self.attempt.ticket
        return Entry(self.number, self.task_id, self.profile, self.directory, ticket, self.after)

    @property
    def is_stuck(self) -> bool:
        """It has ended, yet holds its directory, because its processes may still be there."""
        return self.attempt.cleanup == "unverified" and not self.attempt.released


class Hold(NamedTuple):
    """Keeps a profile's queue, and a failed task's dependents, from meeting the same fault."""

    task_id: str
    profile: str
    reason: str
    since: str
    last_ticket: int  # 0 once only the dependents are held
