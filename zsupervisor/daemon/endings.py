"""How an attempt's outcome becomes its result, and the one transition that ends it."""

import logging
from dataclasses import dataclass, field
from typing import Literal

import msgspec

from ..contract.errors import AttemptError
from ..contract.events import Event, new_event
from ..contract.report import InvalidReport, extract_report
from ..contract.result import AgentReport, TaskResult, Timing, Verification
from ..contract.status import TaskStatus
from ..contract.text import clip, headline
from ..contract.times import elapsed_ms, now
from ..process.proof import Cleanup
from ..runtimes.seam import Turn
from ..store.records import Progress, Task
from ..store.writes import Write, add_event, save_log, save_result, save_task

NEVER_STARTED = Cleanup(verified=True, reason="no process was started")
WORKER_LOST = AttemptError(
    "worker_lost", "The daemon stopped during the attempt; continue the task to carry on"
)

# What would befall the next task of the same profile too.
Fault = Literal["quota", "start-up", "key", "approval"]

logger = logging.getLogger(__name__)


@dataclass
class Ending:
    result: TaskResult
    cleanup: Cleanup = NEVER_STARTED
    fault: Fault | None = None
    log: list[str] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


def failure(task: Task, error: AttemptError) -> TaskResult:
    summary, issue = clip(str(error), 2_000), clip(error.message, 2_000)
    result = _result(task, "failed", AgentReport(summary, [], [], [issue], True))
    result.error_code = error.code
    return result


def cancellation(task: Task) -> TaskResult:
    return _result(task, "cancelled", AgentReport("The task was cancelled.", [], [], [], False))


def outcome_of(task: Task, turn: Turn) -> TaskResult:
    responses = turn.responses or [""]
    if turn.error:
        result = failure(task, turn.error)
        result.zcode_output = responses[-1]
    else:
        # The last valid report counts. With none, the last answer explains what is wrong.
        readings = (_read(task, response) for response in reversed(responses))
        result = next(readings)
        if result.error_code:
            result = next((each for each in readings if not each.error_code), result)
    result.exit_code = turn.exit_code
    return result


def conclude(task: Task, ending: Ending) -> list[Write]:
    """Ends `task`'s attempt. Hold its lock, and commit all of these together."""
    result, cleanup, attempt = ending.result, ending.cleanup, task.attempt
    events = [*ending.events]
    if cleanup.verified:
        events.append(cleanup_verified(task))
    else:
        events.append(new_event("cleanup_unverified", _doubt(cleanup), pid=attempt.worker_pid))
        if result.status == "cancelled":
            events.append(new_event("cancel_failed", "The worker could not be proved gone"))
        result = _unclean(task, result, cleanup)

    attempt.status, attempt.finished_at = result.status, now()
    attempt.result, attempt.cleanup = "committed", "verified" if cleanup.verified else "unverified"
    attempt.worker_pid, attempt.pending_requests = None, ()
    attempt.exit_code, attempt.summary = result.exit_code, headline(result.summary, 200)
    result.started_at, result.finished_at = attempt.started_at, attempt.finished_at
    result.timing = _timing(attempt)
    if result.error_code:
        attempt.error_code, attempt.error = result.error_code, result.issues[0]
        events.append(new_event("error", result.summary, error_code=result.error_code))
    if result.status == "cancelled":
        events.append(new_event("cancelled", result.summary))
    events.append(
        new_event(
            "task_finished",
            f"The task has ended as {result.status}",
            status=result.status,
            needs_master_decision=result.needs_master_decision,
        )
    )
    level = logging.WARNING if result.error_code else logging.INFO
    verdict = f"failed: {result.error_code}" if result.error_code else result.status
    logger.log(level, "task %s attempt %d %s", task.task_id, attempt.number, verdict)
    log = [save_log(task, ending.log)] if ending.log else []
    rows = [add_event(task.task_id, event) for event in events]
    return [save_task(task), save_result(result), *log, *rows]


def cleanup_verified(task: Task) -> Event:
    reason = "process_tree_gone" if task.attempt.started_at else "never_started"
    return new_event(
        "cleanup_verified",
        "No process of this attempt is left",
        worker_reason_code=reason,
        runtime_reason_code=reason,
        attempt=task.attempt.number,
    )


def cleanup_problem(task: Task, cleanup: Cleanup) -> str:
    return (
        f"{_doubt(cleanup)}. The task keeps its directory: `zsupervisor cancel {task.task_id}`"
        " looks again, and with --force releases it without proof"
    )


def _doubt(cleanup: Cleanup) -> str:
    pids = ", ".join(map(str, cleanup.survivors[:50]))
    return f"Clean-up is unverified: {cleanup.reason}" + (f" (pids {pids})" if pids else "")


def _read(task: Task, response: str) -> TaskResult:
    try:
        report = extract_report(response)
    except InvalidReport as error:
        result = failure(task, error)
        result.report_candidate = error.candidate
    else:
        status: TaskStatus = "waiting_for_master" if report.needs_master_decision else "completed"
        result = _result(task, status, report)
    result.zcode_output = response
    return result


def _result(task: Task, status: TaskStatus, report: AgentReport) -> TaskResult:
    return TaskResult(
        task_id=task.task_id,
        status=status,
        attempt=task.attempt.number,
        **msgspec.structs.asdict(report),
        zcode_output="",
        exit_code=None,
        session_id=task.attempt.session_id,
        started_at=None,
        finished_at=None,
        verification=Verification(None, None, None, None, None),
    )


def _unclean(task: Task, outcome: TaskResult, cleanup: Cleanup) -> TaskResult:
    """The failure that takes an outcome's place. What was measured stays, and so does a report."""
    before = f". The attempt had ended as {outcome.error_code or outcome.status}"
    failed = failure(task, AttemptError("cleanup_failed", cleanup_problem(task, cleanup) + before))
    report = AgentReport.__struct_fields__
    result = msgspec.structs.replace(
        outcome, **{name: getattr(failed, name) for name in ("status", "error_code", *report)}
    )
    if outcome.has_report:
        result.report_candidate = msgspec.to_builtins({n: getattr(outcome, n) for n in report})
    return result


def _timing(attempt: Progress) -> Timing:
    return Timing(
        queued_ms=elapsed_ms(attempt.queued_at, attempt.started_at),
        execution_ms=elapsed_ms(attempt.started_at, attempt.turn_ended_at or attempt.finished_at),
        turn_ms=elapsed_ms(attempt.turn_started_at, attempt.turn_ended_at),
        finalize_ms=elapsed_ms(attempt.turn_ended_at, attempt.finished_at),
        wall_ms=elapsed_ms(attempt.queued_at, attempt.finished_at),
        derived=True,
        notes=["Derived from the daemon's own clock; the runtime reports no times."],
    )
