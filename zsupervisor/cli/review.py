"""`result`, `diff`, `feedback`, `events` and `logs`."""

from __future__ import annotations

import json
import sys

from ..contract.errors import Refusal
from ..contract.feedback_text import render_full, render_snapshot
from ..terminal import printable
from .command import Command
from .outcome import EXITS, show_result
from .prompts import LONGEST_POLL_MS
from .screen import Screen

TYPE_CHECKING = False  # without importing `typing`
if TYPE_CHECKING:
    from ..control.connection import Json

_DIFF_TONES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}


def result(command: Command) -> None:
    show_result(command, _about_attempt(command, "task_result"))


def logs(command: Command) -> None:
    command.show(_about_attempt(command, "task_logs"), lambda log: map(printable, log["lines"]))


def diff(command: Command) -> None:
    answer = _about_attempt(command, "task_diff")
    if command.options.json:
        print(json.dumps(answer))
        return
    screen = Screen()
    try:
        patch = open(answer["file"], "rb")  # noqa: SIM115
    except OSError as error:
        raise Refusal("TASK_STATE", f"cannot read {answer['file']}: {error.strerror}") from None
    with patch:
        if not screen.is_terminal:
            sys.stdout.buffer.writelines(patch)
            return
        for raw in patch:
            line = raw.removesuffix(b"\n").decode(errors="backslashreplace").expandtabs(4)
            print(screen.paint(line, _DIFF_TONES.get(line[:1])))
        if not patch.tell():
            print("The attempt changed nothing.")


def feedback(command: Command) -> None:
    command.add_task()
    command.add_argument("--full", action="store_true", help="print the whole fixed template")
    command.add_json()
    options = command.parse()
    if not options.full:
        snapshot = command.call("task_feedback", task_id=options.task)
        command.show(snapshot, lambda _: [render_snapshot(snapshot)])
        return
    status = command.call("task_status", task_id=options.task)
    ended = None
    if status["status"] in EXITS:
        ended = command.call("task_result", task_id=options.task, attempt=status["attempt"])
    command.show({"status": status, "result": ended}, lambda _: [render_full(status, ended)])


def events(command: Command) -> None:
    command.add_task()
    add = command.add_argument
    add("-f", "--follow", action="store_true", help="keep printing until the task ends")
    add("--after", type=int, default=0, metavar="SEQ", help="start after this event")
    add("--json", action="store_true", help="print each event as a line of JSON")
    options = command.parse()
    screen, seq = Screen(), options.after
    wait_ms = LONGEST_POLL_MS if options.follow else 0
    while True:
        page = command.call(
            "task_events", task_id=options.task, after_seq=seq, limit=200, wait_ms=wait_ms
        )
        for event in page["events"]:
            command.show(event, lambda event: _render_event(screen, event))
        sys.stdout.flush()
        seq = page["next_seq"]
        if not page["has_more"] and (page["status"] in EXITS or not options.follow):
            return


def _about_attempt(command: Command, method: str) -> Json:
    command.add_task()
    command.add_argument("--attempt", type=int, metavar="N", help="default: the latest")
    command.add_json()
    options = command.parse()
    return command.call(method, task_id=options.task, attempt=options.attempt)


def _render_event(screen: Screen, event: Json) -> list[str]:
    from datetime import datetime

    clock = datetime.fromisoformat(event["at"]).astimezone()
    start = f"{event['seq']:>4} {clock:%H:%M:%S} "
    text = f"{event['type']}: {printable(event['summary'])}"
    return screen.wrap(text, first=start)
