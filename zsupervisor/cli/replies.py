"""`approve`, `deny` and `answer`."""

from __future__ import annotations

import sys

from ..contract.errors import Refusal
from .command import Command, Exit
from .prompts import pick, settle, someone_is_there
from .requests import Request, pending_requests
from .screen import Screen, count


def approve(command: Command) -> int:
    _add_target(command)
    command.add_argument("-y", "--yes", action="store_true", help="do not ask for confirmation")
    options = command.parse()
    request = _choose(command)
    if request.kind == "question":
        raise Refusal("TASK_INVALID", f"this is a question; use `{request.grant_hint}`")
    # Lists show only the start of a request, so a person gets to see all of it first.
    if someone_is_there() and not (options.yes or options.json):
        return _interactively(command, request)
    screen = Screen()
    command.show(request.grant(), lambda _: [*request.render(screen), "Approved."])
    return Exit.OK


def deny(command: Command) -> None:
    _add_target(command)
    command.add_argument(
        "--reason", metavar="TEXT", help="tell the agent why, or what to do instead"
    )
    options = command.parse()
    request = _choose(command)
    command.show(request.refuse(options.reason), lambda _: [*request.render(Screen()), "Denied."])


def answer(command: Command) -> int:
    _add_target(command)
    command.add_argument(
        "-a",
        "--answer",
        action="append",
        metavar="TEXT",
        help="your words or a choice's number; once for each question, in order",
    )
    options = command.parse()
    request = _choose(command)
    if request.kind != "question":
        problem = f"this is a {request.kind}, not a question"
        raise Refusal("TASK_INVALID", f"{problem}; use `{request.grant_hint}`")
    if not options.answer and someone_is_there():
        return _interactively(command, request)
    questions = request.questions
    if len(options.answer or ()) != len(questions):
        screen = Screen(sys.stderr)
        screen.say(*request.render(screen))
        command.error(f"give one --answer for each of its {count(len(questions), 'question')}")
    answers = {
        question: pick(given, list(choices))
        for (question, choices), given in zip(questions.items(), options.answer, strict=True)
    }
    lines = [line for pair in answers.items() for line in Screen().wrap(" → ".join(pair))]
    command.show(request.grant(answers), lambda _: [*lines, "Answered."])
    return Exit.OK


def _add_target(command: Command) -> None:
    command.add_task()
    command.add_argument(
        "request", nargs="?", metavar="REQUEST", help="its id; needed only if several are pending"
    )
    command.add_json()


def _choose(command: Command) -> Request:
    task_id, wanted = command.options.task, command.options.request
    pending = pending_requests(command, task_id)
    matching = [request for request in pending if wanted in (None, request.id)]
    if len(matching) == 1:
        return matching[0]
    if not pending:
        raise Refusal("TASK_STATE", f"{task_id} is not asking for anything now")
    problem = f"has no pending request {wanted!r}" if wanted else "has several requests pending"
    ids = ", ".join(request.id for request in pending)
    raise Refusal("TASK_INVALID", f"{task_id} {problem}; name one of {ids}")


def _interactively(command: Command, request: Request) -> int:
    try:
        outcome = settle(command, Screen(sys.stderr), request)
    except EOFError:
        outcome = "left unanswered"
    print(f"{outcome.capitalize()}.")
    return Exit.OK if outcome in ("approved", "answered") else Exit.FAILED
