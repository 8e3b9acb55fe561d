"""`run`, `submit`, `continue`, `wait` and `cancel`."""

from __future__ import annotations

import sys
import time

from ..contract.errors import Refusal
from ..contract.times import now
from ..control.connection import Unreachable
from ..terminal import printable
from . import values
from .command import Command, Exit
from .follow import add_follow_flags, follow, last_seq
from .outcome import EXITS, render_alarm
from .packages import add_task_flags, read_packages
from .requests import pending_requests
from .screen import TONES, Screen, count

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..control.connection import Json

_LONGEST_WAIT_MS = 86_400_000
_WORST_FIRST = ("failed", "cancelled", "waiting_for_master", "completed")


def run(command: Command) -> int:
    add_task_flags(command)
    add_follow_flags(command)
    command.add_json()
    options = command.parse()
    package, *others = read_packages(command)
    if others:
        command.error(f"{options.file} holds several tasks, which is for `zsupervisor submit`")
    command.start_daemon()
    task_id = _submit(command, package)["task_id"]
    if not options.quiet:
        screen = Screen(sys.stderr)
        directory = package.get("worktree_path", package["workspace"])
        screen.say(*screen.wrap(f"Task {task_id} in {directory}", "bold"))
    return follow(command, task_id, 0)


def submit(command: Command) -> None:
    add_task_flags(command)
    command.add_json()
    command.parse()
    packages = read_packages(command)
    command.start_daemon()
    for done, package in enumerate(packages):
        try:
            receipt = _submit(command, package)
        except Refusal as refusal:
            if len(packages) == 1:
                raise
            kept = f"the {count(done, 'task')} before it, and no others" if done else "nothing"
            message = f"task {done + 1}: {refusal.message}. Submitted: {kept}"
            raise Refusal(refusal.code, message) from None
        command.show(receipt, lambda receipt: [receipt["task_id"]])


def continue_(command: Command) -> int:
    command.add_task()
    add = command.add_argument
    add("feedback", nargs="+", metavar="FEEDBACK", help="what to change, or your decision")
    add("--require", action="append", metavar="TEXT", help="a further constraint (repeatable)")
    add("--operation-id", metavar="ID", help="your own id for this call, which makes a retry safe")
    add("-f", "--follow", action="store_true", help="stay with the attempt, as `run` does")
    add_follow_flags(command)
    command.add_json()
    options = command.parse()
    command.start_daemon()
    seq = last_seq(command, options.task)
    receipt = command.call(
        "task_continue",
        task_id=options.task,
        feedback=" ".join(options.feedback),
        additional_requirements=options.require,
        operation_id=options.operation_id,
    )
    if options.follow:
        return follow(command, options.task, seq)
    hint = command.hint("wait", "--follow", options.task)
    command.show(receipt, lambda _: [f"{options.task} has another attempt; follow it: {hint}"])
    return Exit.OK


def wait(command: Command) -> int:
    add = command.add_argument
    add("tasks", nargs="+", metavar="TASK", help="the tasks' ids")
    add("--any", action="store_true", help="return when one has ended, not all")
    add("--timeout", type=values.duration, metavar="10m", help="give up with exit 124")
    add("-f", "--follow", action="store_true", help="stay with one task, as `run` does")
    add_follow_flags(command)
    command.add_json()
    options = command.parse()
    if options.follow:
        if len(options.tasks) > 1 or options.timeout is not None:
            command.error("--follow takes one task and no --timeout")
        return follow(command, options.tasks[0], last_seq(command, options.tasks[0]))
    if options.stay:
        command.error("--stay needs --follow")
    try:
        waited = _wait(command)
    except KeyboardInterrupt:
        print("\nStopped waiting; nothing was cancelled.", file=sys.stderr)
        return Exit.INTERRUPTED
    command.show(waited, lambda _: () if options.quiet else _render_waited(command, waited))
    if waited["timed_out"]:
        return Exit.TIMED_OUT
    if any(map(_needs_attention, waited["tasks"])):
        return Exit.NEEDS_ATTENTION
    reached = {task["status"] for task in waited["tasks"]}
    return next((EXITS[s] for s in _WORST_FIRST if s in reached), Exit.NEEDS_ATTENTION)


def cancel(command: Command) -> None:
    command.add_task()
    command.add_argument(
        "--force",
        action="store_true",
        help="release the directory of a task whose processes cannot be proved gone",
    )
    command.add_json()
    options = command.parse()
    status = command.call("task_cancel", task_id=options.task, force=options.force)
    cleanup = command.call("task_status", task_id=options.task)["observation"]["cleanup"]
    if not status["started_at"]:
        left = "It had not started."
    elif cleanup == "verified":
        left = "No process of it is left."
    else:
        left = "Its directory is released, WITHOUT proof that its processes are gone."
    command.show(status, lambda _: Screen().wrap(f"{options.task}: {status['status']}. {left}"))


def _submit(command: Command, package: Json) -> Json:
    asked_at = now()
    try:
        receipt = command.call("task_submit", **package)
    except (KeyboardInterrupt, Unreachable):
        hint = command.hint("status", package["task_id"])
        print(f"The task may have been accepted; see `{printable(hint)}`.", file=sys.stderr)
        raise
    if receipt["created_at"] < asked_at:
        note = f"{receipt['task_id']} was submitted before; it is not run a second time."
        print(note, file=sys.stderr)
    return receipt


def _wait(command: Command) -> Json:
    options = command.options
    until = "any" if options.any else "all"
    deadline = time.monotonic() + (float("inf") if options.timeout is None else options.timeout)
    while True:
        left_ms = max(0, deadline - time.monotonic()) * 1000
        wait_ms = int(min(left_ms, _LONGEST_WAIT_MS))
        waited = command.call("task_wait", task_ids=options.tasks, until=until, wait_ms=wait_ms)
        if not waited["timed_out"] or left_ms <= _LONGEST_WAIT_MS:
            return waited


def _needs_attention(task: Json) -> bool:
    return bool(task["pending_requests"]) or task.get("waiting_on", "").startswith("hold:")


def _render_waited(command: Command, waited: Json) -> Iterator[str]:
    screen = Screen()
    for task in waited["tasks"]:
        task_id, status = task["task_id"], task["status"]
        why = task.get("error_code") or task.get("waiting_on")
        yield from screen.wrap(
            f"{task_id}: {status}{f' ({why})' if why else ''}", TONES.get(status)
        )
        if status in ("completed", "waiting_for_master"):
            yield from render_alarm(screen, command.call("task_result", task_id=task_id))[1:]
        for request in pending_requests(command, task_id) if task["pending_requests"] else ():
            yield from (*request.render(screen), "Reply with:", *request.advice(screen))
    if waited["timed_out"]:
        yield "The wait timed out; the tasks carry on."
