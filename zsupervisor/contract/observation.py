"""What a task is doing, judged only from what the daemon has seen."""

from typing import Literal

from msgspec import Struct

from .status import TERMINAL, TaskStatus

START_GRACE_S = 10
STALL_AFTER_S = 120


class Pulse(Struct, frozen=True):
    """A running attempt's signs of life."""

    age_s: float
    has_child: bool
    quiet_s: float | None  # since the agent last did something; None if it has not yet
    tool_open: bool
    waiting_for: Literal["permission", "user"] | None


def judge_activity(
    status: TaskStatus, pulse: Pulse | None, *, alive: bool = True
) -> tuple[str, str]:
    """The activity's code and reason. `alive` is false while no child is running."""
    if status in TERMINAL:
        return "finalizing", "task_terminal"
    if status == "queued":
        return "starting", "queued_not_dispatched"
    if pulse is None:
        return "unknown", "no_heartbeat_evidence"
    if pulse.waiting_for:
        return f"waiting_for_{pulse.waiting_for}", "pending_interaction_request"
    if pulse.has_child and not alive:  # the daemon is checking the work, which may take long
        return "executing", "executor_alive_no_fresh_heartbeat"
    in_grace = pulse.age_s <= START_GRACE_S
    if pulse.quiet_s is None:
        if pulse.has_child:
            return "starting" if in_grace else "unknown", "heartbeat_alive_no_business_event"
        if in_grace:
            return "starting", "within_worker_start_grace"
        return "unknown", "no_heartbeat_evidence"
    if pulse.quiet_s > STALL_AFTER_S and not pulse.tool_open:
        return "stalled", "heartbeat_alive_business_events_stale"
    return "executing", "heartbeat_and_events_fresh"
