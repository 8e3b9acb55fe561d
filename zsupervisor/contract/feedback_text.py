"""Feedback as text for people. Takes plain JSON, so one-shot commands can afford it.

Neither text says that a goal was met: a report is only the agent's claim.
"""

from __future__ import annotations

from ..terminal import printable
from .discrepancies import describe_exit, discrepancies
from .text import headline

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    Json = dict[str, Any]

_LINE_CHARS = 220
_TESTS_SHOWN = 3
_STATUS_LINES = {
    "queued": "Queued; it has not started.",
    "running": "Running.",
    "completed": "The run has ended with a report, which is not yet reviewed.",
    "waiting_for_master": "The run has ended; the agent asks for a decision.",
    "failed": "The task failed; its result says why.",
    "cancelled": "The task was cancelled.",
}


def render_snapshot(snapshot: Json) -> str:
    """A few lines about a `Snapshot`."""
    status = snapshot["status"]
    ending = "" if status in ("queued", "running") else f" · {status.upper()}"
    lines = [f"▣ ZCode · {snapshot['task_id']}{ending}", _STATUS_LINES[status]]
    if status == "running":
        if model := snapshot["model"]:
            lines.append(f"Model: {name_model(model, model['reasoning_level'])}")
        if activity := snapshot["activity"]:
            lines.append(f"Last observed: {activity['summary']}, at {activity['observed_at']}")
    if found := snapshot.get("contradictions"):
        lines.append("!! CONTRADICTED by what the daemon saw; its result has the details")
        lines += (f"!! {kind}: {count}" for kind, count in found.items())
    if report := snapshot["result"]:
        lines += _brief(report)
    return "\n".join(map(printable, lines))


def render_full(status: Json, result: Json | None) -> str:
    """The fixed template: always the same fields, in the same order.

    `status` is a `Status`. A `TaskResult` of another attempt is ignored.
    """
    if result and result["attempt"] != status["attempt"]:
        result = None
    known = result or {}
    seen, model = known.get("verification", {}), known.get("model")
    report = known if known.get("status") in ("completed", "waiting_for_master") else {}
    code = status.get("error_code")
    fields = {
        "Task": f"{status['task_id']}, attempt {status['attempt']}",
        "Status": f"{status['status'].upper()}. {_STATUS_LINES[status['status']]}",
        "Error": f"{code}: {status.get('error', '')}" if code else "none",
        "Model": name_model(model, model["effective_reasoning_level"]) if model else None,
        "Started": status["started_at"],
        "Finished": status["finished_at"],
        "Tokens": (known.get("usage") or {}).get("total_tokens"),
        "Cleanup": _cleanup(status),
    }
    claims = {
        "Summary": report.get("summary"),
        "Files changed": report.get("files_changed"),
        "Tests": [_reported(test) for test in report["tests"]] if report else None,
        "Issues": report.get("issues"),
        "Needs a decision": ("yes" if report["needs_master_decision"] else "no")
        if report
        else None,
    }
    tests = seen.get("tests")
    found = discrepancies(result) if result else {}
    checks = {
        "Files changed": seen.get("changed_files"),
        "Tests": tests and [f"{t['command']}: {describe_exit(t['exit_code'])}" for t in tests],
        "Contradictions": [f"{kind}: {item}" for kind, items in found.items() for item in items]
        if any(part is not None for part in seen.values())
        else None,
    }
    lines = [
        *_section("Task feedback", fields, "unknown"),
        *_section("Reported by the agent (claims)", claims, "no report"),
        *_section("Seen by the daemon", checks, "not checked"),
    ]
    return "\n".join(map(printable, lines[:-1]))


def name_model(model: Json, level: str | None = None) -> str:
    name = f"{model['provider_id']}/{model['model_id']}"
    return f"{name} (reasoning {level})" if level else name


def format_duration(seconds: float) -> str:
    """Its two largest units, such as 4m07s."""
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def _brief(report: Json) -> Iterator[str]:
    yield f"Agent's summary: {headline(report['summary'], _LINE_CHARS)}"
    yield f"Files reported changed: {len(report['files_changed'])}"
    for test in report["tests"][:_TESTS_SHOWN]:
        yield f"Test {headline(_reported(test), _LINE_CHARS)}"
    if (more := len(report["tests"]) - _TESTS_SHOWN) > 0:
        yield f"More tests reported: {more}"
    issues = report["issues"]
    first = f"; the first: {headline(issues[0], _LINE_CHARS)}" if issues else ""
    yield f"Issues: {len(issues)}{first}"
    if report["duration_ms"] is not None:
        yield f"Duration: {format_duration(report['duration_ms'] / 1000)}"


def _reported(test: Json) -> str:
    return f"reported {test['status'].replace('_', ' ')}: {test['command']}"


def _cleanup(status: Json) -> str:
    state = (status.get("observation") or {}).get("cleanup")
    if status["status"] in ("queued", "running"):
        return "not due yet"
    now = "verified" if state == "verified" else "unverified"
    if status.get("error_code") == "cleanup_failed":
        return f"the attempt ended with cleanup_failed; now cleanup={now}"
    if state == "not_started" and not status["started_at"]:
        return "not needed, as nothing was started"
    return now


def _section(title: str, fields: Json, missing: str) -> Iterable[str]:
    yield f"## {title}"
    for name, value in fields.items():
        if value and isinstance(value, list):
            yield f"{name}:"
            yield from (f"  - {' '.join(item.splitlines())}" for item in value)
        else:
            text = missing if value is None else "none" if value == [] else str(value)
            first, *rest = text.splitlines() or [""]
            yield f"{name}: {first}"
            yield from (f"  {line}" for line in rest)
    yield ""
