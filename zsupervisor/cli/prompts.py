"""Asking the person at the terminal."""

from __future__ import annotations

import os
import select
import sys

from ..contract.errors import Refusal
from ..control.connection import Connection

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from collections.abc import Sequence

    from .command import Command
    from .requests import Request
    from .screen import Screen

LONGEST_POLL_MS = 25_000


class Withdrawn(Exception):
    """The request was answered elsewhere, or its task has ended."""


def someone_is_there() -> bool:
    """Is there a terminal that we may read? A background job would be stopped for trying."""
    if not (os.isatty(0) and os.isatty(2)):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True  # not our controlling terminal, so job control does not apply


def ask(prompt: str) -> str:
    """Raises `EOFError` on Ctrl-D."""
    _show(prompt)
    return _read_line()


def pick(answer: str, choices: Sequence[str]) -> str:
    """The choice that a number stands for. Any other text, or a choice's own, stands for itself."""
    numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
    return answer if answer in choices else numbered.get(answer, answer)


def settle(command: Command, screen: Screen, request: Request) -> str:
    """Shows a request and sends the person's reply. Returns its outcome; raises `EOFError`."""

    def ask_while_pending(prompt: str) -> str:
        _show(prompt)
        _wait_for_typing(command, request)
        return _read_line()

    screen.say(*request.render(screen))
    try:
        if request.kind == "question":
            answers = {}
            for number, (question, choices) in enumerate(request.questions.items(), 1):
                which = f" to question {number}" if len(request.questions) > 1 else ""
                if answer := ask_while_pending(f"Your answer{which} (Enter to skip): "):
                    answers[question] = pick(answer, list(choices))
            if answers:
                request.grant(answers)
                return "answered"
            request.refuse()
            return "declined"
        verb = "Allow this once" if request.kind == "permission" else "Approve the plan"
        while (word := ask_while_pending(f"{verb}? [y/n] ").lower()) not in ("y", "yes"):
            if word in ("n", "no"):
                request.refuse()
                return "denied"
        request.grant()
    except Withdrawn:
        screen.say("")
        return "no longer asked"
    except Refusal as refusal:
        screen.say(*screen.wrap(refusal.message, "red"))
        return "not accepted"
    return "approved"


def _show(prompt: str) -> None:
    import termios

    termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    print(prompt, end="", file=sys.stderr, flush=True)


def _read_line() -> str:
    if not (line := os.read(0, 4096)):
        print(file=sys.stderr)
        raise EOFError
    return line.decode(errors="replace").strip()


def _wait_for_typing(command: Command, request: Request) -> None:
    with Connection(command.locations.socket) as watcher:
        while True:
            status = command.call("task_status", task_id=request.task_id)
            if request.id not in status["pending_requests"]:
                raise Withdrawn
            seq = status["observation"]["evidence"]["last_event_seq"]
            query = {"task_id": request.task_id, "after_seq": seq, "wait_ms": LONGEST_POLL_MS}
            watcher.send("task_events", query)
            if watcher not in select.select([sys.stdin, watcher], [], [])[0]:
                return
            watcher.receive()
