"""How an attempt ended: the agent's claims, and what the daemon saw for itself."""

from typing import Any, Literal

from .status import TaskStatus
from .task import ModelSource, NonBlank, Output


class ReportedTest(Output):
    command: str
    status: Literal["passed", "failed", "not_run"]
    details: str | None = None


class AgentReport(Output):
    summary: NonBlank
    files_changed: list[str]
    tests: list[ReportedTest]
    issues: list[str]
    needs_master_decision: bool


class Usage(Output):
    source: str
    scope: str
    observed_at: str
    finality: Literal["reported", "derived", "partial"]
    input_tokens: int | None
    output_tokens: int | None
    total_tokens: int | None
    cached_input_tokens: int | None
    reasoning_tokens: int | None
    conflicts: list[str]
    dropped_unknown_keys: int


class ModelUsed(Output):
    executor: str
    provider_id: str
    model_id: str
    requested_model: str | None
    requested_reasoning_level: str | None
    effective_reasoning_level: str | None
    effective_reasoning_level_source: Literal["runtime", "not_reported"]
    selection_source: ModelSource
    effective_at: str
    session_id: str
    turn_id: str | None


class Timing(Output):
    queued_ms: int | None
    execution_ms: int | None
    turn_ms: int | None
    finalize_ms: int | None
    wall_ms: int | None
    derived: bool
    notes: list[str]


class CheckedTest(Output):
    command: str
    exit_code: int | None  # None if it could not start or ran out of time
    output_tail: str


class Verification(Output):
    """What the daemon saw for itself. A part that was not checked is null."""

    changed_files: list[str] | None
    unreported_files: list[str] | None
    unchanged_claims: list[str] | None
    path_violations: list[str] | None
    tests: list[CheckedTest] | None


class TaskResult(Output, kw_only=True):
    task_id: str
    status: TaskStatus
    attempt: int
    summary: str
    files_changed: list[str]
    tests: list[ReportedTest]
    issues: list[str]
    needs_master_decision: bool
    zcode_output: str
    exit_code: int | None
    session_id: str | None
    started_at: str | None
    finished_at: str | None
    verification: Verification
    error_code: str | None = None
    report_candidate: dict[str, Any] | None = None
    usage: Usage | None = None
    model: ModelUsed | None = None
    timing: Timing | None = None

    @property
    def has_report(self) -> bool:
        """Are the five report fields the agent's own words?"""
        return self.status in ("completed", "waiting_for_master")
