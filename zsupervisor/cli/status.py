"""`status` and `list`."""

from __future__ import annotations

import sys

from .board import name_activity, render_board
from .command import Command
from .screen import TONES, Screen, age

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..control.connection import Json

STATUSES = ("queued", "running", "completed", "failed", "cancelled", "waiting_for_master")
_LONGEST_LIST = 1_000


def status(command: Command) -> None:
    command.add_argument("task", nargs="?", metavar="TASK", help="show this task instead")
    command.add_argument("--all", action="store_true", help="do not shorten it to one screen")
    command.add_json()
    options = command.parse()
    screen = Screen()
    if options.task is not None:
        task = command.call("task_status", task_id=options.task)
        command.show(task, lambda _: _render_task(command, screen, task))
        return
    daemon = command.call("daemon_status", queue_limit=_LONGEST_LIST if options.all else None)
    height = sys.maxsize if options.all else screen.height - 2  # the prompts before and after
    command.show(daemon, lambda _: render_board(command, screen, daemon, height=height))


def list_(command: Command) -> None:
    add = command.add_argument
    add("--status", choices=STATUSES, metavar="STATUS", help=", ".join(STATUSES))
    add("--profile", metavar="NAME", help="only this profile's tasks")
    add("--since", metavar="WHEN", help="created in the last 2h, or since 2030-01-31[T08:00]")
    add("-n", "--limit", type=int, default=20, metavar="N", help="1-1000 (default 20)")
    add("--cursor", help="the next page, as the last one named it")
    command.add_json()
    options = command.parse()
    page = command.call(
        "task_list",
        status=options.status,
        profile=options.profile,
        since=options.since and _moment(command, options.since),
        limit=options.limit,
        cursor=options.cursor,
    )
    command.show(page, lambda _: _render_list(command, page))


def _moment(command: Command, text: str) -> str:
    from argparse import ArgumentTypeError
    from datetime import UTC, datetime, timedelta

    from ..contract.times import stamp
    from .values import duration

    try:
        try:
            return stamp(datetime.now(UTC) - timedelta(seconds=duration(text)))
        except ArgumentTypeError:
            return stamp(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        command.error(f"--since {text!r} is neither a duration (2h) nor a date (2030-01-31)")


def _render_list(command: Command, page: Json) -> Iterator[str]:
    if not page["tasks"]:
        yield "No tasks."
        return
    screen = Screen()
    rows = [
        [
            task["task_id"],
            "asking" if task["pending_requests"] else task["status"],
            age(task["created_at"]),
            (f"[{task['error_code']}] " if task.get("error_code") else "") + task["objective"],
        ]
        for task in page["tasks"]
    ]
    yield from screen.table(["TASK", "STATUS", "AGE", "OBJECTIVE"], rows)
    if cursor := page.get("next_cursor"):
        yield screen.paint(f"There are more: add --cursor {cursor}", "dim")


def _render_task(command: Command, screen: Screen, task: Json) -> Iterator[str]:
    from ..contract.feedback_text import name_model
    from .requests import pending_requests

    task_id, state, seen = task["task_id"], task["status"], task["observation"]
    snapshot = command.call("task_feedback", task_id=task_id)
    running, model = state == "running", snapshot["model"]
    yield from screen.wrap(f"{task_id}: {state}", TONES.get(state))
    yield from screen.fields(
        {
            "attempt": task["attempt"],
            "created": f"{age(task['created_at'])} ago",
            "running for" if running else "ran for": task["started_at"]
            and age(task["started_at"], task["finished_at"]),
            "waiting on": task.get("waiting_on"),
            "model": model and name_model(model, model["reasoning_level"]),
            "activity": running and name_activity(seen["activity"]["code"]),
            "last seen": running and snapshot["activity"] and snapshot["activity"]["summary"],
            "worker pid": task["worker_pid"],
            "session": task["zcode_session_id"],
            "clean-up": task["started_at"] and not running and seen["cleanup"],
            "error": task.get("error_code") and f"{task['error_code']}: {task.get('error', '')}",
        }
    )
    for request in pending_requests(command, task_id) if task["pending_requests"] else ():
        yield from ("", *request.render(screen), "Reply with:", *request.advice(screen))
    if task["finished_at"]:
        yield screen.paint(f"Its result: {command.hint('result', task_id)}", "dim")
