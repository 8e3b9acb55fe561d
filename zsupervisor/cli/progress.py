"""A task's events as a running commentary."""

from __future__ import annotations

import re

from ..contract.feedback_text import name_model
from .screen import age, fold

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from ..control.connection import Json
    from .screen import Screen

_MARGIN = 7
_GUTTER = " " * _MARGIN + "│ "
_LONGEST_LINE = 2_000

# Routine steps, and what the result is about to say anyway. `events` has them all.
_UNREMARKABLE = frozenset(
    """queued workspace_ready worker_started worker_running zcode_starting app_server_started
    account_provider_sync model_catalog session_ready desktop_task_registered turn_started
    model_output_started runtime_state turn_binding_compat interaction_requested
    interaction_reply_submitted interaction_replied test_finished turn_completed report_ready
    task_finished error session_event_replay_unavailable desktop_task_index_warning
    desktop_status_sync_failed""".split()  # noqa: SIM905
)
# These events' summaries are only a request or a command.
_LEADS = {
    "standing_approval_used": "Allowed by a rule: ",
    "plan_mode_denied": "Denied, as no plan is approved: ",
    "approval_timed_out": "Denied, as nobody answered: ",
    "test_started": "Checking: ",
}
_FENCE = r"(?:```\w*\s*)?"
_REPORT = re.compile(
    _FENCE + r'\{\s*"(?:summary|files_changed|tests|issues|needs_master_decision)"\s*:'
)
_REPORT_MAY_FOLLOW = re.compile(r'(?:```\w+\s*(?:\{\s*"?\w*"?)?|\{\s*"?\w*"?)\Z')


class Commentary:
    """Shows the agent's words behind a bar, line by line, and leaves out its JSON report."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._began: str | None = None
        self._in_report = False
        self.unsaid = ""

    def tell(self, event: Json) -> None:
        kind, details = event["type"], event.get("details", {})
        self._began = self._began or event["at"]
        if kind == "model_output":
            self._hear(event["summary"])
        elif kind == "model_selected":
            self.remark(f"Model {name_model(details, details.get('reasoning_level'))}", event["at"])
        elif kind == "model_tool_call":
            self.remark(f"Tool {details['tool_name']}", event["at"])
        elif kind == "tool_status":
            if details["state"] in ("error", "failed"):
                self.remark(f"Tool {details['tool_name']} failed", event["at"])
        elif kind not in _UNREMARKABLE:
            self.remark(_LEADS.get(kind, "") + event["summary"], event["at"])

    def remark(self, text: str, at: str | None = None) -> None:
        self.flush()
        self._in_report = False
        margin = age(self._began, at) if self._began else ""
        self._screen.say(*self._screen.wrap(text, "dim", first=f"{margin:>{_MARGIN - 1}} "))

    def flush(self) -> None:
        self._quote(self.unsaid)
        self.unsaid = ""

    def _hear(self, text: str) -> None:
        if self._in_report:
            return
        self.unsaid += text
        if report := _REPORT.search(self.unsaid):
            self.unsaid = self.unsaid[: report.start()]
            self.remark("Writing its report")
            self._in_report = True
            return
        doubtful = _REPORT_MAY_FOLLOW.search(self.unsaid, max(0, len(self.unsaid) - 80))
        certain = self.unsaid[: doubtful.start() if doubtful else None]
        open_row = fold(
            certain.rpartition("\n")[2], min(self._screen.width - len(_GUTTER), _LONGEST_LINE)
        )[-1]
        ready = len(certain) - len(open_row)
        self._quote(self.unsaid[:ready])
        self.unsaid = self.unsaid[ready:]

    def _quote(self, text: str) -> None:
        if text.strip():
            self._screen.say(*self._screen.wrap(text.strip("\r\n"), first=_GUTTER, rest=_GUTTER))
