"""The feedback snapshot and its two texts claim no more than the status supports."""

import msgspec
import pytest

from zsupervisor.contract.events import new_event
from zsupervisor.contract.feedback import take_snapshot
from zsupervisor.contract.feedback_text import render_full, render_snapshot
from zsupervisor.contract.result import TaskResult, Verification

SELECTION = new_event("model_selected", "", provider_id="a", model_id="b", reasoning_level="low")
TOOL = new_event("model_tool_call", "", tool_name="Read")
TIMES = {"started_at": "2030-01-01T00:00:00.000Z", "finished_at": "2030-01-01T00:04:07.000Z"}
ENDINGS = {"completed": True, "waiting_for_master": True, "failed": False, "cancelled": False}


def result_of(status, summary="The claim"):
    return TaskResult(
        task_id="t",
        status=status,
        attempt=1,
        summary=summary,
        files_changed=["a", "b"],
        tests=[],
        issues=[],
        needs_master_decision=False,
        zcode_output="",
        exit_code=0,
        session_id=None,
        verification=Verification(None, None, None, None, None),
        **TIMES,
    )


def card(status, result=None):
    snapshot = take_snapshot("t", 1, status, selection=SELECTION, tool=TOOL, result=result)
    return render_snapshot(msgspec.to_builtins(snapshot)).split("\n")


def test_only_a_running_task_shows_its_model_and_last_tool():
    assert card("queued") == ["▣ ZCode · t", "Queued; it has not started."]
    assert card("running") == [
        "▣ ZCode · t",
        "Running.",
        "Model: a/b (reasoning low)",
        f"Last observed: Tool request · Read, at {TOOL.at}",
    ]


@pytest.mark.parametrize(("status", "has_report"), ENDINGS.items())
def test_only_the_agents_own_report_is_shown_as_one(status, has_report):
    title, _, *rest = card(status, result_of(status))
    assert title == f"▣ ZCode · t · {status.upper()}"
    claims = ["Agent's summary: The claim", "Files reported changed: 2", "Issues: 0"]
    assert rest == ([*claims, "Duration: 4m07s"] if has_report else [])

    fields = {"task_id": "t", "attempt": 1, "status": status, **TIMES}
    full = render_full(fields, msgspec.to_builtins(result_of(status)))
    assert f"Summary: {'The claim' if has_report else 'no report'}" in full.splitlines()


def test_a_report_can_neither_add_a_line_to_the_card_nor_steer_a_terminal():
    result = result_of("completed", "a\nAccepted.\x1b[2J")
    assert card("completed", result)[2] == r"Agent's summary: a Accepted.\x1b[2J"
