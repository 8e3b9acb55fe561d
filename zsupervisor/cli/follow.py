"""Staying with one task until it ends or needs someone who is not here."""

from __future__ import annotations

import sys

from ..control.connection import Unreachable
from .command import Command, Exit
from .outcome import EXITS, show_result
from .progress import Commentary
from .prompts import LONGEST_POLL_MS, settle, someone_is_there
from .requests import pending_requests
from .screen import Screen

# A queued task's reason changes without an event, and half a line should not wait for its end.
_BRIEF_POLL_MS = 1_000


def add_follow_flags(command: Command) -> None:
    command.add_argument(
        "--stay", action="store_true", help="do not exit 5 for a request or a hold: keep waiting"
    )
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def last_seq(command: Command, task_id: str) -> int:
    status = command.call("task_status", task_id=task_id)
    return int(status["observation"]["evidence"]["last_event_seq"] or 0)


def follow(command: Command, task_id: str, after_seq: int) -> int:
    """Progress and questions go to standard error, the result to standard output.

    Returns the exit code. However this ends, the task is the daemon's and carries on.
    """
    screen = Screen(sys.stderr)
    try:
        ended = _Follower(command, screen, task_id).run(after_seq)
    except KeyboardInterrupt:
        screen.say("", *screen.wrap(f"Stopped watching. {task_id} was NOT cancelled.", "yellow"))
        screen.say(*_ways_back(command, screen, task_id))
        return Exit.INTERRUPTED
    except Unreachable:
        raise Unreachable(
            f"the daemon has stopped; once it is back, see `{command.hint('status', task_id)}`"
        ) from None
    if not ended:
        screen.say(*_ways_back(command, screen, task_id))
        command.show(command.call("task_status", task_id=task_id), lambda _: ())
        return Exit.NEEDS_ATTENTION
    result = command.call("task_result", task_id=task_id)
    if not command.options.quiet:
        screen.say("")
    show_result(command, result)
    return Exit.TIMED_OUT if result.get("error_code") == "timeout" else EXITS[result["status"]]


def _ways_back(command: Command, screen: Screen, task_id: str) -> list[str]:
    return [
        "It carries on in the daemon:",
        screen.paint(f"  follow it  {command.hint('wait', '--follow', task_id)}"),
        screen.paint(f"  stop it    {command.hint('cancel', task_id)}"),
    ]


class _Follower:
    def __init__(self, command: Command, screen: Screen, task_id: str) -> None:
        self._command = command
        self._screen = screen
        self._task_id = task_id
        self._stays: bool = command.options.stay
        self._commentary = Commentary(screen)
        self._announced: set[str] = set()  # request ids and reasons for waiting

    def run(self, seq: int) -> bool:
        """False if it needs attention that nobody here can give."""
        wait_ms, may_be_asking = 0, True
        while True:
            page = self._command.call(
                "task_events", task_id=self._task_id, after_seq=seq, limit=200, wait_ms=wait_ms
            )
            seq = page["next_seq"]
            for event in page["events"]:
                may_be_asking |= event["type"] == "interaction_requested"
                if not self._command.options.quiet:
                    self._commentary.tell(event)
            if page["has_more"]:
                continue
            if may_be_asking or not page["events"] or page["status"] in EXITS:
                self._commentary.flush()
            if page["status"] in EXITS:
                return True
            queued = page["status"] == "queued"
            if queued and not self._explain_queue():
                return False
            if may_be_asking and not self._attend():
                return False
            may_be_asking = False
            wait_ms = _BRIEF_POLL_MS if queued or self._commentary.unsaid else LONGEST_POLL_MS

    def _explain_queue(self) -> bool:
        reason = self._command.call("task_status", task_id=self._task_id).get("waiting_on", "")
        kind = reason.partition(":")[0]
        if kind not in ("", "starting") and reason not in self._announced:
            self._announced.add(reason)
            self._commentary.remark(f"Queued ({reason})")
        return kind != "hold" or self._stays

    def _attend(self) -> bool:
        screen = self._screen
        try:
            while someone_is_there() and (asked := pending_requests(self._command, self._task_id)):
                screen.say("")
                outcome = settle(self._command, screen, asked[0])
                screen.say(f"{outcome.capitalize()}.", "")
        except EOFError:
            pass
        pending = pending_requests(self._command, self._task_id)
        for request in pending:
            if request.id not in self._announced:
                self._announced.add(request.id)
                screen.say("", *request.render(screen), "Reply with:", *request.advice(screen))
        return not pending or self._stays
