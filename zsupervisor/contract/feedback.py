"""A read-only snapshot of one attempt, made to be shown to a person."""

import re
from typing import Literal

import msgspec

from .discrepancies import discrepancies
from .events import Event
from .result import ReportedTest, TaskResult
from .status import TaskStatus
from .task import Output
from .times import elapsed_ms


class FeedbackModel(Output):
    provider_id: str
    model_id: str
    reasoning_level: str | None
    source: Literal["runtime"]


class FeedbackActivity(Output):
    kind: Literal["tool_call", "tool_update"]
    summary: str
    observed_at: str
    currentness: Literal["last_observed"]


class FeedbackInteraction(Output):
    state: Literal["not_observed"]
    kind: None


class FeedbackResult(Output):
    source: Literal["agent_report"]
    summary: str
    issues: list[str]
    files_changed: list[str]
    tests: list[ReportedTest]
    started_at: str | None
    finished_at: str | None
    duration_ms: int | None


class Snapshot(Output):
    schema_version: Literal["0.1"]
    task_id: str
    attempt: int
    status: TaskStatus
    phase: None
    progress: None
    model: FeedbackModel | None
    activity: FeedbackActivity | None
    interaction: FeedbackInteraction
    result: FeedbackResult | None
    contradictions: dict[str, int] | None = None  # how many of each kind the daemon saw


def take_snapshot(
    task_id: str,
    attempt: int,
    status: TaskStatus,
    *,
    selection: Event | None,
    tool: Event | None,
    result: TaskResult | None,
) -> Snapshot:
    """From this attempt's `model_selected` event, last tool event and result."""
    reported = status in ("completed", "waiting_for_master")
    return Snapshot(
        schema_version="0.1",
        task_id=task_id,
        attempt=attempt,
        status=status,
        phase=None,
        progress=None,
        model=_model(selection) if selection else None,
        activity=_activity(tool) if tool else None,
        interaction=FeedbackInteraction("not_observed", None),
        result=_result(result) if result and reported else None,
        contradictions=_contradictions(result) if result else None,
    )


def _contradictions(result: TaskResult) -> dict[str, int] | None:
    found = discrepancies(msgspec.to_builtins(result))
    return {kind: len(items) for kind, items in found.items()} or None


def _model(selection: Event) -> FeedbackModel:
    details = selection.details or {}
    level = details.get("reasoning_level")
    return FeedbackModel(details["provider_id"], details["model_id"], level, "runtime")


def _activity(tool: Event) -> FeedbackActivity:
    name = re.sub(r"[^A-Za-z0-9_.-]", "", (tool.details or {}).get("tool_name", ""))[:80] or "tool"
    if tool.type == "model_tool_call":
        return FeedbackActivity("tool_call", f"Tool request · {name}", tool.at, "last_observed")
    return FeedbackActivity("tool_update", f"Tool update · {name}", tool.at, "last_observed")


def _result(result: TaskResult) -> FeedbackResult:
    return FeedbackResult(
        source="agent_report",
        summary=result.summary,
        issues=result.issues,
        files_changed=result.files_changed,
        tests=result.tests,
        started_at=result.started_at,
        finished_at=result.finished_at,
        duration_ms=elapsed_ms(result.started_at, result.finished_at),
    )
